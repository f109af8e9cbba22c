// Prints the types whose products ggml would give to a device that claims everything, as Metal nearly does.

#include "ggml-backend-impl.h"

#include <cstdio>
#include <initializer_list>

int main(int, char ** argv) {
    ggml_backend_reg backend = {};
    backend.context          = argv[1];
    backend.iface.get_name   = [](ggml_backend_reg_t self) { return (const char *) self->context; };
    ggml_backend_device device = {};
    device.reg               = &backend;
    device.iface.get_type    = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    device.iface.supports_op = [](ggml_backend_dev_t, const ggml_tensor *) { return true; };

    ggml_context * context = ggml_init({ 1 << 20, nullptr, true });
    for (const ggml_type type : { GGML_TYPE_Q2_0, GGML_TYPE_I2_S, GGML_TYPE_PQ2_0, GGML_TYPE_PTQ1_0 }) {
        ggml_tensor * weights = ggml_new_tensor_2d(context, type, 256, 32);
        if (ggml_backend_dev_supports_op(&device, ggml_mul_mat(context, weights, ggml_new_tensor_1d(context, GGML_TYPE_F32, 256)))) {
            std::printf("%s ", ggml_type_name(type));
        }
    }
}
