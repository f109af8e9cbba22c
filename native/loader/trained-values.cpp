// Refusing values that no training gives. A damaged file that loads would only answer nonsense, and the
// commonest damage is zeros, where a download reserved space and never filled it.

#include "tritforge-load.h"

#include "../ggml/node-flags.h"
#include "group-weights.h"
#include "llama-hparams.h"
#include "refusals.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <string_view>

namespace {

constexpr uint8_t FOUR_ZERO_WEIGHTS = 0x55;
constexpr size_t  STRETCH           = 4096;  // so many zero bytes would be 16384 weights of -1 in a row

std::atomic<bool> zeros_are_suspect{true};  // in the model that is being loaded

template <typename... Parts>
[[noreturn]] void refuse(const Parts &... parts) {
    std::ostringstream message;
    (message << ... << parts) << ", so the file is damaged";
    tritforge::refuse_file(tritforge::refusal::DAMAGED, message.str());
}

bool all_are(uint8_t value, const uint8_t * bytes, size_t size) {
    return std::all_of(bytes, bytes + size, [&](uint8_t byte) { return byte == value; });
}

void check_ternary(const char * name, const uint8_t * codes, size_t size) {
    for (size_t start = 0; start < size; start += STRETCH) {
        const size_t count = std::min(STRETCH, size - start);
        uint8_t any = 0, both_bits = 0;
        for (size_t i = start; i < start + count; i++) {
            any       |= codes[i];
            both_bits |= codes[i] & (uint8_t) (codes[i] << 1);
        }
        if (both_bits & 0xAA) {
            refuse(name, " is not ternary");
        }
        if (zeros_are_suspect && !any && count == STRETCH) {
            refuse(name, " has a stretch of zero bytes");
        }
    }
    float scale;
    memcpy(&scale, codes + size, sizeof(scale));
    // A scale of 0 is right for a matrix of zeros, and for no other.
    if (!std::isfinite(scale) || scale < 0 || (scale == 0 && !all_are(FOUR_ZERO_WEIGHTS, codes, size))) {
        refuse(name, " has a scale of ", scale);
    }
}

}  // namespace

// store/intact.py gives the mark the time of the file, so that any later write voids it.
void tritforge_begin_checks(const std::string & path) {
    namespace fs = std::filesystem;
    const fs::path  file = fs::u8path(path);
    std::error_code no_file, no_mark;
    const auto      written = fs::last_write_time(file, no_file);
    const auto      marked  = fs::last_write_time(file.parent_path() / ".tritforge-intact" / file.filename().concat(".mark"), no_mark);
    zeros_are_suspect       = no_file || no_mark || written != marked;
}

void tritforge::check_groups(const ggml_tensor * weights, size_t offset, const uint8_t * blocks, size_t size) {
    if (!ggml_validate_row_data(weights->type, blocks, size)) {
        refuse(weights->name, " has a scale that is not a finite number");
    }
    // Zero bytes are valid weights of 0 here, and a writer may pad the end of a vocabulary with them.
    const size_t trained = ggml_nbytes(weights) - (is_table(weights->name) ? ggml_nbytes(weights) / 16 : 0);
    for (size_t start = 0; start + STRETCH <= size && offset + start < trained; start += STRETCH) {
        if (zeros_are_suspect && all_are(0, blocks + start, STRETCH)) {
            refuse(weights->name, " has a stretch of zero bytes");
        }
    }
}

void tritforge_check_settings(const llama_hparams & settings) {
    const auto require = [](bool plausible, const char * what, float value) {
        if (!plausible || !std::isfinite(value)) {
            refuse("the model's ", what, " is ", value);
        }
    };
    if (settings.rope_type != LLAMA_ROPE_TYPE_NONE) {
        require(settings.rope_freq_base_train >= 1, "RoPE base", settings.rope_freq_base_train);
        require(settings.rope_freq_scale_train > 0, "RoPE scaling factor", 1 / settings.rope_freq_scale_train);
    }
    require(settings.f_norm_rms_eps >= 0 && settings.f_norm_rms_eps < 1, "norm epsilon", settings.f_norm_rms_eps);
    require(settings.n_ctx_train > 0, "context length", settings.n_ctx_train);
}

void tritforge_check_weights(const ggml_tensor * weights, const void * data) {
    const auto * bytes = (const uint8_t *) data;
    if (weights->type == GGML_TYPE_I2_S) {
        return check_ternary(weights->name, bytes, ggml_nelements(weights) / 4);
    }
    if (tritforge::has_groups(weights->type) && tritforge::groups_are_ours()) {
        return tritforge::check_groups(weights, 0, bytes, ggml_nbytes(weights));
    }
    // Of other types only what is quick to see, since a mapped file is not read until it is used.
    const std::string_view name = weights->name;
    const auto has = [&](const char * part) { return name.find(part) != name.npos; };
    const bool norm = has("_norm.weight") || has("_norm_in.weight");
    const bool steers = has(".ssm_a") || has(".ssm_beta") || has(".ssm_dt") || has(".ssm_conv1d") || has(".ffn_gate_inp");
    const bool never_zero = norm || tritforge::is_table(name) || (steers && !ggml_is_vector(weights));
    if (zeros_are_suspect && never_zero && all_are(0, bytes, ggml_nbytes(weights))) {
        refuse(name, " is all zeros");
    }
    if ((norm || steers) && !ggml_validate_row_data(weights->type, data, ggml_nbytes(weights))) {
        refuse(name, " holds a value that is not a finite number");
    }
}
