// Turns unfiltered rows into each region's upright pixels or class ids, as `cpu/pixels.py` does.
#include "png/image.cuh"

#ifndef IS_MASK
#define IS_MASK 0
#endif
#ifndef OUT
#define OUT uint8_t
#endif
#ifndef HIGHEST_ID
#define HIGHEST_ID 255  // OUT holds every id up to this one.
#endif
#ifndef TILE_PIXELS
#define TILE_PIXELS 4096
#endif

// One stored pixel.
struct Pixel {
  const uint8_t* row;
  int first_sample, depth;

  __device__ int sample(int number) const {
    const int bit = (first_sample + number) * depth, byte = __ldg(row + (bit >> 3));
    if (depth == 16) return byte << 8 | __ldg(row + (bit >> 3) + 1);
    return byte >> (8 - depth - (bit & 7)) & ((1 << depth) - 1);
  }

  // As in Pillow, 16 bits of colour or alpha lose their low byte.
  __device__ int high_byte(int number) const { return __ldg(row + (first_sample + number) * (depth / 8)); }
};

struct Frame {
  const uint8_t* rows;
  int pitch, samples, depth;
  int last_row, last_column;  // Upright.
  bool is_sideways, mirrors_x, mirrors_y;

  __device__ Frame(const uint8_t* memory, const Image& image)
      : rows(memory + image.rows), pitch(SPAN_BYTES * image.kept_spans), samples(image.samples), depth(image.depth) {
    const int turn = image.orientation;
    is_sideways = turn > 4, mirrors_x = turn % 4 >= 2, mirrors_y = (turn - 1) % 4 >= 2;
    last_row = (is_sideways ? image.width : image.height) - 1;
    last_column = (is_sideways ? image.height : image.width) - 1;
  }

  __device__ Pixel upright(int row, int column) const {
    const int down = mirrors_y ? last_row - row : row, across = mirrors_x ? last_column - column : column;
    return {rows + (is_sideways ? across : down) * pitch, (is_sideways ? down : across) * samples, depth};
  }
};

// The bytes of the wanted channels, the first lowest.
__device__ __forceinline__ uint32_t wanted_channels(const Image& image, Pixel pixel) {
  const int type = image.colour_type;
  int red, green, blue;
  if (type == INDEXED) {
    const uint8_t* const entry = image.palette[pixel.sample(0)];
    red = entry[0], green = entry[1], blue = entry[2];
  } else if (type == GREY) {
    const int white = (1 << pixel.depth) - 1;
    red = green = blue = (255 * pixel.sample(0) + white / 2) / white;
  } else if (type == GREY_ALPHA) {
    red = green = blue = pixel.high_byte(0);
  } else {
    red = pixel.high_byte(0), green = pixel.high_byte(1), blue = pixel.high_byte(2);
  }
  if (image.channels == 1) return (9797 * red + 19234 * green + 3737 * blue) >> 15;
  if (image.channels == 3) return pack_colour(image.colour, red, green, blue);
  const uint32_t alpha = pixel.high_byte(image.samples - 1);
  return image.channels == 2 ? red | alpha << 8 : pack_colour(RGB, red, green, blue) | alpha << 24;
}

// One thread block a tile, which is a run of a region's pixels.
extern "C" __global__ void convert(uint8_t* __restrict__ memory, const Image* __restrict__ images, int count,
                                   Verdict* verdicts) {
  const int number = find_owner(int(blockIdx.x), count, [=](int at) { return images[at].first_tile; });
  const Image& image = images[number];
  if (verdicts[number].is_refused) return;
  const Frame frame(memory, image);
  const int columns = image.region_columns, first = (blockIdx.x - image.first_tile) * TILE_PIXELS;
  const int stop = min(first + TILE_PIXELS, image.region_rows * columns);
  uint8_t* const pixels = memory + image.pixels;
  for (int at = first + threadIdx.x; at < stop; at += blockDim.x) {
    const Pixel pixel = frame.upright(image.top + at / columns, image.left + at % columns);
    if constexpr (IS_MASK) {
      const int id = pixel.sample(0);
      const bool is_grey = frame.samples < 3 || (pixel.sample(1) == id && pixel.sample(2) == id);
      if (!is_grey || id > HIGHEST_ID) verdicts[number].is_refused = true;
      reinterpret_cast<OUT*>(pixels)[at] = saturate<OUT>(id);
    } else {
      const uint32_t channels = wanted_channels(image, pixel);
      if (image.channels == 1) pixels[at] = channels;
      else reinterpret_cast<uint32_t*>(pixels)[at] = channels;
    }
  }
}
