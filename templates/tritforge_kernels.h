// The C ABI of the kernel library. It allocates nothing, starts no threads and keeps no state.
//
// Weights are packed once, at load. Then, for each product, every thread calls prepare_share; all wait at
// a barrier; and each calls run_job until no job is left. If product_merges, they wait again, and each calls
// merge_product. Beneath those, a token is quantised to int8 and prepared for a kernel, whose exact int32 sums
// are scaled to floats.
//
// I2_S has one scale for a matrix, and a token gets one too. The other types have a scale for each group of
// TF_GROUP weights in a row, and a token gets one for each group.
//
// No result depends on the number of threads, or on which other tokens are in the batch.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TF_ABI_VERSION   5
#define TF_ROW_STEP      64  // every `first_row` and `rows` is a multiple of this
#define TF_ALIGNMENT     64  // of `packed` and `work`
#define TF_GROUP         128
#define TF_MOST_MATRICES 4
#define TF_MOST_DEPTH    256  // of an attention head
#define TF_CHUNK         128  // cells of a cache that are packed together
#define TF_STATE_STEP    32   // a delta net's heads and channels are a multiple of this
#define TF_TAPS          4    // of the convolution before a delta net

// The layout "q2_0", for weights that may also be 2. Only the kernels that multiply are chosen for it.
#define TF_LAYOUT_WITH_TWOS "q2_0 with twos"

// How weights lie in memory. Rows from r on start at byte r * row_size(k).
typedef struct tf_layout {
    const char * name;  // "i2_s", "tl1" or "tl2"; with groups, "q2_0", "tq1_0" or "q1_0"
    size_t (*row_size)(int k);
    // Packs some rows of the whole tensor `i2s` to the start of `packed`. Rows past m become zeros.
    // Null with groups, where each tf_encoding has its own.
    void (*pack)(int m, int k, const uint8_t * i2s, int first_row, int rows, void * packed);
} tf_layout;

// How a file stores weights in groups. k is a multiple of TF_GROUP, and of the type's own block.
typedef struct tf_encoding {
    const char * name;  // "q2_0", "pq2_0", "tq2_0", "ptq1_0", "tq1_0" or "q1_0"
    const tf_layout * layout;
    // Whether these whole rows have one scale for a group, where Q2_0 may have two. Only such rows may be packed.
    int (*is_regular)(size_t weights, const uint8_t * file);
    // Whether they hold the code 3, which stands for 2. Their products then need a choice of TF_LAYOUT_WITH_TWOS.
    int (*has_twos)(size_t weights, const uint8_t * file);
    void (*pack)(int m, int k, const uint8_t * file, int first_row, int rows, void * packed);
    // Looks up an embedding: the k weights of one row of a packed matrix.
    void (*read_row)(int k, const void * packed, int row, float * weights);
} tf_encoding;

// One way to multiply by a layout. All give the same bits. It begins with its name, and the rest is private.
typedef struct tf_kernel tf_kernel;

// A row of the dispatch table.
typedef struct tf_choice {
    const tf_layout * layout;
    int m, k;         // 0 matches any
    int from_tokens;  // matches when n is at least this
    const tf_kernel * kernel;
    int job_rows, job_tokens;  // the most that a thread should take at a time
    int prefetch;              // how many bytes ahead the weights are fetched
    int job_columns;           // the same for I2_S; 0 for all
    int threads;               // 0 matches any
    // What a job does once, such as building tables and decoding weights, takes as long as so many more rows and tokens.
    int extra_rows, extra_tokens;
    int token_step;                         // a batch is cut at multiples of this
    const struct tf_choice * for_few_rows;  // if not null, it takes over where jobs are too short to repay `extra_rows`
} tf_choice;

// Sends each token to `used` of a product's matrices, which follow each other. Packed, each has its rows
// padded to a multiple of TF_ROW_STEP. Strides count elements.
typedef struct tf_routing {
    int experts, used;
    const int32_t * ids;  // [n][used]; each below `experts`. work_size does not read them.
    size_t ids_stride;
    size_t x_slot_stride, y_slot_stride;  // between a token's `used` rows; for x, 0 if they share one
} tf_routing;

typedef struct tf_matrix {
    int m;
    float scale;  // of I2_S
    const void * weights;
    float * y;
    size_t y_stride;
} tf_matrix;

typedef enum tf_gate { TF_NO_GATE, TF_SILU, TF_RELU_SQUARED } tf_gate;

// For each matrix, y[n][m] = x[n][k] times the transpose of weights[m][k], times their scales. Strides count
// floats. All of x has been read by the barrier, so y may lie on it.
typedef struct tf_product {
    const tf_choice * choice;
    int k, n, threads;
    int packed;  // if not, the weights are the file's bytes, which each job reads in place or packs for itself
    int count;
    tf_matrix matrices[TF_MOST_MATRICES];
    const float * x;
    size_t x_stride;
    void * work;
    const tf_encoding * encoding;  // null for I2_S
    // Null but for experts, which need an encoding, any choice of its layout, one matrix and none of the rest.
    const tf_routing * routing;

    const float * norm;  // if not null, x goes through `normalize` with these weights
    float epsilon;
    tf_gate gate;            // takes two matrices of one height, and writes gate(first) * second to the first's y
    const float * residual;  // if not null, it is added to the one matrix's y. It has y's stride, and may be y.
} tf_product;

// ggml's types of these names.
typedef enum tf_type { TF_F32, TF_F16, TF_BF16, TF_Q8_0, TF_Q4_0, TF_Q4_K, TF_Q6_K } tf_type;

// Rows of values. Strides count bytes.
typedef struct tf_rows {
    const void * data;
    tf_type type;
    size_t token_stride, head_stride, sequence_stride;
} tf_rows;

// One head's keys or values, packed for attention: a chunk after another. Bytes of zero are rows of zeros.
typedef struct tf_cache {
    void * data;
    tf_type type;  // of the rows that go in and come out: F16 or Q8_0
    int depth, has_values;
} tf_cache;

// y[sequences][tokens][heads][depth] = softmax(scale * q . k + mask) . v
typedef struct tf_attention {
    int depth, heads, kv_heads, tokens, keys, sequences, threads;
    float scale;
    tf_rows q;     // F32
    tf_rows k, v;  // F16 or Q8_0
    tf_rows mask;  // F16: a value for each key, and the same for all heads. With no data, every key is seen.
    float * y;
    void * work;
    int packed;  // each head of k and v is a tf_cache's data. If not, each job packs what it reads.
} tf_attention;

// y[n][m] = x[n][k] times the transpose of weights[m][k], which lie as ggml has them. k is whole blocks of the type.
typedef struct tf_head {
    int m, k, n, threads;
    tf_type type;
    const void * weights;
    const float * x;
    float * y;
    void * work;
} tf_head;

// Keeps draft tokens out of a delta net's stored state. A log has an entry of this many floats for each token.
#define TF_DELTA_LOG_FLOATS(size, heads, key_heads) ((size_t) ((heads) + (key_heads)) * (size) + (heads))

typedef struct tf_delta_log {
    const float * earlier;  // entries for the tokens that come between `before` and the new ones
    int count;
    int certain;     // of those tokens and the new ones together, the first so many are stored; 0 or at least `count`
    float * drafts;  // gets the entries of the new tokens that are not
    float * spare;   // room for one state, unless all are certain
} tf_delta_log;

// The gated delta net of Qwen3.5. Head h takes the query and the key of head h % key_heads.
typedef struct tf_delta_net {
    int size, heads, key_heads, tokens, sequences;
    tf_rows q, k, v, gate, beta;  // F32; the last two have one value in a row
    const float * before;         // [sequences][heads][size][size]
    float * after;                // the same for each of the last `kept` tokens, the very last first; `before` may be one
    int kept;                     // at most `tokens`
    size_t kept_stride;           // floats
    float * y;                    // [sequences][tokens][heads][size]
    const tf_delta_log * log;     // null, or else `sequences` and `kept` are 1, and `tokens` may be 0
} tf_delta_net;

// The SiLU of a convolution along the tokens, each channel by itself.
typedef struct tf_convolution {
    int channels, tokens, sequences;
    const float * before;  // [sequences][channels][TF_TAPS - 1]: the inputs that came before x
    const float * x;       // [sequences][tokens][channels]
    const float * taps;    // [channels][TF_TAPS]
    float * y;             // as x
    float * after;         // [sequences][channels][kept]: the last inputs
    int kept;
    size_t after_channel_stride, after_sequence_stride;  // floats
} tf_convolution;

// For the encoder of pictures: y[n][m] = x[n][k] times the transpose of weights[m][k], which lie as ggml has them.
// All of x has been read by the barrier, so y may lie on it.
typedef struct tf_linear {
    int m, k, n, threads;
    tf_type type;  // F32, F16, BF16 or Q8_0
    const void * weights;
    const float * x;
    float * y;
    void * work;
    // These three follow in this order, unless they are null or 0.
    const float * bias;
    int gelu;
    const float * residual;  // it may be y
} tf_linear;

// For the same: y[tokens][heads][depth] = softmax(scale * q . k) . v, where each token sees all.
typedef struct tf_full_attention {
    int depth, heads, tokens, threads;  // the depth is a multiple of 4
    float scale;
    tf_rows q;     // F32
    tf_rows k, v;  // F16
    float * y;
    void * work;
} tf_full_attention;

typedef struct tf_library {
    int abi_version;
    const char * isa;
    // Null only for an unknown layout.
    const tf_choice * (*choose)(const char * layout, int m, int k, int n, int threads);
    // Returns s, where q = round(x * s).
    float (*quantize)(int k, const float * x, int8_t * q);
    // Without experts, it is enough for any matrices, norm and gate with the same choice, and for fewer threads.
    size_t (*work_size)(const tf_product * product);
    // Returns the number of jobs.
    int (*prepare_share)(const tf_product * product, int thread);
    void (*run_job)(const tf_product * product, int job, int thread);
    // Whether jobs took only some of the columns, so that their sums are still to be added.
    int (*product_merges)(const tf_product * product);
    void (*merge_product)(const tf_product * product, int thread);
    // For timing: does one thread's share of the product with each of these weights, meeting the other
    // threads as the engine does. They share `counters`: four zeros for each product.
    void (*repeat_share)(const tf_product * product, int thread, const void * const * weights, int count, int * counters);
    // Null only for an unknown name.
    const tf_encoding * (*encoding)(const char * name);

    // In these three, y may be x. The first is the normalised Hadamard transform of x times signs, for each
    // `block` of `count` values. A block is a power of two, and `signs` may be null.
    void (*rotate)(int block, size_t count, const float * x, const float * signs, float * y);
    // The RMS norm, times weights unless they are null.
    void (*normalize)(int k, const float * x, const float * weights, float epsilon, float * y);
    void (*gate)(tf_gate gate, int count, const float * x, const float * up, float * y);

    // Rows are `stride` bytes apart. Writing rounds F16 a little, but changes no row that was read.
    // Threads may write to different heads or chunks at once.
    size_t (*chunk_size)(tf_type type, int depth);
    void (*write_cache)(const tf_cache * cache, int first, int count, const void * rows, size_t stride);
    void (*read_cache)(const tf_cache * cache, int first, int count, void * rows, size_t stride);

    // Threads call `attend` for every job. If attention_merges, they then meet, and each calls merge_share.
    size_t (*attention_size)(const tf_attention * attention);
    int (*attention_jobs)(const tf_attention * attention);
    void (*attend)(const tf_attention * attention, int job, int thread);
    int (*attention_merges)(const tf_attention * attention);
    void (*merge_share)(const tf_attention * attention, int thread);

    // The same three steps as a product's.
    size_t (*head_size)(const tf_head * head);
    int (*prepare_head)(const tf_head * head, int thread);
    void (*run_head)(const tf_head * head, int job);

    // Each does one thread's share.
    void (*delta_net)(const tf_delta_net * net, int thread, int threads);
    void (*convolve)(const tf_convolution * convolution, int thread, int threads);

    // The same three steps as a product's.
    size_t (*linear_size)(const tf_linear * linear);
    int (*prepare_linear)(const tf_linear * linear, int thread);
    void (*run_linear)(const tf_linear * linear, int job, int thread);

    size_t (*full_attention_size)(const tf_full_attention * attention);
    int (*full_attention_jobs)(const tf_full_attention * attention);
    void (*attend_fully)(const tf_full_attention * attention, int job, int thread);
} tf_library;

// The library's only symbol.
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const tf_library * tritforge_kernels(void);

#ifdef __cplusplus
}
#endif
