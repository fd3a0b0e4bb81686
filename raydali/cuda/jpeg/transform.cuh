// Turns the blocks of an image's region into planes of samples, with libjpeg-turbo's arithmetic.
#pragma once
#include "jpeg/huffman.cuh"
#include "jpeg/image.cuh"

#ifndef TILE_BLOCKS
#define TILE_BLOCKS 128
#endif

// libjpeg-turbo's vector code works in 16 bits, and agrees with exact arithmetic below this magnitude.
// Only damaged files reach it.
constexpr int EXACT_LIMIT = 1 << 14;

// One pass of the 13-bit Loeffler-Ligtenberg-Moschytz inverse DCT, in place over eight values.
template <int STRIDE, int SHIFT> __device__ __forceinline__ void inverse_dct(int* values) {
  const auto in = [=](int at) { return values[at * STRIDE]; };
  constexpr int ONE = 1 << 13, HALF = 1 << (SHIFT - 1);
  const int rotation = (in(2) + in(6)) * 4433;
  const int wide = rotation + in(2) * 6270, narrow = rotation - in(6) * 15137;
  const int sum = (in(0) + in(4)) * ONE + HALF, difference = (in(0) - in(4)) * ONE + HALF;
  const int even[4] = {sum + wide, difference + narrow, difference - narrow, sum - wide};

  const int all = (in(1) + in(3) + in(5) + in(7)) * 9633;
  const int of_1_7 = (in(1) + in(7)) * -7373, of_3_5 = (in(3) + in(5)) * -20995;
  const int of_3_7 = all - (in(3) + in(7)) * 16069, of_1_5 = all - (in(1) + in(5)) * 3196;
  const int odd[4] = {in(1) * 12299 + of_1_7 + of_1_5, in(3) * 25172 + of_3_5 + of_3_7,
                      in(5) * 16819 + of_3_5 + of_1_5, in(7) * 2446 + of_1_7 + of_3_7};
#pragma unroll
  for (int at = 0; at < 4; at++) {
    values[at * STRIDE] = (even[at] + odd[at]) >> SHIFT;
    values[(7 - at) * STRIDE] = (even[at] - odd[at]) >> SHIFT;
  }
}

__device__ constexpr int zigzag_index(int y, int x) {
  const int diagonal = y + x;
  const int before = diagonal < 8 ? diagonal * (diagonal + 1) / 2 : 64 - (15 - diagonal) * (16 - diagonal) / 2;
  return before + (diagonal % 2 ? y : x) - (diagonal < 8 ? 0 : diagonal - 7);
}

__device__ __forceinline__ uint32_t to_byte(int value) { return min(max(value, 0), 255); }

// JFIF's colour conversion, for chroma that is centred on zero.
struct Rgb {
  int red, green, blue;

  __device__ Rgb(int luma, int cb, int cr) {
    constexpr int HALF = 1 << 15;
    red = to_byte(luma + ((91881 * cr + HALF) >> 16));
    green = to_byte(luma + ((HALF - 22554 * cb - 46802 * cr) >> 16));
    blue = to_byte(luma + ((116130 * cb + HALF) >> 16));
  }
};

// One component's samples within the region.
struct Plane {
  int across, down;  // Blocks in an MCU.
  int first_block, blocks_across;
  uint8_t* samples;

  __device__ Plane(const Image& image, int component)
      : across(component ? 1 : image.luma_across), down(component ? 1 : image.luma_down) {
    first_block = image.blocks_before(component) * image.mcu_rows * image.mcu_columns;
    blocks_across = across * image.mcu_columns;
    samples = image.planes + int64_t(first_block) * BLOCK_COEFFICIENTS;
  }
  __device__ int pitch() const { return 8 * blocks_across; }
};

// One thread's coefficients in shared memory, in zigzag order.
struct Block {
  int16_t (*tile)[TILE_BLOCKS];

  __device__ int16_t& operator[](int k) const { return tile[k][threadIdx.x]; }
};

__device__ __forceinline__ int owner_of_block_tile(const Image* images, int count) {
  return find_owner(int(blockIdx.x), count, [=](int row) { return images[row].first_block_tile; });
}

// One thread a block, whose coefficients never reach global memory. `quantisation_of(component)` is a table as
// the file has it, and `read_block(plane, component, y, x, block)` fills in a block of zeros.
template <class QuantisationOf, class ReadBlock>
__device__ __forceinline__ void transform_tile(
    const Image& image, Verdict& verdict, QuantisationOf quantisation_of, ReadBlock read_block) {
  __shared__ __align__(16) int16_t coefficients[BLOCK_COEFFICIENTS][TILE_BLOCKS];
  __shared__ int quantisation[3][BLOCK_COEFFICIENTS];
  for (int at = threadIdx.x; at < sizeof(coefficients) / 16; at += TILE_BLOCKS) {
    reinterpret_cast<uint4*>(coefficients)[at] = make_uint4(0, 0, 0, 0);
  }
  for (int at = threadIdx.x; at < image.plane_count * BLOCK_COEFFICIENTS; at += TILE_BLOCKS) {
    const uint8_t* table = quantisation_of(at / BLOCK_COEFFICIENTS);
    const int k = at % BLOCK_COEFFICIENTS, is_wide = table[0] / 16;
    quantisation[at / BLOCK_COEFFICIENTS][k] = is_wide ? table[1 + 2 * k] * 256 + table[2 + 2 * k] : table[1 + k];
  }
  __syncthreads();

  const int block = (blockIdx.x - image.first_block_tile) * TILE_BLOCKS + threadIdx.x;
  const int luma_blocks = image.luma_across * image.luma_down;
  const int component = max(block / (image.mcu_rows * image.mcu_columns) - luma_blocks + 1, 0);
  if (component >= image.plane_count) return;
  const Plane plane(image, component);
  const int y = (block - plane.first_block) / plane.blocks_across;
  const int x = (block - plane.first_block) % plane.blocks_across;
  read_block(plane, component, y, x, Block{coefficients});

  int values[BLOCK_COEFFICIENTS];
  uint32_t magnitudes = 0;
#pragma unroll
  for (int at = 0; at < BLOCK_COEFFICIENTS; at++) {
    const int k = zigzag_index(at / 8, at % 8);
    values[at] = coefficients[k][threadIdx.x] * quantisation[component][k];
    magnitudes |= values[at] + EXACT_LIMIT;
  }
#pragma unroll
  for (int column = 0; column < 8; column++) inverse_dct<8, 11>(values + column);
#pragma unroll
  for (int at = 0; at < BLOCK_COEFFICIENTS; at++) magnitudes |= values[at] + EXACT_LIMIT;
  if (magnitudes >= 2 * EXACT_LIMIT) verdict.is_refused = true;

  uint8_t* const corner = plane.samples + int64_t(8 * y) * plane.pitch() + 8 * x;
#pragma unroll
  for (int line = 0; line < 8; line++) {
    int* const samples = values + 8 * line;
    inverse_dct<1, 18>(samples);
    uint2 bytes = make_uint2(0, 0);
#pragma unroll
    for (int at = 0; at < 4; at++) {
      bytes.x |= to_byte(samples[at] + 128) << 8 * at;
      bytes.y |= to_byte(samples[at + 4] + 128) << 8 * at;
    }
    *reinterpret_cast<uint2*>(corner + line * plane.pitch()) = bytes;
  }
}
