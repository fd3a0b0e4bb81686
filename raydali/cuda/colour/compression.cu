// JPEG's lossy steps and their inverses, with libjpeg-turbo's arithmetic. The lossless ones are left out.
#include "jobs.cuh"
#include "jpeg/transform.cuh"

// Where an image's luma, or one of its halved chroma planes, lies in a buffer as large as the images.
struct Component {
  int height, width;
  int64_t start;

  __device__ Component(const Place& image, int number)
      : height(number ? (image.height + 1) / 2 : image.height), width(number ? (image.width + 1) / 2 : image.width) {
    start = image.start + (number ? image.pixels() + int64_t(number - 1) * height * width : 0);
  }
  __device__ int blocks_across() const { return (width + 7) / 8; }
  __device__ int blocks() const { return (height + 7) / 8 * blocks_across(); }
  __device__ int64_t at(int y, int x) const { return start + int64_t(y) * width + x; }
};

// A component's sample. Those beyond the image, which fill its last blocks, repeat the edge.
__device__ __forceinline__ int sample_of(const uint8_t* in, const Place& image, int number, int y, int x) {
  const int last_y = image.height - 1, last_x = image.width - 1;
  const auto convert = [&](int row, int column) {
    const uint8_t* rgb = in + image.start + 3 * (min(row, last_y) * image.width + min(column, last_x));
    constexpr int HALF = 1 << 15, MIDDLE = (128 << 16) + HALF - 1;
    if (number == 0) return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + HALF) >> 16;
    if (number == 1) return (MIDDLE - 11059 * rgb[0] - 21709 * rgb[1] + HALF * rgb[2]) >> 16;
    return (MIDDLE + HALF * rgb[0] - 27439 * rgb[1] - 5329 * rgb[2]) >> 16;
  };
  if (number == 0) return convert(y, x);
  const int top = 2 * min(y, last_y / 2), left = 2 * x;
  const int sum = convert(top, left) + convert(top, left + 1) + convert(top + 1, left) + convert(top + 1, left + 1);
  return (sum + 1 + (x & 1)) >> 2;
}

// One pass of the transform that `inverse_dct` undoes, in place over eight values.
template <int STRIDE, int SHIFT> __device__ __forceinline__ void forward_dct(int* values) {
  constexpr int ONE = 1 << 13, HALF = 1 << (SHIFT - 1);
  int even[4], odd[4];
#pragma unroll
  for (int at = 0; at < 4; at++) {
    even[at] = values[at * STRIDE] + values[(7 - at) * STRIDE];
    odd[at] = values[at * STRIDE] - values[(7 - at) * STRIDE];
  }
  const int ends = even[0] + even[3], middles = even[1] + even[2], wide = even[0] - even[3], narrow = even[1] - even[2];
  const int rotation = (wide + narrow) * 4433, all = (odd[0] + odd[1] + odd[2] + odd[3]) * 9633;
  const int of_0_3 = (odd[0] + odd[3]) * -7373, of_1_2 = (odd[1] + odd[2]) * -20995;
  const int of_1_3 = all - (odd[1] + odd[3]) * 16069, of_0_2 = all - (odd[0] + odd[2]) * 3196;
  const int results[8] = {(ends + middles) * ONE,    odd[0] * 12299 + of_0_3 + of_0_2,
                          rotation + wide * 6270,    odd[1] * 25172 + of_1_2 + of_1_3,
                          (ends - middles) * ONE,    odd[2] * 16819 + of_1_2 + of_0_2,
                          rotation - narrow * 15137, odd[3] * 2446 + of_0_3 + of_1_3};
#pragma unroll
  for (int at = 0; at < 8; at++) values[at * STRIDE] = (results[at] + HALF) >> SHIFT;
}

// One thread a block. `quantisation` has two tables a job, for luma and for chroma.
extern "C" __global__ void quantise_blocks(const uint8_t* __restrict__ in, const Job* __restrict__ jobs,
                                           const uint8_t* __restrict__ quantisation, int blocks,
                                           uint8_t* __restrict__ planes) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].source;
  const int luma_blocks = Component(image, 0).blocks(), chroma_blocks = Component(image, 1).blocks();
  for (int64_t turn = share.first; turn < luma_blocks + 2 * chroma_blocks; turn += share.step) {
    const int number = turn < luma_blocks ? 0 : 1 + (turn - luma_blocks) / chroma_blocks;
    const int block = number ? (turn - luma_blocks) % chroma_blocks : turn;
    const Component component(image, number);
    const int top = block / component.blocks_across() * 8, left = block % component.blocks_across() * 8;
    const uint8_t* steps = quantisation + (2 * share.row + (number > 0)) * BLOCK_COEFFICIENTS;

    int values[BLOCK_COEFFICIENTS];
#pragma unroll 1  // Unrolled, this kernel takes the compiler far longer.
    for (int at = 0; at < BLOCK_COEFFICIENTS; at++) {
      values[at] = sample_of(in, image, number, top + at / 8, left + at % 8) - 128;
    }
#pragma unroll 1
    for (int line = 0; line < 8; line++) forward_dct<1, 11>(values + 8 * line);
#pragma unroll 1
    for (int column = 0; column < 8; column++) forward_dct<8, 15>(values + column);
#pragma unroll 1
    for (int at = 0; at < BLOCK_COEFFICIENTS; at++) {
      const int step = steps[at];  // The forward transform leaves a factor of 8.
      values[at] = (values[at] + (values[at] < 0 ? -4 : 4) * step) / (8 * step) * step;
    }
#pragma unroll 1
    for (int column = 0; column < 8; column++) inverse_dct<8, 11>(values + column);
#pragma unroll 1
    for (int line = 0; line < 8; line++) inverse_dct<1, 18>(values + 8 * line);
#pragma unroll 1
    for (int at = 0; at < BLOCK_COEFFICIENTS; at++) {
      const int y = top + at / 8, x = left + at % 8;
      if (y < component.height && x < component.width) planes[component.at(y, x)] = to_byte(values[at] + 128);
    }
  }
}

// One thread a pixel. Chroma is upsampled by a triangle filter, except in planes too narrow for libjpeg's.
extern "C" __global__ void restore_pixels(int blocks, const uint8_t* __restrict__ planes, uint8_t* __restrict__ out,
                                          const Job* __restrict__ jobs) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].source;
  for (int64_t at = share.first; at < image.pixels(); at += share.step) {
    const int y = at / image.width, x = at % image.width;
    const auto upsample = [&](const Component& chroma) {
      const auto read = [&](int row, int column) { return planes[chroma.at(row, column)] - 128; };
      const int near_y = y / 2, far_y = clamp(near_y + (y & 1 ? 1 : -1), 0, chroma.height - 1);
      const int near_x = x / 2, far_x = clamp(near_x + (x & 1 ? 1 : -1), 0, chroma.width - 1);
      if (chroma.width <= 2) return read(near_y, near_x);
      const int beside = read(near_y, far_x) + read(far_y, near_x);
      return (9 * read(near_y, near_x) + 3 * beside + read(far_y, far_x) + 8 - (x & 1)) >> 4;
    };
    const Rgb pixel(planes[image.start + at], upsample(Component(image, 1)), upsample(Component(image, 2)));
    uint8_t* rgb = out + image.start + 3 * at;
    rgb[0] = pixel.red, rgb[1] = pixel.green, rgb[2] = pixel.blue;
  }
}
