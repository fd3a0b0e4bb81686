// Deflate's Huffman codes (RFC 1951, section 3.2), in shared memory.
#pragma once
#include "decoding.cuh"

constexpr int LONGEST_CODE = 15, SHORT_BITS = 10;
constexpr int LITERAL_SYMBOLS = 288, DISTANCE_SYMBOLS = 32, HEADER_SYMBOLS = 19;

// A block's header has code lengths as literals, repeats of the last one, and runs of zeros.
enum Kind { LITERAL, LENGTH, DISTANCE, REPEAT, ZEROS, END_OF_BLOCK, INVALID };

// A code and the extra bits after it, in 32 bits.
struct Symbol {
  uint32_t packed;

  static __device__ Symbol of(Kind kind, int base = 0, int extra_bits = 0) {
    return {uint32_t(extra_bits | kind << 12 | base << 16)};
  }
  __device__ Symbol with_code_of(int length) const { return {packed + (length | length << 8)}; }

  __device__ int bits() const { return packed & 31; }
  __device__ int code_bits() const { return packed >> 8 & 15; }
  __device__ Kind kind() const { return Kind(packed >> 12 & 7); }

  // Given the 32 bits that start with this symbol. Lengths and distances count from the least there is.
  __device__ int value(uint32_t window) const { return (packed >> 16) + ((window & ~(~0u << bits())) >> code_bits()); }
};

__device__ inline Symbol literal_or_length(int number) {
  if (number <= 256) return number < 256 ? Symbol::of(LITERAL, number) : Symbol::of(END_OF_BLOCK);
  if (number >= 285) return number == 285 ? Symbol::of(LENGTH, 255) : Symbol::of(INVALID);
  const int rank = number - 257, extra_bits = rank / 4 - 1;
  return rank < 4 ? Symbol::of(LENGTH, rank) : Symbol::of(LENGTH, (4 + rank % 4) << extra_bits, extra_bits);
}

__device__ inline Symbol distance(int number) {
  if (number >= 30) return Symbol::of(INVALID);
  const int extra_bits = number / 2 - 1;
  return number < 2 ? Symbol::of(DISTANCE, number) : Symbol::of(DISTANCE, (2 + number % 2) << extra_bits, extra_bits);
}

__device__ inline Symbol code_length(int number) {
  if (number <= LONGEST_CODE) return Symbol::of(LITERAL, number);
  return number == 16 ? Symbol::of(REPEAT, 3, 2) : number == 17 ? Symbol::of(ZEROS, 3, 3) : Symbol::of(ZEROS, 11, 7);
}

class Code {
 public:
  // Takes each symbol's code length, and returns whether they make a code. One warp calls this.
  template <Symbol (*MEANING)(int)> __device__ bool define(const uint8_t* lengths, int symbols) {
    const int lane = threadIdx.x % 32;
    if (lane <= LONGEST_CODE) cursors_[lane] = 0;
    __syncwarp();
    for (int number = lane; number < symbols; number += 32) atomicAdd(&cursors_[lengths[number]], 1);
    __syncwarp();

    // A lane takes the codes whose length is its number.
    const bool has_length = lane >= 1 && lane <= LONGEST_CODE;
    const int count = has_length ? cursors_[lane] : 0, spare_bits = has_length ? LONGEST_CODE - lane : 0;
    const int shorter = inclusive_in_warp(count) - count, limit = inclusive_in_warp(count << spare_bits);
    if (has_length) {
      cursors_[lane] = shorter, limits_[lane] = limit;
      offsets_[lane] = shorter + count - (limit >> spare_bits);
    }
    __syncwarp();

    for (int first = 0; first < symbols; first += 32) {
      const int number = first + lane, length = number < symbols ? lengths[number] : 0;
      const uint32_t alike = __match_any_sync(ALL_LANES, length);
      const int rank = __popc(alike & ~(~0u << lane));
      if (length) sorted_[cursors_[length] + rank] = MEANING(number).with_code_of(length);
      __syncwarp();
      if (length && rank == 0) cursors_[length] += __popc(alike);
      __syncwarp();
    }
    // Only a code with no symbols, or with one of one bit, may leave some bits without a meaning.
    const int used = limits_[LONGEST_CODE];
    return used == 1 << LONGEST_CODE || used == limits_[1] && used < 1 << LONGEST_CODE;
  }

  // The whole thread block calls this, once the code is defined.
  __device__ void tabulate() {
    for (int slot = threadIdx.x; slot < 1 << SHORT_BITS; slot += blockDim.x) {
      const Symbol symbol = search<1>(slot);
      short_[slot] = symbol.code_bits() <= SHORT_BITS ? symbol : Symbol{0};
    }
  }

  // The symbol that these 32 bits start with, the first lowest. It has at least one bit.
  __device__ Symbol decode(uint32_t window) const {
    const Symbol symbol = short_[window % (1 << SHORT_BITS)];
    return symbol.packed ? symbol : search<SHORT_BITS + 1>(window);
  }

 private:
  template <int SHORTEST> __device__ Symbol search(uint32_t window) const {
    const int bits = __brev(window) >> (32 - LONGEST_CODE);
    int length = SHORTEST;
#pragma unroll
    for (int tried = SHORTEST; tried <= LONGEST_CODE; tried++) length += bits >= limits_[tried];
    if (length > LONGEST_CODE) return Symbol::of(INVALID).with_code_of(1);
    return sorted_[offsets_[length] + (bits >> (LONGEST_CODE - length))];
  }

  Symbol short_[1 << SHORT_BITS];   // By the window's first bits. Zero where the code is longer.
  Symbol sorted_[LITERAL_SYMBOLS];  // In the order of their codes.
  // By length: where its codes end, when padded to the longest, and what turns one into a place in `sorted_`.
  alignas(16) int limits_[LONGEST_CODE + 1];
  int offsets_[LONGEST_CODE + 1], cursors_[LONGEST_CODE + 1];
};
