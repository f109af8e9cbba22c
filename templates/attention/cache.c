// Rows go into the packed cache, and come out of it. cache.h has the layout.

#include "cache.h"

#define Q8_0_BLOCK      (2 + BLOCK)  // an F16 scale and the bytes
#define LOWEST_EXPONENT (-24)        // of any F16
#define NOT_FINITE      128
#define ROWS_AT_ONCE    4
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

static inline void fetch_ahead(const char * row, int size, size_t stride) {
    for (int line = 0; line < size; line += 64) prefetch_far(row, ROWS_AHEAD * stride + line);
}

static inline int exponent_of(float x) { return (int) (((words) each(x))[0] >> 23) - 127; }

static inline floats rounded(const char * row, int column, float factor) { return fused(from_f16(row + 2 * column), each(factor), each(ROUNDER)); }

// The lowest exponent at which a row fits as whole numbers times 2^exponent.
static inline int exponent_for(const char * row, int depth, int has_values) {
    int16_t largest = 0;
    for (int i = 0; i < depth; i++) {
        int16_t size;
        memcpy(&size, row + 2 * i, sizeof(size));
        size &= 0x7FFF;
        largest = size > largest ? size : largest;
    }
    if (largest >= 0x7C00) return NOT_FINITE;
    const int top = (largest >> 10) - 14;  // all are below 2^top
    if (has_values) return larger(LOWEST_EXPONENT, top - VALUE_BITS);

    floats even = { 0 }, odd = { 0 };
    for (int i = 0; i < depth; i += 2 * LANES) {
        const floats first = from_f16(row + 2 * i), second = from_f16(row + 2 * (i + LANES));
        even = fused(first, first, even), odd = fused(second, second, odd);
    }
    const float share    = total_of(even + odd) * (1 / (KEY_LENGTH * KEY_LENGTH));
    const int   exponent = larger(larger(LOWEST_EXPONENT, top - 15), (exponent_of(0.998f * share) + 2) >> 1);
    if (share * power_of_two(-2 * exponent) < 0.998f) return exponent;

    // Near the limit the rounded row decides, so that it fits again when it comes back.
    floats squares = { 0 };
    for (int i = 0; i < depth; i += LANES) {
        const floats whole = rounded(row, i, power_of_two(-exponent)) - ROUNDER;
        squares = fused(whole, whole, squares);
    }
    return exponent + (total_of(squares) > KEY_LENGTH * KEY_LENGTH);
}

static inline void write_f16(const tf_cache * cache, place to, const char * row, int exponent) {
    static const char zeros[2 * TF_MOST_DEPTH];
    const int   depth  = padded(cache->depth);
    const float factor = exponent == NOT_FINITE ? 0.0f : power_of_two(-exponent);
    uint32_t *  pairs  = (uint32_t *) to.numbers;
    if (exponent == NOT_FINITE) row = zeros;  // with an infinite scale
    *to.scale = (uint8_t) (127 + exponent);
    for (int strip = 0; cache->has_values && strip < depth; strip += STRIP, pairs += value_pair(STRIP)) {
        for (int i = 0; i < STRIP; i += LANES) {
            words *      both = (words *) (pairs + i);
            const floats own  = rounded(row, strip + i, factor);
            *both = to.half ? pairs_of((floats) *both, own) : (*both & 0xFFFF0000) | ((words) own & 0xFFFF);
        }
    }
    for (int i = 0; !cache->has_values && i < depth; i += 2 * LANES, pairs += key_pair(2 * LANES)) {
        const words both = pairs_of(rounded(row, i, factor), rounded(row, i + LANES, factor));
        for (int lane = 0; lane < LANES; lane++) pairs[lane * STRIP] = both[lane];
    }
}

// The exponents of several rows are found first, so that no row waits for its own.
static inline void write_f16_rows(const tf_cache * cache, int first, int count, const char * given, size_t given_stride) {
    const int    depth  = padded(cache->depth);
    const char * rows   = given;
    size_t       stride = given_stride;
    uint16_t     whole[ROWS_AT_ONCE][TF_MOST_DEPTH];
    if (depth != cache->depth) {
        for (int i = 0; i < count; i++) {
            memset(whole[i] + depth - BLOCK, 0, 2 * BLOCK);
            memcpy(whole[i], rows + i * stride, 2 * cache->depth);
        }
        rows = (const char *) whole, stride = sizeof(whole[0]);
    }
    int exponents[ROWS_AT_ONCE];
    for (int i = 0; i < count; i++) exponents[i] = exponent_for(rows + i * stride, depth, cache->has_values);
    for (int i = 0; i < count; i++) {
        fetch_ahead(given + i * given_stride, 2 * cache->depth, given_stride);
        write_f16(cache, place_of(cache, first + i), rows + i * stride, exponents[i]);
    }
}

static inline void read_f16(const tf_cache * cache, place from, char * row) {
    const int        depth = padded(cache->depth), exponent = *from.scale - 127;
    const uint32_t * pairs = (const uint32_t *) from.numbers;
    uint32_t         gathered[TF_MOST_DEPTH / 2];
    for (int i = 0; !cache->has_values && i < depth / 2; i++) gathered[i] = pairs[i * STRIP];

    const float scale = exponent < LOWEST_EXPONENT ? 0.0f : power_of_two(exponent);  // a row that was never written has none
    halves      whole[TF_MOST_DEPTH / LANES];
    for (int i = 0; i < depth / LANES; i++) {
        const words  both   = *(const words *) (cache->has_values ? pairs + value_pair(i * LANES) : gathered + i / 2 * LANES);
        const int    second = cache->has_values ? from.half : i % 2;
        const floats x      = __builtin_convertvector((ints) (second ? both : both << 16) >> 16, floats) * scale;
        const words  bits   = (words) (x * 0x1p-112f);  // an F16, in a float's places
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
    for (int i = 0; cache.type == TF_F16 && i < count; i += ROWS_AT_ONCE) {
        write_f16_rows(&cache, first + i, smaller(ROWS_AT_ONCE, count - i), (const char *) rows + i * stride, stride);
    }
    for (int i = 0; cache.type == TF_Q8_0 && i < count; i++) {
        const char * row = (const char *) rows + i * stride;
        fetch_ahead(row, cache.depth / BLOCK * Q8_0_BLOCK, stride);
        write_q8_0(&cache, place_of(&cache, first + i), row);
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
