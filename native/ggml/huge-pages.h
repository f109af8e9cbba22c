// Memory for weights. Generation reads all of it once a token, so huge pages spare the TLB; and clearing
// new pages is a third of a model's loading time, which another core can take over.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstdint>
#include <future>

namespace tritforge {

constexpr uintptr_t HUGE_PAGE = 2 << 20;

// For memory that starts on a huge page, and that several threads are about to fill.
inline void ask_for_huge_pages([[maybe_unused]] void * data, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    madvise(data, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
}

// Starts on the whole huge pages in this range. Destroying the result waits for that. Only Linux does anything.
[[nodiscard]] inline std::future<void> fault_in_huge_pages([[maybe_unused]] void * data, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
    const uintptr_t start = ((uintptr_t) data + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    const uintptr_t end   = ((uintptr_t) data + size) / HUGE_PAGE * HUGE_PAGE;
    if (start < end) {
        madvise((void *) start, end - start, MADV_HUGEPAGE);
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
