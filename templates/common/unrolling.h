// For a loop whose count, at most 16, is a constant only once its function has been expanded. Given a number, Clang
// unrolls it before then, keeps the arrays that it indexes in memory, and loses up to three quarters of the speed.
#pragma once

#ifdef __clang__
#define IN_FULL _Pragma("clang loop unroll(full)")
#else
#define IN_FULL _Pragma("GCC unroll 16")
#endif
