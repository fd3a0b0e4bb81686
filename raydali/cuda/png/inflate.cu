// Decodes each image's zlib stream (RFC 1950 and 1951) to literals and notes of copies.
//
// Only a block's end tells where the next one starts, so a thread block takes an image's blocks in turn.
// Within one, the Huffman codes synchronise themselves, as in `jpeg/entropy.cu`: each thread guesses where its
// slice's first symbol starts, and then takes over its neighbour's end until nothing changes.
#include "png/huffman.cuh"
#include "png/image.cuh"

// A window of the stream has a slice for each thread. An odd number of words a slice keeps the threads of a
// warp in different banks of shared memory.
#ifndef SLICES
#define SLICES 512
#endif
#ifndef SLICE_WORDS
#define SLICE_WORDS 17
#endif
constexpr int SLICE_BITS = 32 * SLICE_WORDS;
constexpr int WINDOW_WORDS = SLICES * SLICE_WORDS + 4;  // The last copy may end 48 bits after its slice.
constexpr int HEADER_WORDS = 80;  // No code length takes more than 7 bits.
constexpr int CHECKSUM_BITS = 32;

// A stream of tiny blocks, or one that never synchronises, would take far longer than on the CPU. So a stream
// is given rounds of decoding by its size, and a block's header counts as several.
constexpr int FREE_ROUNDS = 4096, BYTES_PER_ROUND = 256, ROUNDS_PER_HEADER = 2;

enum BlockType { STORED, FIXED, DYNAMIC };
__constant__ uint8_t HEADER_ORDER[HEADER_SYMBOLS] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// One thread block a piece.
extern "C" __global__ void join(uint8_t* memory, const Image* images, int count, const Piece* pieces) {
  const Image& image = images[find_owner(int(blockIdx.x), count, [=](int at) { return images[at].first_piece; })];
  const Piece piece = pieces[blockIdx.x];
  const uint8_t* const source = memory + image.file + piece.in_file;
  uint8_t* const target = memory + image.stream + piece.in_stream;
#pragma unroll 8
  for (int at = threadIdx.x; at < piece.size; at += blockDim.x) target[at] = __ldg(source + at);
}

// What a thread block keeps in shared memory.
struct Window {
  uint32_t words[WINDOW_WORDS];
  Code codes[2];  // Of literals and lengths, and of distances.
  uint8_t lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS];
  int exits[SLICES];
  int announced;

  // The 32 bits from `at`, the first lowest.
  __device__ uint32_t peek(int at) const { return __funnelshift_r(words[at >> 5], words[(at >> 5) + 1], at); }

  // Decodes the literals and copies that start from `at` and before `stop`, for as long as `visitor` wants
  // them, and returns where they end. Each turn takes one code of either kind, so a warp does not diverge.
  template <class Visitor> __device__ __forceinline__ int walk(int at, int stop, Visitor& visitor) const {
    for (bool is_in_copy = false; at < stop || is_in_copy;) {
      const uint32_t window = peek(at);
      const Symbol symbol = codes[is_in_copy].decode(window);
      at += symbol.bits(), is_in_copy = symbol.kind() == LENGTH;
      if (!visitor.take(symbol.kind(), symbol.value(window), at)) break;
    }
    return at;
  }
};

// Counts a slice's bytes, up to the block's end. It walks on after that, since a wrong guess may see false ends.
struct Counter {
  int bytes = 0, block_end = 0;

  __device__ bool take(Kind kind, int value, int next_bit) {
    if (!block_end) {
      bytes += kind == LENGTH ? SHORTEST_COPY + value : kind == LITERAL;
      if (kind >= END_OF_BLOCK) block_end = next_bit;
    }
    return true;
  }
};

// Writes literals, and notes each copy in its own first bytes.
struct Writer {
  uint8_t* lines;
  uint32_t* marks;
  int at, length = 0;
  bool is_irregular = false;

  __device__ bool take(Kind kind, int value, int) {
    if (kind >= END_OF_BLOCK) {
      is_irregular |= kind == INVALID;
      return false;
    }
    lines[at + (kind == DISTANCE)] = value;
    if (kind == DISTANCE) {
      lines[at + 2] = value >> 8;
      atomicOr(marks + (at >> 5), 1u << (at & 31));
      is_irregular |= value >= at;
    }
    at += kind == DISTANCE ? length : kind == LITERAL;
    length = SHORTEST_COPY + value;
    return true;
  }
};

// The first thread of the block for which `holds`, or SLICES. A barrier must lie between two calls.
__device__ __forceinline__ int first_thread_where(bool holds) {
  __shared__ uint32_t ballots[SLICES / 32];
  const int lane = threadIdx.x % 32;
  const uint32_t own = __ballot_sync(ALL_LANES, holds);
  if (lane == 0) ballots[threadIdx.x / 32] = own;
  __syncthreads();
  const int warp = __ffs(__ballot_sync(ALL_LANES, lane < SLICES / 32 && ballots[lane])) - 1;
  return warp < 0 ? SLICES : 32 * warp + __ffs(ballots[warp]) - 1;
}

// All threads of the block have the same members, call the methods together and get the same results.
// A method that returns false has found the stream irregular.
class Inflater {
 public:
  __device__ Inflater(uint8_t* memory, const Image& image, Window& window)
      : window_(window), stream_(memory + image.stream), lines_(memory + image.lines),
        marks_(reinterpret_cast<uint32_t*>(memory + image.marks)), stream_bits_(8 * image.stream_bytes),
        size_(image.inflated_bytes()), rounds_left_(FREE_ROUNDS + image.stream_bytes / BYTES_PER_ROUND) {}

  __device__ bool run(uint32_t& checksum) {
    for (int at = threadIdx.x; at < (size_ + 31) / 32; at += SLICES) marks_[at] = 0;
    load(HEADER_WORDS);
    const int method = take(8), flags = take(8);
    const bool needs_dictionary = flags & 32;
    if (method % 16 != 8 || method / 16 > 7 || needs_dictionary || (256 * method + flags) % 31) return false;
    for (bool is_last = false; !is_last;) {
      load(HEADER_WORDS);
      is_last = take(1);
      const int type = take(2);
      if (type == STORED ? !copy_stored() : !(read_codes(type) && decode_block())) return false;
      if (!may_go_on(ROUNDS_PER_HEADER)) return false;
    }
    const uint8_t* const last = stream_ + (position_ + 7) / 8;
    checksum = uint32_t(last[0]) << 24 | last[1] << 16 | last[2] << 8 | last[3];
    return produced_ == size_;
  }

 private:
  __device__ bool may_go_on(int rounds_spent) {
    rounds_left_ -= rounds_spent;
    return rounds_left_ >= 0 && position_ + CHECKSUM_BITS <= stream_bits_;
  }

  // Moves the window to the current position. Zeros follow the stream's last word.
  __device__ void load(int words) {
    origin_ = position_ & -32;
    const uint32_t* const source = reinterpret_cast<const uint32_t*>(stream_) + origin_ / 32;
    __syncthreads();
#pragma unroll 6
    for (int at = threadIdx.x; at < words; at += SLICES) {
      window_.words[at] = origin_ + 32 * at < stream_bits_ ? __ldg(source + at) : 0;
    }
    __syncthreads();
  }

  __device__ int take(int bits) {
    const uint32_t window = window_.peek(position_ - origin_);
    position_ += bits;
    return window & ~(~0u << bits);
  }

  // Gives all threads the `value` of one. A barrier must lie between two calls.
  __device__ int announce(int thread, int value) {
    if (threadIdx.x == thread) window_.announced = value;
    __syncthreads();
    return window_.announced;
  }

  __device__ bool copy_stored() {
    position_ = (position_ + 7) & -8;
    const int count = take(16), complement = take(16);
    const uint8_t* const source = stream_ + position_ / 8;
    position_ += 8 * count;
    if ((count ^ complement) != 0xFFFF || position_ > stream_bits_ || count > size_ - produced_) return false;
#pragma unroll 8
    for (int at = threadIdx.x; at < count; at += SLICES) lines_[produced_ + at] = __ldg(source + at);
    produced_ += count;
    return true;
  }

  __device__ bool read_codes(int type) {
    int literals = LITERAL_SYMBOLS, distances = DISTANCE_SYMBOLS;
    if (type == FIXED) {
      for (int at = threadIdx.x; at < literals + distances; at += SLICES) {
        window_.lengths[at] = at < 144 ? 8 : at < 256 ? 9 : at < 280 ? 7 : at < literals ? 8 : 5;
      }
      __syncthreads();
    } else {
      literals = 257 + take(5), distances = 1 + take(5);
      if (type != DYNAMIC || literals > 286 || distances > 30 || !read_lengths(literals + distances)) return false;
    }
    const int warp = threadIdx.x / 32;
    bool is_code = true;
    if (warp == 0) is_code = window_.codes[0].define<literal_or_length>(window_.lengths, literals);
    if (warp == 1) is_code = window_.codes[1].define<distance>(window_.lengths + literals, distances);
    if (!__syncthreads_and(is_code)) return false;
    for (Code& code : window_.codes) code.tabulate();
    return true;
  }

  // A dynamic block's code lengths have a Huffman code of their own.
  __device__ bool read_lengths(int count) {
    const int given = 4 + take(4), thread = threadIdx.x;
    if (thread < HEADER_SYMBOLS) {
      window_.lengths[HEADER_ORDER[thread]] = thread < given ? window_.peek(position_ - origin_ + 3 * thread) & 7 : 0;
    }
    position_ += 3 * given;
    __syncthreads();
    Code& code = window_.codes[0];
    if (!__syncthreads_and(thread >= 32 || code.define<code_length>(window_.lengths, HEADER_SYMBOLS))) return false;
    code.tabulate();
    __syncthreads();
    const int end = announce(0, thread == 0 ? expand_lengths(code, count) : 0);
    position_ = origin_ + end;
    return end != 0;
  }

  // One thread calls this. It returns where in the window the lengths end, or 0.
  __device__ int expand_lengths(const Code& code, int count) {
    int at = position_ - origin_;
    for (int done = 0, length = 0; done < count;) {
      const uint32_t window = window_.peek(at);
      const Symbol symbol = code.decode(window);
      at += symbol.bits();
      if (symbol.kind() == LITERAL) {
        window_.lengths[done++] = length = symbol.value(window);
        continue;
      }
      const int stop = done + symbol.value(window);
      if (symbol.kind() == INVALID || (symbol.kind() == REPEAT && done == 0) || stop > count) return 0;
      if (symbol.kind() == ZEROS) length = 0;
      while (done < stop) window_.lengths[done++] = length;
    }
    return at;
  }

  __device__ bool decode_block() {
    for (bool has_ended = false; !has_ended;) {
      load(WINDOW_WORDS);
      if (!decode_window(has_ended)) return false;
    }
    return true;
  }

  __device__ bool decode_window(bool& has_ended) {
    const int slice = threadIdx.x, stop = min((slice + 1) * SLICE_BITS, stream_bits_ - origin_);
    int entry = slice ? slice * SLICE_BITS : position_ - origin_, last;
    Counter counter;
    // After n rounds the first n slices are right. Those after the block's end do not matter.
    for (bool is_stale = true;;) {
      if (!may_go_on(1)) return false;
      if (is_stale) window_.exits[slice] = window_.walk(entry, stop, counter = {});
      __syncthreads();
      is_stale = slice && window_.exits[slice - 1] != entry;
      if (is_stale) entry = window_.exits[slice - 1];
      last = min(first_thread_where(is_stale || counter.block_end), SLICES - 1);
      if (!__syncthreads_or(slice == last && is_stale)) break;
    }
    int bytes;
    Writer writer = {lines_, marks_, produced_ + exclusive_sum(slice <= last ? counter.bytes : 0, bytes)};
    if (bytes > size_ - produced_) return false;
    const int end = announce(last, counter.block_end);
    has_ended = end != 0;
    position_ = origin_ + (has_ended ? end : window_.exits[last]), produced_ += bytes;
    if (slice <= last) window_.walk(entry, stop, writer);
    return !__syncthreads_or(writer.is_irregular);
  }

  Window& window_;
  const uint8_t* const stream_;
  uint8_t* const lines_;
  uint32_t* const marks_;
  const int stream_bits_, size_;
  int rounds_left_;
  int position_ = 0, origin_ = 0;  // The next bit of the stream, and the window's first.
  int produced_ = 0;
};

// One thread block an image.
extern "C" __global__ void __launch_bounds__(SLICES, 1024 / SLICES)
    inflate(uint8_t* memory, const Image* images, Verdict* verdicts) {
  __shared__ Window window;
  uint32_t checksum = 0;
  const bool is_sound = Inflater(memory, images[blockIdx.x], window).run(checksum);
  if (threadIdx.x == 0) verdicts[blockIdx.x] = {!is_sound, checksum};
}
