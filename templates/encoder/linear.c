// A product for the encoder of pictures, which has thousands of tokens, and weights in Q8_0 or in floats.
//
// Both sides are rounded to 13 bits, with a scale for each group of TF_GROUP columns, so a group's sum just fits int32.
// x86 multiplies int16 as fast as int8, and twice as fast as floats, so one loop serves every type of weights.
// Packing costs about as much as 30 tokens, so it is done for each product, and the weights stay as the file has them.
//
//     tokens:   [group][token][column]
//     weights:  [group][panel][pair of columns][row of the panel][2]

#include "../common/arithmetic.h"
#include "../common/library.h"

#define LARGEST     4095.0f
#define PAIRS       (TF_GROUP / 2)
#define TILE_ROWS   (2 * LANES)  // a panel
#define TILE_TOKENS 6
#define JOB_ROWS    192
#define JOB_TOKENS  96  // one group of them stays in the L1 cache
#define Q8_0_BLOCK  32

typedef struct { int32_t pairs[PAIRS]; float scale; } token_group;
typedef struct { int32_t pairs[PAIRS][TILE_ROWS]; float scales[TILE_ROWS]; } panel_group;
typedef float job_sums[JOB_ROWS / TILE_ROWS][JOB_TOKENS][TILE_ROWS];

// Where the parts of the work buffer are, in bytes. The threads' sums come first.
typedef struct {
    int    groups, panels, tokens;  // the last is padded to whole tiles
    size_t weights_at, tokens_at, size;
} plan;

static plan plan_of(const tf_linear * l) {
    plan p = { .groups = steps(l->k, TF_GROUP), .panels = steps(l->m, TILE_ROWS), .tokens = steps(l->n, TILE_TOKENS) * TILE_TOKENS };
    p.weights_at = l->threads * sizeof(job_sums);
    p.tokens_at  = p.weights_at + (size_t) p.groups * p.panels * sizeof(panel_group);
    p.size       = p.tokens_at + (size_t) p.groups * p.tokens * sizeof(token_group);
    return p;
}

static panel_group * panels_of(const tf_linear * l, const plan * p, int group) {
    return (panel_group *) ((char *) l->work + p->weights_at) + (size_t) group * p->panels;
}

static token_group * tokens_of(const tf_linear * l, const plan * p, int group) {
    return (token_group *) ((char *) l->work + p->tokens_at) + (size_t) group * p->tokens;
}

size_t tf_linear_size(const tf_linear * l) { return plan_of(l).size; }

// One group of a row of k values. Past the row's end, and for a row that is null, they are zeros.
static void read_group(tf_type type, const char * row, int k, int group, float * values) {
    const int first = group * TF_GROUP, count = row ? smaller(TF_GROUP, k - first) : 0;
    if (count < TF_GROUP) memset(values, 0, TF_GROUP * sizeof(float));
    if (count == 0) return;
    if (type == TF_F32) {
        memcpy(values, row + first * sizeof(float), count * sizeof(float));
    } else if (type == TF_Q8_0) {
        for (int i = 0; i < count; i += LANES) {
            const char * block = row + (first + i) / Q8_0_BLOCK * (2 + Q8_0_BLOCK);
            *(floats *) (values + i) = from_int8(block + 2 + i % Q8_0_BLOCK) * one_f16(block);
        }
    } else {
        uint16_t given[TF_GROUP] = { 0 };
        memcpy(given, row + first * 2, count * 2);
        for (int i = 0; i < TF_GROUP; i += LANES) *(floats *) (values + i) = type == TF_F16 ? from_f16(given + i) : from_bf16(given + i);
    }
}

// Returns the group's scale.
static float round_group(const float * values, int32_t * pairs) {
    floats most = each(1e-20f);
    for (int i = 0; i < TF_GROUP; i += LANES) most = highest(most, (floats) ((words) floats_at(values + i) & 0x7FFFFFFF));
    const float absmax = highest_of(most), factor = LARGEST / absmax;
    int16_t     rounded[TF_GROUP];
    for (int i = 0; i < TF_GROUP; i++) {
        const float shifted = values[i] * factor + ROUNDER;  // whose low bits are the integer
        int32_t     bits;
        memcpy(&bits, &shifted, sizeof(bits));
        rounded[i] = (int16_t) bits;
    }
    memcpy(pairs, rounded, sizeof(rounded));
    return absmax / LARGEST;
}

int tf_prepare_linear(const tf_linear * l, int thread) {
    const plan p = plan_of(l);
    float      values[TF_GROUP];
    for (int token = (int) share_from(p.tokens, thread, l->threads); token < share_from(p.tokens, thread + 1, l->threads); token++) {
        for (int group = 0; group < p.groups; group++) {
            token_group * to = tokens_of(l, &p, group) + token;
            read_group(TF_F32, token < l->n ? (const char *) (l->x + (size_t) token * l->k) : NULL, l->k, group, values);
            to->scale = round_group(values, to->pairs);
        }
    }
    const size_t row_size = l->type == TF_Q8_0 ? l->k / Q8_0_BLOCK * (2 + Q8_0_BLOCK) : l->k * (l->type == TF_F32 ? 4 : 2);
    for (int panel = (int) share_from(p.panels, thread, l->threads); panel < share_from(p.panels, thread + 1, l->threads); panel++) {
        for (int group = 0; group < p.groups; group++) {
            panel_group * to = panels_of(l, &p, group) + panel;
            for (int r = 0, row = panel * TILE_ROWS; r < TILE_ROWS; r++, row++) {
                int32_t pairs[PAIRS];
                read_group(l->type, row < l->m ? (const char *) l->weights + row * row_size : NULL, l->k, group, values);
                to->scales[r] = round_group(values, pairs);
                for (int pair = 0; pair < PAIRS; pair++) to->pairs[pair][r] = pairs[pair];
            }
        }
    }
    return steps(l->m, JOB_ROWS) * steps(l->n, JOB_TOKENS);
}

// In each lane, the sum plus the products of two pairs of int16.
static inline ints add_products(ints sum, ints a, ints b) {
#if defined(__AVX512VNNI__)
    return (ints) _mm512_dpwssd_epi32((__m512i) sum, (__m512i) a, (__m512i) b);
#elif defined(__AVX512BW__)
    return sum + (ints) _mm512_madd_epi16((__m512i) a, (__m512i) b);
#elif defined(__AVXVNNI__)
    return (ints) _mm256_dpwssd_avx_epi32((__m256i) sum, (__m256i) a, (__m256i) b);
#elif defined(__AVX2__)
    return sum + (ints) _mm256_madd_epi16((__m256i) a, (__m256i) b);
#else
    return sum + (a >> 16) * (b >> 16) + ((ints) ((words) a << 16) >> 16) * ((ints) ((words) b << 16) >> 16);
#endif
}

static inline void add_tile(const panel_group * panel, const token_group * tokens, float (*sums)[TILE_ROWS]) {
    ints exact[TILE_TOKENS][2] = { 0 };
    _Pragma("GCC unroll 2")
    for (int pair = 0; pair < PAIRS; pair++) {
        const ints upper = *(const ints *) panel->pairs[pair], lower = *(const ints *) (panel->pairs[pair] + LANES);
        _Pragma("GCC unroll 6")
        for (int t = 0; t < TILE_TOKENS; t++) {
            const ints x = (ints){ 0 } + tokens[t].pairs[pair];
            exact[t][0]  = add_products(exact[t][0], upper, x);
            IN_ORDER(exact[t][0]);
            exact[t][1] = add_products(exact[t][1], lower, x);
            IN_ORDER(exact[t][1]);
        }
    }
    _Pragma("GCC unroll 12")
    for (int i = 0; i < 2 * TILE_TOKENS; i++) {
        const int t = i / 2, row = i % 2 * LANES;
        floats * sum = (floats *) (sums[t] + row);
        *sum = fused(__builtin_convertvector(exact[t][i % 2], floats), floats_at(panel->scales + row) * tokens[t].scale, *sum);
    }
}

// With the approximation by tanh, which is x times a sigmoid.
static inline floats gelu(floats x) {
    const floats exponent = x * fused(x * x, each(-0.0713548163f), each(-1.5957691216f));
    return x / (exponential(-highest(-exponent, each(-80.0f))) + 1.0f);
}

// Finishes `count` sums of one token, from `row` on.
static inline void store_sums(const tf_linear * l, float * sums, int count, int token, int row) {
    const size_t at = (size_t) token * l->m + row;
    if (l->bias) {
        for (int r = 0; r < count; r++) sums[r] += l->bias[row + r];
    }
    if (l->gelu) {
        for (int r = 0; r < TILE_ROWS; r += LANES) *(floats *) (sums + r) = gelu(floats_at(sums + r));
    }
    if (l->residual) {
        for (int r = 0; r < count; r++) sums[r] += l->residual[at + r];
    }
    memcpy(l->y + at, sums, count * sizeof(float));
}

void tf_run_linear(const tf_linear * l, int job, int thread) {
    const plan p = plan_of(l);
    const int  across = steps(l->m, JOB_ROWS), first_row = job % across * JOB_ROWS, first_token = job / across * JOB_TOKENS;
    const int  panels = steps(smaller(JOB_ROWS, l->m - first_row), TILE_ROWS), tokens = smaller(JOB_TOKENS, l->n - first_token);
    job_sums * sums   = (job_sums *) l->work + thread;
    memset(sums, 0, sizeof(*sums));
    for (int group = 0; group < p.groups; group++) {
        const panel_group * weights = panels_of(l, &p, group) + first_row / TILE_ROWS;
        const token_group * x       = tokens_of(l, &p, group) + first_token;
        for (int panel = 0; panel < panels; panel++) {
            // Each tile fetches its share of the next panel, and of the next group's tokens.
            const size_t next_panel = (panel + 1 < panels ? 1 : p.panels - panel) * sizeof(panel_group);
            for (int t = 0; t < tokens; t += TILE_TOKENS) {
                for (int line = 0; line < 5 * LANES / 8; line++) prefetch_far(weights + panel, next_panel + t * sizeof(panel_group) / JOB_TOKENS + 64 * line);
                for (int line = 0; line < 2 * LANES / 8; line++) prefetch_far(x + t, p.tokens * sizeof(token_group) + 16 * LANES * panel + 64 * line);
                add_tile(weights + panel, x + t, (*sums)[panel] + t);
            }
        }
    }
    for (int t = 0; t < tokens; t++) {
        for (int panel = 0, row = first_row; panel < panels; panel++, row += TILE_ROWS) {
            if (row + TILE_ROWS <= l->m) store_sums(l, (*sums)[panel][t], TILE_ROWS, first_token + t, row);
            else                         store_sums(l, (*sums)[panel][t], l->m - row, first_token + t, row);
        }
    }
}
