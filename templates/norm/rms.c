// The RMS norm. Its squares add up in double precision and in one order, so any CPU gives the same bits.

#include "../common/library.h"

#define PARTS 16  // sums that do not wait for each other

void tf_normalize(int k, const float * x, const float * weights, float epsilon, float * y) {
    double    parts[PARTS] = { 0 }, sum = 0;
    const int whole = k - k % PARTS;
    for (int first = 0; first < whole; first += PARTS) {
        _Pragma("GCC unroll 1")  // or GCC unrolls it first, and then fails to vectorise it
        for (int i = 0; i < PARTS; i++) parts[i] += x[first + i] * x[first + i];
    }
    for (int i = whole; i < k; i++) parts[i - whole] += x[i] * x[i];
    for (int i = 0; i < PARTS; i++) sum += parts[i];

    const float factor = 1.0f / __builtin_sqrtf((float) (sum / k) + epsilon);
    if (weights) {
        for (int i = 0; i < k; i++) y[i] = x[i] * factor * weights[i];
    } else {
        for (int i = 0; i < k; i++) y[i] = x[i] * factor;
    }
}
