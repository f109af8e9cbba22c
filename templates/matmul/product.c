// Sends a product to the code for its kind.

#include "jobs.h"

#include <sched.h>

static const product_kind * kind_of(const tf_product * p) {
    return p->routing ? &tf_expert_product : &tf_dense_product;
}

size_t tf_work_size(const tf_product * p) { return kind_of(p)->work_size(p); }
int tf_prepare_share(const tf_product * p, int thread) { return kind_of(p)->prepare_share(p, thread); }
void tf_run_job(const tf_product * p, int number, int thread) { kind_of(p)->run_job(p, number, thread); }

static void meet(int * arrived, int threads) {
    __atomic_add_fetch(arrived, 1, __ATOMIC_ACQ_REL);
    for (int spins = 0; __atomic_load_n(arrived, __ATOMIC_ACQUIRE) < threads; spins++) {
        if (spins > 100000) sched_yield();  // the thread that we wait for may have no core
    }
}

void tf_repeat_share(const tf_product * product, int thread, const void * const * weights, int count, int * counters) {
    tf_product p = *product;
    for (int i = 0; i < count; i++, counters += 4) {
        p.matrices[0].weights = weights[i];
        const int jobs = tf_prepare_share(&p, thread);
        meet(&counters[0], p.threads);
        for (int next = thread; next < jobs; next = p.threads + __atomic_fetch_add(&counters[1], 1, __ATOMIC_RELAXED)) {
            tf_run_job(&p, next, thread);
        }
        if (tf_product_merges(&p)) {
            meet(&counters[2], p.threads);
            tf_merge_product(&p, thread);
        }
        meet(&counters[3], p.threads);
    }
}
