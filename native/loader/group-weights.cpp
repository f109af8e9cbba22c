#include "group-weights.h"

#include "../ggml/groups.h"
#include "llama-impl.h"
#include "llama-mmap.h"
#include "tritforge-load.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <memory>
#include <mutex>
#include <thread>

namespace tritforge {

namespace {

constexpr size_t  SLICE_BYTES  = 256 << 10;  // read, checked and packed while it is in the cache
constexpr int64_t MOST_THREADS = 16;         // more would only wait for their turn to read

const tf_library & kernels() {
    using getter = const tf_library & (*)();
    return ((getter) ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("CPU"), "tritforge_kernel_library"))();
}

// Packs a tensor a slice of rows at a time. Threads take turns to read, so the file is read in order.
class packer {
  public:
    packer(ggml_tensor * weights, llama_file & file, bool recoded) :
        weights(weights), file(file), recoded(recoded), encoding(encoding_of(kernels(), weights->type, recoded)),
        slice_rows(GGML_PAD(SLICE_BYTES / weights->nb[1] + 1, (size_t) TF_ROW_STEP)),
        slices_in_matrix((weights->ne[1] + slice_rows - 1) / slice_rows),
        slices(slices_in_matrix * weights->ne[2]) {}

    // Sets the tensor's flags. False, with the tensor half written, if a group is not regular, or if it is recoded and
    // holds a weight of 2, which only a type's own layout has room for.
    bool pack(size_t offset) {
        file.seek(offset, SEEK_SET);
        std::vector<std::future<void>> helpers;
        while ((int64_t) helpers.size() + 1 < std::min({ slices, MOST_THREADS, (int64_t) std::thread::hardware_concurrency() })) {
            helpers.push_back(std::async(std::launch::async | std::launch::deferred, [this] { work(); }));
        }
        work();
        for (std::future<void> & helper : helpers) helper.get();
        if (fits) {
            weights->flags |= REGULAR_GROUPS | PACKED_GROUPS | (twos ? GROUPS_WITH_TWOS : 0) | (recoded ? RECODED_GROUPS : 0);
        }
        return fits;
    }

  private:
    ggml_tensor * const weights;
    llama_file &        file;
    const bool          recoded;
    const tf_encoding & encoding;
    const int64_t       slice_rows, slices_in_matrix, slices;
    std::mutex          reading;
    int64_t             next_slice = 0;
    std::atomic<bool>   fits{ true }, twos{ false };

    void work() {
        const int k = (int) weights->ne[0];
        const std::unique_ptr<uint8_t[]> blocks(new uint8_t[slice_rows * weights->nb[1]]);
        while (fits) {
            std::unique_lock turn(reading);
            if (next_slice == slices) {
                return;
            }
            const int64_t matrix = next_slice / slices_in_matrix, first_row = next_slice % slices_in_matrix * slice_rows;
            const int     rows   = (int) std::min(slice_rows, weights->ne[1] - first_row);
            next_slice++;
            file.read_raw(blocks.get(), rows * weights->nb[1]);
            turn.unlock();

            check_groups(weights, matrix * weights->nb[2] + first_row * weights->nb[1], blocks.get(), rows * weights->nb[1]);
            if (!twos && encoding.has_twos((size_t) rows * k, blocks.get())) twos = true;
            if (encoding.is_regular((size_t) rows * k, blocks.get()) && !(twos && recoded)) {
                const size_t at = matrix * packed_size(encoding, weights) + first_row * encoding.layout->row_size(k);
                encoding.pack(rows, k, blocks.get(), 0, GGML_PAD(rows, TF_ROW_STEP), (uint8_t *) weights->data + at);
            } else {
                fits = false;
            }
        }
    }
};

bool pack(ggml_tensor * weights, llama_file & file, size_t offset, const char * layout) {
    if (is_recoded_for(weights->type, layout) && packer(weights, file, true).pack(offset)) {
        return true;
    }
    return packer(weights, file, false).pack(offset);
}

// A file from llama-quantize may have hundreds, so only the first is a warning.
void report_irregular(const ggml_tensor * weights) {
    static std::atomic<bool> warned{ false };
    if (warned.exchange(true)) {
        LLAMA_LOG_INFO("tritforge: %s is not ternary in groups of %d either\n", weights->name, TF_GROUP);
    } else {
        LLAMA_LOG_WARN("tritforge: %s is not ternary in groups of %d; such tensors run on llama.cpp's slower code\n", weights->name, TF_GROUP);
    }
}

}  // namespace

bool groups_are_ours() {
    const char * stock = std::getenv("TRITFORGE_STOCK_KERNELS");
    return !stock || !*stock || strcmp(stock, "0") == 0;
}

void flag_regular_groups(ggml_tensor * weights, const void * data) {
    if (!has_whole_groups(weights) || !groups_are_ours()) {
        return;
    }
    const tf_encoding & encoding = encoding_of(kernels(), weights);
    const auto *        blocks   = (const uint8_t *) data;
    if (encoding.is_regular(ggml_nelements(weights), blocks)) {
        weights->flags |= REGULAR_GROUPS | (encoding.has_twos(ggml_nelements(weights), blocks) ? GROUPS_WITH_TWOS : 0);
    }
}

}  // namespace tritforge

bool tritforge_load_groups(ggml_tensor * weights, llama_file & file, size_t offset) {
    using namespace tritforge;
    if (!weights->buffer || std::string_view(ggml_backend_buffer_name(weights->buffer)).rfind(GROUP_BUFFER, 0) != 0) {
        return false;
    }
    group_memory & memory = *(group_memory *) weights->extra;
    weights->data = memory.base + memory.used;
    size_t size   = ggml_nbytes(weights);
    if (has_whole_groups(weights) && pack(weights, file, offset, memory.layout)) {
        size = weights->ne[2] * packed_size(encoding_of(kernels(), weights), weights);
    } else {
        report_irregular(weights);
        file.seek(offset, SEEK_SET);
        file.read_raw(weights->data, ggml_nbytes(weights));
        tritforge_check_weights(weights, weights->data);
    }
    memory.used += GGML_PAD(size, TF_ALIGNMENT);
    return true;
}

bool tritforge_read_packed_rows(const ggml_tensor * table, int64_t first, int64_t count, float * weights) {
    using namespace tritforge;
    if (!(table->flags & PACKED_GROUPS)) {
        return false;
    }
    const tf_encoding & encoding = encoding_of(kernels(), table);
    for (int64_t row = 0; row < count; row++) {
        encoding.read_row((int) table->ne[0], table->data, (int) (first + row), weights + row * table->ne[0]);
    }
    return true;
}
