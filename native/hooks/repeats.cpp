// Notices reasoning that goes round in a circle, which a model seldom leaves by itself.

#include "llama.h"

#include <algorithm>
#include <vector>

namespace {

constexpr size_t LONGEST_PASSAGE = 2048;
// Sound reasoning may say a thing twice, or write out a row of zeros.
constexpr size_t REPETITIONS = 2, FEWEST_REPEATED = 256;

}  // namespace

// Adds a token to the reasoning so far. True if that now ends in one passage, over and over.
bool tritforge_repeats(std::vector<llama_token> & reasoning, llama_token token) {
    reasoning.push_back(token);
    const size_t size = reasoning.size();
    const llama_token * const end = reasoning.data() + size;
    for (size_t passage = 1; passage <= LONGEST_PASSAGE; passage++) {
        const size_t repeated = std::max(FEWEST_REPEATED, REPETITIONS * passage);
        if (repeated + passage > size) {
            break;
        }
        if (*(end - 1 - passage) == token && std::equal(end - repeated, end, end - repeated - passage)) {
            return true;
        }
    }
    return false;
}
