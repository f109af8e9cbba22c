// The output head for one token: up to half of the bytes that a ternary model reads. The arithmetic is
// ggml's own; this adds the streams and the prefetching that let it keep up with memory.

#include "head.h"

#include "ggml-cpu.h"

#include <algorithm>
#include <cstring>

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define HEAD_ON_AVX2
#include <immintrin.h>
#endif

namespace tritforge {

namespace {

constexpr size_t  LEAST_BYTES       = 1 << 20;
constexpr size_t  PREFETCH_DISTANCE = 1536;
constexpr int64_t JOB_ROWS          = 256;
constexpr int64_t PIECE             = 512;  // columns between prefetches: a whole number of any type's blocks
constexpr int     STREAMS           = 4;    // rows read side by side, from the quarters of a job

void prefetch(const char * from) { __builtin_prefetch((const void *) ((uintptr_t) from + PREFETCH_DISTANCE)); }

// Any type, by ggml's dot product, a piece of each row in turn.
void multiply(ggml_type type, int64_t k, const char * const * rows, const char * token, float * sums) {
    const ggml_type_traits_cpu & traits = *ggml_get_type_traits_cpu(type);
    const size_t piece_size = ggml_row_size(type, PIECE), token_piece_size = ggml_row_size(traits.vec_dot_type, PIECE);
    std::fill(sums, sums + STREAMS, 0.0f);
    for (int64_t piece = 0; piece * PIECE < k; piece++) {
        for (int s = 0; s < STREAMS; s++) {
            const char * w = rows[s] + piece * piece_size;
            for (size_t line = 0; line < piece_size; line += 64) prefetch(w + line);
            float part;
            traits.vec_dot((int) std::min(PIECE, k - piece * PIECE), &part, 0, w, 0, token + piece * token_piece_size, 0, 1);
            sums[s] += part;
        }
    }
}

#ifdef HEAD_ON_AVX2
// The default type, where one row at a time would wait on its own additions. A block is an F16 scale and 32 int8.
void multiply_q8_0(ggml_type, int64_t k, const char * const * rows, const char * token, float * sums) {
    const auto scale_of = [](const char * block) {
        int16_t half;
        memcpy(&half, block, sizeof(half));
        return _mm256_cvtph_ps(_mm_set1_epi16(half));
    };
    const auto values_of = [](const char * block) { return _mm256_loadu_si256((const __m256i *) (block + 2)); };

    __m256 lanes[STREAMS] = {};
    for (int64_t at = 0; at < k / 32 * 34; at += 34) {
        const __m256i x = values_of(token + at);
        const __m256  x_scale = scale_of(token + at);
#pragma GCC unroll 4
        for (int s = 0; s < STREAMS; s++) {
            prefetch(rows[s] + at);
            const __m256i w     = values_of(rows[s] + at);
            const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
            const __m256  quads = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            lanes[s] = _mm256_fmadd_ps(scale_of(rows[s] + at) * x_scale, quads, lanes[s]);
        }
    }
    for (int s = 0; s < STREAMS; s++) {
        const __m256 l = lanes[s];
        sums[s] = ((l[0] + l[4]) + (l[2] + l[6])) + ((l[1] + l[5]) + (l[3] + l[7]));
    }
}
#else
constexpr auto multiply_q8_0 = multiply;
#endif

struct head final : ggml::cpu::tensor_traits {
    static ggml_type token_type(const ggml_tensor * op) { return ggml_get_type_traits_cpu(op->src[0]->type)->vec_dot_type; }

    bool work_size(int, const ggml_tensor * op, size_t & size) override {
        size = ggml_row_size(token_type(op), op->src[0]->ne[0]);
        return true;
    }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        const ggml_tensor * weights = op->src[0];
        float * y = (float *) op->data;
        const int64_t k = weights->ne[0], m = weights->ne[1];
        if (params->ith == 0) {
            ggml_get_type_traits_cpu(token_type(op))->from_float((const float *) op->src[1]->data, params->wdata, k);
            ggml_threadpool_chunk_set(params->threadpool, params->nth);
        }
        ggml_barrier(params->threadpool);

        const auto dot = weights->type == GGML_TYPE_Q8_0 ? multiply_q8_0 : multiply;
        for (int64_t job = params->ith; job * JOB_ROWS < m; job = ggml_threadpool_chunk_add(params->threadpool, 1)) {
            const int64_t first = job * JOB_ROWS, end = std::min(m, first + JOB_ROWS), part = (end - first + STREAMS - 1) / STREAMS;
            for (int64_t row = first; row < first + part; row++) {
                const auto row_of = [&](int s) { return std::min(row + s * part, end - 1); };  // a short job repeats its last
                const char * rows[STREAMS];
                float        sums[STREAMS];
                for (int s = 0; s < STREAMS; s++) rows[s] = (const char *) weights->data + row_of(s) * weights->nb[1];
                dot(weights->type, k, rows, (const char *) params->wdata, sums);
                for (int s = 0; s < STREAMS; s++) y[row_of(s)] = sums[s];
            }
        }
        return true;
    }
};

}  // namespace

ggml::cpu::tensor_traits * head_for(const ggml_tensor * op) {
    static head instance;
    if (op->op != GGML_OP_MUL_MAT) {
        return nullptr;
    }
    const ggml_tensor *weights = op->src[0], *token = op->src[1];
    const bool known = weights->type == GGML_TYPE_Q8_0 || weights->type == GGML_TYPE_Q4_0 || weights->type == GGML_TYPE_F16;
    const bool as_in_file = !weights->extra && !weights->view_src && ggml_is_matrix(weights) && ggml_is_contiguous(weights);
    const bool one_token = token->type == GGML_TYPE_F32 && ggml_nrows(token) == 1 && ggml_is_contiguous(token);
    return known && as_in_file && one_token && ggml_nbytes(weights) >= LEAST_BYTES ? &instance : nullptr;
}

}  // namespace tritforge
