// llama.cpp's recurrent states, with a log of the draft tokens that came after them.
//
// - A delta net's state in the cache holds no token that may be taken back. Those are in the log, as a key, a decay
//   and a change for each head. Taking one back only shortens the log.
// - The next pass replays what is left of the log, while it reads the state anyway. That gives the very bits.
// - Whatever else reads a state settles it first.
// - A convolution's state holds every token. Its log has the inputs that the drafts pushed out.
#pragma once

#include "llama-memory-recurrent.h"

#include <memory>

namespace tritforge {

class logged_states final : public llama_memory_recurrent {
  public:
    logged_states(const llama_model & model, bool no_alloc, ggml_type type_r, ggml_type type_s, bool offload, uint32_t cells,
                  uint32_t sequences, uint32_t copies, const layer_filter_cb & filter);
    ~logged_states() override;

    void start_logs();
    void end_logs();
    bool has_logs() const { return !layers.empty(); }
    void expect_drafts(llama_seq_id sequence, int count);

    void clear(bool data) override;
    bool seq_rm(llama_seq_id sequence, llama_pos from, llama_pos to) override;
    void seq_cp(llama_seq_id source, llama_seq_id target, llama_pos from, llama_pos to) override;
    void state_write(llama_io_write_i & io, llama_seq_id sequence, llama_state_seq_flags flags) const override;
    void state_read(llama_io_read_i & io, llama_seq_id sequence, llama_state_seq_flags flags) override;

  private:
    class layer;

    // For these two, a negative sequence means all.
    void settle(llama_seq_id sequence) const;
    void forget(llama_seq_id sequence);
    int  row_of(llama_seq_id sequence) const;

    const llama_hparams &               settings;
    std::vector<std::unique_ptr<layer>> layers;
};

}  // namespace tritforge
