// The convolution before a delta net. Its input has a channel in each row, and its output a token, so a square at a
// time goes through the L1 cache.

#include "../common/floats.h"
#include "../common/library.h"

#define SIDE TF_STATE_STEP

void tf_convolve(const tf_convolution * c, int thread, int threads) {
    const int    squares = c->channels / SIDE, jobs = squares * c->sequences;
    const size_t length  = c->tokens + TF_TAPS - 1;
    for (int64_t job = share_from(jobs, thread, threads); job < share_from(jobs, thread + 1, threads); job++) {
        const float * taps = c->taps + job % squares * SIDE * TF_TAPS;
        const float * x    = c->x + job * SIDE * length;
        float *       y    = c->y + job / squares * c->tokens * c->channels + job % squares * SIDE;

        float weights[TF_TAPS][SIDE], window[SIDE + TF_TAPS - 1][SIDE];
        for (int channel = 0; channel < SIDE; channel++) {
            for (int tap = 0; tap < TF_TAPS; tap++) weights[tap][channel] = taps[channel * TF_TAPS + tap];
        }
        for (int first = 0; first < c->tokens; first += SIDE) {
            const int count = smaller(SIDE, c->tokens - first);
            for (int t = 0; t < count + TF_TAPS - 1; t++) {
                for (int channel = 0; channel < SIDE; channel++) window[t][channel] = x[channel * length + first + t];
            }
            for (int t = 0; t < count; t++) {
                for (int channel = 0; channel < SIDE; channel += LANES) {
                    floats sum = { 0 };
                    for (int tap = 0; tap < TF_TAPS; tap++) sum += floats_at(window[t + tap] + channel) * floats_at(weights[tap] + channel);
                    *(floats *) (y + (size_t) (first + t) * c->channels + channel) = sum;
                }
            }
        }
    }
}
