// Activations into int8, as in training. Written so that compilers vectorise it exactly, for any CPU.
// The results lie within 127 of zero, on which the kernels' int16 sums rely.

#include "library.h"

float tf_scale_for(int k, const float * x) {
    // Without their signs, floats are ordered as their bits are.
    int32_t largest = 0;
    for (int i = 0; i < k; i++) {
        int32_t bits;
        memcpy(&bits, x + i, sizeof(bits));
        bits &= INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    float absmax;
    memcpy(&absmax, &largest, sizeof(absmax));
    return 127.0f / (absmax < 1e-5f ? 1e-5f : absmax);
}

void tf_round(int count, const float * restrict x, float scale, int8_t * restrict q) {
    // Adding 1.5 * 2^23 rounds to the nearest integer, ties to even, and leaves it in the low bits.
    // The product must be rounded first: compile with -ffp-contract=off.
    for (int i = 0; i < count; i++) {
        const float shifted = x[i] * scale + 12582912.0f;
        uint32_t bits;
        memcpy(&bits, &shifted, sizeof(bits));
        q[i] = (int8_t) bits;
    }
}

float tf_quantize(int k, const float * x, int8_t * q) {
    const float scale = tf_scale_for(k, x);
    tf_round(k, x, scale, q);
    return scale;
}
