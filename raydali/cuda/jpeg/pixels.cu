// Turns the located blocks of each image's region into pixels, with libjpeg-turbo's arithmetic.
#include "jpeg/transform.cuh"

#ifndef TILE_COLUMNS
#define TILE_COLUMNS 32
#endif
#ifndef TILE_ROWS
#define TILE_ROWS 64
#endif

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

extern "C" __global__ void __launch_bounds__(TILE_BLOCKS)
    decode_blocks(const Image* images, int count, const uint16_t* all_tables, Verdict* verdicts) {
  const int row = owner_of_block_tile(images, count);
  const Image& image = images[row];
  if (!is_located(image, verdicts[row])) return;
  const auto quantisation_of = [&](int component) { return image.file + image.quantisation[component]; };
  const auto read_block = [&](const Plane& plane, int component, int y, int x, Block block) {
    const int2 record = find_block(image, plane, component, y, x);
    const uint16_t* table = all_tables + (int64_t(row) * TABLES_PER_IMAGE + (component ? 3 : 1)) * TABLE_SLOTS;
    BitReader reader(image.bits, record.x);
    block[0] = record.y;
    for (int k = 0; k < BLOCK_COEFFICIENTS - 1;) {
      const uint32_t window = reader.window;
      const Symbol symbol = {__ldg(table + slot_of(window))};
      reader.skip(symbol);
      k += symbol.step();
      const int value = symbol.value(window);  // Outside the condition, which then needs no branch.
      if (k < BLOCK_COEFFICIENTS) block[k] = value;
    }
  };
  transform_tile(image, verdicts[row], quantisation_of, read_block);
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
  const Rgb pixel(luma, cb, cr);
  return pack_colour(colour, pixel.red, pixel.green, pixel.blue);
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
