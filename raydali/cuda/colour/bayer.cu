// The demosaicing that `cpu.colour.bayer` defines. One thread a pixel.
#include "borders.cuh"
#include "jobs.cuh"

#ifndef IN
#define IN uint8_t
#endif

enum Method { BILINEAR, GRAY, ALONG_GREEN, ALONG_OWN, GRADIENTS };

struct Colours {
  int own, first, second;
};

// The 5 x 5 levels around a pixel.
struct Patch {
  int levels[5][5];
  bool is_green;

  __device__ int at(int y, int x) const { return levels[y + 2][x + 2]; }

  // The three colours, in quarters of a level.
  __device__ Colours by_neighbours(int method) const {
    const int across = at(0, -1) + at(0, 1), down = at(-1, 0) + at(1, 0);
    if (is_green) return {4 * at(0, 0), 2 * across, 2 * down};
    int green = across + down;
    if (method == ALONG_GREEN) {
      green = abs(at(0, -1) - at(0, 1)) > abs(at(-1, 0) - at(1, 0)) ? 2 * down : 2 * across;
    } else if (method == ALONG_OWN) {
      const int lead = abs((at(0, -2) + at(0, 2)) / 2 - at(0, 0)) - abs((at(-2, 0) + at(2, 0)) / 2 - at(0, 0));
      green = lead > 0 ? 2 * down : lead < 0 ? 2 * across : green;
    }
    return {4 * at(0, 0), green, at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1)};
  }

  __device__ Colours by_gradients() const {
    int gradients[9], least = 1 << 30, most = 0;
#pragma unroll
    for (int number = 0; number < 9; number++) {
      if (number == 4) continue;
      gradients[number] = gradient(number / 3 - 1, number % 3 - 1);
      least = min(least, gradients[number]);
      most = max(most, gradients[number]);
    }
    int first = 0, second = 0, count = 0;
#pragma unroll
    for (int number = 0; number < 9; number++) {
      if (number == 4 || gradients[number] >= least + max(most / 2, 1)) continue;
      const Colours colours = towards(number / 3 - 1, number % 3 - 1);
      first += colours.first - colours.own;
      second += colours.second - colours.own;
      count++;
    }
    const auto quarters = [&](int sum) { return 4 * (at(0, 0) + int(rint(sum / (2.0 * count)))); };
    return {4 * at(0, 0), quarters(first), quarters(second)};
  }

  __device__ __forceinline__ int gradient(int v, int u) const {
    const auto change = [&](int y, int x, int length) {
      return abs(at(y - v, x - u) - at(y + (length - 1) * v, x + (length - 1) * u));
    };
    int total = 0;
#pragma unroll
    for (int step = 0; step < 2; step++) {
      const int y = step * v, x = step * u;
      total += 2 * change(y, x, 2);
      if (v * u == 0) total += change(y + u, x + v, 2) + change(y - u, x - v, 2);
      else if (is_green) total += 2 * change(y, u - x, 2);
      else total += change(y + v, x, 1) + change(y, x + u, 1);
    }
    return total;
  }

  // Twice the three colours, one step of (v, u) away.
  __device__ __forceinline__ Colours towards(int v, int u) const {
    const auto pair = [&](int down, int across) { return at(v + down, u + across) + at(v - down, u - across); };
    if (v * u != 0) {
      if (is_green) return {pair(0, 0), pair(1, 0), pair(0, 1)};
      return {pair(v, u), (pair(1, 0) + pair(0, 1)) / 2, pair(0, 0)};
    }
    if (!is_green) return {pair(v, u), pair(0, 0), pair(u, v)};
    const int beyond = at(2 * v + u, 2 * u + v) + at(2 * v - u, 2 * u - v);
    return {pair(v, u), u ? pair(0, 0) : beyond, u ? beyond : pair(0, 0)};
  }
};

extern "C" __global__ void demosaic(int blocks, const IN* __restrict__ in, IN* __restrict__ out,
                                    const Job* __restrict__ jobs, const int64_t* __restrict__ reds, int method) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int64_t height = job.source.height, width = job.source.width;
  const int64_t red_y = reds[2 * share.row], red_x = reds[2 * share.row + 1];
  const int64_t inset = method <= ALONG_GREEN && height > 2 && width > 2;
  in += job.source.start;
  out += job.target.start;

  for (int64_t at = share.first; at < job.source.pixels(); at += share.step) {
    const int64_t y = clamp(at / width, inset, height - 1 - inset), x = clamp(at % width, inset, width - 1 - inset);
    int64_t rows[5], columns[5];
#pragma unroll
    for (int i = 0; i < 5; i++) {
      rows[i] = locate(y + i - 2, height, REFLECT_101);
      columns[i] = locate(x + i - 2, width, REFLECT_101);
    }
    Patch patch;
    patch.is_green = (y + x) % 2 != (red_y + red_x) % 2;
#pragma unroll
    for (int i = 0; i < 25; i++) patch.levels[i / 5][i % 5] = in[rows[i / 5] * width + columns[i % 5]];

    const Colours colours = method == GRADIENTS ? patch.by_gradients() : patch.by_neighbours(method);
    const int green = patch.is_green ? colours.own : colours.first;
    const int of_row = patch.is_green ? colours.first : colours.own;
    const int red = y % 2 == red_y ? of_row : colours.second, blue = y % 2 == red_y ? colours.second : of_row;
    if (method == GRAY) {
      out[at] = (int64_t(4899) * red + int64_t(9617) * green + int64_t(1868) * blue + (1 << 15)) >> 16;
      continue;
    }
    const int half = method == ALONG_OWN ? 0 : 2;
    out[3 * at] = saturate<IN>((red + half) >> 2);
    out[3 * at + 1] = saturate<IN>((green + half) >> 2);
    out[3 * at + 2] = saturate<IN>((blue + half) >> 2);
  }
}
