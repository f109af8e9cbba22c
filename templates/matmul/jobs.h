// How a product's rows are divided into jobs. A job is one block of rows times one batch of tokens.
#pragma once

#include "../common/library.h"

static inline size_t aligned(size_t size) { return (size + TF_ALIGNMENT - 1) / TF_ALIGNMENT * TF_ALIGNMENT; }
static inline int whole_steps(int rows) { return steps(rows, TF_ROW_STEP) * TF_ROW_STEP; }

// Sizes follow the tile alone, so that a buffer planned for some threads serves fewer.
static inline int most_job_rows(const tf_choice * choice, int m) { return smaller(choice->job_rows, whole_steps(m)); }

typedef struct {
    int count, rows;
    int full_count, last_rows;  // the blocks after these have fewer rows
} row_blocks;

static inline row_blocks divide_rows(const tf_product * p, int most_rows, int batches) {
    // Equal blocks, and where jobs are few, as many for each thread: none should idle through another's last.
    int count = steps(p->m, most_rows);
    while (count * batches < 4 * p->threads && count * batches % p->threads) {
        count++;
    }
    row_blocks blocks;
    blocks.rows  = whole_steps(steps(p->m, count));
    blocks.count = steps(p->m, blocks.rows);

    // A token's product is short, and cores are never equally fast. Small last jobs let them end together.
    const int tapered = p->n == 1 && p->threads > 1 && !p->routing ? smaller(blocks.count, p->threads) : 0;
    blocks.full_count = blocks.count - tapered;
    blocks.last_rows  = whole_steps(blocks.rows / 4);
    if (tapered) {
        blocks.count = blocks.full_count + steps(p->m - blocks.full_count * blocks.rows, blocks.last_rows);
    }
    return blocks;
}

static inline int first_row_of(const row_blocks * blocks, int block) {
    const int full = smaller(block, blocks->full_count);
    return full * blocks->rows + (block - full) * blocks->last_rows;
}

static inline int real_rows_of(const row_blocks * blocks, int block, int m) {
    return smaller(m, first_row_of(blocks, block + 1)) - first_row_of(blocks, block);
}

// The three steps of tf_library, for one kind of product.
typedef struct {
    size_t (*work_size)(const tf_product * product);
    int (*prepare_share)(const tf_product * product, int thread);
    void (*run_job)(const tf_product * product, int job, int thread);
} product_kind;

extern const product_kind tf_i2_s_product, tf_group_product, tf_expert_product;
