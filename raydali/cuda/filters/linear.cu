// Correlates volumes with any weights, as `cpu.filters.linear` defines it. One thread an element of the target.
#include "borders.cuh"
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT uint8_t
#endif

struct Window {
  int64_t start, source_depth, target_depth, extents[3], anchor[3];
};

extern "C" __global__ void correlate(int blocks, const IN* __restrict__ in, OUT* __restrict__ out,
                                     const float* __restrict__ weights, const Job* __restrict__ jobs,
                                     const Window* __restrict__ windows, const float* __restrict__ fills,
                                     int border) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  if (!job.target.pixels()) return;
  const Window window = windows[share.row];
  const int64_t depth = window.source_depth, height = job.source.height / depth, width = job.source.width;
  const int64_t target_height = job.target.height / window.target_depth, channels = job.source.channels;
  const float fill = fills[share.row];
  in += job.source.start;
  out += job.target.start;

  for (int64_t at = share.first; at < job.target.pixels() * channels; at += share.step) {
    const int64_t c = at % channels, pixel = at / channels, line = pixel / job.target.width;
    const int64_t front = line / target_height - window.anchor[0], top = line % target_height - window.anchor[1];
    const int64_t left = pixel % job.target.width - window.anchor[2];
    const float* weight = weights + window.start;
    float sum = 0;
    for (int64_t deep = 0; deep < window.extents[0]; deep++) {
      const int64_t z = locate(front + deep, depth, border);
      for (int64_t down = 0; down < window.extents[1]; down++) {
        const int64_t y = locate(top + down, height, border);
#pragma unroll 1
        for (int64_t across = 0; across < window.extents[2]; across++) {
          const int64_t x = locate(left + across, width, border);
          const bool is_outside = z < 0 || y < 0 || x < 0;
          const float value = is_outside ? fill : saturate<float>(in[((z * height + y) * width + x) * channels + c]);
          sum += times(*weight++, value);
        }
      }
    }
    out[at] = saturate<OUT>(is_floating<OUT> ? sum : rintf(sum));
  }
}
