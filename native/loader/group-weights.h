// Weights with a scale for each group, on their way from the file to our kernels.
#pragma once

#include "ggml.h"

namespace tritforge {

// False if the user wants llama.cpp's own code for them, to compare with.
bool groups_are_ours();

// Lets our kernels have a tensor that stays as in the file, if its groups are regular.
void flag_regular_groups(ggml_tensor * weights, const void * data);

// Throws unless these whole blocks, `offset` bytes into the tensor, could be trained weights.
void check_groups(const ggml_tensor * weights, size_t offset, const uint8_t * blocks, size_t size);

}  // namespace tritforge
