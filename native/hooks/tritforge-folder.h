// Where back ends and kernels are looked for: beside the library that asks, even if Python has loaded it.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <filesystem>

static std::filesystem::path tritforge_own_folder() {
#ifdef _WIN32
    HMODULE self = nullptr;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (LPCWSTR) &tritforge_own_folder, &self);
    std::wstring name(32768, L'\0');
    name.resize(GetModuleFileNameW(self, name.data(), DWORD(name.size())));
    return std::filesystem::path(name).parent_path();
#else
    Dl_info self = {};
    dladdr((void *) &tritforge_own_folder, &self);
    return std::filesystem::path(self.dli_fname).parent_path();
#endif
}
