#include "softmax.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tritforge {

double log_sum_exp(const float * logits, int count) {
    const float highest = *std::max_element(logits, logits + count);
    double      sum     = 0;
    for (int id = 0; id < count; id++) {
        sum += std::exp(logits[id] - highest);
    }
    return highest + std::log(sum);
}

std::vector<int> likeliest(const float * logits, int count, int wanted) {
    std::vector<int> ids(count);
    std::iota(ids.begin(), ids.end(), 0);
    const auto end = ids.begin() + std::min(count, wanted);
    std::partial_sort(ids.begin(), end, ids.end(), [&](int a, int b) { return logits[a] > logits[b] || (logits[a] == logits[b] && a < b); });
    return { ids.begin(), end };
}

}  // namespace tritforge
