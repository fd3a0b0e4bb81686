// The numbers of `order.draws.Draws`, made on the GPU.
#include "philox.cuh"
#include "rows.cuh"

struct Sample {
  int64_t position, start, size;
};

extern "C" __global__ void standard_numbers(
    const Sample* samples, uint64_t key, int normal, int blocks_per_row, double* out) {
  constexpr double turn = 6.283185307179586;
  const RowShare share(blocks_per_row);
  const Sample sample = samples[share.row];
  for (int64_t at = share.first; at < sample.size; at += share.step) {
    const RandomBlock block = philox(key, sample.position, normal ? at : at / 2);
    out[sample.start + at] = normal
        ? sqrt(-2 * log1p(-uniform_of(block, false))) * cos(turn * uniform_of(block, true))
        : uniform_of(block, at % 2);
  }
}
