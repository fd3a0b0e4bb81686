// Fills boxes inside samples. One thread an element of a box; boxes that overlap write the same values.
#include "common.cuh"

#ifndef BITS
#define BITS uint8_t
#endif

// `firsts` counts the elements before each box, and then all of them. A box is its sample's row, offset and
// shape, followed by its own corner and extents.
extern "C" __global__ void fill_boxes(BITS* out, const int64_t* firsts, const int64_t* boxes, const BITS* fills,
                                      int count, int rank, int fills_per_sample, int channel_axis) {
  const int64_t element = global_thread();
  if (element >= firsts[count]) return;
  const int number = owner_of(element, firsts, count);
  const int64_t* box = boxes + int64_t(number) * (2 + 3 * rank);
  const int64_t *shape = box + 2, *corner = shape + rank, *extents = corner + rank;
  int64_t rest = element - firsts[number], to = box[1], stride = 1, channel = 0;
  for (int axis = rank - 1; axis >= 0; axis--) {
    const int64_t index = corner[axis] + rest % extents[axis];
    if (axis == channel_axis && fills_per_sample > 1) channel = index;
    to += index * stride;
    stride *= shape[axis];
    rest /= extents[axis];
  }
  out[to] = fills[box[0] * fills_per_sample + channel];
}
