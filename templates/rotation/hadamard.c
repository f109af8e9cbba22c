// The fast Hadamard transform. Its stages run in one order, from the nearest pairs to the farthest, and the
// division comes first, so vectors of any width give the same bits.

#include "../common/floats.h"
#include "../common/library.h"

// The stages at distances 1 and 2.
static inline four_floats mix_four(four_floats v) {
    v = SHUFFLE(four_words, v, v, 1, 0, 3, 2) + v * (four_floats){ 1, -1, 1, -1 };
    return SHUFFLE(four_words, v, v, 2, 3, 0, 1) + v * (four_floats){ 1, 1, -1, -1 };
}

// The first four stages, in registers.
static inline void mix_sixteen(const float * x, const float * signs, float factor, float * y) {
    four_floats v[4];
    for (int i = 0; i < 4; i++) {
        v[i] = ((const four_floats *) x)[i] * factor;
        if (signs) v[i] *= ((const four_floats *) signs)[i];
        v[i] = mix_four(v[i]);
    }
    const four_floats a = v[0] + v[1], b = v[0] - v[1], c = v[2] + v[3], d = v[2] - v[3];
    four_floats * to = (four_floats *) y;
    to[0] = a + c, to[1] = b + d, to[2] = a - c, to[3] = b - d;
}

static inline void two_stages(int block, int apart, float * y) {
    for (float * end = y + block; y != end; y += 4 * apart) {
        for (int i = 0; i < apart; i += LANES) {
            floats * p = (floats *) (y + i), * q = p + apart / LANES, * r = q + apart / LANES, * s = r + apart / LANES;
            const floats a = *p + *q, b = *p - *q, c = *r + *s, d = *r - *s;
            *p = a + c, *q = b + d, *r = a - c, *s = b - d;
        }
    }
}

static inline void one_stage(int block, int apart, float * y) {
    for (float * end = y + block; y != end; y += 2 * apart) {
        float * restrict first = y, * restrict second = y + apart;
        for (int i = 0; i < apart; i++) {
            const float a = first[i], b = second[i];
            first[i] = a + b, second[i] = a - b;
        }
    }
}

void tf_rotate(int block, size_t count, const float * x, const float * signs, float * y) {
    float factor = __builtin_ctz(block) % 2 ? 0.70710678f : 1.0f;
    factor /= (float) (1 << __builtin_ctz(block) / 2);

    for (size_t first = 0; first < count; first += block) {
        int apart = block < 16 ? 1 : 16;
        for (size_t i = first; i < first + block; i += apart) {
            if (apart == 16) mix_sixteen(x + i, signs ? signs + i : NULL, factor, y + i);
            else             y[i] = x[i] * factor * (signs ? signs[i] : 1.0f);
        }
        for (; apart >= 16 && 4 * apart <= block; apart *= 4) two_stages(block, apart, y + first);
        for (; apart < block; apart *= 2) one_stage(block, apart, y + first);
    }
}
