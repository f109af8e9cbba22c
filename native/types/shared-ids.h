// What the patched GGUF reader calls. A type id does not identify a layout: forks have given the same ids to others.
#pragma once

#include "ggml.h"

#include <functional>
#include <vector>

// Offsets count from the start of the file's tensor data.
struct tritforge_tensor_table {
    struct entry {
        ggml_tensor * tensor;
        uint64_t      offset;
    };
    std::vector<entry> entries;
    size_t alignment;
    std::function<bool(uint64_t offset, void * bytes, size_t size)> read;  // false beyond the end of the file
};

// Makes PQ2_0 of the tensors of a file that stores it under Q2_0's id. Logs why and returns false if the file has
// a layout that we cannot run, or offsets that fit no layout.
bool tritforge_identify_layouts(const tritforge_tensor_table & table);
