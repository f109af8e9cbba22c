#include "tritforge-types.h"

#include "weight-formats.h"

#include <cstring>

namespace {

ggml_fp16_t half_at(const uint8_t * bytes) {
    ggml_fp16_t half;
    memcpy(&half, bytes, sizeof(half));
    return half;
}

}  // namespace

void tritforge_pq2_0_to_float(const void * blocks, float * weights, int64_t count) {
    for (auto * block = (const uint8_t *) blocks; count > 0; count -= TRITFORGE_BLOCK_WEIGHTS, block += TRITFORGE_PQ2_0_BYTES) {
        const float scale = ggml_fp16_to_fp32(half_at(block));
        for (int j = 0; j < TRITFORGE_BLOCK_WEIGHTS; j++) {
            *weights++ = (float) ((block[2 + j / 4] >> j % 4 * 2 & 3) - 1) * scale;
        }
    }
}

// Each run of bytes holds consecutive weights in its first digits, the next ones in its second digits, and so on.
// A byte is a fraction of 256, so that multiplying by 3 lifts a digit out.
void tritforge_ptq1_0_to_float(const void * blocks, float * weights, int64_t count) {
    static constexpr struct { int first, bytes, digits; } runs[] = { { 0, 16, 5 }, { 16, 8, 5 }, { 24, 2, 4 } };
    const size_t scale_at = tritforge::format_of(GGML_TYPE_PTQ1_0).scale_at;
    for (auto * block = (const uint8_t *) blocks; count > 0; count -= TRITFORGE_BLOCK_WEIGHTS, block += TRITFORGE_PTQ1_0_BYTES) {
        const float scale = ggml_fp16_to_fp32(half_at(block + scale_at));
        for (const auto & run : runs) {
            for (int digit = 0, power = 1; digit < run.digits; digit++, power *= 3) {
                for (int at = run.first; at < run.first + run.bytes; at++) {
                    *weights++ = (float) (((uint8_t) (block[at] * power) * 3 >> 8) - 1) * scale;
                }
            }
        }
    }
}

bool tritforge_has_finite_scales(ggml_type type, const void * blocks, size_t count) {
    constexpr ggml_fp16_t EXPONENT = 0x7C00;
    const uint8_t * first = (const uint8_t *) blocks + tritforge::format_of(type).scale_at;
    const size_t    step  = ggml_type_size(type);
    for (size_t block = 0; block < count; block++) {
        if ((half_at(first + block * step) & EXPONENT) == EXPONENT) {
            return false;
        }
    }
    return true;
}
