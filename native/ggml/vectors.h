// Floats in the vectors of whatever CPU the engine is built for.
#pragma once

#include <cstdint>
#include <cstring>

namespace tritforge {

#ifdef __AVX__
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float   floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints   __attribute__((vector_size(4 * LANES)));
typedef float   four_floats __attribute__((vector_size(16)));

inline floats load(const float * from) {
    floats values;
    memcpy(&values, from, sizeof(values));
    return values;
}

inline void store(float * to, floats values) { memcpy(to, &values, sizeof(values)); }

// The address may lie past the data, which a pointer may not but a prefetch may.
inline void prefetch(const void * from, size_t ahead) { __builtin_prefetch((const void *) ((uintptr_t) from + ahead)); }

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, type{ __VA_ARGS__ })
#endif

// The sums of four vectors' lanes. Together they take few more shuffles than one.
inline four_floats totals(const floats * four) {
#ifdef __AVX__
    const auto pairs = [](floats a, floats b) {
        return SHUFFLE(ints, a, b, 0, 2, 8, 10, 4, 6, 12, 14) + SHUFFLE(ints, a, b, 1, 3, 9, 11, 5, 7, 13, 15);
    };
    const floats both = pairs(pairs(four[0], four[1]), pairs(four[2], four[3]));
    four_floats halves[2];
    memcpy(halves, &both, sizeof(both));
    return halves[0] + halves[1];
#else
    const auto pairs = [](floats a, floats b) { return SHUFFLE(ints, a, b, 0, 2, 4, 6) + SHUFFLE(ints, a, b, 1, 3, 5, 7); };
    return pairs(pairs(four[0], four[1]), pairs(four[2], four[3]));
#endif
}

}  // namespace tritforge
