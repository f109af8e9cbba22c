// The activation of a feed-forward block, times its other half. No step is fused, so any CPU gives the same bits.

#include "floats.h"
#include "library.h"

static inline floats in_two_steps(floats a, floats b, floats c) { return a * b + c; }

EXPONENTIAL(exponential, in_two_steps)

static inline floats activation(tf_gate gate, floats x) {
    if (gate == TF_RELU_SQUARED) {
        return where(x > 0.0f, x * x, each(0.0f));
    }
    const floats small = exponential((floats) ((words) x | 0x80000000));
    return where(x < 0.0f, x * small, x) / (small + 1.0f);
}

void tf_apply_gate(tf_gate gate, int count, const float * x, const float * up, float * y) {
    const int whole = count - count % LANES;
    for (int i = 0; i < whole; i += LANES) {
        *(floats *) (y + i) = activation(gate, floats_at(x + i)) * floats_at(up + i);
    }
    for (int i = whole; i < count; i++) y[i] = activation(gate, each(x[i]))[0] * up[i];
}
