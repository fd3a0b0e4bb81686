// Carries out the copies that `inflate` has noted, in place, and checks the result against the checksum.
//
// A thread block takes an image a stretch at a time. All before the stretch is final, so a byte is either
// known at once or equal to an earlier one of the stretch. Each then follows its chain to a known byte, and
// shortens it for the others as it goes, so that a run of n bytes takes some log n steps.
#include "png/image.cuh"

#ifndef COPY_THREADS
#define COPY_THREADS 1024
#endif
constexpr int BYTES_PER_THREAD = 8;
constexpr int STRETCH_BYTES = BYTES_PER_THREAD * COPY_THREADS, STRETCH_MARK_WORDS = STRETCH_BYTES / 32;
constexpr int REACH_WORDS = (LONGEST_COPY + 31) / 32;  // How far back the mark of a byte's copy can be.
constexpr int LINK = 256;  // Below it, a source is a byte's value. From it on, it is a place in the stretch.
constexpr uint32_t ADLER_MODULUS = 65521;

struct alignas(8) Copy {
  int end, distance;
};

struct Stretch {
  alignas(SPAN_BYTES) uint8_t notes[STRETCH_BYTES + SPAN_BYTES];  // Those of its last copy may overhang.
  uint32_t marks[STRETCH_MARK_WORDS];
  Copy inherited[STRETCH_MARK_WORDS + 1];  // For each word of marks, the copy that may reach into it.
  volatile uint16_t sources[STRETCH_BYTES];

  // The last of the copies that these bits of a word mark.
  __device__ Copy last_copy(int word, uint32_t bits) const {
    const int start = 32 * word + 31 - __clz(bits);
    return {start + SHORTEST_COPY + notes[start], 1 + notes[start + 1] + 256 * notes[start + 2]};
  }

  __device__ Copy copy_before(int word, Copy from_last_stretch) const {
    for (int earlier = word - 1; earlier >= max(word - REACH_WORDS, 0); earlier--) {
      if (marks[earlier]) return last_copy(earlier, marks[earlier]);
    }
    return from_last_stretch;
  }

  // `bytes` is where the stretch starts in the lines.
  __device__ int source_of(int at, const uint8_t* bytes) const {
    const uint32_t started = marks[at >> 5] & ~0u >> (31 - (at & 31));
    const Copy copy = started ? last_copy(at >> 5, started) : inherited[at >> 5];
    const int from = at - copy.distance;
    return at >= copy.end ? notes[at] : from < 0 ? bytes[from] : LINK + from;
  }

  // Threads race here, but every source that a byte ever has is true, and earlier than the one before.
  __device__ int follow(int at, int source) {
    while (source >= LINK) sources[at] = source = sources[source - LINK];
    return source;
  }
};

// The sum of all threads' values, modulo Adler-32's prime.
__device__ __forceinline__ uint32_t adler_sum(uint64_t value) {
  int total;
  exclusive_sum(value % ADLER_MODULUS, total);
  return total % ADLER_MODULUS;
}

// One thread block an image.
extern "C" __global__ void __launch_bounds__(COPY_THREADS, 1)
    resolve(uint8_t* memory, const Image* images, Verdict* verdicts) {
  __shared__ Stretch stretch;
  const Image& image = images[blockIdx.x];
  const Verdict verdict = verdicts[blockIdx.x];
  if (verdict.is_refused) return;
  uint8_t* bytes = memory + image.lines;
  const uint32_t* marks = reinterpret_cast<const uint32_t*>(memory + image.marks);
  const int size = image.inflated_bytes(), thread = threadIdx.x;

  // Adler-32 is a sum of the bytes after a leading one, and a sum of each times its distance from the end.
  uint32_t sum = thread == 0;
  uint64_t weighted_sum = sum * size;
  Copy unfinished = {};
  for (int left = size; left > 0; left -= STRETCH_BYTES, bytes += STRETCH_BYTES, marks += STRETCH_MARK_WORDS) {
    if (thread * SPAN_BYTES < min(left, int(sizeof(stretch.notes)))) {
      reinterpret_cast<uint4*>(stretch.notes)[thread] = reinterpret_cast<const uint4*>(bytes)[thread];
    }
    if (thread < STRETCH_MARK_WORDS) stretch.marks[thread] = 32 * thread < left ? marks[thread] : 0;
    __syncthreads();
    if (thread <= STRETCH_MARK_WORDS) stretch.inherited[thread] = stretch.copy_before(thread, unfinished);
    __syncthreads();
    unfinished = stretch.inherited[STRETCH_MARK_WORDS];
    unfinished.end -= STRETCH_BYTES;

    int sources[BYTES_PER_THREAD];
#pragma unroll
    for (int k = 0; k < BYTES_PER_THREAD; k++) {
      const int at = k * COPY_THREADS + thread;
      sources[k] = at < left ? stretch.source_of(at, bytes) : 0;
    }
#pragma unroll
    for (int k = 0; k < BYTES_PER_THREAD; k++) stretch.sources[k * COPY_THREADS + thread] = sources[k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < BYTES_PER_THREAD; k++) {
      const int at = k * COPY_THREADS + thread;
      const uint32_t byte = stretch.follow(at, sources[k]);
      __syncwarp();
      if (at < left) bytes[at] = byte, sum += byte, weighted_sum += uint64_t(byte) * uint32_t(left - at);
    }
  }
  const uint32_t low = adler_sum(sum), high = adler_sum(weighted_sum);
  if (thread == 0 && (high << 16 | low) != verdict.checksum) verdicts[blockIdx.x].is_refused = true;
}
