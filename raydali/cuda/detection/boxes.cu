// Flips boxes, and matches them to anchors, as `cpu.detection.boxes` defines both.
#include "jobs.cuh"

constexpr float FORCED = 2.f;  // More than any overlap.

struct Box {
  float left, top, right, bottom;
  __device__ float area() const { return times(right - left, bottom - top); }

  // The centre's x and y, then the width and the height.
  __device__ float centred(int i) const {
    const float low = i % 2 ? top : left, high = i % 2 ? bottom : right;
    return i < 2 ? times(low + high, 0.5f) : high - low;
  }
};

// Intersection over union.
__device__ __forceinline__ float overlap(const Box a, const Box b) {
  const float width = fminf(a.right, b.right) - fmaxf(a.left, b.left);
  const float height = fminf(a.bottom, b.bottom) - fmaxf(a.top, b.top);
  const float shared = times(width, height);
  return width > 0 && height > 0 ? shared / (a.area() + b.area() - shared) : 0.f;
}

// One thread an axis of a box.
extern "C" __global__ void flip_boxes(const float* in, const bool* flips, int64_t axes, int has_corners,
                                      float* out) {
  const int64_t axis = global_thread();
  if (axis >= axes) return;
  const int64_t at = axis / 2 * 4 + axis % 2;
  const float start = in[at], rest = in[at + 2];
  out[at] = flips[axis] ? 1.f - (has_corners ? rest : start + rest) : start;
  out[at + 2] = flips[axis] && has_corners ? 1.f - start : rest;
}

// One block a box. A claim holds an overlap's bits above an anchor's number, so that the largest claim names
// the last of the best anchors in whatever order the threads arrive.
extern "C" __global__ void claim_anchors(const Box* __restrict__ boxes, const Box* __restrict__ anchors,
                                         int anchor_count, unsigned long long* claims) {
  const Box box = boxes[blockIdx.x];
  unsigned long long best = 0;
  for (int anchor = threadIdx.x; anchor < anchor_count; anchor += blockDim.x) {
    const unsigned long long bits = __float_as_uint(overlap(box, anchors[anchor]));
    if ((bits << 32 | anchor) > best) best = bits << 32 | anchor;
  }
  atomicMax(&claims[blockIdx.x], best);
}

// One thread an anchor of a sample. `firsts` counts the boxes before each sample, and then all of them.
extern "C" __global__ void encode_boxes(const Box* __restrict__ boxes, const Box* __restrict__ anchors,
                                        int anchor_count, const unsigned long long* __restrict__ claims,
                                        const int* __restrict__ labels, const int64_t* __restrict__ firsts,
                                        float criteria, int as_offsets, const float* __restrict__ moments,
                                        float* __restrict__ encoded, int* __restrict__ classes) {
  const RowShare share((anchor_count + blockDim.x - 1) / blockDim.x);
  if (share.first >= anchor_count) return;
  const Box anchor = anchors[share.first];
  float best = 0;
  int64_t match = 0;
  for (int64_t box = firsts[share.row]; box < firsts[share.row + 1]; box++) {
    const float score = uint32_t(claims[box]) == share.first ? FORCED : overlap(boxes[box], anchor);
    if (score >= best) {
      best = score;
      match = box;
    }
  }
  const bool matched = best > criteria;
  const Box box = matched ? boxes[match] : anchor;
  const int64_t slot = share.row * anchor_count + share.first;
  classes[slot] = matched ? labels[match] : 0;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    float value = box.centred(i);
    if (as_offsets) {
      value = i < 2 ? (value - anchor.centred(i)) / anchor.centred(i + 2) : logf(value / anchor.centred(i));
      value = matched ? (value - moments[i]) / moments[4 + i] : 0.f;
    }
    encoded[4 * slot + i] = value;
  }
}
