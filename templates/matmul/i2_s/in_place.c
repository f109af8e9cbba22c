// I2_S by multiply-add on the file's own bytes, for weights that nobody could repack: an RPC worker's.
// With a token or two, packing each job's rows would cost more than the product.
//
//   row:   | block 0 | block 1 | ... |                   k must be a whole number of blocks
//   byte:  | plane 0 | plane 1 | plane 2 | plane 3 |     byte j holds columns j, j + 32, j + 64 and j + 96

#include "../kernel.h"

#define BLOCK_BYTES (BLOCK / 4)
#define AHEAD       2048

#define RUN 8  // blocks whose products fit int16 lanes: 16 to a lane, each at least 2 * 8 * -128

// times_codes sums codes, which are the weights + 1, times activations over at most RUN blocks.
#if defined(__AVX2__)
#include <immintrin.h>

static inline __m256i multiply_add(__m256i sum, __m256i w, char mask, const int8_t * x) {
    const __m256i values = _mm256_load_si256((const __m256i *) x);
    return _mm256_add_epi16(sum, _mm256_maddubs_epi16(_mm256_and_si256(w, _mm256_set1_epi8(mask)), values));
}

static inline int32_t times_codes(int blocks, const uint8_t * w, const int8_t * x) {
    __m256i once = _mm256_setzero_si256(), fourfold = _mm256_setzero_si256();
    for (int block = 0; block < blocks; block++, w += BLOCK_BYTES, x += BLOCK) {
        prefetch(w, AHEAD);
        const __m256i bottom = _mm256_loadu_si256((const __m256i *) w), top = _mm256_srli_epi16(bottom, 4);
        fourfold = multiply_add(fourfold, top,    0x0C, x);
        once     = multiply_add(once,     top,    0x03, x + 32);
        fourfold = multiply_add(fourfold, bottom, 0x0C, x + 64);
        once     = multiply_add(once,     bottom, 0x03, x + 96);
    }
    const __m256i eight = _mm256_madd_epi16(_mm256_add_epi16(once, _mm256_srai_epi16(fourfold, 2)), _mm256_set1_epi16(1));
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4E));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xB1)));
}

#elif defined(__aarch64__)
#include <arm_neon.h>

static inline int32x4_t multiply_add(int32x4_t sum, uint8x16_t plane, const int8_t * x) {
    const int8x16_t codes = vreinterpretq_s8_u8(vandq_u8(plane, vdupq_n_u8(3))), values = vld1q_s8(x);
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, codes, values);
#else
    return vpadalq_s16(sum, vmlal_high_s8(vmull_s8(vget_low_s8(codes), vget_low_s8(values)), codes, values));
#endif
}

static inline int32_t times_codes(int blocks, const uint8_t * w, const int8_t * x) {
    int32x4_t top = vdupq_n_s32(0), bottom = vdupq_n_s32(0);
    for (int block = 0; block < blocks; block++, w += BLOCK_BYTES, x += BLOCK) {
        prefetch(w, AHEAD);
        for (int j = 0; j < 32; j += 16) {
            const uint8x16_t bytes = vld1q_u8(w + j);
            top    = multiply_add(top,    vshrq_n_u8(bytes, 6), x + j);
            top    = multiply_add(top,    vshrq_n_u8(bytes, 4), x + j + 32);
            bottom = multiply_add(bottom, vshrq_n_u8(bytes, 2), x + j + 64);
            bottom = multiply_add(bottom, bytes,                x + j + 96);
        }
    }
    return vaddvq_s32(vaddq_s32(top, bottom));
}

#else
static inline int32_t times_codes(int blocks, const uint8_t * w, const int8_t * x) {
    int32_t sum = 0;
    for (int block = 0; block < blocks; block++, w += BLOCK_BYTES, x += BLOCK) {
        for (int j = 0; j < 32; j++) {
            sum += (int16_t) ((w[j] >> 6) * x[j] + (w[j] >> 4 & 3) * x[j + 32] + (w[j] >> 2 & 3) * x[j + 64] + (w[j] & 3) * x[j + 96]);
        }
    }
    return sum;
}
#endif

// Prepared activations are each token's values as they come.
static size_t prepared_size(int blocks, int n) { return (size_t) n * blocks * BLOCK; }

static void prepare(int blocks, int n, int token, int block, const int8_t * q, float scale, void * prepared) {
    (void) n, (void) scale;
    memcpy((int8_t *) prepared + prepared_size(blocks, token) + block * BLOCK, q, BLOCK);
}

static size_t scratch_size(int blocks, int n, int rows) {
    (void) blocks, (void) rows;
    return sizeof(int32_t) * n * (BAND_ROWS + 1);
}

static void run(const job * j) {
    const int8_t * tokens = j->prepared;
    int32_t * sums = j->scratch, * starts = sums + j->n * BAND_ROWS;
    memset(sums, 0, scratch_size(j->blocks, j->n, 0));
    for (int piece = 0; piece < j->n * j->blocks; piece++) starts[piece / j->blocks] -= sum_of_block(tokens + piece * BLOCK);

    for (int number = 0; number < j->band_count; number++) {
        for (int row = 0; row < j->bands[number].real_rows; row++) {
            const uint8_t * w = j->bands[number].weights + (size_t) row * j->blocks * BLOCK_BYTES;
            for (int token = 0; token < j->n; token++) {
                const int8_t * x = tokens + prepared_size(j->blocks, token);
                int32_t sum = starts[token];
                for (int block = 0; block < j->blocks; block += RUN) {
                    sum += times_codes(smaller(RUN, j->blocks - block), w + block * BLOCK_BYTES, x + block * BLOCK);
                }
                sums[token * BAND_ROWS + row] = sum;
            }
        }
        for (int token = 0; token < j->n; token++) tf_finish(j, number, token, sums + token * BAND_ROWS);
    }
}

const tf_kernel tf_in_place = { "i2_s_in_place", prepared_size, prepare, scratch_size, run };
