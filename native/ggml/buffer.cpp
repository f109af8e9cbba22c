// Buffer types that hold I2_S tensors in a kernel's layout, repacked as they are loaded.

#include "attention.h"
#include "cache-buffer.h"
#include "group-buffer.h"
#include "encoder.h"
#include "head.h"
#include "huge-pages.h"
#include "kernel-library.h"
#include "matmul.h"
#include "node-flags.h"
#include "rotation.h"
#include "rows.h"
#include "tritforge-ggml.h"

#include "ggml-cpu.h"
#include "ggml-impl.h"

#include <algorithm>
#include <deque>
#include <new>
#include <optional>
#include <string>

namespace tritforge {

namespace {

struct buffer_type final : ggml::cpu::extra_buffer_type {
    std::string name;
    const char * layout_name;
    ggml_backend_buffer_type type;

    explicit buffer_type(const char * layout);

    static buffer_type & of(ggml_backend_buffer_type_t type) {
        return *static_cast<buffer_type *>((ggml::cpu::extra_buffer_type *) type->context);
    }

    const tf_layout & layout() const { return *kernels().choose(layout_name, 0, 0, 1, 0)->layout; }

    size_t packed_size(const ggml_tensor * weights) const {
        return GGML_PAD(weights->ne[1], TF_ROW_STEP) * layout().row_size((int) weights->ne[0]);
    }

    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override {
        return is_i2s_product(op) && op->src[1]->type == GGML_TYPE_F32;
    }

    // Asked about every node, also of plain buffers, so the first type answers for all.
    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * op) override {
        if (matmul * product = matmul_for(op)) {
            return product;
        }
        if (op->flags & OF_ENCODER) {
            return encoder_node_for(op);
        }
        // Other models run exactly as in stock llama.cpp, which keeps them an honest baseline.
        if (!(op->flags & OF_TERNARY_MODEL) || ggml_is_empty(op)) {
            return nullptr;
        }
        switch (op->op) {
            case GGML_OP_MUL_MAT:
                if (auto * rotation = rotation_for(op)) return rotation;
                return head_for(op);
            case GGML_OP_FLASH_ATTN_EXT: return attention_for(op);
            case GGML_OP_RMS_NORM:       return norm_for(op);
            case GGML_OP_GLU:            return gate_for(op);
            default:                     return nullptr;
        }
    }
};

// ggml reserves at least a tensor's size in the file, but TL2 needs less. So tensors are placed
// end to end from the base, not at their `data`, and the unused tail never becomes resident.
struct buffer {
    uint8_t * base;
    size_t    used = 0;
    std::deque<i2s_matmul> tensors = {};
    std::optional<std::future<void>> clearing = {};

    static buffer & of(ggml_backend_buffer_t handle) { return *(buffer *) handle->context; }
};

void free_buffer(ggml_backend_buffer_t handle) {
    buffer::of(handle).clearing.reset();
    operator delete(buffer::of(handle).base, std::align_val_t(HUGE_PAGE));
    delete &buffer::of(handle);
}

ggml_status init_tensor(ggml_backend_buffer_t handle, ggml_tensor * weights) {
    buffer & memory = buffer::of(handle);
    const buffer_type & type = buffer_type::of(handle->buft);
    i2s_matmul & product = memory.tensors.emplace_back(type.layout_name);
    product.packed = memory.base + memory.used;
    memory.used += type.packed_size(weights);
    GGML_ASSERT(memory.used <= handle->size);
    weights->extra = &product;
    return GGML_STATUS_SUCCESS;
}

void set_tensor(ggml_backend_buffer_t handle, ggml_tensor * weights, const void * data, size_t offset, size_t size) {
    GGML_ASSERT(offset == 0 && size == ggml_nbytes(weights));
    if (buffer & memory = buffer::of(handle); !memory.clearing) {
        memory.clearing = fault_in_huge_pages(memory.base, memory.used);  // every tensor has its place by now
    }
    i2s_matmul & product = *(i2s_matmul *) weights->extra;
    product.scale = i2s_scale(weights, data);
    const int m = (int) weights->ne[1];
    const int k = (int) weights->ne[0];
    buffer_type::of(handle->buft).layout().pack(m, k, (const uint8_t *) data, 0, GGML_PAD(m, TF_ROW_STEP), product.packed);
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    uint8_t * base = (uint8_t *) operator new(size, std::align_val_t(HUGE_PAGE), std::nothrow);
    if (!base) {
        GGML_LOG_ERROR("not enough memory for %zu MiB of ternary weights\n", size >> 20);
        return nullptr;
    }

    ggml_backend_buffer_i iface = {};
    iface.free_buffer = free_buffer;
    iface.get_base    = [](ggml_backend_buffer_t handle) -> void * { return buffer::of(handle).base; };
    iface.init_tensor = init_tensor;
    iface.set_tensor  = set_tensor;
    return ggml_backend_buffer_init(type, iface, new buffer{ base }, size);
}

buffer_type::buffer_type(const char * layout) : name(std::string("TRITFORGE_") + layout), layout_name(layout), type() {
    type.iface.get_name       = [](ggml_backend_buffer_type_t t) { return of(t).name.c_str(); };
    type.iface.alloc_buffer   = alloc_buffer;
    type.iface.get_alignment  = [](ggml_backend_buffer_type_t) -> size_t { return TF_ALIGNMENT; };
    type.iface.get_alloc_size = [](ggml_backend_buffer_type_t t, const ggml_tensor * weights) {
        return std::max(ggml_nbytes(weights), of(t).packed_size(weights));
    };
    type.device  = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    type.context = static_cast<ggml::cpu::extra_buffer_type *>(this);
}

}  // namespace

}  // namespace tritforge

void tritforge_add_buffer_types(std::vector<ggml_backend_buffer_type_t> & types) {
    // Never destroyed, like ggml's own: a model may be freed while the process exits.
    using namespace tritforge;
    static auto * const ours = new std::deque<buffer_type>(std::begin(I2_S_LAYOUTS), std::end(I2_S_LAYOUTS));
    static const ggml_backend_buffer_type_t groups[] = {
        group_buffer_type(nullptr), group_buffer_type(TERNARY_GROUP_LAYOUTS[0]), group_buffer_type(TERNARY_GROUP_LAYOUTS[1]),
    };
    types.push_back(cache_buffer_type());
    for (buffer_type & each : *ours) {
        types.push_back(&each.type);
    }
    types.insert(types.end(), std::begin(groups), std::end(groups));
}
