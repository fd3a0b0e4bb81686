// Applies a chain of affine maps to each pixel, which stays in registers from the first to the last.
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT uint8_t
#endif
#ifndef IN_CHANNELS
#define IN_CHANNELS 3
#endif
#ifndef OUT_CHANNELS
#define OUT_CHANNELS 3
#endif

// `cpu.colour.chain.STEP`. The alignment lets a row arrive in one load.
struct alignas(16) Step {
  float matrix[3][4];
  float lowest, highest;
  int rounds, mixes;
};

__device__ __forceinline__ void apply_step(const Step step, float (&pixel)[3]) {
  const float before[3] = {pixel[0], pixel[1], pixel[2]};
#pragma unroll
  for (int c = 0; c < 3; c++) {
    const float* row = step.matrix[c];
    float value = step.mixes
                      ? times(row[0], before[0]) + times(row[1], before[1]) + times(row[2], before[2]) + row[3]
                      : times(step.matrix[0][0], before[c]) + step.matrix[0][3];
    if (step.rounds) value = value == value ? clamp(roundf(value), step.lowest, step.highest) : 0.f;
    pixel[c] = value;
  }
}

extern "C" __global__ void apply_chain(int blocks, const IN* __restrict__ in, OUT* __restrict__ out,
                                       const Job* __restrict__ jobs, const Step* __restrict__ steps,
                                       int length) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  in += job.source.start;
  out += job.target.start;
  steps += share.row * length;
  for (int64_t at = share.first; at < job.target.pixels(); at += share.step) {
    float pixel[3] = {};
#pragma unroll
    for (int c = 0; c < IN_CHANNELS; c++) pixel[c] = saturate<float>(in[at * IN_CHANNELS + c]);
    for (int step = 0; step < length; step++) apply_step(steps[step], pixel);
#pragma unroll
    for (int c = 0; c < OUT_CHANNELS; c++) out[at * OUT_CHANNELS + c] = saturate<OUT>(pixel[c]);
  }
}
