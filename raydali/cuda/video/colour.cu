// Planes to upright pixels, as `cpu.video.colour` defines it. One thread a pixel.
#include "rows.cuh"

#ifndef FRACTION_BITS
#define FRACTION_BITS 20
#endif

// `CONVERSION` of cpu/video/colour.py.
struct Conversion {
  int64_t top, left, height, width, target, down, right, chroma_shift_y, chroma_shift_x;
  int32_t matrix[3][4];
};

// A frame's planes, which lie end to end from the byte `start`. A blank frame has 0 `value_bytes`.
// A blue value lies `chroma_step` after its neighbour, and the red one `to_red` after it.
struct Planes {
  int64_t start, value_bytes, luma_width, luma_size, chroma_width, chroma_step, to_red, unused_low_bits;
};

extern "C" __global__ void convert(int blocks, const uint8_t* __restrict__ in, uint8_t* __restrict__ out,
                                   const Conversion* __restrict__ jobs, const Planes* __restrict__ frames) {
  const RowShare share(blocks);
  const Conversion job = jobs[share.row];
  const Planes planes = frames[share.row];
  in += planes.start;

  const auto read = [&](int64_t at) -> int {
    if (planes.value_bytes == 2) return reinterpret_cast<const uint16_t*>(in)[at] >> planes.unused_low_bits;
    return planes.value_bytes ? in[at] : 0;
  };

  for (int64_t at = share.first; at < job.height * job.width; at += share.step) {
    const int64_t y = uint32_t(at) / uint32_t(job.width), x = at - y * job.width;
    const int64_t row = job.top + y, column = job.left + x;
    const int64_t sample = (row >> job.chroma_shift_y) * planes.chroma_width + (column >> job.chroma_shift_x);
    const int64_t chroma = planes.luma_size + sample * planes.chroma_step;
    const int luma = read(row * planes.luma_width + column);
    const int blue = read(chroma), red = read(chroma + planes.to_red);
    uint8_t* pixel = out + job.target + y * job.down + x * job.right;
    for (int c = 0; c < 3; c++) {
      const int32_t* factors = job.matrix[c];
      const int total = factors[0] * luma + factors[1] * blue + factors[2] * red + factors[3];
      pixel[c] = clamp(total >> FRACTION_BITS, 0, 255);
    }
  }
}
