// The table of jobs that `cpu/jobs.py` describes, and how `cuda/jobs.py` spreads blocks over it.
#pragma once
#include "common.cuh"

struct Place {
  int64_t start, height, width, channels;
  __device__ int64_t pixels() const { return height * width; }
};

struct Job {
  Place source, target;
};

// Each job has `blocks` consecutive blocks, whose threads stride over its items.
struct Share {
  int job, block;
  int64_t first, stride;

  __device__ explicit Share(int blocks)
      : job(blockIdx.x / blocks),
        block(blockIdx.x % blocks),
        first(int64_t(block) * blockDim.x + threadIdx.x),
        stride(int64_t(blocks) * blockDim.x) {}
};

// A product that is never fused with the next sum, so that the result equals the CPU's bit for bit.
// One level of difference would not stay one level through a later gain or threshold.
__device__ __forceinline__ float times(float a, float b) { return __fmul_rn(a, b); }
