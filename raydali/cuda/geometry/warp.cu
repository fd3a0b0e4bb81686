// Affine warps, as `cpu.geometry.warp` defines them. One thread a pixel of the target.
#include "geometry/coordinate.cuh"
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT uint8_t
#endif

extern "C" __global__ void warp(int blocks, const IN* __restrict__ in, OUT* __restrict__ out,
                                const Job* __restrict__ jobs, const float* __restrict__ matrices, int linear,
                                int fills, IN fill) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int height = job.source.height, width = job.source.width, channels = job.source.channels;
  const float* m = matrices + 6 * share.row;
  const float shift = linear ? 0.5f : 0.f;
  in += job.source.start;
  out += job.target.start;

  // The pixel's first channel, or null where `fill` takes its place.
  const auto find = [&](int y, int x) -> const IN* {
    if (fills && (y < 0 || y >= height || x < 0 || x >= width)) return nullptr;
    return in + (int64_t(clamp(y, 0, height - 1)) * width + clamp(x, 0, width - 1)) * channels;
  };
  const auto read = [&](const IN* pixel, int c) -> IN { return pixel ? pixel[c] : fill; };

  for (int64_t at = share.first; at < job.target.pixels(); at += share.step) {
    const float u = float(at % job.target.width) + 0.5f, v = float(at / job.target.width) + 0.5f;
    const Coordinate x(times(m[0], u) + times(m[1], v) + m[2] - shift, width);
    const Coordinate y(times(m[3], u) + times(m[4], v) + m[5] - shift, height);
    const IN* corners[4] = {find(y.pixel, x.pixel), find(y.pixel, x.pixel + 1), find(y.pixel + 1, x.pixel),
                            find(y.pixel + 1, x.pixel + 1)};
    for (int c = 0; c < channels; c++) {
      if (linear) {
        const auto corner = [&](int i) { return saturate<float>(read(corners[i], c)); };
        const float upper = times(corner(0), 1.f - x.fraction) + times(corner(1), x.fraction);
        const float lower = times(corner(2), 1.f - x.fraction) + times(corner(3), x.fraction);
        out[at * channels + c] = saturate<OUT>(upper + times(lower - upper, y.fraction));
      } else {
        out[at * channels + c] = saturate<OUT>(read(corners[0], c));  // As a float, a large id would be rounded.
      }
    }
  }
}
