// The equalisation that `cpu.colour.clahe` defines. `tables` has the shape (jobs, channels, down, across, 256).
#include "borders.cuh"
#include "jobs.cuh"

struct Tiling {
  int64_t height, width, limit, channels;
};

// A block a table.
extern "C" __global__ void make_tables(const uint8_t* __restrict__ in, uint8_t* __restrict__ tables,
                                       const Job* __restrict__ jobs, const Tiling* __restrict__ tilings,
                                       int channels, int down, int across, int bins) {
  __shared__ uint32_t counts[256];
  const int tile = blockIdx.x % (down * across), plane = blockIdx.x / (down * across), channel = plane % channels;
  const Place image = jobs[plane / channels].target;
  const Tiling tiling = tilings[plane / channels];
  if (channel >= tiling.channels || !image.pixels()) return;
  const int span = 256 / bins;
  const int64_t area = tiling.height * tiling.width;

  for (int at = threadIdx.x; at < bins; at += blockDim.x) counts[at] = 0;
  __syncthreads();
  for (int64_t at = threadIdx.x; at < area; at += blockDim.x) {
    const int64_t y = locate(tile / across * tiling.height + at / tiling.width, image.height, REFLECT_101);
    const int64_t x = locate(tile % across * tiling.width + at % tiling.width, image.width, REFLECT_101);
    atomicAdd(counts + in[image.start + (y * image.width + x) * image.channels + channel] / span, 1u);
  }
  __syncthreads();
  if (threadIdx.x) return;

  const auto clipped = [&](int at) { return counts[at] < tiling.limit ? int64_t(counts[at]) : tiling.limit; };
  int64_t excess = 0, total = 0;
  for (int at = 0; at < bins; at++) excess += counts[at] - clipped(at);
  const int64_t share = excess / bins;
  const int remainder = excess % bins, gap = bins / max(remainder, 1);
  const float scale = 255.f / float(area * span);
  for (int level = 0; level < 256; level++) {
    const int at = level / span;
    total += clipped(at) + share + (at % gap == 0 && at / gap < remainder);
    tables[int64_t(blockIdx.x) * 256 + level] = saturate<uint8_t>(rintf(times(float(total), scale)));
  }
}

// The two tiles whose middles a pixel lies between, and the second one's weight.
struct Neighbours {
  int first, second;
  float weight;

  __device__ Neighbours(int64_t place, int64_t extent, int count) {
    const float position = times(float(place), 1.f / float(extent)) - 0.5f, whole = floorf(position);
    first = clamp(int(whole), 0, count - 1);
    second = min(int(whole) + 1, count - 1);
    weight = position - whole;
  }
  __device__ float blend(float a, float b) const { return times(a, 1.f - weight) + times(b, weight); }
};

// One thread a pixel.
extern "C" __global__ void blend_tables(int blocks, uint8_t* out, const uint8_t* __restrict__ tables,
                                        const Job* __restrict__ jobs, const Tiling* __restrict__ tilings,
                                        int channels, int down, int across) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].target;
  const Tiling tiling = tilings[share.row];
  for (int64_t at = share.first; at < image.pixels(); at += share.step) {
    const Neighbours y(at / image.width, tiling.height, down), x(at % image.width, tiling.width, across);
    for (int c = 0; c < tiling.channels; c++) {
      uint8_t& level = out[image.start + at * image.channels + c];
      const auto along = [&](int row) {
        const uint8_t* first = tables + ((share.row * channels + c) * down + row) * across * 256 + level;
        return x.blend(first[x.first * 256], first[x.second * 256]);
      };
      level = saturate<uint8_t>(rintf(y.blend(along(y.first), along(y.second))));
    }
  }
}
