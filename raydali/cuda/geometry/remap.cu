// The sampler and the maps that `cpu.geometry.remap` defines. One thread a pixel of the target.
#include "borders.cuh"
#include "jobs.cuh"
#include "philox.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef TAPS
#define TAPS 2
#endif

constexpr float FARTHEST = 1 << 30;
constexpr float SHARPNESS = -0.75f;

struct Sampling {
  int centred, border, fills_per_job;
};

struct Point {
  float x, y;
};

__device__ __forceinline__ float cubic(float distance) {
  const float beyond = distance - 1.f;
  if (beyond > 0) return times(times(times(SHARPNESS, beyond), beyond - 1.f), beyond - 1.f);
  return times(beyond, times(times(SHARPNESS + 2.f, distance) - 1.f, distance) - 1.f);
}

__device__ __forceinline__ float sinc(float x) {
  const float whole = floorf(x), arch = times(x - whole, 1.f - (x - whole));
  const float series = times(times(times(0.217501f, arch) + 1.113248f, arch) + 3.141729f, arch) + 3.141591f;
  return times(series, whole == 0 ? 1.f - x : (int(whole) % 2 ? -arch : arch) / x);
}

// For one axis, the pixels that a point reads, or -1 for the constant, and their weights.
struct Taps {
  int64_t places[TAPS];
  float weights[TAPS];

  __device__ Taps(float coordinate, int64_t size, const Sampling& how) {
    float point = coordinate > -FARTHEST ? fminf(coordinate, FARTHEST) : -FARTHEST;
    if (TAPS > 1 && !how.centred) point -= 0.5f;
    const float whole = TAPS == 1 && how.centred ? rintf(point) : floorf(point), fraction = point - whole;
    float total = 0;
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
      const int step = tap - (TAPS - 1) / 2;
      const float distance = fabsf(float(step) - fraction);
      places[tap] = locate(int64_t(whole) + step, size, how.border);
      weights[tap] = TAPS == 1   ? 1.f
                     : TAPS == 2 ? (tap ? fraction : 1.f - fraction)
                     : TAPS == 4 ? cubic(distance)
                                 : times(sinc(distance), sinc(distance / 3.f));
      total += weights[tap];
    }
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
      if (TAPS > 2) weights[tap] /= total;
    }
  }
};

// `point_of(number, at, column, row)` gives the point for pixel `at` of a job's target.
template <class PointOf>
__device__ __forceinline__ void resample(int blocks, const IN* in, IN* out, const Job* jobs, const Sampling how,
                                         const float* fills, PointOf point_of) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int64_t channels = job.source.channels;
  if (!channels) return;
  in += job.source.start;
  out += job.target.start;
  fills += share.row * how.fills_per_job;
  for (int64_t at = share.first; at < job.target.pixels(); at += share.step) {
    const Point point = point_of(share.row, at, at % job.target.width, at / job.target.width);
    const Taps xs(point.x, job.source.width, how), ys(point.y, job.source.height, how);
    for (int64_t c = 0; c < channels; c++) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < TAPS * TAPS; tap++) {
        const int64_t x = xs.places[tap % TAPS], y = ys.places[tap / TAPS];
        const float value = x < 0 || y < 0 ? fills[c] : saturate<float>(in[(y * job.source.width + x) * channels + c]);
        sum += times(times(xs.weights[tap % TAPS], ys.weights[tap / TAPS]), value);
      }
      out[at * channels + c] = saturate<IN>(sum);
    }
  }
}

extern "C" __global__ void remap(int blocks, const IN* in, IN* out, const Job* jobs, const Sampling* how,
                                 const float* fills, const int64_t* starts, const float* xs, const float* ys) {
  resample(blocks, in, out, jobs, *how, fills, [=](int64_t number, int64_t at, int64_t, int64_t) {
    return Point{xs[starts[2 * number] + at], ys[starts[2 * number + 1] + at]};
  });
}

extern "C" __global__ void project(int blocks, const IN* in, IN* out, const Job* jobs, const Sampling* how,
                                   const float* fills, const float* matrices) {
  resample(blocks, in, out, jobs, *how, fills, [=](int64_t number, int64_t, int64_t column, int64_t row) {
    const auto product = [=](const float* m) { return times(m[0], float(column)) + (times(m[1], float(row)) + m[2]); };
    const float* matrix = matrices + 9 * number;
    const float w = product(matrix + 6);
    return Point{product(matrix) / w, product(matrix + 3) / w};
  });
}

extern "C" __global__ void ripple(int blocks, const IN* in, IN* out, const Job* jobs, const Sampling* how,
                                  const float* fills, const float* across, const float* down) {
  resample(blocks, in, out, jobs, *how, fills, [=](int64_t, int64_t, int64_t column, int64_t row) {
    return Point{float(column) + across[row], float(row) + down[column]};
  });
}

extern "C" __global__ void bulge(int blocks, const IN* in, IN* out, const Job* jobs, const Sampling* how,
                                 const float* fills) {
  resample(blocks, in, out, jobs, *how, fills, [=](int64_t number, int64_t, int64_t column, int64_t row) {
    const int64_t height = jobs[number].target.height, width = jobs[number].target.width;
    const int64_t half = (height > width ? height : width) / 2;
    const float middle_x = times(float(width), 0.5f), middle_y = times(float(height), 0.5f);
    const float u = float(column) + 0.5f - middle_x, v = float(row) + 0.5f - middle_y;
    const float factor = sqrtf(times(u, u) + times(v, v)) / float(half ? half : 1);
    return Point{middle_x + times(factor, u), middle_y + times(factor, v)};
  });
}

extern "C" __global__ void scatter(int blocks, const IN* in, IN* out, const Job* jobs, const Sampling* how,
                                   const float* fills, const int64_t* positions, uint64_t key, int reach) {
  resample(blocks, in, out, jobs, *how, fills, [=](int64_t number, int64_t at, int64_t column, int64_t row) {
    const RandomBlock bits = philox(key, positions[number], at / 2);
    const auto step = [=](int64_t word) { return float((word * (2 * reach + 1) >> 32) - reach); };
    return Point{float(column) + step(at % 2 ? bits.words[2] : bits.words[0]),
                 float(row) + step(at % 2 ? bits.words[3] : bits.words[1])};
  });
}
