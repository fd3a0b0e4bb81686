// Affine warps of volumes, as `cpu.geometry.warp_volumes` defines them. One thread a voxel of the target.
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT uint8_t
#endif

// Where a matrix's row takes a point: a voxel and a fraction. Far outside it is drawn in, to fit an integer.
struct Mapped {
  int voxel;
  float fraction;

  __device__ Mapped(const float* row, float u, float v, float w, float shift, int size) {
    const float coordinate = times(row[0], u) + times(row[1], v) + times(row[2], w) + row[3] - shift;
    const float near = coordinate > -2.f ? fminf(coordinate, size + 1) : -2.f;
    voxel = floorf(near);
    fraction = near - voxel;
  }
};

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
    const Mapped x(m, u, v, w, shift, width), y(m + 4, u, v, w, shift, height), z(m + 8, u, v, w, shift, depth);
    const auto in_row = [&](int slice, int line, int c) -> float {
      const float left = saturate<float>(read(slice, line, x.voxel, c));
      const float right = saturate<float>(read(slice, line, x.voxel + 1, c));
      return times(left, 1.f - x.fraction) + times(right, x.fraction);
    };
    const auto in_slice = [&](int slice, int c) -> float {
      const float upper = in_row(slice, y.voxel, c);
      return upper + times(in_row(slice, y.voxel + 1, c) - upper, y.fraction);
    };
    for (int c = 0; c < channels; c++) {
      if (linear) {
        const float front = in_slice(z.voxel, c);
        out[at * channels + c] = saturate<OUT>(front + times(in_slice(z.voxel + 1, c) - front, z.fraction));
      } else {
        out[at * channels + c] = saturate<OUT>(read(z.voxel, y.voxel, x.voxel, c));
      }
    }
  }
}
