// What the patched choice of a default context calls. Left alone, llama.cpp takes a model's trained length, which may be
// 262,144 positions, and shrinks it only to fit all of the machine's memory, whatever else is running.
#pragma once

#include "ggml-backend.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>

// The longest context that is chosen unasked. `least` is from --fit-ctx, and has no bound with -c 0.
inline uint32_t tritforge_longest_context(uint32_t trained, uint32_t least) {
    return std::min(trained, std::max<uint32_t>(least, 32768));
}

// Whether buffers of this type take the machine's own memory. Packed weights and caches do, though ggml calls them no host's.
inline bool tritforge_is_in_memory(ggml_backend_buffer_type_t type) {
    const ggml_backend_dev_t device = ggml_backend_buft_get_device(type);
    return ggml_backend_buft_is_host(type) || (device && ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU);
}

// Of the machine's `total` bytes, what this process may take. Only Linux says; elsewhere it is half.
inline int64_t tritforge_available_memory(int64_t total) {
    int64_t available = total / 2, number = 0;
    std::ifstream machine("/proc/meminfo");
    for (std::string word; machine >> word;) {
        if (word == "MemAvailable:" && machine >> number) {
            available = number << 10;
        }
    }
    for (const char * container_limit : { "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes" }) {
        if (std::ifstream(container_limit) >> number) {
            available = std::min(available, number);
        }
    }
    return available;
}
