// Finds where every 8x8 block starts in every scan of a batch, with one warp to a scan.
//
// A refinement scan has a bit for each coefficient that earlier scans have made non-zero. So it can be read
// only from its start, by a decoder that knows which block it is in. All the scans of an image run at once,
// each trailing those that it refines, and the longest sets the time. The lanes of a warp therefore take the
// same steps from symbol to symbol, and share out among them whatever can be worked out beforehand.
#include "jpeg/progressive/scan.cuh"

constexpr int LANES = 32;
constexpr int WINDOW_BITS = 512;
constexpr int LONGEST_STRIDE = 96;  // Covers a symbol, and a correction bit for each coefficient that it passes.
constexpr int POLL_NANOSECONDS = 500;

// What it takes to pass over an AC symbol.
struct Token {
  // Steps that leave any band.
  static constexpr int END_OF_BAND = BLOCK_COEFFICIENTS, INVALID = END_OF_BAND + 1, END_OF_WINDOW = END_OF_BAND + 2;

  uint32_t packed;

  static __device__ Token of(int bits, int step, int count) { return {uint32_t(bits | count << 8 | step << 24)}; }
  // Given the 32 bits that start with the symbol.
  static __device__ Token of(Symbol symbol, uint32_t window) {
    const int range = 1 << symbol.magnitude_bits(), run = range + ((window >> (32 - symbol.bits())) & (range - 1));
    return of(symbol.bits(), symbol.is_invalid() ? INVALID : symbol.step(), symbol.ends_block() ? run : range > 1);
  }

  __device__ int bits() const { return packed & 0xFF; }
  __device__ int step() const { return packed >> 24; }  // Counted in coefficients that are still zero.
  // The coefficients that it makes non-zero, or the blocks whose bands it ends.
  __device__ int count() const { return packed >> 8 & 0xFFFF; }
};

// The token that would start at each bit of a window on the scan. Most are never used, but the way from one
// symbol to the next is then a single look-up. All lanes call its functions together.
class Tokens {
 public:
  __device__ Tokens(const Scan& scan, int bit_count, Token* window)
      : words_(scan.bits), table_(scan.tables[scan.component]), last_word_(bit_count / 32), window_(window) {
    for (int at = WINDOW_BITS + threadIdx.x; at < WINDOW_BITS + LONGEST_STRIDE; at += LANES) {
      window_[at] = Token::of(0, Token::END_OF_WINDOW, 0);
    }
  }

  // Moves the window on, if `position` has left it.
  __device__ void reach(int position) {
    if (position - origin_ < WINDOW_BITS) return;
    origin_ = position & -32;
    const auto word = [&](int at) { return __ldg(words_ + min(origin_ / 32 + at, last_word_)); };
    __syncwarp();
#pragma unroll 8
    for (int at = 0; at < WINDOW_BITS / LANES; at++) {
      const uint32_t bits = __funnelshift_l(word(at + 1), word(at), threadIdx.x);
      window_[at * LANES + threadIdx.x] = Token::of({__ldg(table_ + slot_of(bits))}, bits);
    }
    __syncwarp();
  }

  // For a position at most LONGEST_STRIDE past one that the window holds.
  __device__ Token operator[](int position) const { return window_[position - origin_]; }

 private:
  const uint32_t* words_;
  const uint16_t* table_;
  int last_word_, origin_ = -WINDOW_BITS;
  Token* window_;
};

// Whether a segment's last block ends in its last byte. libjpeg complains of anything else.
__device__ __forceinline__ bool fills_segment(int position, int segment_end) {
  return position <= segment_end && position > segment_end - 8;
}

// A walk through an AC scan, which decodes no value.
template <bool REFINES> struct Walk {
  Tokens tokens;
  int first, last;
  int position = 0;
  int run = 0;  // The blocks to come that the last end-of-band symbol covers.
  bool is_sound = true;

  // Passes over a block that is in no run, and returns the coefficients that it makes non-zero. Those that are
  // `known` to be so have a correction bit each, of which `passed[n]` come before the n-th of the others.
  __device__ uint64_t pass_block(uint64_t known, const uint8_t* passed) {
    const int corrections = __popcll(known), zeros = last - first + 1 - corrections;
    const int closing_step = zeros + int(known >> last);  // After the last zero, corrections need a symbol too.
    uint64_t gained = 0;
    int steps = 0, corrected = 0;  // `position` leaves out the correction bits until the block ends.
    Token token;
    do {
      tokens.reach(position + corrected);
      while (token = tokens[position + corrected], steps + token.step() < closing_step) {
        steps += token.step(), position += token.bits();
        if (REFINES) corrected = passed[steps];
        gained |= uint64_t(token.count()) << (first - 1 + steps + corrected);
      }
    } while (token.step() == Token::END_OF_WINDOW);
    position += token.bits() + corrections;
    if (token.step() == Token::END_OF_BAND) {
      run = token.count() - 1;
      return gained;
    }
    is_sound &= steps + token.step() == zeros;
    return gained | uint64_t(token.count()) << last;
  }
};

// Waits until the scans that this one refines have passed a block, and returns what they have made non-zero.
__device__ __forceinline__ uint64_t await_history(const Scan& scan, int block) {
  uint64_t nonzero = 0;
  for (uint64_t refined = scan.refined; refined; refined &= refined - 1) {
    const volatile uint64_t* const slot = (&scan - __ffsll(refined))->histories + block;
    uint64_t seen;
    while ((seen = *slot) == 0) __nanosleep(POLL_NANOSECONDS);
    nonzero |= seen;
  }
  return nonzero & (~0ull << scan.first) & (~0ull >> (63 - scan.last));
}

__device__ __forceinline__ void publish_history(const Scan& scan, int block, uint64_t nonzero) {
  if (scan.shift > 0) static_cast<volatile uint64_t*>(scan.histories)[block] = History::of(nonzero).packed;
}

// Takes an AC scan's blocks a warp's worth at a time, with a lane to prepare and record each.
// However it ends, it publishes every block's history, so that no scan is left waiting.
template <bool REFINES>
__device__ __forceinline__ bool locate_ac(const Scan& scan, int bit_count, Token* window) {
  __shared__ uint8_t passed[LANES][BLOCK_COEFFICIENTS + 4];  // The rows start in different banks.
  const int lane = threadIdx.x, block_count = scan.block_count, segment_blocks = scan.segment_blocks;
  Walk<REFINES> walk = {Tokens(scan, bit_count, window), scan.first, scan.last};
  walk.is_sound = bit_count > 0;
  int base = 0, segment = 0, next_restart = segment_blocks;
  for (; base < block_count && walk.is_sound; base += LANES) {
    const int blocks = min(block_count - base, LANES);
    const uint64_t own_known = REFINES && lane < blocks ? await_history(scan, base + lane) : 0;
    if (REFINES) {
      __syncwarp();
      for (int k = walk.first, zeros = 0; k <= walk.last; k++) {
        if (!(own_known >> k & 1)) zeros++, passed[lane][zeros] = k - walk.first + 1 - zeros;
      }
      __syncwarp();
    }
    Start own_start = {};
    uint64_t own_gain = 0;
    for (int block = 0; block < blocks; block++) {
      const uint64_t known = REFINES ? __shfl_sync(ALL_LANES, own_known, block) : 0;
      const Start start = Start::of(walk.position, walk.run > 0);
      uint64_t gain = 0;
      if (walk.run > 0) walk.run--, walk.position += __popcll(known);
      else gain = walk.pass_block(known, passed[block]);
      if (lane == block) own_start = start, own_gain = gain;
      if (base + block + 1 == next_restart) {
        const int segment_end = scan.segment_ends[segment++];
        walk.is_sound &= fills_segment(walk.position, segment_end);
        walk.position = max(walk.position, segment_end), walk.run = 0;
        next_restart = min(next_restart + segment_blocks, block_count);
      }
    }
    walk.is_sound &= walk.position <= bit_count;
    if (lane < blocks) {
      scan.blocks[base + lane] = own_start.packed;
      publish_history(scan, base + lane, own_known | own_gain);
    }
  }
  for (int block = base + lane; block < block_count; block += LANES) publish_history(scan, block, 0);
  return walk.is_sound;
}

// Records the values of a segment of a first DC scan. Returns the position after them, or -1.
__device__ __forceinline__ int read_dc_values(const Scan& scan, int segment, int* values, int count) {
  const int segment_end = scan.segment_ends[segment];
  const int mcu_blocks[3] = {scan.blocks_of(0), scan.blocks_of(1), scan.blocks_of(2)};
  const uint16_t* const tables[3] = {scan.tables[0], scan.tables[1], scan.tables[2]};
  BitReader reader(scan.bits, scan.segment_start(segment));
  int predictions[3] = {};
  for (int block = 0; block < count;) {
#pragma unroll
    for (int component = 0; component < 3; component++) {
#pragma unroll 1
      for (int left = mcu_blocks[component]; left > 0; left--) {
        const uint32_t window = reader.window;
        const Symbol symbol = {__ldg(tables[component] + slot_of(window))};
        reader.skip(symbol);
        const int value = values[block++] = predictions[component] += symbol.value(window);
        // libjpeg fails on a sum that overflows, and no sound file comes near that.
        if (symbol.is_invalid() || reader.position > segment_end || value != int16_t(value)) return -1;
      }
    }
  }
  return reader.position;
}

// A lane takes a segment. A refinement has one bit a block, so only its length needs checking.
__device__ __forceinline__ bool locate_dc(const Scan& scan, int bit_count) {
  bool is_sound = bit_count > 0;
  for (int segment = threadIdx.x; segment < scan.segments && is_sound; segment += LANES) {
    const int first = segment * scan.segment_blocks, count = min(scan.segment_blocks, scan.block_count - first);
    const int position = scan.refines ? scan.segment_start(segment) + count
                                      : read_dc_values(scan, segment, scan.blocks + first, count);
    is_sound = position >= 0 && fills_segment(position, scan.segment_ends[segment]);
  }
  return __all_sync(ALL_LANES, is_sound);
}

// A thread block is one warp. `next_scan` and the scans' histories start as zeros.
extern "C" __global__ void __launch_bounds__(LANES)
    locate_scan_blocks(const Scan* __restrict__ scans, const Verdict* unstuffed, int* next_scan) {
  __shared__ Token window[WINDOW_BITS + LONGEST_STRIDE];
  // Scans are handed out as warps start, so a scan only ever waits for one that is running or done.
  const int number = __shfl_sync(ALL_LANES, threadIdx.x == 0 ? atomicAdd(next_scan, 1) : 0, 0);
  const Scan& scan = scans[number];
  const int bit_count = unstuffed[number].is_refused ? 0 : unstuffed[number].bit_count;  // 0: ends may be unset.
  const bool is_sound = scan.first == 0 ? locate_dc(scan, bit_count)
                        : scan.refines  ? locate_ac<true>(scan, bit_count, window)
                                        : locate_ac<false>(scan, bit_count, window);
  if (is_sound && threadIdx.x == 0) atomicAdd(&scan.verdict->sound_segments, 1);
}
