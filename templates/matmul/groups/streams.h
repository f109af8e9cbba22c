// The loops around a kernel that takes one token at a time. Its file first defines STREAMS, AHEAD, BLOCK_SIZE,
// the type `token_group`, and sum_blocks, which gives the exact sums of one block from each stream.
#pragma once

static size_t prepared_size(int groups, int n) { return sizeof(token_group) * groups * n; }

static size_t scratch_size(int n, int rows) {
    (void) rows;
    return sizeof(float) * n * 2 * TF_ROW_STEP;
}

// Each stream has `panels` panels. The second lies `w_apart` bytes on, and its rows follow the first's in `bands`.
static inline void multiply_bands(const group_job * job, const uint8_t * w, size_t w_apart, int panels, float * bands) {
    const token_group * x = job->prepared;
    memset(bands, 0, scratch_size(job->n, 0));
    for (int group = 0; group < job->groups; group++, w += BAND_PANELS * BLOCK_SIZE) {
        for (int token = 0; token < job->n; token++, x++) {
            _Pragma("GCC unroll 1")
            for (int panel = 0; panel < panels; panel++) {
                _Alignas(TF_ALIGNMENT) int32_t sums[STREAMS * PANEL_ROWS];
                const uint8_t * block = w + panel * BLOCK_SIZE;
                sum_blocks(block + SCALE_BYTES, w_apart, x, sums);
                for (int stream = 0; stream < STREAMS; stream++) {
                    float scales[PANEL_ROWS];
                    prefetch(block + stream * w_apart, AHEAD);
                    read_scales(block + stream * w_apart, scales);
                    add_scaled(sums + stream * PANEL_ROWS, scales, x->scale,
                               bands + token * 2 * TF_ROW_STEP + (stream * panels + panel) * PANEL_ROWS);
                }
            }
        }
    }
}

static void run(const group_job * job) {
    float *   bands = job->scratch;
    const int count = job->rows / TF_ROW_STEP, apart = count / STREAMS * TF_ROW_STEP;
    // With two streams an odd last band is left over, and its two halves become the streams.
    for (int step = 0; step < steps(count, STREAMS); step++) {
        const int alone = step * TF_ROW_STEP == apart, row = alone ? job->rows - TF_ROW_STEP : step * TF_ROW_STEP;
        multiply_bands(job, job->packed + block_at(job, row, 0), block_at(job, alone ? TF_ROW_STEP / 2 : apart, 0),
                       alone ? BAND_PANELS / 2 : BAND_PANELS, bands);
        for (int token = 0; token < job->n; token++) {
            for (int stream = 0; stream < (alone ? 1 : STREAMS); stream++) {
                write_band(job, token, row + stream * apart, bands + (token * 2 + stream) * TF_ROW_STEP);
            }
        }
    }
}
