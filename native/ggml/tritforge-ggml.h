// What the patched CPU backend calls: I2_S weights and their products, on the generated kernels.
#pragma once

#include "ggml-backend.h"

#include <vector>

// Adds one buffer type for each layout, named TRITFORGE_<layout>. The first is the default.
void tritforge_add_buffer_types(std::vector<ggml_backend_buffer_type_t> & types);
