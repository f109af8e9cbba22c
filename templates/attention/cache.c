// Rows go into the packed cache, and come out of it. cache.h has the layout.

#include "cache.h"

#define Q8_0_BLOCK      (2 + BLOCK)  // an F16 scale and the bytes
#define LOWEST_EXPONENT (-24)        // of any F16
#define NOT_FINITE      128
#define ROWS_AHEAD      16

// Where a row lies in its chunk.
typedef struct {
    uint8_t * scale, * numbers;
    int half;  // which of each pair is the row's, in a chunk of values
} place;

static inline place place_of(const tf_cache * cache, int cell) {
    uint8_t * chunk = (uint8_t *) cache->data + cell / CHUNK * chunk_size(cache->type, cache->depth);
    const int key   = cell % CHUNK;
    const int pair  = cache->has_values ? value_start(key) : key_start(padded(cache->depth), key);
    return (place){
        chunk + (cache->type == TF_F16 ? key : 2 * key),
        chunk + scales_size(cache->type, cache->depth) + pair * pair_size(cache->type),
        key / LANES % 2,
    };
}

static inline int exponent_of(float x) { return (int) (((words) each(x))[0] >> 23) - 127; }

// The square of a row's length.
static inline float squares_of(const floats * row, int vectors, float less) {
    floats even = { 0 }, odd = { 0 };
    for (int i = 0; i < vectors; i += 2) {
        even = fused(row[i] - less, row[i] - less, even);
        odd  = fused(row[i + 1] - less, row[i + 1] - less, odd);
    }
    return total_of(even + odd);
}

// Rounds a row to whole numbers times 2^exponent, and returns the lowest exponent at which they fit.
static inline int round_row(const tf_cache * cache, const char * row, floats * rounded) {
    const int vectors = padded(cache->depth) / LANES;
    uint16_t  whole[TF_MOST_DEPTH];
    if (cache->depth % BLOCK != 0) {
        memset(whole + padded(cache->depth) - BLOCK, 0, 2 * BLOCK);
        row = memcpy(whole, row, 2 * cache->depth);
    }
    floats x[TF_MOST_DEPTH / LANES];
    floats tops = { 0 };
    for (int i = 0; i < vectors; i += 2) {
        x[i] = from_f16(row + 2 * LANES * i), x[i + 1] = from_f16(row + 2 * LANES * (i + 1));
        // Without its fraction, a NaN is infinite.
        tops = highest(tops, highest((floats) ((words) x[i] & 0x7F800000), (floats) ((words) x[i + 1] & 0x7F800000)));
    }
    const int top = exponent_of(highest_of(tops));
    if (top == NOT_FINITE) {
        for (int i = 0; i < vectors; i++) rounded[i] = each(ROUNDER);
        return NOT_FINITE;
    }
    int   exponent = larger(LOWEST_EXPONENT, top + 1 - (cache->has_values ? VALUE_BITS : 15));
    float squares  = 0.0f;
    if (!cache->has_values) {
        squares  = squares_of(x, vectors, 0.0f) / (KEY_LENGTH * KEY_LENGTH);
        exponent = larger(exponent, (exponent_of(0.99f * squares) + 2) >> 1);
    }
    for (;; exponent++) {
        for (int i = 0; i < vectors; i++) rounded[i] = fused(x[i], each(power_of_two(-exponent)), each(ROUNDER));
        // Near the limit the rounded row decides, so that it fits again when it comes back.
        if (squares * power_of_two(-2 * exponent) < 0.99f || squares_of(rounded, vectors, ROUNDER) <= KEY_LENGTH * KEY_LENGTH) return exponent;
    }
}

static inline void write_f16(const tf_cache * cache, place to, const char * row) {
    floats rounded[TF_MOST_DEPTH / LANES];
    *to.scale = (uint8_t) (127 + round_row(cache, row, rounded));
    words * pairs = (words *) to.numbers;
    const int depth = padded(cache->depth);
    if (cache->has_values) {
        for (int i = 0; i < depth / LANES; i++) {
            words * both = pairs + value_pair(i * LANES) / LANES;
            *both = to.half ? pairs_of((floats) *both, rounded[i]) : (*both & 0xFFFF0000) | ((words) rounded[i] & 0xFFFF);
        }
        return;
    }
    for (int i = 0; i < depth / LANES; i += 2) {
        const words both = pairs_of(rounded[i], rounded[i + 1]);
        for (int lane = 0; lane < LANES; lane++) ((uint32_t *) pairs)[key_pair(i * LANES) + lane * STRIP] = both[lane];
    }
}

static inline void read_f16(const tf_cache * cache, place from, char * row) {
    const int exponent = *from.scale - 127;
    // In a float's places, an F16 is 2^112 times too small. A row that was never written has no exponent.
    const float scale = exponent < LOWEST_EXPONENT ? 0.0f : power_of_two(exponent);
    halves whole[TF_MOST_DEPTH / LANES];
    for (int i = 0; i < padded(cache->depth) / LANES; i++) {
        words both;
        if (cache->has_values) {
            both = ((const words *) from.numbers)[value_pair(i * LANES) / LANES];
        } else {
            for (int lane = 0; lane < LANES; lane++) both[lane] = ((const uint32_t *) from.numbers)[key_pair(i / 2 * 2 * LANES) + lane * STRIP];
        }
        const int   second = cache->has_values ? from.half : i % 2;
        const words bits   = (words) (__builtin_convertvector((ints) (second ? both : both << 16) >> 16, floats) * scale * 0x1p-112f);
        whole[i] = __builtin_convertvector((bits >> 16 & 0x8000) | (bits >> 13 & 0x7FFF), halves);
    }
    memcpy(row, whole, 2 * cache->depth);
}

static inline void write_q8_0(const tf_cache * cache, place to, const char * row) {
    for (int column = 0; column < cache->depth; column += BLOCK, row += Q8_0_BLOCK) {
        memcpy(to.scale + column / BLOCK * 2 * CHUNK, row, 2);
        uint16_t * pairs = (uint16_t *) to.numbers + (cache->has_values ? value_pair(column) : key_pair(column));
        uint16_t   bytes[BLOCK];
        for (int i = 0; i < BLOCK; i++) bytes[i] = (uint8_t) row[2 + i];
        for (int i = 0; i < BLOCK && cache->has_values; i += LANES) {
            halves * both = (halves *) (pairs + value_pair(i)), own = *(halves *) (bytes + i);
            *both = to.half ? (*both & 0xFF) | own << 8 : (*both & 0xFF00) | own;
        }
        for (int i = 0; i < BLOCK && !cache->has_values; i += 2 * LANES) {
            const halves both = *(halves *) (bytes + i) | *(halves *) (bytes + i + LANES) << 8;
            for (int lane = 0; lane < LANES; lane++) pairs[key_pair(i) + lane * STRIP] = both[lane];
        }
    }
}

static inline void read_q8_0(const tf_cache * cache, place from, char * row) {
    for (int column = 0; column < cache->depth; column += BLOCK, row += Q8_0_BLOCK) {
        memcpy(row, from.scale + column / BLOCK * 2 * CHUNK, 2);
        const uint8_t * pairs = from.numbers + 2 * (cache->has_values ? value_pair(column) : key_pair(column));
        for (int i = 0; i < BLOCK; i += LANES) {
            const uint8_t * own  = cache->has_values ? pairs + 2 * value_pair(i) + from.half : pairs + 2 * key_pair(i - i % (2 * LANES)) + i / LANES % 2;
            const int       step = cache->has_values ? 2 : 2 * STRIP;
            for (int lane = 0; lane < LANES; lane++) row[2 + i + lane] = (char) own[lane * step];
        }
    }
}

size_t tf_chunk_size(tf_type type, int depth) { return chunk_size(type, depth); }

void tf_write_cache(const tf_cache * given, int first, int count, const void * rows, size_t stride) {
    const tf_cache cache = *given;
    const int      size  = cache.type == TF_F16 ? 2 * cache.depth : cache.depth / BLOCK * Q8_0_BLOCK;
    for (int i = 0; i < count; i++) {
        const char * row = (const char *) rows + i * stride;
        for (int line = 0; line < size; line += 64) prefetch_far(row, ROWS_AHEAD * stride + line);
        if (cache.type == TF_F16) {
            write_f16(&cache, place_of(&cache, first + i), row);
        } else {
            write_q8_0(&cache, place_of(&cache, first + i), row);
        }
    }
}

void tf_read_cache(const tf_cache * given, int first, int count, void * rows, size_t stride) {
    const tf_cache cache = *given;
    for (int i = 0; i < count; i++) {
        char * row = (char *) rows + i * stride;
        if (cache.type == TF_F16) {
            read_f16(&cache, place_of(&cache, first + i), row);
        } else {
            read_q8_0(&cache, place_of(&cache, first + i), row);
        }
    }
}
