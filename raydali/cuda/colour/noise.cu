// Adds the noise that `cpu.colour.noise` defines. A thread turns one Philox block into four elements.
#include "jobs.cuh"
#include "philox.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef SUM
#define SUM float
#endif

constexpr float UNIT = 1.f / (1 << 24);
constexpr float TURN = 6.283185307179586f;

extern "C" __global__ void add_gaussian_noise(int blocks, const IN* __restrict__ in, IN* __restrict__ out,
                                              uint64_t key, const Job* __restrict__ jobs,
                                              const int64_t* __restrict__ positions,
                                              const float* __restrict__ moments) {
  const RowShare share(blocks);
  const Place sample = jobs[share.row].source;
  const float mean = moments[2 * share.row], deviation = moments[2 * share.row + 1];
  in += sample.start;
  out += sample.start;
  for (int64_t block = share.first; 4 * block < sample.pixels(); block += share.step) {
    const RandomBlock bits = philox(key, positions[share.row], block);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const uint32_t low = bits.words[i & 2] >> 8, high = bits.words[i | 1] >> 8;
      const float radius = deviation * sqrtf(-2.f * logf(float(low + 1) * UNIT));
      const float angle = float(high) * UNIT * TURN;
      const float noise = mean + radius * (i % 2 ? sinf(angle) : cosf(angle));
      const int64_t at = 4 * block + i;
      if (at < sample.pixels()) out[at] = saturate<IN>(saturate<SUM>(in[at]) + noise);
    }
  }
}
