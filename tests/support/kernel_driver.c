// Runs kernels for the tests, where ctypes cannot: under sanitizers, and under an emulator.
//
// It lends its memory and the library's functions to remote_kernels.py. A request is a name of 24 bytes, six int64
// arguments and a double, and each is answered with an int64.

#define _DEFAULT_SOURCE
#include "tritforge_kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Every buffer has just the size that was asked for, and is full of rubbish.
#ifdef WITH_ADDRESS_SANITIZER
static void * take(size_t size) {
    void * memory;
    if (posix_memalign(&memory, TF_ALIGNMENT, size)) abort();
    return memset(memory, 0xA5, size);
}

static void give_back(void * memory, size_t size) {
    (void) size;
    free(memory);
}
#else
static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static void * take(size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE), usable = round_up(size, page);
    char * memory = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED || mprotect(memory + usable, page, PROT_NONE)) abort();
    return memset(memory + usable - round_up(size, TF_ALIGNMENT), 0xA5, size);
}

static void give_back(void * memory, size_t size) {
    const size_t page = sysconf(_SC_PAGESIZE);
    munmap((char *) memory - (uintptr_t) memory % page, round_up(size, page) + page);
}
#endif

static int64_t bits_of(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

#define IS(text) (strcmp(name, text) == 0)
#define AT(i)    ((void *) (intptr_t) a[i])
#define INT(i)   ((int) a[i])

static int64_t answer(const tf_library * library, const char * name, const int64_t * a, float real) {
    if (IS("put")) {
        void * data = take(a[0]);
        if (fread(data, 1, a[0], stdin) != (size_t) a[0]) abort();
        return (intptr_t) data;
    }
    if (IS("take"))             return (intptr_t) take(a[0]);
    if (IS("get"))              return fwrite(AT(0), 1, a[1], stdout);
    if (IS("choose"))           return (intptr_t) library->choose(AT(0), INT(1), INT(2), INT(3), INT(4));
    if (IS("encoding"))         return (intptr_t) library->encoding(AT(0));
    if (IS("row_size"))         return ((tf_choice *) AT(0))->layout->row_size(INT(1));
    if (IS("is_regular"))       return ((tf_encoding *) AT(0))->is_regular(a[1], AT(2));
    if (IS("has_twos"))         return ((tf_encoding *) AT(0))->has_twos(a[1], AT(2));
    if (IS("quantize"))         return bits_of(library->quantize(INT(0), AT(1), AT(2)));
    if (IS("work_size"))        return library->work_size(AT(0));
    if (IS("prepare_share"))    return library->prepare_share(AT(0), INT(1));
    if (IS("product_merges"))   return library->product_merges(AT(0));
    if (IS("chunk_size"))       return library->chunk_size((tf_type) a[0], INT(1));
    if (IS("attention_size"))   return library->attention_size(AT(0));
    if (IS("attention_jobs"))   return library->attention_jobs(AT(0));
    if (IS("attention_merges")) return library->attention_merges(AT(0));
    if (IS("head_size"))        return library->head_size(AT(0));
    if (IS("prepare_head"))     return library->prepare_head(AT(0), INT(1));
    if (IS("linear_size"))      return library->linear_size(AT(0));
    if (IS("prepare_linear"))   return library->prepare_linear(AT(0), INT(1));
    if (IS("full_attention_size")) return library->full_attention_size(AT(0));
    if (IS("full_attention_jobs")) return library->full_attention_jobs(AT(0));

    if (IS("give_back"))        give_back(AT(0), a[1]);
    else if (IS("pack"))        ((tf_choice *) AT(0))->layout->pack(INT(1), INT(2), AT(3), 0, INT(4), AT(5));
    else if (IS("pack_groups")) ((tf_encoding *) AT(0))->pack(INT(1), INT(2), AT(3), 0, INT(4), AT(5));
    else if (IS("read_row"))    ((tf_encoding *) AT(0))->read_row(INT(1), AT(2), INT(3), AT(4));
    else if (IS("run_job"))     library->run_job(AT(0), INT(1), INT(2));
    else if (IS("merge_product")) library->merge_product(AT(0), INT(1));
    else if (IS("rotate"))      library->rotate(INT(0), a[1], AT(2), AT(3), AT(4));
    else if (IS("normalize"))   library->normalize(INT(0), AT(1), AT(2), real, AT(3));
    else if (IS("gate"))        library->gate((tf_gate) a[0], INT(1), AT(2), AT(3), AT(4));
    else if (IS("write_cache")) library->write_cache(AT(0), INT(1), INT(2), AT(3), a[4]);
    else if (IS("read_cache"))  library->read_cache(AT(0), INT(1), INT(2), AT(3), a[4]);
    else if (IS("attend"))      library->attend(AT(0), INT(1), INT(2));
    else if (IS("merge_share")) library->merge_share(AT(0), INT(1));
    else if (IS("run_head"))    library->run_head(AT(0), INT(1));
    else if (IS("delta_net"))   library->delta_net(AT(0), INT(1), INT(2));
    else if (IS("convolve"))    library->convolve(AT(0), INT(1), INT(2));
    else if (IS("run_linear"))  library->run_linear(AT(0), INT(1), INT(2));
    else if (IS("attend_fully")) library->attend_fully(AT(0), INT(1), INT(2));
    else abort();
    return 0;
}

int main(void) {
    struct { char name[24]; int64_t arguments[6]; double real; } request;
    while (fread(&request, sizeof(request), 1, stdin) == 1) {
        const int64_t result = answer(tritforge_kernels(), request.name, request.arguments, (float) request.real);
        fwrite(&result, sizeof(result), 1, stdout);
        fflush(stdout);
    }
    return 0;
}
