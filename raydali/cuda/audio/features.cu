// Weighted sums along an axis, and decibels, as `cpu.audio.features` defines them. One thread a result.
#include "jobs.cuh"

struct Lines {
  int64_t source, target, outer, length, inner;
};

extern "C" __global__ void project(const float* __restrict__ in, const Lines* jobs, const float* matrix,
                                   const int64_t* bands, int64_t rows, int blocks, float* __restrict__ out) {
  const RowShare share(blocks);
  const Lines job = jobs[share.row];
  for (int64_t at = share.first; at < job.outer * rows * job.inner; at += share.step) {
    const int64_t plane = at / job.inner / rows, row = at / job.inner % rows;
    const float* line = in + job.source + plane * job.length * job.inner + at % job.inner;
    float total = 0.f;
    for (int64_t k = bands[2 * row]; k < bands[2 * row + 1]; k++) {
      total = fmaf(line[k * job.inner], matrix[row * job.length + k], total);
    }
    out[job.target + at] = total;
  }
}

constexpr int ROOT_OF_HALF = 0x3F3504F3, INFINITE = 0x7F800000;  // As a float's bits.

extern "C" __global__ void decibels(const float* __restrict__ in, const float* references,
                                    const int64_t* offsets, const float* coefficients, int terms, float lowest,
                                    float scale, int blocks, float* __restrict__ out) {
  const RowShare share(blocks);
  const float reference = references[share.row] > 0.f ? references[share.row] : 1.f;
  for (int64_t at = offsets[share.row] + share.first; at < offsets[share.row + 1]; at += share.step) {
    const float quotient = in[at] / reference, ratio = quotient > lowest ? quotient : lowest;
    const int bits = __float_as_int(ratio), exponent = (bits - ROOT_OF_HALF) >> 23;
    const float mantissa = __int_as_float(bits - exponent * (1 << 23));
    const float s = (mantissa - 1.f) / (mantissa + 1.f);
    float series = coefficients[0];
    for (int term = 1; term < terms; term++) series = fmaf(series, times(s, s), coefficients[term]);
    out[at] = times(scale, bits < INFINITE ? fmaf(series, s, float(exponent)) : ratio);
  }
}
