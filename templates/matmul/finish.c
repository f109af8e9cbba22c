// From a kernel's totals to y: the scale, the gate and the residual.

#include "kernel.h"

// With a gate, both matrices go to the first one's y.
static inline const tf_matrix * receiver(const job * j, const band * b) { return j->product->gate ? j->product->matrices : b->matrix; }

static inline size_t place_in_y(const job * j, const band * b, int token) {
    const tf_routing * routing = j->product->routing;
    const size_t       stride  = receiver(j, b)->y_stride;
    if (!j->routes) return b->first_row + (j->first_token + token) * stride;
    return b->first_row + j->routes[token] / routing->used * stride + j->routes[token] % routing->used * routing->y_slot_stride;
}

void tf_fetch_outputs(const job * j, int band_number, int first_token, int end) {
    const band * b = j->bands + band_number;
    for (int token = first_token; token < end; token++) {
        if (b->sums) {
            for (size_t line = 0; line < sizeof(int32_t) * BAND_ROWS; line += 64) prefetch_to_write(b->sums + token * BAND_ROWS, line);
            continue;
        }
        const size_t at = sizeof(float) * place_in_y(j, b, token);
        for (size_t line = 0; line < sizeof(float) * BAND_ROWS; line += 64) {
            prefetch_to_write(receiver(j, b)->y, at + line);
            if (j->product->residual) prefetch_far(j->product->residual, at + line);
        }
    }
}

static EXPANDED void store(const job * j, const band * b, int rows, int token, const float * restrict values) {
    const tf_product * p  = j->product;
    const tf_matrix *  to = receiver(j, b);
    const size_t       at = place_in_y(j, b, token);

    float * y = to->y + at;
    if (to != b->matrix) {
        tf_apply_gate(p->gate, rows, y, values, y);
    } else if (p->residual) {
        float sums[BAND_ROWS];
        for (int row = 0; row < rows; row++) sums[row] = values[row] + p->residual[at + row];
        memcpy(y, sums, sizeof(float) * rows);
    } else {
        memcpy(y, values, sizeof(float) * rows);
    }
}

void tf_finish(const job * j, int band_number, int token, const void * totals) {
    const band * b = j->bands + band_number;
    if (b->sums) {
        memcpy(b->sums + token * BAND_ROWS, totals, sizeof(int32_t) * BAND_ROWS);
        return;
    }
    _Alignas(TF_ALIGNMENT) float values[BAND_ROWS];
    memcpy(values, totals, sizeof(values));
    if (j->token_scales) {
        int32_t sums[BAND_ROWS];
        memcpy(sums, totals, sizeof(sums));
        const float factor = b->matrix->scale / j->token_scales[token];
        for (int row = 0; row < BAND_ROWS; row++) values[row] = (float) sums[row] * factor;
    }
    if (b->real_rows == BAND_ROWS) store(j, b, BAND_ROWS, token, values); else store(j, b, b->real_rows, token, values);
}
