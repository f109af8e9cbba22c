#pragma once

#include "ggml-backend.h"

namespace tritforge {

// With a null layout, each type of weights keeps its own.
ggml_backend_buffer_type_t group_buffer_type(const char * layout);

}  // namespace tritforge
