#include "kernel-library.h"

#include "tritforge-ggml.h"

#include "ggml-impl.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <stdexcept>
#include <string>

namespace tritforge {

static const std::string remedy = "; run `tritforge build`";

// The entry point of the library that lies beside this one, or null if it has none.
static void * find_entry(std::string & path) {
#ifdef _WIN32
    HMODULE self = nullptr;
    wchar_t name[32768];
    GGML_ASSERT(GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (LPCWSTR) &remedy, &self));
    const std::wstring own(name, GetModuleFileNameW(self, name, sizeof(name) / sizeof(name[0])));
    path = TRITFORGE_KERNEL_LIBRARY;
    if (HMODULE handle = LoadLibraryW((own.substr(0, own.rfind(L'\\') + 1) + L"" TRITFORGE_KERNEL_LIBRARY).c_str())) {
        return (void *) GetProcAddress(handle, "tritforge_kernels");
    }
    const std::string cause = path + ": error " + std::to_string(GetLastError());
#else
    Dl_info self;
    GGML_ASSERT(dladdr((void *) &find_entry, &self));
    path = self.dli_fname;
    path = path.substr(0, path.rfind('/') + 1) + TRITFORGE_KERNEL_LIBRARY;
    if (void * handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
        return dlsym(handle, "tritforge_kernels");
    }
    const std::string cause = dlerror();
#endif
    throw std::runtime_error("cannot load the ternary kernels: " + cause + remedy);
}

static const tf_library & load() {
    std::string path;
    const auto entry = (decltype(&tritforge_kernels)) find_entry(path);
    if (!entry || entry()->abi_version != TF_ABI_VERSION) {
        throw std::runtime_error(path + " was built for another version of the engine" + remedy);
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
