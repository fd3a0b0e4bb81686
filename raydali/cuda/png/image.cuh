// What the host tells the kernels about each image, and what they find out. `layout.py` mirrors it all.
#pragma once
#include "decoding.cuh"

enum ColourType { GREY = 0, TRUE_COLOUR = 2, INDEXED = 3, GREY_ALPHA = 4, TRUE_COLOUR_ALPHA = 6 };

constexpr int SPAN_BYTES = 16;  // What a thread loads or stores at once.

struct Image {
  // Offsets into the working memory. Each kernel reads the result of the one before it.
  int file;
  int stream;  // The contents of the IDAT chunks, end to end.
  int lines;   // The inflated stream: each row's filter, and then its filtered bytes.
  int marks;   // A bit for each byte of the lines, which is set where a copy starts.
  int rows;    // The unfiltered bytes that the region depends on: `kept_rows` of `kept_spans` each.
  int pixels;  // The upright region: four bytes a pixel, or one value where it has one channel.
  // The frame, as stored.
  int stream_bytes, height, width, line_bytes, depth, colour_type, samples, orientation;
  // What is wanted of it.
  int colour, channels;
  int top, left, region_rows, region_columns;  // Upright pixels.
  int kept_rows, kept_spans;
  // This image's first thread block in each grid.
  int first_piece, first_tile;
  uint8_t palette[256][3];

  __device__ int inflated_bytes() const { return height * line_bytes; }
};

// Part or all of an IDAT chunk's content.
struct Piece {
  int in_file, in_stream, size;
};

struct Verdict {
  int is_refused;     // Something is irregular, so the CPU must decide.
  uint32_t checksum;  // The Adler-32 that the stream ends with.
};

// The notes that `inflate` leaves in a copy's first three bytes, for `resolve`: the length less this, in one
// byte, and the distance less one, in two.
constexpr int SHORTEST_COPY = 3, LONGEST_COPY = 258;
