// The table of jobs that `cpu/jobs.py` describes. Each job is the row of a `RowShare`.
#pragma once
#include "rows.cuh"

struct Place {
  int64_t start, height, width, channels;
  __device__ int64_t pixels() const { return height * width; }
};

struct Job {
  Place source, target;
};

// A product that is never fused with the next sum, so that the result equals the CPU's bit for bit.
// One level of difference would not stay one level through a later gain or threshold.
__device__ __forceinline__ float times(float a, float b) { return __fmul_rn(a, b); }
