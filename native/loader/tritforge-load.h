// What the patched model loader calls.
#pragma once

#include "../ggml/huge-pages.h"
#include "ggml-backend.h"

#include <utility>
#include <vector>

struct llama_model_loader;

// Reads bitnet.cpp's architecture names as `bitnet`, and corrects the known faults of its files.
// Only the metadata in memory changes.
void tritforge_adapt_metadata(llama_model_loader & loader);

// Whether the file has I2_S tensors. Throws if one of them cannot be run.
bool tritforge_is_ternary(const llama_model_loader & loader);

// Keeps, of our buffer types, the one that the key `tritforge.kernel` names.
void tritforge_choose_buffer_types(
    llama_model_loader & loader, std::vector<std::pair<ggml_backend_dev_t, ggml_backend_buffer_type_t>> & types);
