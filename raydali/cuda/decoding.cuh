// What the decoders of different formats share.
#pragma once
#include "common.cuh"

constexpr unsigned ALL_LANES = 0xFFFFFFFFu;

enum Colour { RGB = 0, BGR = 1, GRAY = 2, YCBCR = 3 };

// A pixel's three bytes in that colour space, the first lowest.
__device__ __forceinline__ uint32_t pack_colour(int colour, int red, int green, int blue) {
  constexpr int HALF = 1 << 15;
  if (colour == BGR) return blue | green << 8 | red << 16;
  if (colour != YCBCR) return red | green << 8 | blue << 16;
  // ITU-R BT.601 with head and foot room, as in `cpu/pixels.py`.
  return (16829 * red + 33039 * green + 6416 * blue + (16 << 16) + HALF) >> 16 |
         (-9714 * red - 19071 * green + 28784 * blue + (128 << 16) + HALF) >> 16 << 8 |
         (28784 * red - 24103 * green - 4681 * blue + (128 << 16) + HALF) >> 16 << 16;
}

// The sum of `value` over this lane and the earlier ones.
__device__ __forceinline__ int inclusive_in_warp(int value) {
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(ALL_LANES, value, distance);
    if (threadIdx.x % 32 >= distance) value += earlier;
  }
  return value;
}

// The sum of `value` over the earlier threads of the thread block; `total` gets the sum over all of them.
__device__ inline int exclusive_sum(int value, int& total) {
  __shared__ int warp_totals[32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int in_warp = inclusive_in_warp(value);
  __syncthreads();  // The last call's totals may still be in use.
  if (lane == 31) warp_totals[warp] = in_warp;
  __syncthreads();
  const int warp_total = lane < blockDim.x / 32 ? warp_totals[lane] : 0;
  const int of_warps = inclusive_in_warp(warp_total);
  total = __shfl_sync(ALL_LANES, of_warps, 31);
  return __shfl_sync(ALL_LANES, of_warps - warp_total, warp) + in_warp - value;
}
