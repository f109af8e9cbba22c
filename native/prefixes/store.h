// The prefix store: it moves a sequence's keys, values and recurrent state between the context and the tiers.
//
// - What is restored is bit for bit what was computed for the same name, or else it is not restored.
// - Keys and values are kept in pieces. A piece may follow any token of another, so a turn adds only what is new.
// - A sequence with a recurrent state can go on only from a token at which that state was saved.
// - An entry is in memory only if the disk did not get it. Files that are in use are in the system's own cache.
#pragma once

#include "../loader/cache-rows.h"
#include "tier.h"

namespace tritforge {

struct resumption {
    int tokens;  // that the sequence now holds
    int known;   // up to here, the prompt is the same as an earlier one
};

class prefix_store {
public:
    // `spare` is larger than `memory`, for what is worth more and is not on the disk. It and `disk` may be null.
    prefix_store(llama_context * context, const cache_layout & layout, std::unique_ptr<tier> memory, std::unique_ptr<tier> spare,
                 std::unique_ptr<tier> disk);

    bool has_state() const { return layout.has_state; }

    // Makes the sequence hold the longest start of the prompt that can be had, of at most `most` tokens.
    // It now holds `held` tokens, of which the first `common` are the prompt's.
    resumption restore(llama_seq_id sequence, const named_tokens & prompt, int most, int held, int common, bool with_disk);

    // Keeps the sequence's first `count` tokens. With a recurrent state, it must hold no more than those.
    void save(llama_seq_id sequence, const named_tokens & tokens, int count, bool with_disk, bool with_spare);

private:
    struct chain;

    std::vector<tier *> tiers(bool with_disk) const;
    entry               describe(const named_tokens & tokens, int start, int end, const chain & before) const;
    bool                load_pieces(llama_seq_id sequence, const named_tokens & prompt, const chain & pieces, int & rows, int end);
    bool                save_pieces(llama_seq_id sequence, const named_tokens & tokens, int count, chain & pieces, tier & into);
    bool                save_state(llama_seq_id sequence, const named_tokens & tokens, int count, const chain & pieces, tier & into);

    llama_context * const       context;
    const cache_layout          layout;
    const std::unique_ptr<tier> memory, spare, disk;
};

}  // namespace tritforge
