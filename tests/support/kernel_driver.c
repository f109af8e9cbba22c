// Runs kernels for the tests, where ctypes cannot: under sanitizers, and under an emulator.
//
// In:   int32 layout, key, m, k, n, job_rows; the I2_S bytes; float activations [n][k]; int8 activations [n][k]
// Out:  the floats quantised, int8 [n][k]; their scales [n]; the sums of the int8 activations [n][m]
//
// With job_rows 0, the output is the whole product of the floats [n][m], from the I2_S bytes as they are.
//
// A layout of -1 asks for weights in groups, and job_rows is then whether to pack them. See send_groups.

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

static void * receive(size_t size) {
    void * data = take(size);
    if (fread(data, 1, size, stdin) != size) abort();
    return data;
}

static void send_product(const tf_library * library, tf_product product) {
    const size_t y_size = sizeof(float) * product.n * product.m, work_size = library->work_size(&product);
    product.y    = take(y_size);
    product.work = take(work_size);
    for (int job = library->prepare_share(&product, 0); job--;) {
        library->run_job(&product, job, 0);
    }
    fwrite(product.y, 1, y_size, stdout);
    give_back(product.y, y_size);
    give_back(product.work, work_size);
}

static void send_sums(const tf_library * library, const tf_choice * choice, int m, int k, int n, int job_rows,
                      const uint8_t * i2s, const float * x, const int8_t * q) {
    const tf_kernel * kernel = choice->kernel;
    const size_t count = (size_t) n * k;
    int8_t * quantised = take(count);
    float *  scales    = take(n * sizeof(float));
    void *   prepared  = take(kernel->prepared_size(k, n));
    for (int token = n - 1; token >= 0; token--) {  // threads finish in any order
        scales[token] = library->quantize(k, x + (size_t) token * k, quantised + (size_t) token * k);
        kernel->prepare(k, n, token, q + (size_t) token * k, prepared);
    }

    int32_t * result = take(sizeof(int32_t) * n * m);
    for (int first = 0; first < m; first += job_rows) {
        const int real = m - first < job_rows ? m - first : job_rows;
        const int rows = (real + TF_ROW_STEP - 1) / TF_ROW_STEP * TF_ROW_STEP;
        void *    packed  = take(rows * choice->layout->row_size(k));
        void *    scratch = take(kernel->scratch_size(k, n, rows));
        int32_t * sums    = take(sizeof(int32_t) * n * rows);
        choice->layout->pack(m, k, i2s, first, rows, packed);
        kernel->run(k, n, rows, packed, prepared, scratch, sums);
        for (int token = 0; token < n; token++) {
            memcpy(result + (size_t) token * m + first, sums + (size_t) token * rows, sizeof(int32_t) * real);
        }
        give_back(packed, rows * choice->layout->row_size(k));
        give_back(scratch, kernel->scratch_size(k, n, rows));
        give_back(sums, sizeof(int32_t) * n * rows);
    }

    fwrite(quantised, 1, count, stdout);
    fwrite(scales, sizeof(float), n, stdout);
    fwrite(result, sizeof(int32_t), (size_t) n * m, stdout);
    give_back(quantised, count);
    give_back(scales, n * sizeof(float));
    give_back(prepared, kernel->prepared_size(k, n));
    give_back(result, sizeof(int32_t) * n * m);
}

// In:   the encoding's name in 8 bytes; int32 file size, threads, experts, used, x rows for a token; the file;
//       float activations [n][x rows][k]; with experts, ids [n][used]
// Out:  int32 whether the file is regular; the product [n][used][m]; the last row; x rotated in blocks of 128
static void send_groups(const tf_library * library, int key, int m, int k, int n, int packed) {
    char *    name = receive(8);
    int32_t * more = receive(5 * sizeof(int32_t));
    const int file_size = more[0], threads = more[1], experts = more[2], used = more[3], x_rows = more[4];
    const int matrices = experts ? experts : 1, rows = (m + TF_ROW_STEP - 1) / TF_ROW_STEP * TF_ROW_STEP;

    const tf_encoding * encoding = library->encoding(name);
    const size_t x_size = sizeof(float) * n * x_rows * k, y_size = sizeof(float) * n * used * m;
    const size_t ids_size = sizeof(int32_t) * n * used, matrix_size = rows * encoding->layout->row_size(k);
    uint8_t * file    = receive(file_size);
    float *   x       = receive(x_size);
    int32_t * ids     = receive(ids_size);
    uint8_t * weights = take(matrices * matrix_size);
    for (int i = 0; i < matrices; i++) encoding->pack(m, k, file + i * (file_size / matrices), 0, rows, weights + i * matrix_size);

    const tf_routing routing = { experts, used, ids, used, x_rows > 1 ? k : 0, m };
    tf_product product = {
        library->choose(encoding->layout->name, key, 1, 1), m, k, n, threads, packed, 0, packed ? weights : file,
        x, x_rows * k, take(y_size), used * m, NULL, encoding, experts ? &routing : NULL,
    };
    const size_t work_size = library->work_size(&product);
    product.work = take(work_size);
    int jobs = 0;
    for (int thread = threads; thread--;) jobs = library->prepare_share(&product, thread);
    while (jobs--) library->run_job(&product, jobs, jobs % threads);

    const int32_t regular = encoding->is_regular((size_t) matrices * m * k, file);
    float * row = take(sizeof(float) * k);
    encoding->read_row(k, weights, m - 1, row);
    library->rotate(128, x_size / sizeof(float), x, NULL, x);
    fwrite(&regular, sizeof(regular), 1, stdout);
    fwrite(product.y, 1, y_size, stdout);
    fwrite(row, sizeof(float), k, stdout);
    fwrite(x, 1, x_size, stdout);
    fflush(stdout);

    give_back(row, sizeof(float) * k);
    give_back(product.work, work_size);
    give_back(product.y, y_size);
    give_back(weights, matrices * matrix_size);
    give_back(ids, ids_size);
    give_back(x, x_size);
    give_back(file, file_size);
    give_back(more, 5 * sizeof(int32_t));
    give_back(name, 8);
}

int main(void) {
    const tf_library * library = tritforge_kernels();
    const char * layouts[] = { "i2_s", "tl1", "tl2" };
    int32_t request[6];
    while (fread(request, sizeof(request), 1, stdin) == 1) {
        const int m = request[2], k = request[3], n = request[4], job_rows = request[5];
        if (request[0] < 0) {
            send_groups(library, request[1], m, k, n, job_rows);
            continue;
        }
        const tf_choice * choice = library->choose(layouts[request[0]], request[1], 1, 1);

        const size_t i2s_size = ((size_t) m * k + 127) / 128 * 32, count = (size_t) n * k;
        uint8_t * i2s = receive(i2s_size);
        float *   x   = receive(count * sizeof(float));
        int8_t *  q   = receive(count);

        if (job_rows) {
            send_sums(library, choice, m, k, n, job_rows, i2s, x, q);
        } else {
            send_product(library, (tf_product){ choice, m, k, n, 1, 0, 1.0f, i2s, x, k, NULL, m, NULL, NULL, NULL });
        }
        fflush(stdout);
        give_back(i2s, i2s_size);
        give_back(x, count * sizeof(float));
        give_back(q, count);
    }
    return 0;
}
