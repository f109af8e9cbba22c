#pragma once

namespace tritforge {

// An average in which old values count less and less.
struct fading_average {
    double sum = 0, weight = 0;

    void fade(double kept = 1 - 1.0 / 64) { sum *= kept, weight *= kept; }
    void add(double value) { sum += value, weight += 1; }

    // With a guess that counts as `trust` values.
    double mean(double guess, double trust) const { return (sum + trust * guess) / (weight + trust); }
};

}  // namespace tritforge
