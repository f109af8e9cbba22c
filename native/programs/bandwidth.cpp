// How fast some threads can read memory: the ceiling for generation, which reads every weight once a token.
//
//   tritforge-bandwidth THREADS MEBIBYTES
//
// A slow reader would flatter whatever is compared with it, so several ways of reading are tried, and the
// fastest is then timed afresh. Prints one line of JSON.

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

constexpr size_t LINE  = 64;
constexpr size_t CHUNK = 2 << 20;  // a huge page, and what a thread takes at a time
constexpr size_t CHUNKS_A_THREAD = 128;  // at least, in one pass, so that starting it costs little
constexpr int    TRIAL_PASSES    = 2;
constexpr int    TIMED_PASSES    = 9;

struct method {
    size_t streams;   // places in a chunk that are read side by side
    size_t prefetch;  // bytes ahead, or 0 to leave it to the hardware
};

constexpr method METHODS[] = {
    { 1, 0 }, { 1, 2048 }, { 1, 4096 }, { 2, 0 }, { 2, 2048 }, { 4, 0 }, { 4, 1024 }, { 8, 0 }, { 8, 512 },
};

typedef uint64_t bytes16 __attribute__((vector_size(16), may_alias));
typedef uint64_t bytes32 __attribute__((vector_size(32), may_alias));
typedef uint64_t bytes64 __attribute__((vector_size(64), may_alias));

template <typename vector>
__attribute__((always_inline)) inline uint64_t sum_with(const char * chunk, method how) {
    constexpr size_t VECTORS = LINE / sizeof(vector);
    const size_t length = CHUNK / how.streams;
    vector sums[VECTORS] = {};
    for (size_t offset = 0; offset < length; offset += 2 * LINE) {
        for (const char * at = chunk + offset; at < chunk + CHUNK; at += length) {
            if (how.prefetch) {
                __builtin_prefetch(at + how.prefetch);
                __builtin_prefetch(at + how.prefetch + LINE);
            }
            for (size_t i = 0; i < VECTORS; i++) {
                sums[i] += ((const vector *) at)[i] + ((const vector *) at)[VECTORS + i];
            }
        }
    }
    for (size_t i = 1; i < VECTORS; i++) {
        sums[0] += sums[i];
    }
    uint64_t total = 0;
    for (size_t lane = 0; lane < sizeof(vector) / sizeof(uint64_t); lane++) {
        total += sums[0][lane];
    }
    return total;
}

#ifdef __x86_64__
__attribute__((target("avx512f"))) uint64_t sum_avx512(const char * chunk, method how) { return sum_with<bytes64>(chunk, how); }
__attribute__((target("avx2")))    uint64_t sum_avx2(const char * chunk, method how)   { return sum_with<bytes32>(chunk, how); }
#endif

uint64_t sum_chunk(const char * chunk, method how) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) {
        return sum_avx512(chunk, how);
    }
    if (__builtin_cpu_supports("avx2")) {
        return sum_avx2(chunk, how);
    }
#endif
    return sum_with<bytes16>(chunk, how);
}

// Adds up work(0) to work(jobs - 1). Threads take jobs as they come free, so a slow core holds up no other.
template <typename function>
uint64_t share_out(size_t threads, size_t jobs, function work) {
    std::atomic<size_t>   next{ 0 };
    std::atomic<uint64_t> total{ 0 };
    const auto worker = [&] {
        uint64_t own = 0;
        for (size_t job = next++; job < jobs; job = next++) {
            own += work(job);
        }
        total += own;
    };
    std::vector<std::thread> others;
    while (others.size() + 1 < threads) {
        others.emplace_back(worker);
    }
    worker();
    for (std::thread & other : others) {
        other.join();
    }
    return total;
}

[[noreturn]] void fail(const char * message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

class buffer {
  public:
    buffer(size_t threads, size_t chunks) : threads(threads), chunks(chunks) {
        // One chunk more to align it, and one for the last prefetches.
        void * mapping = malloc((chunks + 2) * CHUNK);
        if (!mapping) {
            fail("not enough memory for the buffer");
        }
        base = (char *) (((uintptr_t) mapping + CHUNK - 1) / CHUNK * CHUNK);
#ifdef MADV_HUGEPAGE
        madvise(base, chunks * CHUNK, MADV_HUGEPAGE);
#endif
        // No two pages are alike: the system may back equal ones with a single page, which stays in the cache.
        checksum = share_out(threads, chunks, [&](size_t chunk) {
            constexpr size_t WORDS = CHUNK / sizeof(uint64_t);
            uint64_t * words = (uint64_t *) base;
            uint64_t   sum   = 0;
            for (size_t i = chunk * WORDS; i < (chunk + 1) * WORDS; i++) {
                sum += words[i] = i * 0x9E3779B97F4A7C15;
            }
            return sum;
        });
    }

    double bytes_per_second(method how) const {
        const size_t laps  = (threads * CHUNKS_A_THREAD + chunks - 1) / chunks;
        const auto   start = std::chrono::steady_clock::now();
        const uint64_t sum = share_out(threads, laps * chunks, [&](size_t job) { return sum_chunk(base + job % chunks * CHUNK, how); });
        const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
        if (sum != laps * checksum) {
            fail("the bytes read are not those written");
        }
        return double(laps * chunks * CHUNK) / elapsed.count();
    }

  private:
    size_t   threads, chunks;
    char *   base;
    uint64_t checksum;
};

size_t number(const char * text, size_t least, size_t most) {
    char * end;
    const size_t value = strtoull(text, &end, 10);
    return *end || value < least || value > most ? 0 : value;
}

}  // namespace

int main(int argc, char ** argv) {
    const size_t threads = argc == 3 ? number(argv[1], 1, 512) : 0;
    const size_t chunks  = argc == 3 ? (number(argv[2], 2, 1 << 20) << 20) / CHUNK : 0;
    if (!threads || !chunks) {
        fail("usage: tritforge-bandwidth THREADS MEBIBYTES");
    }
    const buffer memory(threads, chunks);

    method best      = METHODS[0];
    double best_rate = 0;
    for (int pass = 0; pass < TRIAL_PASSES; pass++) {
        for (method how : METHODS) {
            if (const double rate = memory.bytes_per_second(how); rate > best_rate) {
                best      = how;
                best_rate = rate;
            }
        }
    }

    std::vector<double> rates(TIMED_PASSES);
    std::generate(rates.begin(), rates.end(), [&] { return memory.bytes_per_second(best); });
    std::sort(rates.begin(), rates.end());
    printf("{\"bytes_per_second\": %.0f, \"streams\": %zu, \"prefetch\": %zu}\n", rates[TIMED_PASSES / 2], best.streams, best.prefetch);
}
