// Attention in float32 over an F16 cache. Once the ternary products are fast, this is much of what is left.
//
// A row is one query head of one token. All rows that share a key-value head lie across the vector lanes,
// so the cache is read and converted once for the whole group, and softmax never sums across lanes.

#include "attention.h"

#include "vectors.h"

#include "ggml-cpu.h"
#include "ggml-impl.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace tritforge {

namespace {

constexpr int KEYS       = 32;   // converted at a time
constexpr int TILE_ROWS  = 48;   // in a job
constexpr int SPLIT_KEYS = 256;  // in a job, where the rows are too few to share among threads
constexpr int MOST_DEPTH = 256;
constexpr ggml_fp16_t F16_MINUS_INFINITY = 0xFC00;

floats larger(floats a, floats b) {
    const ints first = a > b;
    return (floats) (((ints) a & first) | ((ints) b & ~first));
}

// For x <= 0, within 2e-7 relative. Below -87, and at minus infinity, exactly 0.
floats exponential(floats x) {
    const floats shifted = x * 1.44269504f + 12582912.0f;  // x / ln 2, rounded into the low bits
    const floats n = shifted - 12582912.0f;
    const floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
    floats series = r * (1.0f / 5040) + 1.0f / 720;
    for (const float term : { 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f }) {
        series = series * r + term;
    }
    typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
    return (floats) ((ints) ((bits) series + ((bits) shifted << 23)) & ~(x < -87.0f));
}

// out[i][v] += sum over j of a[i * i_step + j * j_step] * b[j][v], for I values of i and V vectors.
template <int I, int V>
void add_products(const float * a, int i_step, int j_step, int count, const floats * b, floats * out, int vectors) {
    floats sums[I][V];
#pragma GCC unroll 32
    for (int at = 0; at < I * V; at++) sums[at / V][at % V] = out[at / V * vectors + at % V];
    for (int j = 0; j < count; j++, a += j_step, b += vectors) {
#pragma GCC unroll 32
        for (int at = 0; at < I * V; at++) sums[at / V][at % V] += a[at / V * i_step] * b[at % V];
    }
#pragma GCC unroll 32
    for (int at = 0; at < I * V; at++) out[at / V * vectors + at % V] = sums[at / V][at % V];
}

// The same for any multiple of four values of i, and any number of vectors.
void add_products(int size, const float * a, int i_step, int j_step, int count, const floats * b, floats * out, int vectors) {
    for (int v = 0, width; v < vectors; v += width) {
        width = vectors - v == 4 ? 2 : std::min(3, vectors - v);
        for (int i = 0, height; i < size; i += height) {
            height = width == 1 && size - i >= 8 ? 8 : 4;
            const auto tile = width == 3 ? add_products<4, 3> : width == 2 ? add_products<4, 2> :
                              height == 8 ? add_products<8, 1> : add_products<4, 1>;
            tile(a + i * i_step, i_step, j_step, count, b + v, out + i * vectors + v, vectors);
        }
    }
}

struct problem {
    const ggml_tensor *q, *k, *v, *mask;
    int depth, group, rows, keys, tiles, splits, vectors;

    explicit problem(const ggml_tensor * op) :
        q(op->src[0]), k(op->src[1]), v(op->src[2]), mask(op->src[3]),
        depth((int) q->ne[0]),
        group((int) (q->ne[2] / k->ne[2])),
        rows((int) q->ne[1] * group),
        keys((int) k->ne[1]),
        tiles((rows + TILE_ROWS - 1) / TILE_ROWS),
        splits(tiles == 1 ? (keys + SPLIT_KEYS - 1) / SPLIT_KEYS : 1),  // not by threads: they would change the sums
        vectors((std::min(rows, TILE_ROWS) + LANES - 1) / LANES) {}

    int all_tiles() const { return (int) (q->ne[3] * k->ne[2]) * tiles; }

    // In vectors. A softmax in progress: the largest scores, the sums of weights, then the output [depth].
    size_t state_size() const { return (size_t) (2 + depth) * vectors; }
    size_t thread_size() const { return state_size() + (depth + KEYS) * vectors + KEYS * depth / LANES; }
    size_t shared_size() const { return splits > 1 ? all_tiles() * splits * state_size() : 0; }
};

// Up to TILE_ROWS rows of one key-value head of one sequence.
struct tile : problem {
    int sequence, kv_head, first_row, own_rows;

    // A causal mask gives later tokens more keys, so they go first and short jobs fill the end.
    tile(const problem & whole, int index) :
        problem(whole),
        sequence((int) (index / tiles / k->ne[2])),
        kv_head((int) (index / tiles % k->ne[2])),
        first_row((tiles - 1 - index % tiles) * TILE_ROWS),
        own_rows(std::min(TILE_ROWS, rows - first_row)) {}

    int token(int row) const { return (first_row + row) / group; }
    int head(int row) const { return kv_head * group + (first_row + row) % group; }

    const ggml_fp16_t * mask_of(int token) const {
        return (const ggml_fp16_t *) ((const char *) mask->data + token * mask->nb[1] + sequence % mask->ne[3] * mask->nb[3]);
    }

    // Starts the scores at the mask. False if it hides all of these keys from all rows.
    bool start_scores(int key, int count, floats * scores) const {
        ggml_fp16_t any = 0, visible = 0;
        for (int t = token(0); t <= token(own_rows - 1); t++) {
            const ggml_fp16_t * values = mask_of(t) + key;
            for (int i = 0; i < count; i++) {
                any     |= values[i];
                visible |= values[i] ^ F16_MINUS_INFINITY;
            }
        }
        if (!visible) {
            return false;
        }
        memset(scores, 0, KEYS * vectors * sizeof(floats));
        for (int row = 0; any && row < own_rows; row++) {
            float values[KEYS];
            ggml_cpu_fp16_to_fp32(mask_of(token(row)) + key, values, count);
            for (int i = 0; i < count; i++) scores[i * vectors + row / LANES][row % LANES] = values[i];
        }
        return true;
    }

    void convert(const ggml_tensor * cache, int key, int count, float * values) const {
        const char * from = (const char *) cache->data + key * cache->nb[1] + kv_head * cache->nb[2] + sequence * cache->nb[3];
        for (int i = 0; i < count; i++, from += cache->nb[1]) {
            for (int line = 0; line < 2 * depth; line += 64) {
                __builtin_prefetch((const void *) ((uintptr_t) from + KEYS * cache->nb[1] + line), 0, 2);
            }
            ggml_cpu_fp16_to_fp32((const ggml_fp16_t *) from, values + i * depth, depth);
        }
        std::fill(values + count * depth, values + KEYS * depth, 0.0f);
    }

    // Moves a softmax to a new largest score, and returns that.
    floats raise(floats * state, int v, floats top) const {
        top = larger(top, state[v]);
        if (memcmp(&top, &state[v], sizeof(top)) != 0) {
            const floats shrink = exponential(state[v] - top);
            for (int i = 1; i < 2 + depth; i++) state[i * vectors + v] *= shrink;
            state[v] = top;
        }
        return top;
    }

    void attend(float scale, int split, floats * state, floats * scratch) const {
        floats * queries = scratch;
        floats * scores  = queries + depth * vectors;
        float *  values  = (float *) (scores + KEYS * vectors);

        memset(state, 0, state_size() * sizeof(floats));
        std::fill(state, state + vectors, floats{} - 1e30f);  // finite, so that a hidden row gives no NaN
        bool loaded = false;

        const int end = splits > 1 ? std::min(keys, (split + 1) * SPLIT_KEYS) : keys;
        for (int key = split * SPLIT_KEYS; key < end; key += KEYS) {
            const int count = std::min(KEYS, end - key);
            if (!start_scores(key, count, scores)) {
                continue;
            }
            if (!loaded) {
                load_queries(scale, queries);
                loaded = true;
            }
            convert(k, key, count, values);
            add_products(KEYS, values, depth, 1, depth, queries, scores, vectors);
            for (int v = 0; v < vectors; v++) {
                floats top = scores[v];
                for (int i = 1; i < count; i++) top = larger(top, scores[i * vectors + v]);
                top = raise(state, v, top);
                floats sum = {};
                for (int i = 0; i < count; i++) sum += scores[i * vectors + v] = exponential(scores[i * vectors + v] - top);
                state[vectors + v] += sum;
            }
            convert(this->v, key, count, values);
            add_products(depth, values, 1, depth, count, scores, state + 2 * vectors, vectors);
        }
    }

    void load_queries(float scale, floats * queries) const {
        memset(queries, 0, depth * vectors * sizeof(floats));
        for (int row = 0; row < own_rows; row++) {
            const float * from = (const float *) ((const char *) q->data + token(row) * q->nb[1] + head(row) * q->nb[2] + sequence * q->nb[3]);
            float * to = (float *) queries + row;
            for (int d = 0; d < depth; d++) to[d * vectors * LANES] = from[d] * scale;
        }
    }

    void merge(floats * state, const floats * other) const {
        for (int v = 0; v < vectors; v++) {
            const floats weight = exponential(other[v] - raise(state, v, other[v]));
            for (int i = 1; i < 2 + depth; i++) state[i * vectors + v] += weight * other[i * vectors + v];
        }
    }

    void write(const floats * state, ggml_tensor * op) const {
        for (int row = 0; row < own_rows; row++) {
            const float * from = (const float *) (state + vectors) + row;
            const float factor = from[0] == 0.0f ? 0.0f : 1.0f / from[0];
            float * to = (float *) ((char *) op->data + head(row) * op->nb[1] + token(row) * op->nb[2] + sequence * op->nb[3]);
            for (int d = 0; d < depth; d++) to[d] = from[(1 + d) * vectors * LANES] * factor;
        }
    }
};

struct attention final : ggml::cpu::tensor_traits {
    bool work_size(int n_threads, const ggml_tensor * op, size_t & size) override {
        const problem p(op);
        size = sizeof(floats) * (1 + p.shared_size() + n_threads * p.thread_size());
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        const problem p(op);
        floats * shared = (floats *) GGML_PAD((uintptr_t) params->wdata, sizeof(floats));
        floats * own    = shared + p.shared_size() + params->ith * p.thread_size();
        if (params->ith == 0) {
            ggml_threadpool_chunk_set(params->threadpool, params->nth);
        }
        ggml_barrier(params->threadpool);

        for (int job = params->ith; job < p.all_tiles() * p.splits; job = ggml_threadpool_chunk_add(params->threadpool, 1)) {
            const tile rows(p, job % p.all_tiles());
            const int split = job / p.all_tiles();
            floats * state = p.splits > 1 ? shared + job * p.state_size() : own;
            rows.attend(ggml_get_op_params_f32(op, 0), split, state, own + p.state_size());
            if (p.splits == 1) {
                rows.write(state, op);
            }
        }
        if (p.splits > 1) {
            ggml_barrier(params->threadpool);
            for (int index = params->ith; index < p.all_tiles(); index += params->nth) {
                const tile rows(p, index);
                floats * state = shared + index * p.state_size();
                for (int split = 1; split < p.splits; split++) {
                    rows.merge(state, state + split * p.all_tiles() * p.state_size());
                }
                rows.write(state, op);
            }
        }
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * attention_for(const ggml_tensor * op) {
    static attention instance;
    if (op->op != GGML_OP_FLASH_ATTN_EXT || ggml_is_empty(op)) {
        return nullptr;
    }
    const ggml_tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3];
    const bool plain = mask && mask->ne[2] == 1 && !op->src[4] && !op->src[5] &&  // no sinks, no gathered rows
                       ggml_get_op_params_f32(op, 1) == 0.0f && ggml_get_op_params_f32(op, 2) == 0.0f;  // no ALiBi, no cap
    const bool types = q->type == GGML_TYPE_F32 && k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 &&
                       plain && mask->type == GGML_TYPE_F16;
    const bool shapes = ggml_are_same_shape(k, v) && k->ne[3] == q->ne[3] && q->ne[0] % 4 == 0 && q->ne[0] <= MOST_DEPTH;
    const bool fills_lanes = 2 * q->ne[1] * (q->ne[2] / k->ne[2]) >= LANES;
    return types && shapes && fills_lanes ? &instance : nullptr;
}

}  // namespace tritforge
