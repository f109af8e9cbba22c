// llama.cpp clears a cache when it makes it, which would touch all of a long context before any of it is used.
// New pages are zero already, and take no memory until something is written to them.

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include "ggml.h"

#include <cstdint>
#include <cstring>

namespace {

constexpr uintptr_t PAGE = 64 << 10;  // a multiple of every system's
constexpr size_t WORTH_IT = 1 << 20;

bool renew_pages(void * start, size_t size) {
#ifdef _WIN32
    return VirtualFree(start, size, MEM_DECOMMIT) && VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE);
#else
    return mmap(start, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start;
#endif
}

}  // namespace

// For memory from ggml_aligned_malloc.
void tritforge_zero_pages(void * data, size_t size) {
    if (size < WORTH_IT) {
        std::memset(data, 0, size);
        return;
    }
    char * const bytes = (char *) data;
    const size_t head = -(uintptr_t) data % PAGE, pages = (size - head) / PAGE * PAGE;
    if (!renew_pages(bytes + head, pages)) {
        GGML_ABORT("failed to allocate %zu bytes", pages);
    }
    std::memset(bytes, 0, head);
    std::memset(bytes + head + pages, 0, size - head - pages);
}
