#include "kernel-library.h"

#include "../hooks/tritforge-folder.h"
#include "../loader/refusals.h"
#include "tritforge-ggml.h"

#include "ggml-impl.h"

#include <string>

namespace tritforge {

// No global here may have a constructor: ggml opens every CPU back end before it asks which one can run.

// Of a wheel's kernels, those that go with this back end, which ggml has chosen for the CPU.
#if defined(__AVX512VNNI__) && defined(__AVX512VBMI__)
#define SUITED "avx512_vbmi"
#elif defined(__AVX512VNNI__)
#define SUITED "avx512_vnni"
#elif defined(__AVX512BW__)
#define SUITED "avx512"
#elif defined(__AVXVNNI__)
#define SUITED "avx_vnni"
#elif defined(__AVX2__)
#define SUITED "avx2"
#elif defined(__ARM_FEATURE_MATMUL_INT8)
#define SUITED "neon_i8mm"
#elif defined(__ARM_FEATURE_DOTPROD)
#define SUITED "neon_dot"
#elif defined(__aarch64__)
#define SUITED "neon"
#else
#define SUITED "portable"
#endif

static std::filesystem::path library_file() {
    const std::filesystem::path built   = tritforge_own_folder() / TRITFORGE_KERNEL_LIBRARY;
    const std::filesystem::path shipped = built.parent_path() / (SUITED "-" TRITFORGE_KERNEL_LIBRARY);
    return exists(built) || !exists(shipped) ? built : shipped;
}

// The advice is for those who start a tool directly.
[[noreturn]] static void refuse_library(const std::string & cause) {
    throw std::runtime_error("run `tritforge build`: " + coded(refusal::KERNELS, cause));
}

// The entry point of the library that lies beside this one, or null if it has none.
static void * find_entry(std::string & path) {
    const std::filesystem::path file = library_file();
    path = file.u8string();
#ifdef _WIN32
    if (HMODULE handle = LoadLibraryW(file.c_str())) {
        return (void *) GetProcAddress(handle, "tritforge_kernels");
    }
    const std::string cause = path + ": error " + std::to_string(GetLastError());
#else
    if (void * handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        return dlsym(handle, "tritforge_kernels");
    }
    const std::string cause = dlerror();
#endif
    refuse_library("cannot load the ternary kernels: " + cause);
}

static const tf_library & load() {
    std::string path;
    const auto entry = (decltype(&tritforge_kernels)) find_entry(path);
    if (!entry || entry()->abi_version != TF_ABI_VERSION) {
        refuse_library(path + " was built for another version of the engine");
    }
    GGML_LOG_INFO("ternary kernels: %s, from %s\n", entry()->isa, path.c_str());
    return *entry();
}

const tf_library & kernels() {
    static const tf_library & library = load();
    return library;
}

}  // namespace tritforge

const tf_library & tritforge_kernel_library() {
    return tritforge::kernels();
}
