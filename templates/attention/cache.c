// Rows go into the packed cache, and come out of it. cache.h has the layout.

#include "cache.h"

#define Q8_0_BLOCK      (2 + BLOCK)  // an F16 scale and the bytes
#define LOWEST_EXPONENT (-24)        // of any F16
#define NOT_FINITE      128
#define RUN             (2 * LANES)  // rows that fill whole pairs of values
#define PIECE           16           // columns that are copied at once
#define ROWS_AHEAD      (RUN > 16 ? RUN : 16)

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

// Rows lie far apart, so one line of a later row is fetched too, which has its page looked up in time.
static inline void fetch_ahead(const char * row, int size, size_t stride) {
    const uintptr_t start = (uintptr_t) row + ROWS_AHEAD * stride;
    for (uintptr_t line = start / 64 * 64; line < start + size; line += 64) __builtin_prefetch((const void *) line);
    prefetch_far(row, 3 * ROWS_AHEAD * stride);
}

static inline int exponent_of(float x) { return (int) (((words) each(x))[0] >> 23) - 127; }

static inline floats rounded(const char * row, int column, float factor) { return fused(from_f16(row + 2 * column), each(factor), each(ROUNDER)); }

static inline int16_t larger_size(int16_t largest, const char * row, int column) {
    int16_t size;
    memcpy(&size, row + 2 * column, sizeof(size));
    size &= 0x7FFF;
    return size > largest ? size : largest;
}

static inline floats squares_of(const char * row, int depth) {
    floats even = { 0 }, odd = { 0 };
    for (int i = 0; i < depth; i += 2 * LANES) {
        const floats first = from_f16(row + 2 * i), second = from_f16(row + 2 * (i + LANES));
        even = fused(first, first, even), odd = fused(second, second, odd);
    }
    return even + odd;
}

static int is_too_long(const char * row, int depth, int exponent) {
    floats squares = { 0 };
    for (int i = 0; i < depth; i += LANES) {
        const floats whole = rounded(row, i, power_of_two(-exponent)) - ROUNDER;
        squares = fused(whole, whole, squares);
    }
    return total_of(squares) > KEY_LENGTH * KEY_LENGTH;
}

// A row in whole blocks, and what turns it into whole numbers.
typedef struct {
    const char * row;
    float        factor;
} source;

// A row that does not end with a block is copied to `room`, with zeros after it.
static inline const char * whole_blocks(const char * row, int depth, uint16_t * room) {
    if (depth % BLOCK == 0) return row;
    memset(room + padded(depth) - BLOCK, 0, 2 * BLOCK);
    if (depth < PIECE) return memcpy(room, row, 2 * depth);
    for (int i = 0; i < depth; i += PIECE) {
        const int at = smaller(i, depth - PIECE);
        memcpy(room + at, row + 2 * at, 2 * PIECE);
    }
    return (const char *) room;
}

// Writes the lowest exponent at which a row fits as whole numbers times 2^exponent. `largest` is the bits of an F16, and
// only a key needs the sum of its `squares`.
static inline source scaled(const tf_cache * cache, uint8_t * scale, const char * row, int largest, float squares) {
    static const char zeros[2 * TF_MOST_DEPTH];
    if (largest >= 0x7C00) {
        *scale = 127 + NOT_FINITE;
        return (source){ zeros, 0.0f };
    }
    const int top = (largest >> 10) - 14;  // all are below 2^top
    int exponent  = larger(LOWEST_EXPONENT, top - (cache->has_values ? VALUE_BITS : 15));
    if (!cache->has_values) {
        const float share = squares * (1 / (KEY_LENGTH * KEY_LENGTH));
        exponent = larger(exponent, (exponent_of(0.998f * share) + 2) >> 1);
        // Near the limit the rounded row decides, so that it fits again when it comes back.
        if (share * power_of_two(-2 * exponent) >= 0.998f) exponent += is_too_long(row, padded(cache->depth), exponent);
    }
    *scale = (uint8_t) (127 + exponent);
    return (source){ row, power_of_two(-exponent) };
}

static inline floats rounded_at(source from, int column) { return rounded(from.row, column, from.factor); }
static inline words key_pairs(source from, int column) { return pairs_of(rounded_at(from, column), rounded_at(from, column + LANES)); }

static inline void write_f16(const tf_cache * cache, place to, const char * given) {
    uint16_t     room[TF_MOST_DEPTH];
    const char * row     = whole_blocks(given, cache->depth, room);
    const int    depth   = padded(cache->depth);
    int16_t      largest = 0;
    for (int i = 0; i < depth; i++) largest = larger_size(largest, row, i);
    const source from  = scaled(cache, to.scale, row, largest, cache->has_values ? 0.0f : total_of(squares_of(row, depth)));
    uint32_t *   pairs = (uint32_t *) to.numbers;
    for (int i = 0; cache->has_values && i < depth; i += LANES) {
        words *      both = (words *) (pairs + value_pair(i));
        const floats own  = rounded_at(from, i);
        *both = to.half ? pairs_of((floats) *both, own) : (*both & 0xFFFF0000) | ((words) own & 0xFFFF);
    }
    for (int i = 0; !cache->has_values && i < depth; i += 2 * LANES, pairs += key_pair(2 * LANES)) {
        const words both = key_pairs(from, i);
        for (int lane = 0; lane < LANES; lane++) pairs[lane * STRIP] = both[lane];
    }
}

// Neighbouring keys, transposed so that a store takes a pair of each.
static inline void write_four_keys(uint32_t * pairs, const source from[4], int depth) {
    for (int i = 0; i < depth; i += 2 * LANES, pairs += key_pair(2 * LANES)) {
        const floats a = (floats) key_pairs(from[0], i), b = (floats) key_pairs(from[1], i);
        const floats c = (floats) key_pairs(from[2], i), d = (floats) key_pairs(from[3], i);
        const floats lines[4] = {
            evens(evens(a, b), evens(c, d)), evens(odds(a, b), odds(c, d)),
            odds(evens(a, b), evens(c, d)),  odds(odds(a, b), odds(c, d)),
        };
        for (int lane = 0; lane < LANES; lane++) memcpy(pairs + lane * STRIP, (const char *) (lines + lane % 4) + lane / 4 * 16, 16);
    }
}

static inline void write_two_values(uint32_t * pairs, source first, source second, int depth) {
    for (int strip = 0; strip < depth; strip += STRIP, pairs += value_pair(STRIP)) {
        for (int i = 0; i < STRIP; i += LANES) *(words *) (pairs + i) = pairs_of(rounded_at(first, strip + i), rounded_at(second, strip + i));
    }
}

// The rows of a run go four at a time, so that no row waits for its own exponent. Their fetches are spread
// out, since a burst of them stalls.
static inline void write_f16_run(const tf_cache * cache, int first, const char * given, size_t stride) {
    const place to    = place_of(cache, first);
    const int   depth = padded(cache->depth), step = cache->has_values ? 2 : 4;
    const int   apart[4] = { 0, 1, cache->has_values ? LANES : 2, cache->has_values ? LANES + 1 : 3 };
    uint32_t *  pairs = (uint32_t *) to.numbers;
    _Alignas(TF_ALIGNMENT) uint16_t room[4][TF_MOST_DEPTH];
    for (int at = 0; at < RUN / 4 * step; at += step) {
        const char * rows[4];
        for (int r = 0; r < 4; r++) rows[r] = whole_blocks(given + (at + apart[r]) * stride, cache->depth, room[r]);
        int16_t largest[4] = { 0 };
        for (int i = 0; i < depth; i++) {
            for (int r = 0; r < 4; r++) largest[r] = larger_size(largest[r], rows[r], i);
        }
        four_floats squares = { 0 };
        if (!cache->has_values) {
            squares = totals_of(squares_of(rows[0], depth), squares_of(rows[1], depth), squares_of(rows[2], depth), squares_of(rows[3], depth));
        }
        source from[4];
        for (int r = 0; r < 4; r++) {
            fetch_ahead(given + (at + apart[r]) * stride, 2 * cache->depth, stride);
            from[r] = scaled(cache, to.scale + at + apart[r], rows[r], largest[r], squares[r]);
        }
        if (cache->has_values) {
            for (int r = 0; r < 2; r++) write_two_values(pairs + (at + r) * STRIP, from[r], from[r + 2], depth);
        } else {
            write_four_keys(pairs + at, from, depth);
        }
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
    for (int i = 0; cache.type == TF_F16 && i < count;) {
        const char * row = (const char *) rows + i * stride;
        if ((first + i) % RUN == 0 && count - i >= RUN) {
            write_f16_run(&cache, first + i, row, stride);
            i += RUN;
        } else {
            write_f16(&cache, place_of(&cache, first + i), row);
            i++;
        }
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
