#pragma once

#include "ggml-backend.h"

namespace tritforge {

ggml_backend_buffer_type_t group_buffer_type();

}  // namespace tritforge
