// Crops, resizes, flips, normalises and transposes a batch of images, writing each output once.
// `cpu/resample.py` and `cpu/render.py` do the same on the CPU.
#include "common.cuh"

#ifndef IN
#define IN uint8_t  // The source's type.
#endif
#ifndef RESIZED
#define RESIZED uint8_t  // The type that the resize rounds to.
#endif
#ifndef OUT
#define OUT __half
#endif
#ifndef RESIZES
#define RESIZES 1
#endif
#ifndef FINISHES
#define FINISHES 1
#endif
#ifndef TILE_COLUMNS
#define TILE_COLUMNS 32
#endif
#ifndef TILE_ROWS
#define TILE_ROWS 16
#endif
#ifndef RUN
#define RUN 4  // The consecutive rows that a thread draws.
#endif

enum Filter { NEAREST = 0, LINEAR = 1, CUBIC = 2, LANCZOS3 = 3, TRIANGULAR = 4, GAUSSIAN = 5 };

// `drawing.py` mirrors these two.
struct Axis {
  double origin, step, radius;
  int64_t taps_at;  // Where its `size` first pixels are in the taps' buffer, followed by rows of weights.
  int filter, taps;
  int start, length;  // The region that the surface holds, in the window.
  int first, size;    // The view, in the resized image.
  int extent, is_flipped;
};

struct Drawing {
  Axis y, x;
  const IN* surface;
  int64_t out_at;
  int row_stride, pixel_stride, channels, out_channels;
  int factors_at, first_tile;
};

__device__ __forceinline__ float filter_weight(int filter, float distance) {
  if (filter == GAUSSIAN) return expf(-4 * fminf(distance * distance, 1)) * clamp(33 - 32 * distance, 0.0f, 1.0f);
  if (distance >= 1) return 0;
  if (filter == CUBIC) {
    const float x = 2 * distance;
    return x < 1 ? (1.5f * x - 2.5f) * x * x + 1 : ((-0.5f * x + 2.5f) * x - 4) * x + 2;
  }
  if (filter == LANCZOS3) {
    const float x = 3.14159265f * distance;
    return x > 1e-6f ? sinpif(3 * distance) * sinpif(distance) / (3 * x * x) : 1;
  }
  return 1 - distance;
}

// For each output of each axis: its first source pixel, and the weights from there on, with those beyond
// the edge folded onto it. One thread block an image and axis.
extern "C" __global__ void compute_taps(const Drawing* drawings, float* taps) {
  const Axis axis = blockIdx.y ? drawings[blockIdx.x].x : drawings[blockIdx.x].y;
  const bool is_nearest = axis.filter == NEAREST;
  const int reach = is_nearest ? 1 : int(ceil(2 * axis.radius));
  for (int at = threadIdx.x; at < axis.size; at += blockDim.x) {
    // No fused multiply-add: a centre on a pixel's edge must fall on the same side as on the CPU.
    const double centre = __dadd_rn(axis.origin, __dmul_rn(axis.first + at + 0.5, axis.step));
    const int lowest = int(is_nearest ? floorf(centre) : ceil(centre - axis.radius - 0.5)) - axis.start;
    const int first = clamp(lowest, 0, axis.length - axis.taps);
    const float offset = lowest + axis.start + 0.5 - centre, scale = 1 / float(axis.radius);
    const auto weight = [&](int tap) {
      return is_nearest ? 1 : filter_weight(axis.filter, fabsf(offset + tap) * scale);
    };
    float total = 0;
    for (int tap = 0; tap < reach; tap++) total += weight(tap);
    float* const column = taps + axis.taps_at + at;
    column[0] = __int_as_float(first);
    for (int slot = 0, tap = 0; slot < axis.taps; slot++) {
      float folded = 0;
      while (tap < reach && clamp(lowest + tap, 0, axis.length - 1) == first + slot) folded += weight(tap++);
      column[int64_t(slot + 1) * axis.size] = folded / total;
    }
  }
}

constexpr int GROUP = 3;  // Channels that are resampled together.

// Converting integers to floats is slow on the GPU; placing a byte in the mantissa of 2^23 is not.
__device__ __forceinline__ float byte_as_float(uint32_t word, int byte) {
  return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 + byte)) - 8388608.0f;
}

__device__ __forceinline__ RESIZED round_resized(float value) {
  if constexpr (is_same<RESIZED, uint8_t>) return RESIZED(fminf(fmaxf(value + 0.5f, 0), 255));
  else return saturate<RESIZED>(value);
}

// A thread's pixels are resampled together: they share the columns' weights, and their loads overlap.
template <class Load>
__device__ __forceinline__ void resample(const Drawing& drawing, const float* __restrict__ taps, const int (&ys)[RUN],
                                         int x, Load load, RESIZED (&results)[RUN][GROUP]) {
  const float* down = taps + drawing.y.taps_at;
  const float* const across = taps + drawing.x.taps_at + x;
  const int rows = drawing.y.size, columns = drawing.x.size, column_taps = drawing.x.taps;
  const int row_stride = drawing.row_stride, pixel_stride = drawing.pixel_stride;
  const IN* const left = drawing.surface + __float_as_int(*across) * pixel_stride;
  const IN* lines[RUN];
  for (int k = 0; k < RUN; k++) lines[k] = left + int64_t(__float_as_int(down[ys[k]])) * row_stride;
  float sums[RUN][GROUP] = {};
#pragma unroll 1
  for (int row = drawing.y.taps; row > 0; row--) {
    down += rows;
    float row_weights[RUN];
    for (int k = 0; k < RUN; k++) row_weights[k] = down[ys[k]];
#pragma unroll 1
    for (int column = 0; column < column_taps; column++) {
      const float column_weight = across[(column + 1) * columns];
      for (int k = 0; k < RUN; k++) {
        float values[GROUP];
        load(lines[k] + column * pixel_stride, values);
        for (int c = 0; c < GROUP; c++) sums[k][c] = fmaf(row_weights[k] * column_weight, values[c], sums[k][c]);
      }
    }
    for (int k = 0; k < RUN; k++) lines[k] += row_stride;
  }
  for (int k = 0; k < RUN; k++) {
    for (int c = 0; c < GROUP; c++) results[k][c] = round_resized(sums[k][c]);
  }
}

// Channels `first` onwards, as far as the image has them, of the view's pixels (ys[k], x). Where the view
// overhangs the image, they are those of the nearest pixel inside it.
__device__ __forceinline__ void fetch(const Drawing& drawing, const float* __restrict__ taps, const int (&ys)[RUN],
                                      int x, int first, RESIZED (&results)[RUN][GROUP]) {
  const int last = drawing.channels - 1;
  if constexpr (!RESIZES) {
    const int column = clamp(drawing.x.first + x - drawing.x.start, 0, drawing.x.length - 1);
    for (int k = 0; k < RUN; k++) {
      const int row = clamp(drawing.y.first + ys[k] - drawing.y.start, 0, drawing.y.length - 1);
      const IN* pixel = drawing.surface + int64_t(row) * drawing.row_stride + column * drawing.pixel_stride;
      for (int c = 0; c < GROUP; c++) results[k][c] = saturate<RESIZED>(pixel[min(first + c, last)]);
    }
  } else if (!is_same<IN, uint8_t> && drawing.y.filter == NEAREST && drawing.x.filter == NEAREST) {
    // A copy, since float32 would round large class ids.
    const IN* const left = drawing.surface + __float_as_int(taps[drawing.x.taps_at + x]) * drawing.pixel_stride;
    for (int k = 0; k < RUN; k++) {
      const IN* pixel = left + int64_t(__float_as_int(taps[drawing.y.taps_at + ys[k]])) * drawing.row_stride;
      for (int c = 0; c < GROUP; c++) results[k][c] = saturate<RESIZED>(pixel[min(first + c, last)]);
    }
  } else if (is_same<IN, uint8_t> && drawing.channels == 3 && drawing.pixel_stride == 4) {
    const auto load = [](const IN* pixel, float(&values)[GROUP]) {
      const uint32_t word = __ldg(reinterpret_cast<const uint32_t*>(pixel));
      for (int c = 0; c < GROUP; c++) values[c] = byte_as_float(word, c);
    };
    resample(drawing, taps, ys, x, load, results);
  } else {
    const auto load = [=](const IN* pixel, float(&values)[GROUP]) {
      for (int c = 0; c < GROUP; c++) values[c] = saturate<float>(pixel[min(first + c, last)]);
    };
    resample(drawing, taps, ys, x, load, results);
  }
}

__device__ __forceinline__ OUT finish(RESIZED value, float multiplier, float offset) {
  // A plain conversion avoids float32, which cannot hold every value of the wider types.
  if (!is_same<RESIZED, uint8_t> && multiplier == 1 && offset == 0) return saturate<OUT>(value);
  return saturate<OUT>(__fadd_rn(__fmul_rn(saturate<float>(value), multiplier), offset));
}

// `factors` holds a multiplier, an offset and a fill value for each output channel.
extern "C" __global__ void __launch_bounds__(TILE_COLUMNS * TILE_ROWS / RUN)
    draw(const Drawing* __restrict__ drawings, int count, const float* __restrict__ taps,
         const float* __restrict__ factors, int is_planar, OUT* __restrict__ out) {
  const Drawing& drawing =
      drawings[find_owner(int(blockIdx.x), count, [=](int at) { return drawings[at].first_tile; })];
  const int rows = drawing.y.size, columns = drawing.x.size, channels = drawing.out_channels;
  const int tile = blockIdx.x - drawing.first_tile, tiles_across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
  const int column = tile % tiles_across * TILE_COLUMNS + threadIdx.x;
  const int top = tile / tiles_across * TILE_ROWS + threadIdx.y * RUN;
  if (column >= columns || top >= rows) return;

  const int x = drawing.x.is_flipped ? columns - 1 - column : column;
  int ys[RUN];
  bool is_inside[RUN], any_inside = false;
  for (int k = 0; k < RUN; k++) {
    const int row = min(top + k, rows - 1);
    ys[k] = drawing.y.is_flipped ? rows - 1 - row : row;
    any_inside |= is_inside[k] = unsigned(drawing.y.first + ys[k]) < unsigned(drawing.y.extent) &&
                                 unsigned(drawing.x.first + x) < unsigned(drawing.x.extent);
  }
  const int pixel_stride = is_planar ? 1 : channels, row_stride = columns * pixel_stride;
  const int64_t channel_stride = is_planar ? int64_t(rows) * columns : 1;
  OUT* const corner = out + drawing.out_at + int64_t(top) * row_stride + column * pixel_stride;
  for (int first = 0; first < channels; first += GROUP) {
    RESIZED values[RUN][GROUP] = {};
    if (any_inside && first < drawing.channels) fetch(drawing, taps, ys, x, first, values);
#pragma unroll
    for (int c = 0; c < GROUP; c++) {
      const int channel = first + c;
      if (channel >= channels) break;
      const float* factor = factors + 3 * (drawing.factors_at + channel);
#pragma unroll
      for (int k = 0; k < RUN; k++) {
        OUT value = saturate<OUT>(values[k][c]);
        if constexpr (FINISHES) {
          const bool is_filled = !is_inside[k] || channel >= drawing.channels;
          value = is_filled ? saturate<OUT>(factor[2]) : finish(values[k][c], factor[0], factor[1]);
        }
        if (top + k < rows) corner[channel * channel_stride + k * row_stride] = value;
      }
    }
  }
}
