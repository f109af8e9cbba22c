// From a kernel's totals to y: the scale, the gate and the residual.

#include "../common/floats.h"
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

// Whole vectors are moved throughout, since a load waits long for two narrower stores.
static EXPANDED floats values_at(const job * j, const void * totals, int row, float factor) {
    ints sums;
    memcpy(&sums, (const int32_t *) totals + row, sizeof(sums));
    return j->token_scales ? __builtin_convertvector(sums, floats) * factor : (floats) sums;
}

void tf_finish(const job * j, int band_number, int token, const void * totals) {
    const band * b = j->bands + band_number;
    if (b->sums) {
        memcpy(b->sums + token * BAND_ROWS, totals, sizeof(int32_t) * BAND_ROWS);
        return;
    }
    const tf_product * p  = j->product;
    const tf_matrix *  to = receiver(j, b);
    const size_t       at = place_in_y(j, b, token);
    const float factor    = j->token_scales ? b->matrix->scale / j->token_scales[token] : 1.0f;
    float *     y         = to->y + at;
    if (to == b->matrix && b->real_rows == BAND_ROWS) {
        for (int row = 0; row < BAND_ROWS; row += LANES) {
            const floats values = values_at(j, totals, row, factor);
            *(floats *) (y + row) = p->residual ? values + floats_at(p->residual + at + row) : values;
        }
        return;
    }
    _Alignas(TF_ALIGNMENT) float values[BAND_ROWS];
    for (int row = 0; row < BAND_ROWS; row += LANES) *(floats *) (values + row) = values_at(j, totals, row, factor);
    if (to != b->matrix) {
        tf_apply_gate(p->gate, b->real_rows, y, values, y);
    } else {
        for (int row = 0; row < b->real_rows; row++) y[row] = p->residual ? values[row] + p->residual[at + row] : values[row];
    }
}
