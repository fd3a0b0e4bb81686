// Convolutions. Past an edge, an image is mirrored about its outermost pixels.
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT uint8_t
#endif
#ifndef TILE_ROWS
#define TILE_ROWS 4
#endif
#ifndef TILE_LENGTH
#define TILE_LENGTH 768
#endif

__device__ __forceinline__ int mirrored(int index, int size) {
  if (index >= 0 && index < size) return index;
  const int period = size > 1 ? 2 * size - 2 : 1;
  index = (index < 0 ? -index : index) % period;
  return index < size ? index : period - index;
}

// Filters TILE_ROWS elements of a column, from row `top` down. Each tap moves two windows of rows apart by
// one, so it costs two loads however many rows there are.
__device__ __forceinline__ void filter_column(const IN* column, int64_t length, int height, int top,
                                              const float* weights, int radius, float (&sums)[TILE_ROWS]) {
  float above[TILE_ROWS], below[TILE_ROWS];
#pragma unroll
  for (int row = 0; row < TILE_ROWS; row++) {
    above[row] = below[row] = saturate<float>(column[mirrored(top + row, height) * length]);
    sums[row] = times(weights[0], above[row]);
  }
  for (int tap = 1; tap <= radius; tap++) {
#pragma unroll
    for (int row = 1; row < TILE_ROWS; row++) {
      above[TILE_ROWS - row] = above[TILE_ROWS - row - 1];
      below[row - 1] = below[row];
    }
    above[0] = saturate<float>(column[mirrored(top - tap, height) * length]);
    below[TILE_ROWS - 1] = saturate<float>(column[mirrored(top + TILE_ROWS - 1 + tap, height) * length]);
#pragma unroll
    for (int row = 0; row < TILE_ROWS; row++) sums[row] += times(weights[tap], above[row] + below[row]);
  }
}

// A block filters a tile and its side margins downwards into shared memory, and from there across, so the
// float32 image between the two passes never reaches device memory.
extern "C" __global__ void blur(int blocks, const IN* __restrict__ in, OUT* __restrict__ out,
                                const Job* __restrict__ jobs, const int64_t* __restrict__ radii,
                                const float* __restrict__ weights, int taps) {
  extern __shared__ float lines[];
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int height = job.source.height, width = job.source.width, channels = job.source.channels;
  const int length = width * channels;
  const int radius_down = radii[2 * share.row], radius_across = radii[2 * share.row + 1];
  const float* down = weights + 2 * share.row * taps;
  const float* across = down + taps;
  const int margin = radius_across * channels, pitch = TILE_LENGTH + 2 * margin;
  const int tiles_across = (length + TILE_LENGTH - 1) / TILE_LENGTH;
  const int tiles = (height + TILE_ROWS - 1) / TILE_ROWS * tiles_across;
  in += job.source.start;
  out += job.target.start;

  for (int tile = share.block; tile < tiles; tile += blocks) {
    const int top = tile / tiles_across * TILE_ROWS, left = tile % tiles_across * TILE_LENGTH;
    const int span = length - left < TILE_LENGTH ? length - left : TILE_LENGTH;
    float sums[TILE_ROWS];
    for (int i = threadIdx.x; i < span + 2 * margin; i += blockDim.x) {
      int element = left + i - margin;
      if (element < 0 || element >= length) {
        element = mirrored((left + i) / channels - radius_across, width) * channels + (left + i) % channels;
      }
      filter_column(in + element, length, height, top, down, radius_down, sums);
#pragma unroll
      for (int row = 0; row < TILE_ROWS; row++) lines[row * pitch + i] = sums[row];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < span; i += blockDim.x) {
      const float* centre = lines + margin + i;
#pragma unroll
      for (int row = 0; row < TILE_ROWS; row++) sums[row] = times(across[0], centre[row * pitch]);
      for (int tap = 1; tap <= radius_across; tap++) {
#pragma unroll
        for (int row = 0; row < TILE_ROWS; row++) {
          const float* line = centre + row * pitch;
          sums[row] += times(across[tap], line[-tap * channels] + line[tap * channels]);
        }
      }
#pragma unroll
      for (int row = 0; row < TILE_ROWS; row++) {
        if (top + row < height) out[int64_t(top + row) * length + left + i] = saturate<OUT>(sums[row]);
      }
    }
    __syncthreads();
  }
}

extern "C" __global__ void filter_3x3(int blocks, const IN* __restrict__ in, OUT* __restrict__ out,
                                      const Job* __restrict__ jobs, const float* __restrict__ weights) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int height = job.source.height, width = job.source.width, channels = job.source.channels;
  in += job.source.start;
  out += job.target.start;
  weights += 9 * share.row;
  for (int64_t at = share.first; at < job.target.pixels(); at += share.step) {
    const int y = at / width, x = at % width;
    for (int c = 0; c < channels; c++) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < 9; tap++) {
        const int64_t from = int64_t(mirrored(y + tap / 3 - 1, height)) * width + mirrored(x + tap % 3 - 1, width);
        sum += times(weights[tap], saturate<float>(in[from * channels + c]));
      }
      out[at * channels + c] = saturate<OUT>(sum);
    }
  }
}
