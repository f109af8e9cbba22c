#include "store.h"

#include <algorithm>
#include <optional>

namespace tritforge {

namespace {

constexpr llama_state_seq_flags STATE_ONLY = LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY;

struct found {
    tier * place;
    entry  held;
};

// The last one after more than `least` and at most `most` tokens.
std::optional<found> last_state(const std::vector<tier *> & tiers, const named_tokens & tokens, int least, int most) {
    for (int count = most; count > least; count--) {
        for (tier * place : tiers) {
            for (const entry & held : place->after(tokens.name(count))) {
                if (held.is_state()) return found{ place, held };
            }
        }
    }
    return std::nullopt;
}

// How far a piece that follows our first `start` tokens has the same ones. A picture's token holds only 31 bits of its hash, so
// a part of a picture counts only if the piece's name confirms it.
int shared_end(const entry & piece, const named_tokens & tokens, int start, int most) {
    const int32_t *ours = tokens.data() + start, *last = tokens.data() + std::min(piece.end, most);
    const int same = int(std::mismatch(ours, last, piece.tokens).first - tokens.data());
    return same == piece.end && piece.name == tokens.name(same) ? same : tokens.whole(same);
}

// Whether a recurrent state has taken in just the first `count` tokens.
bool stands_after(llama_context * context, llama_seq_id sequence, const named_tokens & tokens, int count) {
    return count > 0 && llama_memory_seq_pos_min(llama_get_memory(context), sequence) == tokens.positions()[count - 1][0];
}

}  // namespace

// Pieces that hold a start of some tokens, one after another.
struct prefix_store::chain {
    struct link : found {
        int end;  // of the tokens that the piece has in common with ours
    };

    std::vector<tier *> tiers;
    int                 end;  // of the last link, or of the tokens that need no piece
    std::vector<link>   links;
    int                 searched = 0;  // the prefixes that are shorter have been looked up

    chain(std::vector<tier *> tiers, int end = 0) : tiers(std::move(tiers)), end(end) {}

    void add(tier * place, const entry & piece, int up_to) {
        links.push_back({ { place, piece }, up_to });
        end = up_to;
    }

    void extend(const named_tokens & tokens, int most) {
        for (; searched <= end && end < most; searched++) {
            std::optional<link> longest;
            for (tier * place : tiers) {
                for (const entry & piece : place->after(tokens.name(searched))) {
                    const int same = shared_end(piece, tokens, searched, most);
                    if (same > (longest ? longest->end : end)) longest = link{ { place, piece }, same };
                }
            }
            if (longest) add(longest->place, longest->held, longest->end);
        }
    }
};

prefix_store::prefix_store(llama_context * context, const cache_layout & layout, std::unique_ptr<tier> memory,
                           std::unique_ptr<tier> spare, std::unique_ptr<tier> disk) :
    context(context), layout(layout), memory(std::move(memory)), spare(std::move(spare)), disk(std::move(disk)) {}

std::vector<tier *> prefix_store::tiers(bool with_disk) const {
    std::vector<tier *> places = { memory.get() };
    if (spare) places.push_back(spare.get());
    if (with_disk && disk) places.push_back(disk.get());
    return places;
}

resumption prefix_store::restore(llama_seq_id sequence, const named_tokens & prompt, int most, int held, int common, bool with_disk) {
    const auto places = tiers(with_disk);
    for (tier * place : places) place->refresh();

    int rows = count_rows(context, sequence, prompt.positions(), std::min(common, most));
    // The tokens after which the sequence's own state stands, if it is of use.
    int state_at = rows == held && stands_after(context, sequence, prompt, held) ? held : 0;

    // An entry that fails is removed, so each round finds another way or a shorter one.
    for (;;) {
        rows = prompt.whole(rows);
        chain pieces(places, rows);
        pieces.extend(prompt, most);
        const auto state = has_state() ? last_state(places, prompt, state_at, pieces.end) : std::nullopt;
        const auto bytes = state ? state->place->load(state->held) : nullptr;
        if (state && !bytes) continue;

        const int end = !has_state() ? prompt.whole(pieces.end) : state ? state->held.end : state_at;
        rows          = std::min(rows, end);
        cut_rows(context, sequence, prompt.positions()[rows][0]);
        if (!load_pieces(sequence, prompt, pieces, rows, end)) continue;
        if (state && !llama_state_seq_set_data_ext(context, bytes.get(), state->held.bytes, sequence, STATE_ONLY)) {
            state->place->remove(state->held);
            rows = state_at = 0;
            continue;
        }
        if (end == 0) llama_memory_seq_rm(llama_get_memory(context), sequence, -1, -1);

        chain used(places);
        used.extend(prompt, end);
        for (const auto & link : used.links) link.place->count_use(link.held);
        if (state) state->place->count_use(state->held);
        return { end, prompt.whole(pieces.end) };
    }
}

bool prefix_store::load_pieces(llama_seq_id sequence, const named_tokens & prompt, const chain & pieces, int & rows, int end) {
    for (const auto & link : pieces.links) {
        if (rows == end) break;
        const entry & piece = link.held;
        const payload bytes = link.place->load(piece);
        if (!bytes || piece.bytes != (piece.end - piece.start) * layout.token_bytes) {
            link.place->remove(piece);
            return false;
        }
        const int to = std::min(link.end, end);
        append_rows(context, sequence, prompt.data(), prompt.positions(), rows, to, bytes.get(), piece.start, piece.end);
        rows = to;
    }
    return true;
}

void prefix_store::save(llama_seq_id sequence, const named_tokens & tokens, int count, bool with_disk, bool with_spare) {
    if (count_rows(context, sequence, tokens.positions(), count) < count || (has_state() && !stands_after(context, sequence, tokens, count))) {
        return;
    }
    if (with_disk && disk) {
        chain pieces({ disk.get() });
        if (save_pieces(sequence, tokens, count, pieces, *disk) && save_state(sequence, tokens, count, pieces, *disk)) return;
    }
    // A state is of use even without its pieces, for as long as the sequence holds their rows.
    tier & into = with_spare && spare ? *spare : *memory;
    chain  pieces(tiers(with_disk));
    save_pieces(sequence, tokens, count, pieces, into);
    if (!save_state(sequence, tokens, count, pieces, into)) {
        save_state(sequence, tokens, count, chain({ &into }), into);
    }
}

entry prefix_store::describe(const named_tokens & tokens, int start, int end, const chain & before) const {
    entry added      = {};
    added.parent     = tokens.name(start);
    added.name       = tokens.name(end);
    added.base       = before.links.empty() ? prefix_name() : before.links.back().held.name;
    added.start      = start;
    added.end        = end;
    added.token_cost = (float) llama_model_n_params(llama_get_model(context));
    std::copy(tokens.data() + start, tokens.data() + end, added.tokens);
    return added;
}

bool prefix_store::save_pieces(llama_seq_id sequence, const named_tokens & tokens, int count, chain & pieces, tier & into) {
    for (pieces.extend(tokens, count); pieces.end < count; pieces.extend(tokens, count)) {
        const int start = pieces.end, end = std::min(count, start - start % PIECE_TOKENS + PIECE_TOKENS);
        entry     piece   = describe(tokens, start, end, pieces);
        piece.bytes       = (end - start) * layout.token_bytes;
        piece.needs_state = has_state();
        const payload bytes(new uint8_t[piece.bytes]);
        copy_rows(context, sequence, start, end, bytes.get());
        if (!into.put(piece, bytes)) return false;
        pieces.add(&into, piece, end);
    }
    return true;
}

bool prefix_store::save_state(llama_seq_id sequence, const named_tokens & tokens, int count, const chain & pieces, tier & into) {
    if (!has_state() || last_state(pieces.tiers, tokens, count - 1, count)) return true;
    entry state = describe(tokens, count, count, pieces);
    state.bytes = llama_state_seq_get_size_ext(context, sequence, STATE_ONLY);
    const payload bytes(new uint8_t[state.bytes]);
    return state.bytes && llama_state_seq_get_data_ext(context, bytes.get(), state.bytes, sequence, STATE_ONLY) == state.bytes &&
           into.put(state, bytes);
}

}  // namespace tritforge
