// The functions behind tf_library, which tritforge_kernels.h explains.
#pragma once

#include "common.h"

extern const tf_kernel tf_in_place;

float  tf_quantize(int k, const float * x, int8_t * q);
size_t tf_work_size(const tf_product * product);
int    tf_prepare_share(const tf_product * product, int thread);
void   tf_run_job(const tf_product * product, int job, int thread);
void   tf_repeat_share(const tf_product * product, int thread, const void * const * weights, int count, int * counters);
void   tf_rotate(int block, size_t count, const float * x, const float * signs, float * y);

const tf_choice *   tf_choose(const char * layout, int m, int k, int n);
const tf_encoding * tf_find_encoding(const char * name);
