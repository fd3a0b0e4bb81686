// What kernels share that give each sample of a batch the same number of blocks.
#pragma once
#include "common.cuh"

// This thread's part of the work: elements first, first + step, ... of one sample.
struct RowShare {
  int64_t row;
  int block;  // Among the row's own.
  int64_t first, step;

  __device__ explicit RowShare(int blocks_per_row)
      : row(blockIdx.x / blocks_per_row),
        block(blockIdx.x % blocks_per_row),
        first(int64_t(block) * blockDim.x + threadIdx.x),
        step(int64_t(blocks_per_row) * blockDim.x) {}
};

// Where element `at` of a C-order walk over `shape` lies in a view with these strides.
__device__ __forceinline__ int64_t strided(
    int64_t at, const int64_t* shape, const int64_t* strides, int rank) {
  int64_t offset = 0;
#pragma unroll 1  // There are few axes, and unrolling their divisions only slows the compiler.
  for (int axis = rank - 1; axis > 0; axis--) {
    const int64_t outer = uint64_t(at) / uint64_t(shape[axis]);
    offset += (at - outer * shape[axis]) * strides[axis];
    at = outer;
  }
  return rank ? offset + at * strides[0] : 0;
}
