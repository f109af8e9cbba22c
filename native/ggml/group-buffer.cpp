// The buffer types for weights in groups. How a tensor can be packed shows only as it is read, so each has room
// for every form. The loader packs it, or leaves it as the file has it, for ggml's own product.

#include "group-buffer.h"

#include "embedding.h"
#include "groups.h"
#include "huge-pages.h"
#include "kernel-library.h"
#include "traits.h"

#include "ggml-cpu.h"
#include "ggml-impl.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <string>

namespace tritforge {

namespace {

struct operations final : ggml::cpu::extra_buffer_type {
    const char * const layout;
    std::string        name;

    explicit operations(const char * layout) : layout(layout), name(GROUP_BUFFER) {
        if (layout) name += std::string("_") + layout;
    }

    static operations & of(ggml_backend_buffer_type_t type) {
        return *static_cast<operations *>((ggml::cpu::extra_buffer_type *) type->context);
    }

    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override {
        // A tied head finds the embeddings in the buffer that it would choose itself, and so shares them.
        const bool embeds = op->op == GGML_OP_GET_ROWS && strcmp(op->src[0]->name, "token_embd.weight") == 0;
        return (embeds || is_plain_product(op)) && has_whole_groups(op->src[0]);
    }

    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * op) override { return embedding_for(op); }
};

size_t get_alloc_size(ggml_backend_buffer_type_t type, const ggml_tensor * weights) {
    if (!has_whole_groups(weights)) {
        return ggml_nbytes(weights);
    }
    const auto size = [&](bool recoded) {
        return (size_t) weights->ne[2] * packed_size(encoding_of(kernels(), weights->type, recoded), weights);
    };
    return std::max({ ggml_nbytes(weights), size(false), size(is_recoded_for(weights->type, operations::of(type).layout)) });
}

ggml_status init_tensor(ggml_backend_buffer_t handle, ggml_tensor * weights) {
    weights->extra = handle->context;
    return GGML_STATUS_SUCCESS;
}

void free_buffer(ggml_backend_buffer_t handle) {
    const auto * memory = (group_memory *) handle->context;
    operator delete(memory->base, std::align_val_t(HUGE_PAGE));
    delete memory;
}

void set_tensor(ggml_backend_buffer_t, ggml_tensor * weights, const void * data, size_t offset, size_t size) {
    GGML_ASSERT(!(weights->flags & PACKED_GROUPS));
    memcpy((char *) weights->data + offset, data, size);
}

void get_tensor(ggml_backend_buffer_t, const ggml_tensor * weights, void * data, size_t offset, size_t size) {
    GGML_ASSERT(!((weights->view_src ? weights->view_src : weights)->flags & PACKED_GROUPS));
    memcpy(data, (const char *) weights->data + offset, size);
}

ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    void * base = operator new(size, std::align_val_t(HUGE_PAGE), std::nothrow);
    if (!base) {
        GGML_LOG_ERROR("not enough memory for %zu MiB of low-bit weights\n", size >> 20);
        return nullptr;
    }
    ask_for_huge_pages(base, size);

    ggml_backend_buffer_i iface = {};
    iface.free_buffer = free_buffer;
    iface.get_base    = [](ggml_backend_buffer_t handle) -> void * { return ((group_memory *) handle->context)->base; };
    iface.init_tensor = init_tensor;
    iface.set_tensor  = set_tensor;
    iface.get_tensor  = get_tensor;
    return ggml_backend_buffer_init(type, iface, new group_memory{ (char *) base, 0, operations::of(type).layout }, size);
}

}  // namespace

ggml_backend_buffer_type_t group_buffer_type(const char * layout) {
    auto * type = new ggml_backend_buffer_type();
    type->iface.get_name       = [](ggml_backend_buffer_type_t t) { return operations::of(t).name.c_str(); };
    type->iface.alloc_buffer   = alloc_buffer;
    type->iface.get_alignment  = [](ggml_backend_buffer_type_t) -> size_t { return TF_ALIGNMENT; };
    type->iface.get_alloc_size = get_alloc_size;
    type->device  = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    type->context = static_cast<ggml::cpu::extra_buffer_type *>(new operations(layout));
    return type;
}

}  // namespace tritforge
