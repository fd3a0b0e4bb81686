// Kernels that move elements without arithmetic. One thread an element.
#include "rows.cuh"

#ifndef IN
#define IN float
#endif

// `table` holds the output's samples + 1 offsets, then the starts, the strides and the shapes.
extern "C" __global__ void gather(const IN* in, const int64_t* table, int samples, int rank, IN* out) {
  const int64_t* offsets = table;
  const int64_t* starts = offsets + samples + 1;
  const int64_t* strides = starts + samples;
  const int64_t* shapes = strides + int64_t(samples) * rank;
  const int64_t to = global_thread();
  if (to >= offsets[samples]) return;
  const int row = owner_of(to, offsets, samples);
  out[to] = in[starts[row] + strided(to - offsets[row], shapes + row * rank, strides + row * rank, rank)];
}
