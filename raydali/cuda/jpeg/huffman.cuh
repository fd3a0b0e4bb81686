// Huffman decoding by one table look-up a symbol.
#pragma once
#include "common.cuh"

// Long codes lie at the top of the code space. So a table is indexed by the first 10 bits, except for
// codes that start with six ones, which are indexed by all 16. The rare table with longer codes below
// that line decodes them as invalid, which sends the image to the CPU.
constexpr int SHORT_BITS = 10;
constexpr int FIRST_LONG_CODE = 0xFC00;
constexpr int FIRST_LONG_SLOT = FIRST_LONG_CODE >> (16 - SHORT_BITS);
constexpr int TABLE_SLOTS = FIRST_LONG_SLOT + 0x10000 - FIRST_LONG_CODE;
constexpr int TABLES_PER_IMAGE = 4;  // Luma DC and AC, then chroma DC and AC.
constexpr int BLOCK_COEFFICIENTS = 64;

// A code and the magnitude bits after it, in 16 bits.
struct Symbol {
  uint32_t packed;

  static __device__ Symbol of(int code_bits, int magnitude_bits, int step) {
    return {uint32_t((code_bits + magnitude_bits) | magnitude_bits << 5 | step << 9)};
  }
  // It moves on like any other, since a thread that has guessed its state wrongly meets these as a rule.
  static __device__ Symbol invalid() { return of(0, 15, 1); }

  __device__ int bits() const { return packed & 31; }
  __device__ int magnitude_bits() const { return packed >> 5 & 15; }
  __device__ int step() const { return packed >> 9; }  // Along the zigzag.
  __device__ bool is_invalid() const { return bits() == magnitude_bits(); }
  __device__ bool ends_block() const { return step() == BLOCK_COEFFICIENTS; }

  // The coefficient, given the 32 bits that start with this symbol.
  __device__ int value(uint32_t window) const {
    const int range = 1 << magnitude_bits(), raw = (window >> (32 - bits())) & (range - 1);
    return 2 * raw < range ? raw - range + 1 : raw;
  }
};

__device__ __forceinline__ int slot_of(uint32_t window) {
  return max(int(window >> (32 - SHORT_BITS)), int(window >> 16) - (FIRST_LONG_CODE - FIRST_LONG_SLOT));
}

// A thread block fills a table together, with `symbol_of(code length, zeros, magnitude bits)` for each code.
// The header's parser has checked the definition's counts.
template <class SymbolOf>
__device__ __forceinline__ void build_table(const uint8_t* definition, uint16_t* table, SymbolOf symbol_of) {
  __shared__ uint8_t counts[16];
  if (threadIdx.x < 16) counts[threadIdx.x] = definition[threadIdx.x];
  __syncthreads();
  for (int slot = threadIdx.x; slot < TABLE_SLOTS; slot += blockDim.x) {
    const bool is_short = slot < FIRST_LONG_SLOT;
    const int bits = is_short ? slot << (16 - SHORT_BITS) : slot - FIRST_LONG_SLOT + FIRST_LONG_CODE;
    Symbol symbol = Symbol::invalid();
    for (int length = 1, first_code = 0, shorter = 0; length <= (is_short ? SHORT_BITS : 16); length++) {
      const int rank = (bits >> (16 - length)) - first_code, count = counts[length - 1];
      if (rank < count) {
        const int meaning = definition[16 + shorter + rank];
        symbol = symbol_of(length, meaning / 16, meaning % 16);
        break;
      }
      shorter += count, first_code = 2 * (first_code + count);
    }
    table[slot] = symbol.packed;
  }
}

// Reads a stream of big-endian words, of which four from the last position must be readable. Only one
// shift lies between a symbol and the next window; the words behind it are kept up to date on the side.
class BitReader {
 public:
  __device__ BitReader(const uint32_t* words, int start) : position(start), next_(words + start / 32 + 3) {
    high_ = next_[-2], low_ = next_[-1], spare_ = next_[0];
    window = __funnelshift_l(high_, next_[-3], start);
  }

  __device__ void skip(Symbol symbol) {
    const int before = position;
    window = __funnelshift_l(__funnelshift_l(low_, high_, before), window, symbol.packed);  // Shifts wrap at 32.
    position += symbol.bits();
    if ((position ^ before) & 32) high_ = low_, low_ = spare_, spare_ = *++next_;
  }

  int position;
  uint32_t window;  // The 32 bits from `position`.

 private:
  const uint32_t* next_;
  uint32_t high_, low_, spare_;
};
