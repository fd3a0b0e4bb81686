// Philox-4x32-10, with the key and the counter laid out as in `order.draws.philox`.
#pragma once
#include "common.cuh"

struct RandomBlock {
  uint32_t words[4];
};

__device__ __forceinline__ RandomBlock philox(uint64_t key, uint64_t low, uint64_t high) {
  uint32_t c0 = low, c1 = low >> 32, c2 = high, c3 = high >> 32, k0 = key, k1 = key >> 32;
#pragma unroll
  for (int i = 0; i < 10; i++) {
    const uint64_t first = uint64_t(c0) * 0xD2511F53u, second = uint64_t(c2) * 0xCD9E8D57u;
    c0 = uint32_t(second >> 32) ^ c1 ^ k0;
    c1 = uint32_t(second);
    c2 = uint32_t(first >> 32) ^ c3 ^ k1;
    c3 = uint32_t(first);
    k0 += 0x9E3779B9u;
    k1 += 0xBB67AE85u;
  }
  return {{c0, c1, c2, c3}};
}

// A block holds two numbers in [0, 1), each from the top 53 of 64 bits, as in `order.draws.uniform_pair`.
__device__ __forceinline__ double uniform_of(const RandomBlock& block, bool second) {
  const uint64_t low = second ? block.words[2] : block.words[0];
  const uint64_t high = second ? block.words[3] : block.words[1];
  return double((high << 32 | low) >> 11) * 0x1p-53;
}
