// Copies scans without the zero that is stuffed after every 0xFF and without their restart markers.
// A `Stream` is the record that describes one: a baseline `Image`, or a `Scan` of a progressive one.
#pragma once
#include "jpeg/image.cuh"

constexpr int SPAN_BYTES = 32;  // Of a chunk, for each thread.
constexpr int PADDING_BYTES = 16;
constexpr int FIRST_RESTART = 0xD0;

// One thread's bytes of a scan. The masks have a bit for each, and stop at the scan's closing marker.
struct Span {
  int start;  // In the file. Spans are aligned in memory, so the first may start before the scan.
  uint32_t words[SPAN_BYTES / 4];
  uint32_t data, restarts;
  int closing_marker;  // Where in the file the chunk's first other marker is, or `stream.end`.

  __device__ uint8_t byte(int at) const { return words[at / 4] >> 8 * (at % 4); }
};

__device__ __forceinline__ uint32_t lowest_bits(int count) {
  return count >= 32 ? ~0u : (1u << max(count, 0)) - 1;
}

// All threads of the block call this together.
template <class Stream> __device__ __forceinline__ Span read_span(const Stream& stream, int chunk) {
  __shared__ int closing_marker;
  if (threadIdx.x == 0) closing_marker = stream.end;
  __syncthreads();

  Span span = {};
  const int misalignment = uint64_t(stream.file + stream.scan) % 16;
  span.start = stream.scan - misalignment + chunk * CHUNK_BYTES + threadIdx.x * SPAN_BYTES;
  if (span.start < stream.end) {
    const uint8_t* source = stream.file + span.start;  // The host pads the files' buffer for these loads.
    const uint4 first = reinterpret_cast<const uint4*>(source)[0];
    const uint4 second = reinterpret_cast<const uint4*>(source)[1];
    span.words[0] = first.x, span.words[1] = first.y, span.words[2] = first.z, span.words[3] = first.w;
    span.words[4] = second.x, span.words[5] = second.y, span.words[6] = second.z, span.words[7] = second.w;
    uint32_t escapes = 0;
#pragma unroll
    for (int at = 0; at < SPAN_BYTES; at++) escapes |= uint32_t(span.byte(at) == 0xFF) << at;
    const uint32_t inside = lowest_bits(stream.end - span.start) & ~lowest_bits(stream.scan - span.start);
    escapes &= inside;
    span.data = inside & ~(escapes << 1 | (span.start > stream.scan && source[-1] == 0xFF));
    for (; escapes; escapes &= escapes - 1) {
      const int at = __ffs(escapes) - 1;
      const int code = span.start + at + 1 < stream.end ? source[at + 1] : 0xFF;
      if (code == 0) continue;
      span.data &= ~(1u << at);
      if (code / 8 == FIRST_RESTART / 8) span.restarts |= 1u << at;
      else atomicMin(&closing_marker, span.start + at);
    }
  }
  __syncthreads();
  span.closing_marker = closing_marker;
  const uint32_t before_close = lowest_bits(span.closing_marker - span.start);
  span.data &= before_close, span.restarts &= before_close;
  return span;
}

// Counts what each chunk holds: x its data bytes, y its restart markers, z whether the scan closes in it.
template <class Stream> __device__ __forceinline__ void survey_chunk(const Stream* streams, int count, int4* contents) {
  const Stream& stream = streams[owner_of_chunk(streams, count, blockIdx.x)];
  const Span span = read_span(stream, blockIdx.x - stream.first_chunk);
  int both;
  exclusive_sum(__popc(span.data) | __popc(span.restarts) << 16, both);
  if (threadIdx.x == 0) {
    contents[blockIdx.x] = make_int4(both & 0xFFFF, both >> 16, span.closing_marker < stream.end, 0);
  }
}

// There is a verdict for each stream.
template <class Stream>
__device__ __forceinline__ void unstuff_chunk(const Stream* streams, int count, const int4* contents, Verdict* verdicts) {
  __shared__ uint8_t packed[CHUNK_BYTES];
  __shared__ int earlier_bytes, earlier_restarts;
  const int row = owner_of_chunk(streams, count, blockIdx.x);
  const Stream& stream = streams[row];
  if (threadIdx.x == 0) earlier_bytes = earlier_restarts = 0;
  __syncthreads();
  bool has_closed = false;
  for (int chunk = stream.first_chunk + threadIdx.x; chunk < blockIdx.x; chunk += blockDim.x) {
    atomicAdd(&earlier_bytes, contents[chunk].x);
    atomicAdd(&earlier_restarts, contents[chunk].y);
    has_closed |= contents[chunk].z;
  }
  if (__syncthreads_or(has_closed)) return;

  const Span span = read_span(stream, blockIdx.x - stream.first_chunk);
  int in_chunk;
  const int before = exclusive_sum(__popc(span.data) | __popc(span.restarts) << 16, in_chunk);
  int to = before & 0xFFFF, segment = earlier_restarts + (before >> 16);
  for (uint32_t restarts = span.restarts; restarts; restarts &= restarts - 1, segment++) {
    const int at = __ffs(restarts) - 1;
    if (segment < stream.segments - 1 && stream.file[span.start + at + 1] == FIRST_RESTART + segment % 8) {
      stream.segment_ends[segment] = 8 * (earlier_bytes + to + __popc(span.data & lowest_bits(at)));
    } else {
      verdicts[row].is_refused = true;
    }
  }
#pragma unroll
  for (int at = 0; at < SPAN_BYTES; at++) {
    if (span.data >> at & 1) packed[to++] = span.byte(at);
  }
  __syncthreads();

  const bool closes = span.closing_marker < stream.end;
  const int bytes = in_chunk & 0xFFFF;
  uint8_t* const bits = reinterpret_cast<uint8_t*>(stream.bits);
  for (int at = threadIdx.x; at < bytes + (closes ? PADDING_BYTES : 0); at += blockDim.x) {
    bits[(earlier_bytes + at) ^ 3] = at < bytes ? packed[at] : 0xFF;
  }
  if (closes && threadIdx.x == 0) {
    const bool is_whole = span.closing_marker + 1 < stream.end &&
                          Stream::may_end_with(stream.file[span.closing_marker + 1]) &&
                          earlier_restarts + (in_chunk >> 16) == stream.segments - 1;
    if (is_whole) verdicts[row].bit_count = stream.segment_ends[stream.segments - 1] = 8 * (earlier_bytes + bytes);
  }
}
