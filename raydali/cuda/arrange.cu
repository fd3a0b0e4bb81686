// Kernels that put samples together. A sample is shared among `blocks_per_row` blocks, which stride over it.
#include "borders.cuh"
#include "rows.cuh"

#ifndef BITS
#define BITS uint8_t  // An unsigned type as wide as the elements.
#endif

struct Run {
  const uint8_t* from;
  int64_t to, size;  // In bytes.
};

// Copies in words as wide as the two addresses allow, with single bytes before and after.
template <class Word>
__device__ void copy_words(const uint8_t* from, uint8_t* to, int64_t size, const RowShare& share) {
  constexpr int64_t width = sizeof(Word);
  const int64_t head = clamp<int64_t>((width - uint64_t(to) % width) % width, 0, size);
  const int64_t words = (size - head) / width, tail = head + words * width;
  for (int64_t at = share.first; at < words; at += share.step) {
    reinterpret_cast<Word*>(to + head)[at] = reinterpret_cast<const Word*>(from + head)[at];
  }
  if (share.first < head) to[share.first] = from[share.first];
  if (tail + share.first < size) to[tail + share.first] = from[tail + share.first];
}

extern "C" __global__ void assemble(const Run* runs, int blocks_per_row, uint8_t* out) {
  const RowShare share(blocks_per_row);
  const Run run = runs[share.row];
  uint8_t* to = out + run.to;
  const uint64_t skew = uint64_t(run.from) ^ uint64_t(to);
  if (skew % sizeof(uint4) == 0) copy_words<uint4>(run.from, to, run.size, share);
  else if (skew % sizeof(uint32_t) == 0) copy_words<uint32_t>(run.from, to, run.size, share);
  else copy_words<uint8_t>(run.from, to, run.size, share);
}

// A row of `table` holds the size, the start in `in`, the start in `out`, the shape, and then both strides.
extern "C" __global__ void place(
    const BITS* in, const int64_t* table, int rank, int blocks_per_row, BITS* out) {
  const RowShare share(blocks_per_row);
  const int64_t* entry = table + share.row * (3 + 3 * rank);
  const int64_t *shape = entry + 3, *in_strides = shape + rank, *out_strides = in_strides + rank;
  for (int64_t at = share.first; at < entry[0]; at += share.step) {
    const int64_t from = entry[1] + strided(at, shape, in_strides, rank);
    out[entry[2] + strided(at, shape, out_strides, rank)] = in[from];
  }
}

// A row of `table` holds the size, the start in `in`, the start in `out`, the window's shape and corner,
// and then the sample's shape.
extern "C" __global__ void gather_bordered(
    const BITS* in, const int64_t* table, int rank, int border, int blocks_per_row, BITS* out) {
  const RowShare share(blocks_per_row);
  const int64_t* entry = table + share.row * (3 + 3 * rank);
  const int64_t *window = entry + 3, *corner = window + rank, *shape = corner + rank;
  for (int64_t at = share.first; at < entry[0]; at += share.step) {
    int64_t from = entry[1], rest = at, stride = 1;
#pragma unroll 1
    for (int axis = rank - 1; axis >= 0; axis--) {
      from += inside(corner[axis] + rest % window[axis], shape[axis], border) * stride;
      rest /= window[axis];
      stride *= shape[axis];
    }
    out[entry[2] + at] = in[from];
  }
}
