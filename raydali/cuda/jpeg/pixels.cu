// Turns the located blocks of each image's region into pixels, with libjpeg-turbo's arithmetic.
#include "jpeg/huffman.cuh"
#include "jpeg/image.cuh"

#ifndef TILE_BLOCKS
#define TILE_BLOCKS 128
#endif
#ifndef TILE_COLUMNS
#define TILE_COLUMNS 32
#endif
#ifndef TILE_ROWS
#define TILE_ROWS 64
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

// A block's first AC bit and its DC value, given its place in the region's plane.
__device__ __forceinline__ int2 find_block(const Image& image, const Plane& plane, int component, int y, int x) {
  const int mcu = (image.mcu_top + y / plane.down) * image.mcus_across + image.mcu_left + x / plane.across;
  const int first = image.blocks_before(component);
  int2 record = image.blocks[mcu * image.mcu_blocks + first + y % plane.down * plane.across + x % plane.across];
  if (mcu >= image.segment_mcus) {  // Prediction starts afresh at each restart marker.
    const int last_before = mcu - mcu % image.segment_mcus - 1;
    record.y -= image.blocks[last_before * image.mcu_blocks + first + plane.across * plane.down - 1].y;
  }
  return record;
}

// One thread a block, whose coefficients never reach global memory.
extern "C" __global__ void __launch_bounds__(TILE_BLOCKS)
    decode_blocks(const Image* images, int count, const uint16_t* all_tables, Verdict* verdicts) {
  __shared__ __align__(16) int16_t coefficients[BLOCK_COEFFICIENTS][TILE_BLOCKS];
  __shared__ int quantisation[3][BLOCK_COEFFICIENTS];
  const int row = find_owner(int(blockIdx.x), count, [=](int at) { return images[at].first_block_tile; });
  const Image& image = images[row];
  if (!is_located(image, verdicts[row])) return;
  for (int at = threadIdx.x; at < sizeof(coefficients) / 16; at += TILE_BLOCKS) {
    reinterpret_cast<uint4*>(coefficients)[at] = make_uint4(0, 0, 0, 0);
  }
  for (int at = threadIdx.x; at < image.plane_count * BLOCK_COEFFICIENTS; at += TILE_BLOCKS) {
    const uint8_t* table = image.file + image.quantisation[at / BLOCK_COEFFICIENTS];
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
  const int2 record = find_block(image, plane, component, y, x);

  const uint16_t* table = all_tables + (int64_t(row) * TABLES_PER_IMAGE + (component ? 3 : 1)) * TABLE_SLOTS;
  BitReader reader(image.bits, record.x);
  coefficients[0][threadIdx.x] = record.y;
  for (int k = 0; k < BLOCK_COEFFICIENTS - 1;) {
    const uint32_t window = reader.window;
    const Symbol symbol = {__ldg(table + slot_of(window))};
    reader.skip(symbol);
    k += symbol.step();
    if (k < BLOCK_COEFFICIENTS) coefficients[k][threadIdx.x] = symbol.value(window);
  }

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
  if (magnitudes >= 2 * EXACT_LIMIT) verdicts[row].is_refused = true;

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

// Upsamples chroma as libjpeg-turbo does: a triangle filter for 2:1, and repetition for other ratios.
class Upsampler {
 public:
  __device__ explicit Upsampler(const Image& image)
      : across_(image.luma_across), down_(image.luma_down), pitch_(8 * image.mcu_columns),
        origin_(8 * image.mcu_top * pitch_ + 8 * image.mcu_left),
        last_x_((image.width - 1) / 2), last_y_((image.height - 1) / 2) {
    const bool is_smooth = across_ <= 2 && down_ <= 2 && (across_ == 1 || last_x_ >= 2);
    blends_x_ = is_smooth && across_ == 2, blends_y_ = is_smooth && down_ == 2;
  }

  __device__ int operator()(const uint8_t* plane, int y, int x) const {
    const auto at = [&](int line, int column) { return int(__ldg(plane + (line * pitch_ + column - origin_))); };
    if (across_ * down_ == 1) return at(y, x);
    if (!blends_x_ && !blends_y_) return at(y / down_, x / across_);
    const int near_y = blends_y_ ? y >> 1 : y, far_y = clamp(near_y + (y & 1 ? 1 : -1), 0, last_y_);
    const int near_x = blends_x_ ? x >> 1 : x, far_x = clamp(near_x + (x & 1 ? 1 : -1), 0, last_x_);
    const int nearest = at(near_y, near_x);
    if (!blends_y_) return (3 * nearest + at(near_y, far_x) + 1 + (x & 1)) >> 2;
    if (!blends_x_) return (3 * nearest + at(far_y, near_x) + 1 + (y & 1)) >> 2;
    return (9 * nearest + 3 * (at(near_y, far_x) + at(far_y, near_x)) + at(far_y, far_x) + 8 - (x & 1)) >> 4;
  }

 private:
  int across_, down_, pitch_, origin_, last_x_, last_y_;
  bool blends_x_, blends_y_;
};

__device__ __forceinline__ uint32_t pack_pixel(int colour, int luma, int cb, int cr) {
  constexpr int HALF = 1 << 15;
  const int red = to_byte(luma + ((91881 * cr + HALF) >> 16));
  const int green = to_byte(luma + ((HALF - 22554 * cb - 46802 * cr) >> 16));
  const int blue = to_byte(luma + ((116130 * cb + HALF) >> 16));
  return pack_colour(colour, red, green, blue);
}

// Upsamples, converts the colours and applies the EXIF orientation. A thread takes a column of its tile.
extern "C" __global__ void assemble_pixels(const Image* __restrict__ images, int count, const Verdict* verdicts) {
  const int row = find_owner(int(blockIdx.x), count, [=](int at) { return images[at].first_pixel_tile; });
  const Image image = images[row];
  if (!is_located(image, verdicts[row])) return;
  const int tile = blockIdx.x - image.first_pixel_tile;
  const int tiles_across = (image.columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
  const int column = tile % tiles_across * TILE_COLUMNS + threadIdx.x, top = tile / tiles_across * TILE_ROWS;
  if (column >= image.columns) return;

  const int turn = image.orientation;
  const bool is_sideways = turn > 4, mirrors_x = turn % 4 >= 2, mirrors_y = (turn - 1) % 4 >= 2;
  const int last_row = (is_sideways ? image.width : image.height) - 1;
  const int last_column = (is_sideways ? image.height : image.width) - 1;
  const int across = mirrors_x ? last_column - image.left - column : image.left + column;
  const Plane luma(image, 0), cb(image, 1), cr(image, 2);
  const int luma_origin = 8 * (image.mcu_top * luma.down * luma.pitch() + image.mcu_left * luma.across);
  const Upsampler upsample(image);
  uint32_t* const packed_pixels = reinterpret_cast<uint32_t*>(image.pixels);
  const bool has_chroma = image.plane_count == 3;
  // Several rows are loaded before any is stored, so that their loads overlap.
  constexpr int RUN = 4;
  for (int first = top + RUN * threadIdx.y; first < min(top + TILE_ROWS, image.rows); first += RUN * blockDim.y) {
    int brightness[RUN], blueness[RUN], redness[RUN];
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const int line = image.top + min(first + k, image.rows - 1), down = mirrors_y ? last_row - line : line;
      const int y = is_sideways ? across : down, x = is_sideways ? down : across;
      brightness[k] = __ldg(luma.samples + (y * luma.pitch() + x - luma_origin));
      blueness[k] = has_chroma ? upsample(cb.samples, y, x) : 128;
      redness[k] = has_chroma ? upsample(cr.samples, y, x) : 128;
    }
#pragma unroll
    for (int k = 0; k < RUN; k++) {
      const int to = (first + k) * image.columns + column;
      if (first + k >= image.rows) break;
      if (image.colour == GRAY) image.pixels[to] = brightness[k];
      else packed_pixels[to] = pack_pixel(image.colour, brightness[k], blueness[k] - 128, redness[k] - 128);
    }
  }
}
