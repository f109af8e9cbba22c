// The server's slots as users of the prefix store.
//
// - The store is used only where a token gets the same bits in any batch. Elsewhere llama.cpp's own reuse is left as it is.
// - A slot saves between batches, and before its answer ends. Nothing is left to do when the server is killed.
// - A slot waits only before it has begun, and only for one that has, so no two wait for each other.
// - A request with `cache_prompt: false` neither reads the store nor adds to it.

#include "tritforge-prefixes.h"

#include "../prefixes/marks.h"
#include "../prefixes/store.h"
#include "tritforge-scores.h"

#include <algorithm>
#include <cstdlib>
#include <map>

namespace tritforge::slots {

constexpr int LEAST_WRITTEN = 256;  // tokens of a prompt without pictures that goes to the disk
constexpr int LEAST_ANSWER  = 64;   // tokens of an answer after which a delta net's state is kept

// How far a slot has come with its task's prompt.
struct reading {
    int          task = -1;
    named_tokens tokens;
    state_marks  marks;
    int          start = 0, saved = 0, kept = 0;
    bool         with_disk = false;
    int64_t      restoring_us = 0, saving_us = 0;
};

static std::unique_ptr<prefix_store> store;
static std::string                   identity;
static std::map<int, reading>        readings;  // by slot

static std::string variable(const char * name) {
    const char * value = std::getenv(name);
    return value ? value : "";
}

// These put rows into a slot that were not computed where they stand, or load the model's files anew.
static bool forbids_store(const common_params & params) {
    const auto is_activated = [](const common_adapter_lora_info & adapter) { return llama_adapter_get_alora_n_invocation_tokens(adapter.ptr) > 0; };
    return params.ctx_shift || params.n_cache_reuse > 0 || !params.slot_save_path.empty() || params.sleep_idle_seconds > 0 ||
           std::any_of(params.lora_adapters.begin(), params.lora_adapters.end(), is_activated);
}

// Whether the identity that our parent gave covers each file that was loaded.
static bool knows_files(const common_params & params) {
    const std::string known = "\n" + variable("TRITFORGE_PREFIX_FILES") + "\n";
    const auto is_known = [&](const auto & file) { return known.find("\n" + file.path + "\n") != std::string::npos; };
    return is_known(params.model) && std::all_of(params.lora_adapters.begin(), params.lora_adapters.end(), is_known) &&
           params.control_vectors.empty();
}

static void open_store(llama_context * context, common_params & params) {
    identity = variable("TRITFORGE_PREFIX_IDENTITY");
    if (identity.empty() || forbids_store(params)) {
        return;
    }
    const cache_layout layout = layout_of_cache(context);
    if (!layout.token_bytes) {
        return;
    }
    identity += "\n" + layout.description;
    const uint64_t memory = std::strtoull(variable("TRITFORGE_PREFIX_MEMORY").c_str(), nullptr, 10);
    const uint64_t spare  = std::strtoull(variable("TRITFORGE_PREFIX_SPARE").c_str(), nullptr, 10);
    const uint64_t disk   = std::strtoull(variable("TRITFORGE_PREFIX_DISK").c_str(), nullptr, 10);
    const auto     folder = std::filesystem::u8path(variable("TRITFORGE_PREFIX_FOLDER"));
    store = std::make_unique<prefix_store>(context, layout, memory_tier(memory), spare ? memory_tier(spare) : nullptr,
                                           disk && knows_files(params) ? disk_tier(folder, disk) : nullptr);
    params.n_ctx_checkpoints = 0;  // its states replace them
}

static bool uses_store(const tritforge_slot & slot) {
    const server_task * task = slot.task;
    return store && task && task->type == SERVER_TASK_TYPE_COMPLETION && task->params.cache_prompt && !task->is_child() &&
           task->n_tokens() > 0 && task->n_tokens() < slot.context;
}

static bool has_begun(const tritforge_slot & slot) { return slot.task && readings[slot.id].task == slot.task->id; }

// The tokens of a prompt whose logits the task does not read.
static int reusable_tokens(const server_task & task) {
    const int scored = tritforge_first_scored(task);
    return scored < 0 ? task.n_tokens() - 1 : scored;
}

// The tokens that `reader` computes and `follower` can then restore.
static int shared_tokens(const tritforge_slot & reader, const tritforge_slot & follower) {
    if (!are_lora_equal(reader.prompt->lora, follower.prompt->lora)) {
        return 0;
    }
    const int common = (int) reader.task->tokens.get_common_prefix(follower.task->tokens);
    return std::min({ common, readings[reader.id].kept, reusable_tokens(*follower.task) });
}

static bool must_wait(const tritforge_slot & slot, const std::vector<tritforge_slot> & all) {
    return std::any_of(all.begin(), all.end(), [&](const tritforge_slot & other) {
        const reading & theirs = readings[other.id];
        return has_begun(other) && shared_tokens(other, slot) > std::max(theirs.saved, theirs.start + LEAST_GAP - 1);
    });
}

static outline outline_of(const server_task & task) {
    outline prompt;
    prompt.size = prompt.kept = task.n_tokens();
    for (const common_chat_msg_span & span : task.params.message_spans.spans) {
        const int at = (int) span.pos;
        if (span.role == COMMON_CHAT_ROLE_USER) prompt.user_turns.push_back(at);
        if (span.role == COMMON_CHAT_ROLE_ASSISTANT) prompt.assistant_turns.push_back(at);
        if (span.role == COMMON_CHAT_ROLE_UNKNOWN) prompt.marked.push_back(at);
        if (span.role == COMMON_CHAT_ROLE_UNKNOWN && span.len) prompt.kept = std::min(prompt.kept, at);
    }
    for (int at = 1; task.tokens.has_mtmd && at < prompt.size; at++) {
        if (task.tokens[at - 1] == LLAMA_TOKEN_NULL && task.tokens[at] != LLAMA_TOKEN_NULL) prompt.picture_ends.push_back(at + 1);
    }
    return prompt;
}

static void push_picture(named_tokens & named, const mtmd_input_chunk * picture) {
    const picture_encoder &   encoder = loaded_encoder();
    const mtmd_image_tokens * grid    = mtmd_decode_use_mrope(encoder.context) ? mtmd_input_chunk_get_tokens_image(picture) : nullptr;
    const llama_pos           first   = named.positions()[named.size()][0];
    std::vector<position>     positions(mtmd_input_chunk_get_n_tokens(picture));
    for (size_t i = 0; i < positions.size(); i++) {
        positions[i].fill(first + (llama_pos) i);
        if (grid) {
            const mtmd_decoder_pos at = mtmd_image_tokens_get_decoder_pos(grid, first, i);
            positions[i] = { (llama_pos) at.t, (llama_pos) at.y, (llama_pos) at.x, (llama_pos) at.z };
        }
    }
    const llama_pos span = mtmd_input_chunk_get_n_pos(picture);
    named.push_picture(encoder.name + string_format("%s %zu %d", mtmd_input_chunk_get_id(picture), positions.size(), span), positions, first + span);
}

static named_tokens names_of(const server_tokens & tokens, const std::string & identity) {
    named_tokens named(identity);
    while (named.size() < (int) tokens.size()) {
        if (tokens[named.size()] == LLAMA_TOKEN_NULL) {
            push_picture(named, tokens.find_chunk(named.size()).get());
        } else {
            named.push_back(tokens[named.size()]);
        }
    }
    return named;
}

static void copy_start(const server_tokens & from, size_t count, server_tokens & to) {
    while (to.size() < count) {
        if (from[to.size()] == LLAMA_TOKEN_NULL) {
            to.push_back_placeholder(from.find_chunk(to.size()).get());
        } else {
            to.push_back(from[to.size()]);
        }
    }
}

static void begin(const tritforge_slot & slot) {
    std::string scales;
    for (const common_adapter_lora_info & adapter : slot.prompt->lora) {
        scales += string_format("\n%a", adapter.scale);
    }
    const server_tokens & tokens = slot.task->tokens;
    const int64_t         began  = ggml_time_us();
    reading               own;
    own.task      = slot.task->id;
    own.with_disk = (int) tokens.size() >= LEAST_WRITTEN || tokens.has_mtmd;
    own.tokens    = names_of(tokens, identity + scales);

    const int held = slot.prompt->n_tokens(), common = (int) slot.prompt->tokens.get_common_prefix(slot.task->tokens);
    slot.prompt->clear();  // first, so that a failure leaves no tokens without their rows
    const resumption from = store->restore(slot.id, own.tokens, reusable_tokens(*slot.task), held, common, own.with_disk);
    copy_start(tokens, from.tokens, slot.prompt->tokens);

    const outline prompt = outline_of(*slot.task);
    own.start = own.saved = from.tokens;
    own.kept              = prompt.kept;
    if (store->has_state()) {
        own.marks = state_marks(prompt, from.tokens, from.known);
    }
    own.restoring_us  = ggml_time_us() - began;
    readings[slot.id] = std::move(own);
}

static void save(const tritforge_slot & slot, int count) try {
    const int64_t began = ggml_time_us();
    reading &     own   = readings[slot.id];
    // A scored context comes again with each of its choices, often after many other contexts.
    store->save(slot.id, own.tokens, count, own.with_disk, own.with_disk || tritforge_first_scored(*slot.task) >= 0);
    own.saving_us += ggml_time_us() - began;
} catch (const std::bad_alloc &) {
    SRV_WRN("%s", "there is no memory to save a prefix\n");
}

// Returns how many tokens of the prompt have been computed.
static int save_prompt(const tritforge_slot & slot) {
    reading & own  = readings[slot.id];
    const int done = std::min(slot.prompt->n_tokens(), slot.task->n_tokens()), count = std::min(done, own.kept);
    if (count > own.saved && (!store->has_state() || own.marks.has(done))) {
        save(slot, count);
        own.saved = count;
    }
    if (count == own.kept) {
        own.saved = count;  // no more will come
    }
    return done;
}

}  // namespace tritforge::slots

int tritforge_step_of(llama_context * context, common_params & params, const std::vector<tritforge_slot> & slots, int id) {
    namespace own = tritforge::slots;
    [[maybe_unused]] static const bool opened = (own::open_store(context, params), true);

    const tritforge_slot & slot = slots[id];
    if (!own::uses_store(slot)) {
        return INT_MAX;
    }
    if (!own::has_begun(slot)) {
        if (own::must_wait(slot, slots)) {
            return 0;
        }
        own::begin(slot);
    }
    const int done = own::save_prompt(slot);
    if (!own::store->has_state()) {
        return INT_MAX;
    }
    tritforge::state_marks & marks = own::readings[id].marks;
    for (const tritforge_slot & other : slots) {
        const int shared = own::uses_store(other) && !own::has_begun(other) ? own::shared_tokens(slot, other) : 0;
        if (shared > done) {
            marks.add(shared);
        }
    }
    // llama.cpp reads a picture whole, and then fills the batch with the text after it.
    int text = done;
    while (text < slot.task->n_tokens() && slot.task->tokens[text] == LLAMA_TOKEN_NULL) {
        text++;
    }
    return marks.next_after(text) - text;
}

void tritforge_save_answer(const tritforge_slot & slot) {
    namespace own = tritforge::slots;
    if (!own::has_begun(slot)) {
        return;
    }
    own::save_prompt(slot);
    own::reading & state  = own::readings[slot.id];
    const int      prompt = slot.task->n_tokens(), count = slot.prompt->n_tokens();
    if (state.kept == prompt && count - prompt >= (own::store->has_state() ? own::LEAST_ANSWER : 1)) {
        for (int i = state.tokens.size(); i < count; i++) {
            state.tokens.push_back(slot.prompt->tokens[i]);
        }
        own::save(slot, count);
    }
    SRV_INF("prefix store: began at token %d after %.1f ms, and spent %.1f ms on saving\n", state.start, state.restoring_us / 1e3,
            state.saving_us / 1e3);
}
