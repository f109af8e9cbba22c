// Which entries go when a tier is full: those that are expected to save the fewest seconds for each byte.
// A piece never goes before the entries that rest on it, so a shared start outlives the conversations after it.
#pragma once

#include "tier.h"

#include <optional>

namespace tritforge {

struct candidate {
    entry    held;
    uint32_t uses;
    double   idle_seconds;
};

// What an entry counts for. Small ones count for more, which bounds their number too.
uint64_t charge(uint64_t bytes, uint64_t limit);

// The indices of those to evict, so that `added` fits with some room to spare. None if it cannot be made to fit.
// `used` is the charge of all that the tier holds.
std::optional<std::vector<size_t>> choose_victims(const std::vector<candidate> & all, const entry & added, uint64_t used,
                                                  uint64_t limit);

}  // namespace tritforge
