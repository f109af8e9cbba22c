// The convolution before a delta net, and the SiLU after it. No step is fused, so any CPU gives the same bits.

#include "../common/floats.h"
#include "../common/library.h"

#define EARLIER (TF_TAPS - 1)
#define WIDTH   512  // channels at a time, whose taps and last tokens stay in the L1 cache

static void convolve(const tf_convolution * c, int sequence, int first, int count) {
    const size_t  start = (size_t) sequence * c->tokens * c->channels + first;
    const float * x = c->x + start, * before = c->before + ((size_t) sequence * c->channels + first) * EARLIER;

    float taps[TF_TAPS][WIDTH], earlier[EARLIER][WIDTH], ones[WIDTH];
    for (int i = 0; i < count; i++) {
        for (int tap = 0; tap < TF_TAPS; tap++) taps[tap][i] = c->taps[(first + i) * TF_TAPS + tap];
        for (int tap = 0; tap < EARLIER; tap++) earlier[tap][i] = before[i * EARLIER + tap];
        ones[i] = 1.0f;
    }
#define INPUT(token) ((token) < 0 ? earlier[EARLIER + (token)] : x + (size_t) (token) * c->channels)

    for (int token = 0; token < c->tokens; token++) {
        const float * rows[TF_TAPS];
        for (int tap = 0; tap < TF_TAPS; tap++) rows[tap] = INPUT(token - EARLIER + tap);
        float * y = c->y + start + (size_t) token * c->channels;
        for (int i = 0; i < count; i += LANES) {
            prefetch(rows[EARLIER] + i, sizeof(float) * c->channels);
            floats sum = { 0 };
            for (int tap = 0; tap < TF_TAPS; tap++) sum += floats_at(rows[tap] + i) * floats_at(taps[tap] + i);
            *(floats *) (y + i) = sum;
        }
        tf_apply_gate(TF_SILU, count, y, ones, y);
    }

    float * after = c->after + sequence * c->after_sequence_stride + first * c->after_channel_stride;
    for (int column = 0; column < c->kept; column++) {
        const float * row = INPUT(c->tokens - c->kept + column);
        for (int i = 0; i < count; i++) after[i * c->after_channel_stride + column] = row[i];
    }
}

void tf_convolve(const tf_convolution * c, int thread, int threads) {
    const int parts = c->channels / TF_STATE_STEP;
    const int end   = (int) share_from(parts, thread + 1, threads) * TF_STATE_STEP;
    for (int sequence = 0; sequence < c->sequences; sequence++) {
        for (int first = (int) share_from(parts, thread, threads) * TF_STATE_STEP; first < end; first += WIDTH) {
            convolve(c, sequence, first, smaller(WIDTH, end - first));
        }
    }
}
