// The rank filters that `cpu.filters.rank` defines. One thread an element.
#include "borders.cuh"
#include "jobs.cuh"

#ifndef BITS
#define BITS uint8_t  // An unsigned type as wide as the elements.
#endif

enum Rank { LEAST, MEDIAN, GREATEST };
constexpr BITS TOP = BITS(1) << (8 * sizeof(BITS) - 1);

struct Window {
  int64_t rows, columns, above, left;
};

extern "C" __global__ void rank_filter(int blocks, const BITS* __restrict__ in, BITS* __restrict__ out,
                                       const Job* __restrict__ jobs, const Window* __restrict__ windows,
                                       uint64_t flip_if_clear, uint64_t flip_if_set, int rank, int border) {
  const RowShare share(blocks);
  const Place image = jobs[share.row].source;
  const Window window = windows[share.row];
  in += image.start;
  out += image.start;

  for (int64_t at = share.first; at < image.pixels() * image.channels; at += share.step) {
    const int64_t c = at % image.channels, pixel = at / image.channels;
    const int64_t top = pixel / image.width - window.above, left = pixel % image.width - window.left;
    const auto key_at = [&](int64_t y, int across) {
      const BITS value = in[(y * image.width + locate(left + across, image.width, border)) * image.channels + c];
      return BITS(value ^ (value < TOP ? flip_if_clear : flip_if_set));
    };

    // The median takes a pass for each of its bits. An extreme is found in the first.
    BITS chosen = rank == LEAST ? IntegerRange<BITS>::highest : 0;
    for (BITS bit = rank == MEDIAN ? TOP : 1; bit; bit >>= 1) {
      const BITS guess = chosen | bit;
      int smaller = 0;
      for (int down = 0; down < window.rows; down++) {
        const int64_t y = locate(top + down, image.height, border);
#pragma unroll 1
        for (int across = 0; across < window.columns; across++) {
          const BITS key = key_at(y, across);
          if (rank == MEDIAN) smaller += key < guess;
          else if ((key < chosen) == (rank == LEAST)) chosen = key;
        }
      }
      if (rank == MEDIAN && smaller <= window.rows * window.columns / 2) chosen = guess;
    }
    out[at] = BITS(chosen ^ (chosen >= TOP ? flip_if_clear : flip_if_set));
  }
}
