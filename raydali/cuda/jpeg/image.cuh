// What the host tells the kernels about each image, and what they find out. `layout.py` mirrors both.
#pragma once
#include "decoding.cuh"

// A scan is cut into chunks, one a thread block, and a chunk into slices, one a thread. An odd number of
// words a slice keeps the threads of a warp in different banks of shared memory.
#ifndef SLICES_PER_CHUNK
#define SLICES_PER_CHUNK 256
#endif
#ifndef SLICE_WORDS
#define SLICE_WORDS 29
#endif
constexpr int CHUNK_WORDS = SLICES_PER_CHUNK * SLICE_WORDS;
constexpr int CHUNK_BYTES = 4 * CHUNK_WORDS;
constexpr int END_OF_IMAGE = 0xD9;

struct Image {
  // Addresses in device memory.
  const uint8_t* file;
  uint32_t* bits;     // The scan without its stuffing and markers, as big-endian words.
  int* segment_ends;  // The bit at which each restart interval ends.
  int2* blocks;       // For every 8x8 block in scan order: its first AC bit, and its DC value.
  uint8_t* planes;    // The region's samples, one component after another.
  uint8_t* pixels;    // The upright region: four bytes a pixel, or one for GRAY.
  // Offsets into the file.
  int scan, end;
  int quantisation[3];
  int huffman[4];  // Luma DC and AC, then chroma DC and AC.
  // The frame, as stored.
  int height, width, orientation;
  int luma_across, luma_down, mcu_blocks, mcus_across, mcus;
  int segments, segment_mcus;  // A progressive image's segments are its scans.
  // What is wanted of it.
  int colour, plane_count;
  int top, left, rows, columns;                  // Upright pixels.
  int mcu_top, mcu_left, mcu_rows, mcu_columns;  // The stored MCUs that those depend on.
  // This image's first thread block in each grid.
  int first_chunk, first_block_tile, first_pixel_tile;

  // The blocks of an MCU that come before this component's.
  __device__ int blocks_before(int component) const {
    return component ? luma_across * luma_down + component - 1 : 0;
  }
  static __device__ bool may_end_with(int marker) { return marker == END_OF_IMAGE; }
};

struct Verdict {
  int bit_count;       // 0 until the end of the scan is found.
  int sound_segments;  // Those that held exactly their number of blocks.
  int is_refused;      // Something is irregular, so the CPU must decide.
  int unused;
};

// Whether the entropy decoder has found every block, so that their records can be trusted.
__device__ __forceinline__ bool is_located(const Image& image, const Verdict& verdict) {
  return verdict.sound_segments == image.segments;
}

template <class Stream> __device__ __forceinline__ int owner_of_chunk(const Stream* streams, int count, int chunk) {
  return find_owner(chunk, count, [=](int row) { return streams[row].first_chunk; });
}
