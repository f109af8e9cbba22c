// Memory for weights. Generation reads all of it once a token, so huge pages spare the TLB; and clearing
// new pages is a third of a model's loading time, which another core can take over.
#pragma once

#include "ggml-backend.h"
#include "ggml-cpu.h"
#include "numa.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstdint>
#include <future>

namespace tritforge {

constexpr uintptr_t HUGE_PAGE = 2 << 20;

// Whether llama.cpp was given --numa, with which the user has taken charge. The loader is not linked to the back end.
static inline bool has_numa_strategy() {
#ifdef GGML_BACKEND_BUILD
    return ggml_is_numa();
#else
    ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
    return ((decltype(&ggml_is_numa)) ggml_backend_reg_get_proc_address(cpu, "ggml_backend_cpu_is_numa"))();
#endif
}

// For memory that starts on a huge page, and that is about to be filled.
static inline void ask_for_huge_pages([[maybe_unused]] void * data, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(data, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    static const numa_nodes nodes = nodes_in_use("/sys/devices/system/node");
    if (nodes.count > 1 && !has_numa_strategy()) {
        interleave(data, size / HUGE_PAGE * HUGE_PAGE, nodes);
    }
#endif
}

// Starts on the whole huge pages in this range. Destroying the result waits for that. Only Linux does anything.
[[nodiscard]] static inline std::future<void> fault_in_huge_pages([[maybe_unused]] void * data, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    const uintptr_t start = ((uintptr_t) data + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    const uintptr_t end   = ((uintptr_t) data + size) / HUGE_PAGE * HUGE_PAGE;
    if (start < end) {
        ask_for_huge_pages((void *) start, end - start);
#ifdef MADV_POPULATE_WRITE
        // From the far end, to meet the loader halfway and never clear the page that it is waiting for.
        return std::async(std::launch::async, [=] {
            for (uintptr_t page = end; page > start; page -= HUGE_PAGE) {
                madvise((void *) (page - HUGE_PAGE), HUGE_PAGE, MADV_POPULATE_WRITE);
            }
        });
#endif
    }
#endif
    return {};
}

}  // namespace tritforge
