// What all layouts share: reading the published I2_S bytes row by row.
#pragma once

#include "../tritforge_kernels.h"

#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "GGUF files and these kernels are little-endian"
#endif

#define BLOCK       128   // weights in an I2_S block
#define BLOCK_BYTES 32
#define FOUR_ZEROS  0x55  // a code is the weight + 1

#define PREFETCH_DISTANCE 2048  // bytes; enough to cover a trip to memory

static inline int smaller(int a, int b) { return a < b ? a : b; }
static inline int steps(int count, int step) { return (count + step - 1) / step; }

static inline int32_t total_of(int k, const int8_t * q) {
    int32_t total = 0;
    for (int i = 0; i < k; i++) {
        total += q[i];
    }
    return total;
}

// The address may lie past the weights, which a pointer may not but a prefetch may.
static inline void prefetch(const uint8_t * from, size_t ahead) {
    __builtin_prefetch((const void *) ((uintptr_t) from + ahead));
}

// Copies weights 128 * block onwards of a row, as if the row began a block and ended in zeros.
// Byte j holds weights j, j + 32, j + 64 and j + 96, from the high bits down.
static inline void read_block(int m, int k, const uint8_t * i2s, int row, int block, uint8_t * bytes) {
    const int count = row < m ? smaller(BLOCK, k - block * BLOCK) : 0;
    if (count <= 0) {
        memset(bytes, FOUR_ZEROS, BLOCK_BYTES);
        return;
    }
    const size_t first = (size_t) row * k + block * BLOCK;
    const uint8_t * source = i2s + first / BLOCK * BLOCK_BYTES;
    const int skip = first % BLOCK;
    if (skip == 0 && count == BLOCK) {
        memcpy(bytes, source, BLOCK_BYTES);
        return;
    }

    // The file's blocks run over the flattened tensor, so these weights may lie in two of them.
    uint8_t codes[2 * BLOCK];
    for (int b = 0; b < steps(skip + count, BLOCK); b++) {
        for (int plane = 0; plane < 4; plane++) {
            for (int j = 0; j < 32; j++) {
                codes[b * BLOCK + 32 * plane + j] = source[b * BLOCK_BYTES + j] >> (6 - 2 * plane) & 3;
            }
        }
    }
    uint8_t * own = codes + skip;
    memset(own + count, 1, BLOCK - count);
    for (int j = 0; j < 32; j++) {
        bytes[j] = (uint8_t) (own[j] << 6 | own[j + 32] << 4 | own[j + 64] << 2 | own[j + 96]);
    }
}

// Copies the activations that meet a block of weights, with zeros past the end of the row.
static inline void read_activations(int k, const int8_t * q, int block, int8_t * values) {
    const int count = k - block * BLOCK;
    if (count >= BLOCK) {
        memcpy(values, q + block * BLOCK, BLOCK);
        return;
    }
    memset(values, 0, BLOCK);
    if (count > 0) {
        memcpy(values, q + block * BLOCK, count);
    }
}
