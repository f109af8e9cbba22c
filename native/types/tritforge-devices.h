// What the patched ggml asks before it gives a node to a back end.
#pragma once

#include "ggml-backend.h"

// Only our CPU code, here or on a worker, reads the types that we add. Metal would claim any type that it has not heard of.
bool tritforge_device_can_read(ggml_backend_dev_t device, const ggml_tensor * op);
