// A buffer type for keys and values, which holds them as attention wants to read them: [sequence][head][chunk].
//
// To llama.cpp they are still rows, one for each cell. Reading and writing a tensor translates, so saved states do not
// depend on the layout. SET_ROWS and attention work in place, and any other operation runs on a copy in rows.

#include "cache-buffer.h"

#include "attention.h"
#include "cache-marks.h"
#include "jobs.h"
#include "kernel-library.h"
#include "nodes.h"

#include "ggml-cpu.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace tritforge {

namespace {

struct packed_cache {
    const ggml_tensor * tensor;
    cache_mark          mark;
    int64_t             heads, cells;
    size_t              head_row, head_size;  // bytes of one cell as a row, and of all cells packed

    explicit packed_cache(const ggml_tensor * view) :
        tensor(root_of(view)), mark(mark_of(view)), heads(tensor->ne[0] / mark.depth), cells(tensor->ne[1]),
        head_row(ggml_row_size(tensor->type, mark.depth)), head_size(cells / TF_CHUNK * kernels().chunk_size(type(), mark.depth)) {}

    tf_type type() const { return *format_of(tensor->type).kernel_type; }

    tf_cache head(int64_t sequence, int64_t number) const {
        return { (char *) tensor->data + (sequence * heads + number) * head_size, type(), mark.depth, mark.has_values };
    }

    // Reads or writes whole rows, counted through all sequences. A chunk at a time, they stay in the CPU's cache.
    template <typename Move, typename Byte>
    void move(Move kernel, int64_t first, int64_t count, Byte * rows) const {
        for (int64_t row = first, step; row < first + count; row += step) {
            step = std::min(first + count - row, TF_CHUNK - row % TF_CHUNK);
            for (int64_t number = 0; number < heads; number++) {
                const tf_cache cache = head(row / cells, number);
                kernel(&cache, (int) (row % cells), (int) step, rows + (row - first) * tensor->nb[1] + number * head_row, tensor->nb[1]);
            }
        }
    }
};

void get_tensor(ggml_backend_buffer_t, const ggml_tensor * tensor, void * data, size_t offset, size_t size) {
    if (!is_packed(tensor)) {
        memcpy(data, (const char *) tensor->data + offset, size);
        return;
    }
    const packed_cache cache(tensor);
    const size_t       row = cache.tensor->nb[1], start = tensor->view_offs + offset, skipped = start % row;
    if (skipped == 0 && size % row == 0) {
        return cache.move(kernels().read_cache, start / row, size / row, (char *) data);
    }
    std::vector<char> rows((skipped + size + row - 1) / row * row);
    cache.move(kernels().read_cache, start / row, rows.size() / row, rows.data());
    memcpy(data, rows.data() + skipped, size);
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor * tensor, const void * data, size_t offset, size_t size) {
    if (!is_packed(tensor)) {
        memcpy((char *) tensor->data + offset, data, size);
        return;
    }
    const packed_cache cache(tensor);
    const size_t       row = cache.tensor->nb[1], start = tensor->view_offs + offset;
    GGML_ASSERT(start % row == 0 && size % row == 0);  // a row is rounded as a whole
    cache.move(kernels().write_cache, start / row, size / row, (const char *) data);
}

void memset_tensor(ggml_backend_buffer_t buffer, ggml_tensor * tensor, uint8_t value, size_t offset, size_t size) {
    set_tensor(buffer, tensor, std::vector<uint8_t>(size, value).data(), offset, size);
}

// From one sequence to another. ggml copies the rest through rows.
bool copy_tensor(ggml_backend_buffer_t, const ggml_tensor * from, ggml_tensor * to) {
    const size_t sequence = root_of(to)->nb[2];
    if (!is_packed(to) || root_of(from) != root_of(to) || ggml_nbytes(to) != sequence || from->view_offs % sequence || to->view_offs % sequence) {
        return false;
    }
    const packed_cache cache(to);
    memcpy(cache.head(to->view_offs / sequence, 0).data, cache.head(from->view_offs / sequence, 0).data, cache.heads * cache.head_size);
    return true;
}

bool stores_cells(const ggml_tensor * op) {
    const ggml_tensor *rows = op->src[0], *cells = op->src[1];
    return op->op == GGML_OP_SET_ROWS && is_packed(op) && op->view_offs == 0 && op->ne[0] == root_of(op)->ne[0] && ggml_is_contiguous(op) &&
           rows->type == GGML_TYPE_F32 && ggml_is_matrix(rows) && cells->type == GGML_TYPE_I64 && ggml_is_contiguous(cells);
}

void store_cells(const ggml_compute_params * params, const ggml_tensor * op) {
    const packed_cache cache(op);
    const auto         convert = ggml_get_type_traits_cpu(op->type)->from_float;
    for (int64_t token = 0; token < op->src[0]->ne[1]; token++) {
        const int64_t row = ((const int64_t *) op->src[1]->data)[token];
        const float * x   = (const float *) ((const char *) op->src[0]->data + token * op->src[0]->nb[1]);
        GGML_ASSERT(row >= 0 && row < op->ne[1]);
        for (int64_t number = 0; number < cache.heads; number++) {
            if (((row / TF_CHUNK * 2 + cache.mark.has_values) * cache.heads + number) % params->nth == params->ith) {
                ggml_fp16_t    converted[TF_MOST_DEPTH];
                const tf_cache head = cache.head(row / cache.cells, number);
                convert(x + number * head.depth, converted, head.depth);
                kernels().write_cache(&head, (int) (row % cache.cells), 1, converted, 0);
            }
        }
    }
}

// This is slow, and meant for the shift of a context.
void compute_on_rows(const ggml_tensor * op) {
    std::map<const ggml_tensor *, std::vector<char>> copies;
    const auto in_rows = [&](const ggml_tensor * tensor) {
        ggml_tensor plain = *tensor;
        if (is_packed(tensor)) {
            std::vector<char> & rows = copies[root_of(tensor)];
            if (rows.empty()) {
                rows.resize(ggml_nbytes(root_of(tensor)));
                get_tensor(nullptr, root_of(tensor), rows.data(), 0, rows.size());
            }
            plain.data     = rows.data() + tensor->view_offs;
            plain.buffer   = nullptr;
            plain.view_src = nullptr;
        }
        return plain;
    };
    ggml_tensor node = in_rows(op), sources[GGML_MAX_SRC], * nodes[] = { &node };
    for (int i = 0; i < GGML_MAX_SRC; i++) {
        if (op->src[i]) node.src[i] = &(sources[i] = in_rows(op->src[i]));
    }
    ggml_cgraph graph = {};
    graph.size = graph.n_nodes = 1;
    graph.nodes = nodes;
    ggml_cplan           plan = ggml_graph_plan(&graph, 1, nullptr);
    std::vector<uint8_t> work(plan.work_size);
    plan.work_data = work.data();
    GGML_ASSERT(ggml_graph_compute(&graph, &plan) == GGML_STATUS_SUCCESS);
    if (is_packed(op)) {
        set_tensor(nullptr, op->view_src, copies[op->view_src].data(), 0, ggml_nbytes(op->view_src));
    }
}

struct on_packed_cache final : without_work {
    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        compute_on_packed(params, op);
        return true;
    }
};

bool attends_in_place(const ggml_tensor * op) {
    const auto holds = [](const ggml_tensor * view, bool values) {
        return is_packed(view) && mark_of(view).depth == view->ne[0] && mark_of(view).has_values == values && views_whole_heads(view);
    };
    return op->op == GGML_OP_FLASH_ATTN_EXT && holds(op->src[1], false) && holds(op->src[2], true) && is_plain_attention(op);
}

struct cache_type final : ggml::cpu::extra_buffer_type {
    // The loader offers it weights too.
    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override {
        return std::any_of(op->src, op->src + GGML_MAX_SRC, [](const ggml_tensor * source) {
            return source && is_in_cache_buffer(source) && std::string_view(root_of(source)->name).rfind("cache_", 0) == 0;
        });
    }

    // Asked about every node. A cache is among the first sources of any operation.
    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * op) override {
        static on_packed_cache instance;
        if (std::none_of(op->src, op->src + 3, is_packed) || does_nothing(op)) {
            return nullptr;
        }
        return attends_in_place(op) ? attention_for(op) : &instance;
    }
};

// The CPU's own buffer, whose pages stay untouched when it is cleared.
ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), size);
    if (buffer) {
        buffer->buft                = type;
        buffer->iface.get_tensor    = get_tensor;
        buffer->iface.set_tensor    = set_tensor;
        buffer->iface.memset_tensor = memset_tensor;
        buffer->iface.cpy_tensor    = copy_tensor;
    }
    return buffer;
}

// An F16 row of a head gains a byte. The heads' size is not known yet, and what they leave is never touched.
size_t alloc_size(ggml_backend_buffer_type_t, const ggml_tensor * tensor) {
    return ggml_nbytes(tensor) + (tensor->type == GGML_TYPE_F16 ? ggml_nelements(tensor) / CACHE_DEPTH_STEP : 0);
}

}  // namespace

ggml_backend_buffer_type_t cache_buffer_type() {
    static const ggml_backend_buffer_type_t type = [] {
        auto * made = new ggml_backend_buffer_type();
        made->iface.get_name       = [](ggml_backend_buffer_type_t) { return CACHE_BUFFER_NAME; };
        made->iface.alloc_buffer   = alloc_buffer;
        made->iface.get_alignment  = [](ggml_backend_buffer_type_t) -> size_t { return TF_ALIGNMENT; };
        made->iface.get_alloc_size = alloc_size;
        made->device  = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
        made->context = static_cast<ggml::cpu::extra_buffer_type *>(new cache_type);
        return made;
    }();
    return type;
}

bool is_packed(const ggml_tensor * tensor) {
    const ggml_backend_buffer_t buffer = tensor ? root_of(tensor)->buffer : nullptr;
    return buffer && buffer->buft->iface.alloc_buffer == alloc_buffer && mark_of(tensor).depth != 0;
}

tf_rows packed_heads(const ggml_tensor * view) {
    const packed_cache cache(view);
    return { cache.head(view->view_offs / cache.tensor->nb[2], 0).data, cache.type(), 0, cache.head_size, cache.heads * cache.head_size };
}

void compute_on_packed(const ggml_compute_params * params, ggml_tensor * op) {
    if (stores_cells(op)) {
        store_cells(params, op);
    } else if (params->ith == 0) {
        compute_on_rows(op);
    }
}

}  // namespace tritforge
