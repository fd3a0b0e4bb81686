// Undoes the filters of each image's lines, as far down and right as its region reaches.
//
// A byte depends on its neighbours to the left and above. So a thread takes a row, and stays one span behind
// the thread above it: the work crosses the image as a diagonal wave.
#include "png/image.cuh"

#ifndef BAND_ROWS
#define BAND_ROWS 512
#endif

enum Filter { NONE, SUB, UP, AVERAGE, PAETH };

struct alignas(SPAN_BYTES) Span {
  uint32_t words[SPAN_BYTES / 4];

  __device__ int byte(int at) const { return __byte_perm(words[at / 4], 0, 0x4440 + at % 4); }
};

// Reads spans from any address with aligned loads, each a turn before it is needed. So it loads up to three
// spans past the start of the last one that it gives.
class SpanReader {
 public:
  __device__ SpanReader(const uint8_t* memory, int start)
      : next_(reinterpret_cast<const uint4*>(memory) + start / SPAN_BYTES), skipped_(start % SPAN_BYTES) {
    low_ = __ldg(next_++), high_ = __ldg(next_++);
  }

  __device__ Span read() {
    uint32_t words[] = {low_.x, low_.y, low_.z, low_.w, high_.x, high_.y, high_.z, high_.w};
    low_ = high_, high_ = __ldg(next_++);
    // Registers cannot be indexed, so the words move by one bit of their distance at a time.
#pragma unroll
    for (int at = 0; at < 6; at++) words[at] = skipped_ & 8 ? words[at + 2] : words[at];
#pragma unroll
    for (int at = 0; at < 5; at++) words[at] = skipped_ & 4 ? words[at + 1] : words[at];
    Span span;
#pragma unroll
    for (int at = 0; at < 4; at++) span.words[at] = __funnelshift_r(words[at], words[at + 1], 8 * skipped_);
    return span;
  }

 private:
  const uint4* next_;
  int skipped_;
  uint4 low_, high_;
};

// One row's filter, with the spans that it last saw. The rows of a warp differ, so it has no branches.
class Row {
 public:
  __device__ explicit Row(int filter)
      : is_paeth_(filter == PAETH), left_halves_(filter == SUB ? 2 : filter == AVERAGE),
        up_halves_(filter == UP ? 2 : filter == AVERAGE) {}

  // `step` is the bytes in a pixel, or 1 where it has fewer.
  __device__ Span restore(int step, Span stored, Span above) {
    switch (step) {
      case 1: return restore<1>(stored, above);
      case 2: return restore<2>(stored, above);
      case 3: return restore<3>(stored, above);
      case 4: return restore<4>(stored, above);
      case 6: return restore<6>(stored, above);
      default: return restore<8>(stored, above);
    }
  }

 private:
  template <int STEP> __device__ __forceinline__ Span restore(Span stored, Span above) {
    int own[SPAN_BYTES];
    Span restored = {};
#pragma unroll
    for (int at = 0; at < SPAN_BYTES; at++) {
      const int back = (at - STEP + SPAN_BYTES) % SPAN_BYTES;
      const int left = at < STEP ? last_.byte(back) : own[back];
      const int corner = at < STEP ? last_above_.byte(back) : above.byte(back);
      own[at] = (stored.byte(at) + predict(left, above.byte(at), corner)) & 255;
      restored.words[at / 4] |= uint32_t(own[at]) << 8 * (at % 4);
    }
    last_above_ = above;
    return last_ = restored;
  }

  __device__ int predict(int left, int up, int corner) const {
    const int to_left = abs(up - corner), to_up = abs(left - corner), to_corner = abs(left + up - 2 * corner);
    const int nearest = to_left <= min(to_up, to_corner) ? left : to_up <= to_corner ? up : corner;
    return is_paeth_ ? nearest : (left_halves_ * left + up_halves_ * up) >> 1;
  }

  bool is_paeth_;
  int left_halves_, up_halves_;
  Span last_ = {}, last_above_ = {};
};

// One thread block an image.
extern "C" __global__ void __launch_bounds__(BAND_ROWS)
    unfilter(uint8_t* memory, const Image* images, Verdict* verdicts) {
  __shared__ Span newest[2][BAND_ROWS];  // Each row's span of this turn, and of the last.
  const Image& image = images[blockIdx.x];
  if (verdicts[blockIdx.x].is_refused) return;
  const int thread = threadIdx.x, lines = image.lines, line_bytes = image.line_bytes;

  bool is_unknown = false;
  for (int y = thread; y < image.height; y += BAND_ROWS) is_unknown |= memory[lines + y * line_bytes] > PAETH;
  if (__syncthreads_or(is_unknown)) {
    if (thread == 0) verdicts[blockIdx.x].is_refused = true;
    return;
  }

  const int step = max(image.samples * image.depth / 8, 1), rows = image.kept_rows, spans = image.kept_spans;
  for (int top = 0; top < rows; top += BAND_ROWS) {
    const int band_rows = min(rows - top, BAND_ROWS), y = top + min(thread, band_rows - 1);
    Span* const target = reinterpret_cast<Span*>(memory + image.rows) + y * spans;
    Row row(memory[lines + y * line_bytes]);
    SpanReader reader(memory, lines + y * line_bytes + 1);
    for (int turn = 0; turn < spans + band_rows - 1; turn++) {
      const int x = turn - thread;
      if (thread < band_rows && x >= 0 && x < spans) {
        Span above = {};
        if (thread > 0) above = newest[~turn & 1][thread - 1];
        else if (y > 0) above = target[x - spans];
        const Span restored = row.restore(step, reader.read(), above);
        target[x] = restored, newest[turn & 1][thread] = restored;
      }
      __syncthreads();
    }
  }
}
