// The packed cache. One head's keys, and its values, are each a run of chunks that attention reads straight ahead:
//
//   a chunk of keys     | scales | [CHUNK / STRIP][depth / 2][STRIP keys][2 columns] |
//   a chunk of values   | scales | [depth / STRIP][CHUNK / 2][STRIP columns][2 keys] |
//
// Both products are then a pair of factors times a vector of pairs, with no sum across lanes. The two of a pair are
// LANES apart, so two vectors become pairs without a shuffle.
//
// Q8_0 keeps its bytes, and its scales are [depth / 32][CHUNK] in F16. An F16 row becomes 16-bit integers times a power
// of two, whose exponent takes a byte. That rounds its small values about as much as F16 has rounded its large ones.
// What is left is still exact in F16, so a row that is read and written again stays the same.
#pragma once

#include "../common/arithmetic.h"
#include "../common/library.h"

#define CHUNK TF_CHUNK
#define STRIP (LANES > 8 ? 2 * LANES : 16)
#define BLOCK 32  // columns with one scale in Q8_0

// No sum of products passes 2^31. The length of a key is at most KEY_LENGTH, and a value is below 2^VALUE_BITS.
#define KEY_LENGTH     65535.0f
#define QUERY_LENGTH   32750.0f  // rounding adds at most 8
#define VALUE_BITS     13
#define WEIGHTS_LENGTH 23000.0f  // so a chunk's weights add up to less than 2^18

static inline int padded(int depth) { return steps(depth, BLOCK) * BLOCK; }
static inline size_t pair_size(tf_type type) { return type == TF_F16 ? 4 : 2; }
static inline size_t scales_size(tf_type type, int depth) { return type == TF_F16 ? CHUNK : 2 * CHUNK * steps(depth, BLOCK); }
static inline size_t chunk_size(tf_type type, int depth) { return scales_size(type, depth) + CHUNK / 2 * padded(depth) * pair_size(type); }

// Counted in pairs: where a row starts in its chunk, and from there the column that starts a vector.
static inline int key_start(int padded_depth, int key) { return key / STRIP * (padded_depth / 2 * STRIP) + key % STRIP; }
static inline int value_start(int key) { return (key / (2 * LANES) * LANES + key % LANES) * STRIP; }
static inline int key_pair(int column) { return column / 2 * STRIP; }
static inline int value_pair(int column) { return column / STRIP * (CHUNK / 2 * STRIP) + column % STRIP; }

// Adding ROUNDER leaves the nearest whole number in a float's low bits.
static inline words pairs_of(floats first, floats second) { return ((words) first & 0xFFFF) | (words) second << 16; }

// For exponents from -126 to 127.
static inline float power_of_two(int exponent) {
    const uint32_t bits = (uint32_t) (exponent + 127) << 23;
    float power;
    memcpy(&power, &bits, sizeof(power));
    return power;
}
