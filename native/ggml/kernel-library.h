#pragma once

#include "tritforge_kernels.h"

namespace tritforge {

// Loads the kernel library that lies beside this one, on first use. Throws if it cannot.
const tf_library & kernels();

}  // namespace tritforge
