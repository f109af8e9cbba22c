// Log probabilities from one token's logits. A file of its own, since even a quick build must optimise it.
#pragma once

#include <vector>

namespace tritforge {

// What is taken from a logit to make it a log probability.
double log_sum_exp(const float * logits, int count);

// The ids of the highest logits, the highest first.
std::vector<int> likeliest(const float * logits, int count, int wanted);

}  // namespace tritforge
