// Blacks out the squares that `cpu.geometry.grid` defines. One thread a pixel.
#include "jobs.cuh"

struct Grid {
  float cos, sin, shift_x, shift_y, period, side;

  __device__ bool is_gap(float place) const {
    return side < period && fabsf(place - times(floorf(place / period), period)) >= side;
  }
};

extern "C" __global__ void mask_grid(int blocks, const uint8_t* __restrict__ in, uint8_t* __restrict__ out,
                                     const Job* __restrict__ jobs, const Grid* __restrict__ grids) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].source;
  const Grid grid = grids[share.row];
  for (int64_t at = share.first; at < image.pixels(); at += share.step) {
    const float x = float(at % image.width), y = float(at / image.width);
    const bool is_kept = grid.is_gap(times(x, grid.cos) - times(y, grid.sin) - grid.shift_x) ||
                         grid.is_gap(times(x, grid.sin) + times(y, grid.cos) - grid.shift_y);
    const int64_t first = image.start + at * image.channels;
    for (int64_t c = 0; c < image.channels; c++) out[first + c] = is_kept ? in[first + c] : 0;
  }
}
