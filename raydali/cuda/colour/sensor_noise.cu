// The noise that `cpu.colour.sensor_noise` defines.
#include "jobs.cuh"
#include "philox.cuh"

#ifndef IN
#define IN uint8_t
#endif

constexpr int ATTEMPTS = 64;
constexpr double SEARCHED_BELOW = 10, NORMAL_FROM = 1 << 20;
constexpr double LARGEST = 1.7976931348623157e308, TURN = 6.283185307179586;

// A thread turns one Philox block into four pixels.
extern "C" __global__ void add_salt_and_pepper(int blocks, IN* __restrict__ out, uint64_t key,
                                               const Job* __restrict__ jobs, const int64_t* __restrict__ positions,
                                               const int64_t* __restrict__ limits, const IN* __restrict__ values) {
  const RowShare share(blocks);
  const Place sample = jobs[share.row].source;
  for (int64_t block = share.first; 4 * block < sample.pixels(); block += share.step) {
    const RandomBlock bits = philox(key, positions[share.row], block);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int64_t at = 4 * block + i, word = bits.words[i];
      if (at >= sample.pixels() || word >= limits[2 * share.row + 1]) continue;
      const IN value = values[2 * share.row + (word >= limits[2 * share.row])];
      IN* pixel = out + sample.start + at / sample.width * sample.channels * sample.width + at % sample.width;
      for (int64_t c = 0; c < sample.channels; c++) pixel[c * sample.width] = value;
    }
  }
}

__device__ double searched(double mean, double uniform) {
  double count = 0, chance = exp(-mean);
  while (uniform > chance && chance > 0) {
    uniform -= chance;
    count += 1;
    chance = __dmul_rn(chance, mean / count);
  }
  return count;
}

// Products that lead to the count are never fused. The logarithms only decide whether it is kept.
__device__ double accepted(double mean, uint64_t key, uint64_t position, int64_t first) {
  const double b = 0.931 + __dmul_rn(2.53, sqrt(mean)), a = __dmul_rn(0.02483, b) - 0.059;
  for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
    const RandomBlock bits = philox(key, position, first + attempt);
    const double u = uniform_of(bits, false), v = uniform_of(bits, true), margin = 0.5 - fabs(u - 0.5);
    const double count = floor(__dmul_rn(2 * a / margin + b, u - 0.5) + mean + 0.43);
    if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return count;
    if (count < 0 || (margin < 0.013 && v > margin)) continue;
    const double chance = mean < NORMAL_FROM ? __dmul_rn(count, log(mean)) - mean - lgamma(count + 1)
                                             : -0.5 * ((count - mean) / mean * (count - mean) + log(TURN * mean));
    if (log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)) <= chance) return count;
  }
  return floor(mean);
}

// One thread an element.
extern "C" __global__ void add_shot_noise(int blocks, const IN* __restrict__ in, IN* __restrict__ out, uint64_t key,
                                          const Job* __restrict__ jobs, const int64_t* __restrict__ positions,
                                          const double* __restrict__ factors) {
  const RowShare share(blocks);
  const Place sample = jobs[share.row].source;
  const uint64_t position = positions[share.row];
  const double factor = factors[share.row];
  in += sample.start;
  out += sample.start;
  for (int64_t at = share.first; at < sample.pixels(); at += share.step) {
    const double mean = saturate<double>(in[at]) / factor;
    if (factor == 0 || !(mean <= LARGEST)) {
      out[at] = in[at];
    } else if (mean < SEARCHED_BELOW) {
      const double uniform = uniform_of(philox(key, position, at * ATTEMPTS), false);
      out[at] = saturate<IN>(searched(mean > 0 ? mean : 0, uniform) * factor);
    } else {
      out[at] = saturate<IN>(accepted(mean, key, position, at * ATTEMPTS) * factor);
    }
  }
}
