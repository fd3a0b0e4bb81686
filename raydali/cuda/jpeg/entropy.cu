// Finds where every 8x8 block of a batch starts, with thousands of threads to a scan.
//
// Huffman streams synchronise themselves: a decoder that starts in the wrong state soon falls into step
// with the right one (Weissenberger and Schmidt, arXiv 2111.09219). So each thread guesses the state in
// which its slice starts, and then takes over the state in which its neighbour's ended, until no thread
// has anything to change. Chunks hand their states on in the same way, through global memory.
#include "jpeg/huffman.cuh"
#include "jpeg/image.cuh"

constexpr int SLICE_BITS = 32 * SLICE_WORDS;
constexpr int LOOK_AHEAD_WORDS = 4;
// A stream that never synchronises is decoded one slice after another. This bounds the time for that.
constexpr int MOST_CHUNKS_OUT_OF_STEP = 8;
constexpr int REMEMBERED_ATTEMPTS = 4, RECALLS_PER_ROUND = 8;

// Where the decoder stands on a slice's border, in 15 bits. All zeros is the start of an MCU.
struct State {
  uint32_t packed;

  static __device__ State of(int overshoot, int mcu_block, int coefficient) {
    return {uint32_t(overshoot | mcu_block << 5 | coefficient << 9)};
  }
  __device__ int overshoot() const { return packed & 31; }  // Bits past the border.
  __device__ int mcu_block() const { return packed >> 5 & 15; }
  __device__ int coefficient() const { return packed >> 9; }
};

// What a chunk tells its successor. It is one word, so it needs no fence; zero means "not yet".
struct Link {
  uint64_t packed;

  static __device__ Link of(State exit, int chunks_out_of_step, int blocks) {
    return {uint64_t(blocks) << 32 | uint64_t(chunks_out_of_step) << 16 | exit.packed << 1 | 1};
  }
  __device__ State exit() const { return {uint32_t(packed) >> 1 & 0x7FFF}; }
  __device__ int chunks_out_of_step() const { return packed >> 16 & 0xFFFF; }
  __device__ int blocks() const { return packed >> 32; }  // That ended up to and in this chunk.
};

// One thread's part of a scan. Bit positions count from the chunk's start.
struct Slice {
  const uint32_t* words;
  const uint16_t* tables;
  const int* segment_ends;
  int segments, luma_blocks, mcu_blocks;
  int chunk_start;  // In the scan.
  int begin, end;
  int first_segment;  // The one that holds `begin`.
};

// Decodes a slice from `entry`, telling `visitor` what it meets, and returns the state at the slice's end.
template <class Visitor> __device__ __forceinline__ State walk(const Slice& slice, State entry, Visitor& visitor) {
  int position = slice.begin + entry.overshoot();
  int mcu_block = entry.mcu_block(), coefficient = entry.coefficient();
  for (int segment = slice.first_segment; position < slice.end && segment < slice.segments; segment++) {
    const int segment_end = slice.segment_ends[segment] - slice.chunk_start;
    if (segment_end <= position) continue;  // The previous slice has closed it.
    const int stop = min(slice.end, segment_end);
    visitor.open_segment(segment);
    BitReader reader(slice.words, position);
    int table = ((mcu_block < slice.luma_blocks ? 0 : 2) + (coefficient != 0)) * TABLE_SLOTS;
    while (reader.position < stop) {
      // Both tables that can follow are worked out while the look-up is under way.
      const int next_block = mcu_block + 1 == slice.mcu_blocks ? 0 : mcu_block + 1;
      const int next_dc_table = next_block < slice.luma_blocks ? 0 : 2 * TABLE_SLOTS;
      const int ac_table = mcu_block < slice.luma_blocks ? TABLE_SLOTS : 3 * TABLE_SLOTS;
      const uint32_t window = reader.window;
      const Symbol symbol = {slice.tables[table + slot_of(window)]};
      reader.skip(symbol);
      visitor.symbol(symbol, window, coefficient, slice.chunk_start + reader.position);
      coefficient += symbol.step();
      const bool block_is_done = coefficient >= BLOCK_COEFFICIENTS;
      visitor.blocks += block_is_done;
      table = block_is_done ? next_dc_table : ac_table;
      mcu_block = block_is_done ? next_block : mcu_block;
      coefficient = block_is_done ? 0 : coefficient;
    }
    position = reader.position;
    if (position < segment_end) break;
    // The ones that pad a segment read as the start of a block that overruns it. Only that may overrun.
    visitor.close_segment(position == segment_end || coefficient != 0);
    position = segment_end, mcu_block = coefficient = 0;
  }
  return State::of(max(position - slice.end, 0), mcu_block, coefficient);
}

struct BlockCounter {
  int blocks = 0;

  __device__ void open_segment(int) {}
  __device__ void symbol(Symbol, uint32_t, int, int) {}
  __device__ void close_segment(bool) {}
};

// Records each block's first AC bit and its DC difference, and checks the stream on the way.
struct BlockRecorder {
  int2* records;
  int total_blocks, segment_blocks;
  int blocks;  // That have ended, which is also the number of the current one.
  int limit = 0, sound_segments = 0;
  bool is_irregular = false;

  __device__ void open_segment(int segment) {
    limit = min(int64_t(segment + 1) * segment_blocks, int64_t(total_blocks));
  }
  __device__ void symbol(Symbol symbol, uint32_t window, int coefficient, int next_bit) {
    if (blocks >= limit) return;
    const bool overflows = coefficient + symbol.step() > BLOCK_COEFFICIENTS && !symbol.ends_block();
    is_irregular |= symbol.is_invalid() || overflows;
    if (coefficient == 0) records[blocks] = make_int2(next_bit, symbol.value(window));
  }
  __device__ void close_segment(bool fits) { sound_segments += fits && blocks == limit; }
};

// One decoding of a slice.
struct Attempt {
  State entry = {~0u}, exit = {};
  int blocks = 0;
};

// A thread's current belief about its slice, and its last few. Wrong guesses tend to fall into the same
// handful of wrong rhythms, which then sweep over a slice in turn. Remembering them cuts the slowest
// photographs' rounds of decoding to a third.
struct Beliefs {
  Attempt current, past[REMEMBERED_ATTEMPTS];

  __device__ void decode(const Slice& slice, State entry) {
    BlockCounter counter;
    const State exit = walk(slice, entry, counter);
#pragma unroll
    for (int age = REMEMBERED_ATTEMPTS - 1; age > 0; age--) past[age] = past[age - 1];
    current = past[0] = {entry, exit, counter.blocks};
  }

  // Returns whether the current belief changed.
  __device__ bool recall(State entry) {
    const bool was_stale = is_stale(entry);
#pragma unroll
    for (int age = 0; age < REMEMBERED_ATTEMPTS; age++) {
      if (past[age].entry.packed == entry.packed) current = past[age];
    }
    return was_stale && !is_stale(entry);
  }

  __device__ bool is_stale(State entry) const { return entry.packed != current.entry.packed; }
};

// Redoes slices until each starts as its predecessor ends, and returns the state in which the last ends.
// After n rounds the first n slices are final, so there are at most as many rounds as slices.
__device__ __forceinline__ State settle(const Slice& slice, State chunk_entry, Beliefs& beliefs) {
  __shared__ uint16_t exits[SLICES_PER_CHUNK];
  State entry = threadIdx.x == 0 ? chunk_entry : beliefs.current.entry;
  bool is_moving;
  __syncthreads();  // The last call's result may still be in use.
  do {
    beliefs.recall(entry);
    if (beliefs.is_stale(entry)) beliefs.decode(slice, entry);
    int recalls = 0;
    do {
      exits[threadIdx.x] = beliefs.current.exit.packed;
      __syncthreads();
      if (threadIdx.x > 0) entry = {exits[threadIdx.x - 1]};
      is_moving = __syncthreads_or(beliefs.recall(entry));
    } while (is_moving && ++recalls < RECALLS_PER_ROUND);
  } while (is_moving || __syncthreads_or(beliefs.is_stale(entry)));
  return {exits[SLICES_PER_CHUNK - 1]};
}

__device__ __forceinline__ void publish(volatile uint64_t* slot, Link link) {
  if (threadIdx.x == 0) *slot = link.packed;
}

__device__ __forceinline__ Link await(const volatile uint64_t* slot) {
  __shared__ uint64_t packed;
  __syncthreads();
  if (threadIdx.x == 0) {
    uint64_t seen;
    do seen = *slot;
    while (seen == 0);
    packed = seen;
  }
  __syncthreads();
  return {packed};
}

// `links` starts as zeros. It holds a counter, then for each chunk a first guess and a final link.
extern "C" __global__ void __launch_bounds__(SLICES_PER_CHUNK)
    locate_blocks(const Image* images, int count, const uint16_t* all_tables, uint64_t* links, Verdict* verdicts) {
  __shared__ uint4 words[(CHUNK_WORDS + LOOK_AHEAD_WORDS) / 4];
  __shared__ uint4 tables[TABLES_PER_IMAGE * TABLE_SLOTS / 8];
  __shared__ int chunk, is_readable;

  // Chunks are handed out as thread blocks start, so a chunk only ever waits for one that is running.
  if (threadIdx.x == 0) chunk = atomicAdd(reinterpret_cast<int*>(links), 1);
  __syncthreads();
  const int row = owner_of_chunk(images, count, chunk);
  const Image& image = images[row];
  Verdict& verdict = verdicts[row];
  uint64_t* const guessed_link = links + 1 + 2 * chunk;
  uint64_t* const final_link = guessed_link + 1;
  const int chunk_start = (chunk - image.first_chunk) * 32 * CHUNK_WORDS;
  const int bits_left = verdict.bit_count - chunk_start;
  if (bits_left <= 0) return;
  if (threadIdx.x == 0) is_readable = !verdict.is_refused;
  __syncthreads();
  if (!is_readable) {  // Its segments' ends may be unset.
    publish(guessed_link, Link::of({}, MOST_CHUNKS_OUT_OF_STEP, 0));
    publish(final_link, Link::of({}, MOST_CHUNKS_OUT_OF_STEP, 0));
    return;
  }

  const uint4* const bits = reinterpret_cast<const uint4*>(image.bits + chunk_start / 32);
  for (int at = threadIdx.x; at < sizeof(words) / 16; at += SLICES_PER_CHUNK) {
    words[at] = at * 128 < bits_left ? bits[at] : make_uint4(~0u, ~0u, ~0u, ~0u);
  }
  for (int at = threadIdx.x; at < sizeof(tables) / 16; at += SLICES_PER_CHUNK) {
    tables[at] = reinterpret_cast<const uint4*>(all_tables)[int64_t(row) * (sizeof(tables) / 16) + at];
  }
  const int begin = threadIdx.x * SLICE_BITS;
  const int* const ends = image.segment_ends;
  const Slice slice = {
      reinterpret_cast<const uint32_t*>(words),
      reinterpret_cast<const uint16_t*>(tables),
      ends,
      image.segments,
      image.luma_across * image.luma_down,
      image.mcu_blocks,
      chunk_start,
      begin,
      begin + SLICE_BITS,
      find_owner(chunk_start + begin, image.segments, [=](int segment) { return segment ? ends[segment - 1] : 0; }),
  };

  __syncthreads();

  Beliefs beliefs;
  beliefs.decode(slice, {});
  const State guessed_exit = settle(slice, {}, beliefs);
  publish(guessed_link, Link::of(guessed_exit, 0, 0));
  State exit = guessed_exit;
  Link previous = Link::of({}, 0, 0);
  if (chunk_start > 0) {
    // The predecessor's guess nearly always holds, so all chunks mend their starts at the same time.
    settle(slice, await(guessed_link - 2).exit(), beliefs);
    previous = await(final_link - 2);
    if (previous.chunks_out_of_step() == MOST_CHUNKS_OUT_OF_STEP) return publish(final_link, previous);
    exit = settle(slice, previous.exit(), beliefs);
  }
  int chunk_blocks;
  const int first_block = previous.blocks() + exclusive_sum(beliefs.current.blocks, chunk_blocks);
  const int out_of_step = exit.packed == guessed_exit.packed ? 0 : previous.chunks_out_of_step() + 1;
  publish(final_link, Link::of(exit, out_of_step, previous.blocks() + chunk_blocks));

  BlockRecorder recorder = {
      image.blocks, image.mcus * image.mcu_blocks, image.segment_mcus * image.mcu_blocks, first_block};
  walk(slice, beliefs.current.entry, recorder);
  if (recorder.sound_segments) atomicAdd(&verdict.sound_segments, recorder.sound_segments);
  if (recorder.is_irregular) verdict.is_refused = true;
}

// Turns DC differences into running sums, as far as the region reaches. One thread block an image and component.
extern "C" __global__ void __launch_bounds__(512) sum_dc(const Image* images, const Verdict* verdicts) {
  const Image& image = images[blockIdx.x];
  if (!is_located(image, verdicts[blockIdx.x]) || blockIdx.y >= image.plane_count) return;
  const int component = blockIdx.y, first = image.blocks_before(component);
  const int blocks = image.blocks_before(component + 1) - first;
  const int mcus = (image.mcu_top + image.mcu_rows) * image.mcus_across;
  for (int base = 0, carry = 0; base < mcus; base += blockDim.x) {
    const int mcu = base + threadIdx.x, own = mcu < mcus ? blocks : 0;
    int2* const records = image.blocks + int64_t(mcu) * image.mcu_blocks + first;
    int sum = 0, total;
    for (int block = 0; block < own; block++) sum += records[block].y;
    sum = carry + exclusive_sum(sum, total);
    for (int block = 0; block < own; block++) records[block].y = sum += records[block].y;
    carry = int16_t(carry + total);  // libjpeg keeps a coefficient's low 16 bits too.
  }
}
