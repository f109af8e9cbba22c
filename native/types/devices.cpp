#include "tritforge-devices.h"

#include "weight-formats.h"

#include <cstring>

bool tritforge_device_can_read(ggml_backend_dev_t device, const ggml_tensor * op) {
    for (const ggml_tensor * source : op->src) {
        if (source && tritforge::format_of(source->type).added) {
            const ggml_backend_reg_t backend = ggml_backend_dev_backend_reg(device);
            return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU ||
                   (backend && std::strcmp(ggml_backend_reg_name(backend), "RPC") == 0);
        }
    }
    return true;
}
