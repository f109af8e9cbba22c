// Preloaded, this wipes the buffer records that Mesa's software device frees, and never reuses their memory.
// A use of one after that then crashes every time, and not just now and then.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <string.h>

void __libc_free(void * block);

void free(void * block) {
    const size_t size = malloc_usable_size(block);
    Dl_info caller;
    if (size >= 400 && size < 1024 && dladdr(__builtin_return_address(0), &caller) &&
        strstr(caller.dli_fname, "libvulkan_lvp")) {
        memset(block, 0, size);
    } else {
        __libc_free(block);
    }
}
