// Affine warps of volumes, as `cpu.geometry.warp_volumes` defines them. One thread a voxel of the target.
#include "geometry/coordinate.cuh"
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT uint8_t
#endif

extern "C" __global__ void warp_volumes(int blocks, const IN* __restrict__ in, OUT* __restrict__ out,
                                        const Job* __restrict__ jobs, const int64_t* __restrict__ heights,
                                        const float* __restrict__ matrices, int linear, int fills, IN fill) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int height = heights[2 * share.row], out_height = heights[2 * share.row + 1];
  const int depth = height ? job.source.height / height : 0;
  const int width = job.source.width, channels = job.source.channels;
  const float* m = matrices + 12 * share.row;
  const float shift = linear ? 0.5f : 0.f;
  in += job.source.start;
  out += job.target.start;

  const auto read = [&](int z, int y, int x, int c) -> IN {
    if (fills && (z < 0 || z >= depth || y < 0 || y >= height || x < 0 || x >= width)) return fill;
    const int64_t row = int64_t(clamp(z, 0, depth - 1)) * height + clamp(y, 0, height - 1);
    return in[(row * width + clamp(x, 0, width - 1)) * channels + c];
  };

  for (int64_t at = share.first; at < job.target.pixels(); at += share.step) {
    const int64_t row = at / job.target.width;
    const float u = float(at % job.target.width) + 0.5f;
    const float v = float(row % out_height) + 0.5f, w = float(row / out_height) + 0.5f;
    const auto mapped = [=](const float* by) { return times(by[0], u) + times(by[1], v) + times(by[2], w) + by[3]; };
    const Coordinate x(mapped(m) - shift, width), y(mapped(m + 4) - shift, height), z(mapped(m + 8) - shift, depth);
    const auto in_row = [&](int slice, int line, int c) -> float {
      const float left = saturate<float>(read(slice, line, x.pixel, c));
      const float right = saturate<float>(read(slice, line, x.pixel + 1, c));
      return times(left, 1.f - x.fraction) + times(right, x.fraction);
    };
    const auto in_slice = [&](int slice, int c) -> float {
      const float upper = in_row(slice, y.pixel, c);
      return upper + times(in_row(slice, y.pixel + 1, c) - upper, y.fraction);
    };
    for (int c = 0; c < channels; c++) {
      if (linear) {
        const float front = in_slice(z.pixel, c);
        out[at * channels + c] = saturate<OUT>(front + times(in_slice(z.pixel + 1, c) - front, z.fraction));
      } else {
        out[at * channels + c] = saturate<OUT>(read(z.pixel, y.pixel, x.pixel, c));
      }
    }
  }
}
