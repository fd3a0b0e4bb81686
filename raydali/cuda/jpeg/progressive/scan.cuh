// What the host tells the kernels about a progressive image, beyond its `Image`. `layout.py` mirrors it.
#pragma once
#include "jpeg/huffman.cuh"
#include "jpeg/image.cuh"

// The host has checked that an image's scans give every bit of every coefficient once, and in order.
struct Scan {
  // Addresses in device memory.
  const uint8_t* file;
  uint32_t* bits;       // The scan without its stuffing and markers, as big-endian words.
  int* segment_ends;    // The bit at which each restart interval ends.
  int* blocks;          // For every block in scan order: an AC scan's `Start`, or a first DC scan's value.
  uint64_t* histories;  // For every block of an AC scan that is refined later: its `History`.
  uint16_t* tables[3];  // By component.
  Verdict* verdict;     // The image's.
  uint64_t refined;     // Bit n is set if it refines coefficients that the scan n + 1 places before it left.
  // Offsets into the file.
  int scan, end;
  int huffman[3];  // By component, and 0 where no table is used.
  // It gives the coefficients from `first` to `last` without their `shift` low bits. If it `refines` them,
  // it gives only the lowest of the other bits.
  int first, last, shift, refines;
  int component;         // The first that it holds. Only a DC scan can have more.
  int blocks_before[4];  // The blocks of its MCU that come before each component's, and then all of them.
  int block_count, segments, segment_blocks;
  int first_chunk;

  __device__ int blocks_of(int which) const { return blocks_before[which + 1] - blocks_before[which]; }
  __device__ int mcu_blocks() const { return blocks_before[3]; }
  __device__ int segment_start(int segment) const { return segment ? segment_ends[segment - 1] : 0; }
  static __device__ bool may_end_with(int) { return true; }  // The host has read on from there.
};

struct Script {
  const Scan* scans;  // As many as the image has `segments`.
  // By component, as the file has them, which is overwritten before these are needed.
  uint8_t quantisation[3][136];
};

// Where a block's bits start in an AC scan, and whether an earlier block's end-of-band run covers it.
struct Start {
  int packed;

  static __device__ Start of(int position, bool is_in_run) { return {2 * position + is_in_run}; }
  __device__ int position() const { return packed >> 1; }
  __device__ bool is_in_run() const { return packed & 1; }
};

// Which coefficients of a block's band are not zero after a scan. It is one word, so it passes between scans
// with no fence. The DC coefficient's bit is always set; zero means "not yet".
struct History {
  uint64_t packed;

  static __device__ History of(uint64_t nonzero) { return {nonzero | 1}; }
};
