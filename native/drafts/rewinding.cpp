#include "rewinding.h"

#include "../ggml/draft-log.h"
#include "llama-context.h"
#include "llama-cpp.h"
#include "llama-memory-hybrid.h"
#include "llama-model.h"
#include "logged-states.h"

#include <algorithm>
#include <utility>

namespace tritforge {

static const tf_library & kernels() {
    using getter = const tf_library & (*)();
    return ((getter) ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), "tritforge_kernel_library"))();
}

class logged_states::layer final : public draft_log {
  public:
    layer(const logged_states & owner, ggml_tensor * inputs, ggml_tensor * states) :
        owner(owner), inputs(inputs), states(states), size((int) owner.settings.ssm_d_state), heads((int) owner.settings.ssm_dt_rank),
        key_heads((int) owner.settings.ssm_n_group), channels((size_t) inputs->ne[0] / (TF_TAPS - 1)),
        entry(TF_DELTA_LOG_FLOATS(size, heads, key_heads)), logs(owner.size) {
        for (log & each : logs) {
            each.floats.reset(new float[MOST_DRAFTS * (2 * entry + channels)]);  // untouched until drafts are that long
        }
        inputs->extra = states->extra = static_cast<draft_log *>(this);
    }

    ~layer() { inputs->extra = states->extra = nullptr; }

    bool is_in_use(int sequences) const override {
        for (int sequence = 0; sequence < sequences; sequence++) {
            if (const log & own = logs[id_of(sequence)]; own.count || own.expected) return true;
        }
        return false;
    }

    pass plan(int sequence, int tokens) override {
        log &         own     = logs[id_of(sequence)];
        float * const earlier = entries(own, own.half);
        if (!own.expected) {
            return { { earlier, own.count, own.count + tokens, nullptr, nullptr }, tokens, nullptr };
        }
        GGML_ASSERT(tokens <= own.expected + own.awaits_certain);
        if (own.awaits_certain) {
            return { { earlier, own.count, own.count + 1, entries(own, !own.half), nullptr }, 1, dropped(own, 0) };
        }
        // llama.cpp has cut the batch, since another sequence has fewer tokens in it.
        return { { earlier, own.count, 0, earlier + own.count * entry, nullptr }, 0, dropped(own, own.count) };
    }

    void convolved(int sequence) override { logs[id_of(sequence)].has_dropped = true; }

    void advance(int sequence, int tokens) override {
        log & own = logs[id_of(sequence)];
        if (!own.expected) {
            own.count = 0;
            return;
        }
        if (std::exchange(own.awaits_certain, false)) {
            own.half  = !own.half;
            own.count = 0;
            tokens--;
        }
        own.count += tokens;
        own.expected -= tokens;
    }

    void expect(llama_seq_id id, int count) {
        logs[id].expected       = count;
        logs[id].awaits_certain = true;
    }

    int rewindable(llama_seq_id id) const { return logs[id].has_dropped ? logs[id].count : 0; }

    void rewind(llama_seq_id id, int row, int tokens) {
        log & own = logs[id];
        for (; tokens > 0; tokens--) {
            const float * oldest = dropped(own, --own.count);
            float *       kept   = row_in(inputs, row);
            for (size_t channel = 0; channel < channels; channel++, kept += TF_TAPS - 1) {
                for (int tap = TF_TAPS - 2; tap > 0; tap--) kept[tap] = kept[tap - 1];
                kept[0] = oldest[channel];
            }
        }
    }

    void settle(llama_seq_id id, int row) {
        log & own = logs[id];
        if (!own.count) {
            return;
        }
        const tf_delta_log replay = { entries(own, own.half), own.count, own.count, nullptr, nullptr };
        tf_delta_net       net    = {};
        net.size      = size;
        net.heads     = heads;
        net.key_heads = key_heads;
        net.sequences = net.kept = 1;
        net.before = net.after = row_in(states, row);
        net.log                = &replay;
        kernels().delta_net(&net, 0, 1);
        own.count = 0;
    }

    void forget(llama_seq_id id) { logs[id].count = logs[id].expected = 0; }

  private:
    struct log {
        std::unique_ptr<float[]> floats;  // two halves of entries, so that a pass can replay one and fill the other
        bool half           = false;
        int  count          = 0;      // of tokens that the state lacks
        int  expected       = 0;      // drafts that have yet to come
        bool awaits_certain = false;  // and the token before them too
        bool has_dropped    = false;  // the convolution is one that writes its log
    };

    llama_seq_id id_of(int sequence) const { return *owner.cells[owner.head + sequence].seq_id.begin(); }
    float *      entries(log & own, bool half) const { return own.floats.get() + half * MOST_DRAFTS * entry; }
    float *      dropped(log & own, int draft) const { return own.floats.get() + 2 * MOST_DRAFTS * entry + draft * channels; }

    static float * row_in(const ggml_tensor * cache, int row) { return (float *) ((char *) cache->data + row * cache->nb[1]); }

    const logged_states & owner;
    ggml_tensor * const   inputs, * const states;
    const int             size, heads, key_heads;
    const size_t          channels, entry;
    std::vector<log>      logs;  // by sequence
};

logged_states::logged_states(const llama_model & model, bool no_alloc, ggml_type type_r, ggml_type type_s, bool offload, uint32_t cells,
                             uint32_t sequences, uint32_t copies, const layer_filter_cb & filter) :
    llama_memory_recurrent(model, no_alloc, type_r, type_s, offload, cells, sequences, copies, filter), settings(model.hparams) {}

logged_states::~logged_states() = default;

void logged_states::start_logs() {
    const auto is_here = [](const ggml_tensor * states) { return !states || ggml_backend_buffer_is_host(states->buffer); };
    if (n_rs_seq || !std::all_of(s_l.begin(), s_l.end(), is_here)) {
        return;
    }
    for (size_t at = 0; at < s_l.size(); at++) {
        if (s_l[at]) layers.push_back(std::make_unique<layer>(*this, r_l[at], s_l[at]));
    }
}

void logged_states::end_logs() { layers.clear(); }

void logged_states::expect_drafts(llama_seq_id sequence, int count) {
    GGML_ASSERT(count <= MOST_DRAFTS);
    for (const auto & each : layers) each->expect(sequence, count);
}

// -1 if the sequence has no state.
int logged_states::row_of(llama_seq_id sequence) const {
    const int cell = cells[sequence].tail;
    return cell >= 0 && cells[cell].src >= 0 ? cells[cell].src : cell;
}

void logged_states::settle(llama_seq_id sequence) const {
    for (llama_seq_id id = 0; id < (llama_seq_id) size; id++) {
        if (sequence >= 0 && id != sequence) continue;
        for (const auto & each : layers) each->settle(id, row_of(id));
    }
}

void logged_states::forget(llama_seq_id sequence) {
    for (llama_seq_id id = 0; id < (llama_seq_id) size; id++) {
        if (sequence >= 0 && id != sequence) continue;
        for (const auto & each : layers) each->forget(id);
    }
}

void logged_states::clear(bool data) {
    forget(-1);
    llama_memory_recurrent::clear(data);
}

bool logged_states::seq_rm(llama_seq_id sequence, llama_pos from, llama_pos to) {
    if (has_logs() && sequence >= 0 && sequence < (llama_seq_id) size && cells[sequence].tail >= 0 && from > 0 && to < 0) {
        mem_cell & cell   = cells[cells[sequence].tail];
        const int  tokens = std::max(0, cell.pos + 1 - from);
        if (std::all_of(layers.begin(), layers.end(), [&](const auto & each) { return each->rewindable(sequence) >= tokens; })) {
            for (const auto & each : layers) each->rewind(sequence, row_of(sequence), tokens);
            expect_drafts(sequence, 0);
            cell.pos -= tokens;
            return true;
        }
    }
    const bool removed = llama_memory_recurrent::seq_rm(sequence, from, to);
    for (llama_seq_id id = 0; id < (llama_seq_id) size; id++) {
        if (row_of(id) < 0) forget(id);
    }
    return removed;
}

void logged_states::seq_cp(llama_seq_id source, llama_seq_id target, llama_pos from, llama_pos to) {
    settle(source);
    forget(target);
    llama_memory_recurrent::seq_cp(source, target, from, to);
}

void logged_states::state_write(llama_io_write_i & io, llama_seq_id sequence, llama_state_seq_flags flags) const {
    settle(sequence);
    llama_memory_recurrent::state_write(io, sequence, flags);
}

void logged_states::state_read(llama_io_read_i & io, llama_seq_id sequence, llama_state_seq_flags flags) {
    forget(sequence);
    llama_memory_recurrent::state_read(io, sequence, flags);
}

static logged_states * states_of(const llama_context * context) {
    const auto * memory = dynamic_cast<const llama_memory_hybrid *>(context->get_memory());
    return memory ? static_cast<logged_states *>(memory->get_mem_recr()) : nullptr;
}

bool start_rewinding(llama_context * context) {
    logged_states * states = states_of(context);
    if (!states || context->get_model().arch != LLM_ARCH_QWEN35) {
        return false;
    }
    llama_memory_clear(llama_get_memory(context), true);
    states->start_logs();
    states->expect_drafts(0, 1);
    const llama_batch_ext_ptr batch(llama_batch_ext_init(context));
    for (llama_pos position = 0; position < 2; position++) {
        llama_batch_ext_set_pos(batch.get(), llama_batch_ext_add_token(batch.get(), 0, 0), &position);
    }
    const bool rewinds = states->has_logs() && llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0 &&
                         states->seq_pos_max(0) == 1 && states->seq_rm(0, 1, -1);
    llama_synchronize(context);
    llama_memory_clear(llama_get_memory(context), true);
    if (!rewinds) {
        states->end_logs();
    }
    return rewinds;
}

uint32_t rewindable_tokens(const llama_context * context) {
    const logged_states * states = states_of(context);
    return states && states->has_logs() ? MOST_DRAFTS : llama_n_rs_seq(context);
}

void expect_drafts(llama_context * context, llama_seq_id sequence, int count) {
    if (logged_states * states = states_of(context)) {
        states->expect_drafts(sequence, count);
    }
}

}  // namespace tritforge
