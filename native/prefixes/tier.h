// A place where entries are kept, within a limit. Any entry may be gone at any time, which costs only time.
#pragma once

#include "names.h"

#include <filesystem>
#include <memory>

namespace tritforge {

constexpr int PIECE_TOKENS = 256;  // at most

// A piece holds the keys and values of the tokens from `start` up to `end`. A state is a delta net's after `end`
// tokens, and its `start` is the same. Files begin with this record.
struct entry {
    prefix_name parent, name;  // of the first `start` and the first `end` tokens
    prefix_name base;          // of the piece that holds the token before `start`
    int32_t     start, end;
    uint64_t    bytes;
    float       token_cost;   // the model's number of weights, which stands for the seconds that a token takes
    uint32_t    needs_state;  // a piece that saves nothing without a state after it
    int32_t     tokens[PIECE_TOKENS];

    bool is_state() const { return start == end; }
};

using payload = std::shared_ptr<uint8_t[]>;

class tier {
public:
    virtual ~tier() = default;

    // Learns what others have added or removed.
    virtual void refresh() {}

    // The pieces that follow this prefix, and its state.
    virtual std::vector<entry> after(const prefix_name & parent) = 0;

    // The bytes that were put, or none. In that case `after` no longer gives the entry.
    virtual payload load(const entry & wanted) = 0;

    // Others are evicted to make room, but never its base. False if that is not enough, or if it cannot be written.
    virtual bool put(const entry & added, const payload & bytes) = 0;

    virtual void count_use(const entry & used) = 0;
    virtual void remove(const entry & unwanted) = 0;
};

std::unique_ptr<tier> memory_tier(uint64_t limit);

// `folder` is one model's. The limit is for it and the folders beside it together, and their parent must exist.
std::unique_ptr<tier> disk_tier(const std::filesystem::path & folder, uint64_t limit);

}  // namespace tritforge
