// What lies beyond the ends of an axis.
#pragma once
#include "common.cuh"

enum Border { EDGE, REFLECT, REFLECT_101, WRAP, CONSTANT };  // In the order of `cpu.borders.BORDERS`.

__device__ int64_t inside(int64_t place, int64_t size, int border) {
  if (border == EDGE || size == 1) return clamp<int64_t>(place, 0, size - 1);
  const int64_t period = border == WRAP ? size : border == REFLECT ? 2 * size : 2 * size - 2;
  const int64_t phase = (place % period + period) % period;
  return phase < size ? phase : period - phase - (border == REFLECT);
}

// Inlined at every tap, the divisions would slow the compiler and crowd the loops.
__device__ __noinline__ int64_t inside_apart(int64_t place, int64_t size, int border) {
  return inside(place, size, border);
}

// Like `inside`, without its divisions for a place that is inside already. It gives -1 for the constant.
__device__ __forceinline__ int64_t locate(int64_t place, int64_t size, int border) {
  if (place >= 0 && place < size) return place;
  return border == CONSTANT ? -1 : inside_apart(place, size, border);
}
