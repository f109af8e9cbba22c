#include "shared-ids.h"

#include "../loader/refusals.h"
#include "ggml-impl.h"
#include "tritforge-types.h"

#include <algorithm>

namespace {

// A guess at how the tensors with one id are stored.
struct guess {
    ggml_type id;
    int64_t   block_weights;
    uint64_t  block_bytes;

    uint64_t size(const ggml_tensor * tensor) const {
        return tensor->type == id ? ggml_nelements(tensor) / block_weights * block_bytes : ggml_nbytes(tensor);
    }
};

constexpr guess AS_LABELLED = { GGML_TYPE_COUNT, 1, 0 };
constexpr guess OLD_Q2_0    = { GGML_TYPE_Q2_0, TRITFORGE_BLOCK_WEIGHTS, TRITFORGE_PQ2_0_BYTES };
constexpr guess STQ1_0[]    = { { GGML_TYPE_NVFP4, 256, 42 }, { GGML_TYPE_Q2_0, 256, 42 }, { GGML_TYPE_F8_E4M3, 256, 42 } };

constexpr size_t SAMPLE = 4096;  // bytes that are read of a tensor, where its offsets settle nothing

struct file : tritforge_tensor_table {
    uint64_t padded(uint64_t size) const { return GGML_PAD(size, (uint64_t) alignment); }

    bool has_byte(uint64_t offset) const {
        uint8_t byte;
        return read(offset, &byte, 1);
    }

    bool has(ggml_type id) const {
        return std::any_of(entries.begin(), entries.end(), [&](const entry & e) { return e.tensor->type == id; });
    }

    // The first tensor that is not where this layout would put it, or null.
    const ggml_tensor * misplaced(const guess & layout) const {
        uint64_t expected = 0;
        for (const auto & [tensor, offset] : entries) {
            if (offset != expected || (tensor->type == layout.id && tensor->ne[0] % layout.block_weights != 0)) {
                return tensor;
            }
            expected += padded(layout.size(tensor));
        }
        return nullptr;
    }

    bool could_be(const guess & layout) const { return has(layout.id) && !misplaced(layout); }

    // No offset follows the last tensor, and writers may leave out its padding.
    bool ends_as(const guess & layout) const {
        const auto & [tensor, offset] = entries.back();
        const auto ends_at = [&](uint64_t end) { return has_byte(end - 1) && !has_byte(end); };
        return ends_at(offset + layout.size(tensor)) || ends_at(offset + padded(layout.size(tensor)));
    }

    // Whether the bytes that only the label's larger layout would use are all padding, or absent.
    bool has_nothing_beyond(const guess & layout) const {
        for (const auto & [tensor, offset] : entries) {
            const uint64_t start = layout.size(tensor), end = std::min<uint64_t>(ggml_nbytes(tensor), start + SAMPLE);
            uint8_t byte = 0;
            for (uint64_t at = start; at < end && read(offset + at, &byte, 1); at++) {
                if (byte) {
                    return false;
                }
            }
        }
        return true;
    }

    // Read in the wrong layout, scales pass for codes, and give the code 3 that no ternary weight has.
    bool reads_as_ternary_in_old_layout() const {
        return std::all_of(entries.begin(), entries.end(), [&](const entry & e) {
            std::vector<uint8_t> bytes(e.tensor->type == OLD_Q2_0.id ? std::min<uint64_t>(SAMPLE, OLD_Q2_0.size(e.tensor)) : 0);
            bool ternary = bytes.empty() || read(e.offset, bytes.data(), bytes.size());
            for (size_t at = 0; at < bytes.size(); at++) {
                ternary &= at % OLD_Q2_0.block_bytes < sizeof(ggml_fp16_t) || !(bytes[at] & bytes[at] << 1 & 0xAA);
            }
            return ternary;
        });
    }

    void relabel_old_layout() const {
        for (const auto & [tensor, offset] : entries) {
            if (tensor->type == OLD_Q2_0.id) {
                tensor->type  = GGML_TYPE_PQ2_0;
                tensor->nb[0] = ggml_type_size(tensor->type);
                tensor->nb[1] = ggml_row_size(tensor->type, tensor->ne[0]);
                for (int i = 2; i < GGML_MAX_DIMS; i++) tensor->nb[i] = tensor->nb[i - 1] * tensor->ne[i - 1];
            }
        }
    }
};

bool refuse(const char * code, const std::string & cause) {
    GGML_LOG_ERROR("%s\n", tritforge::coded(code, cause).c_str());
    return false;
}

}  // namespace

bool tritforge_identify_layouts(const tritforge_tensor_table & table) {
    const file file = { table };
    const ggml_tensor * misplaced = file.misplaced(AS_LABELLED);

    for (const guess & layout : STQ1_0) {
        if (file.could_be(layout) && (misplaced || (file.ends_as(layout) && !file.ends_as(AS_LABELLED)))) {
            return refuse(tritforge::refusal::UNSUPPORTED, "the weights are STQ1_0, under the type id " + std::to_string(layout.id) +
                                                               ", and STQ1_0 is not implemented");
        }
    }

    if (file.could_be(OLD_Q2_0)) {
        // Both layouts fit the offsets if padding hides the difference, or if only the last tensor has this id.
        const bool in_doubt = !misplaced && file.has_byte(0) && file.has_nothing_beyond(OLD_Q2_0);
        if (in_doubt && !file.reads_as_ternary_in_old_layout()) {
            return refuse(tritforge::refusal::DAMAGED, "the Q2_0 weights are too short for groups of 64, and are not ternary in "
                                                       "groups of 128, so the file is damaged");
        }
        if (misplaced || in_doubt) {
            file.relabel_old_layout();
            return true;
        }
    }

    if (misplaced) {
        return refuse(tritforge::refusal::DAMAGED, std::string("the sizes of the tensors before ") + misplaced->name +
                                                       " do not fit their types, so the file is mislabelled or damaged");
    }
    return true;
}
