// The functions behind tf_library, which tritforge_kernels.h explains.
#pragma once

#include "common.h"

const tf_choice *   tf_choose(const char * layout, int m, int k, int n, int threads);
const tf_encoding * tf_find_encoding(const char * name);

size_t tf_work_size(const tf_product * product);
int    tf_prepare_share(const tf_product * product, int thread);
void   tf_run_job(const tf_product * product, int job, int thread);
int    tf_product_merges(const tf_product * product);
void   tf_merge_product(const tf_product * product, int thread);
void   tf_repeat_share(const tf_product * product, int thread, const void * const * weights, int count, int * counters);

// tf_quantize is the other two.
float tf_quantize(int k, const float * x, int8_t * q);
float tf_scale_for(int k, const float * x);
void  tf_round(int count, const float * x, float scale, int8_t * q);

void tf_rotate(int block, size_t count, const float * x, const float * signs, float * y);
void tf_normalize(int k, const float * x, const float * weights, float epsilon, float * y);
void tf_apply_gate(tf_gate gate, int count, const float * x, const float * up, float * y);

size_t tf_chunk_size(tf_type type, int depth);
void   tf_write_cache(const tf_cache * cache, int first, int count, const void * rows, size_t stride);
void   tf_read_cache(const tf_cache * cache, int first, int count, void * rows, size_t stride);

typedef struct attention_kernel attention_kernel;
const attention_kernel * tf_choose_attention(int depth);

size_t tf_attention_size(const tf_attention * attention);
int    tf_attention_jobs(const tf_attention * attention);
void   tf_attend(const tf_attention * attention, int job, int thread);
int    tf_attention_merges(const tf_attention * attention);
void   tf_merge_share(const tf_attention * attention, int thread);

size_t tf_head_size(const tf_head * head);
int    tf_prepare_head(const tf_head * head, int thread);
void   tf_run_head(const tf_head * head, int job);

void tf_run_delta_net(const tf_delta_net * net, int thread, int threads);
void tf_convolve(const tf_convolution * convolution, int thread, int threads);

size_t tf_linear_size(const tf_linear * linear);
int    tf_prepare_linear(const tf_linear * linear, int thread);
void   tf_run_linear(const tf_linear * linear, int job, int thread);

size_t tf_full_attention_size(const tf_full_attention * attention);
int    tf_full_attention_jobs(const tf_full_attention * attention);
void   tf_attend_fully(const tf_full_attention * attention, int job, int thread);
