// Converts between sRGB and CIELAB in place, by the tables of `cpu.colour.lab`. One thread a pixel.
#include "jobs.cuh"

constexpr int MATRIX_BITS = 12, ROOT_BITS = 15, FINE_BITS = 14, SHADES = 1 << 12;

__device__ __forceinline__ int descale(int64_t value, int bits) { return (value + (1 << (bits - 1))) >> bits; }

__device__ __forceinline__ int64_t dot(const int* row, int64_t first, int64_t second, int64_t third) {
  return row[0] * first + row[1] * second + row[2] * third;
}

extern "C" __global__ void to_lab(int blocks, uint8_t* out, const Job* __restrict__ jobs,
                                  const int* __restrict__ light, const int* __restrict__ matrix,
                                  const int* __restrict__ roots) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].target;
  for (int64_t at = share.first; at < image.pixels(); at += share.step) {
    uint8_t* pixel = out + image.start + 3 * at;
    const int red = light[pixel[0]], green = light[pixel[1]], blue = light[pixel[2]];
    const auto root = [&](int axis) { return roots[descale(dot(matrix + 3 * axis, red, green, blue), MATRIX_BITS)]; };
    const int x = root(0), y = root(1), z = root(2), middle = 128 << ROOT_BITS;
    pixel[0] = clamp(descale(296 * y - 1336934, ROOT_BITS), 0, 255);
    pixel[1] = clamp(descale(500 * (x - y) + middle, ROOT_BITS), 0, 255);
    pixel[2] = clamp(descale(200 * (y - z) + middle, ROOT_BITS), 0, 255);
  }
}

extern "C" __global__ void from_lab(int blocks, uint8_t* out, const Job* __restrict__ jobs,
                                    const int* __restrict__ terms, const int* __restrict__ ratios,
                                    const int* __restrict__ matrix, const int* __restrict__ shades) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].target;
  for (int64_t at = share.first; at < image.pixels(); at += share.step) {
    uint8_t* pixel = out + image.start + 3 * at;
    const int root = terms[pixel[0]];
    const int x = ratios[root + terms[256 + pixel[1]]], y = ratios[root], z = ratios[root + terms[512 + pixel[2]]];
    for (int c = 0; c < 3; c++) {
      pixel[c] = shades[clamp(descale(dot(matrix + 3 * c, x, y, z), FINE_BITS), 0, SHADES - 1)];
    }
  }
}
