// Gets a batch ready for entropy decoding: builds its look-up tables, and unstuffs its scans.
#include "jpeg/huffman.cuh"
#include "jpeg/stuffing.cuh"

// One thread block a table.
extern "C" __global__ void build_tables(const Image* images, uint16_t* tables) {
  const Image& image = images[blockIdx.x / TABLES_PER_IMAGE];
  const uint8_t* definition = image.file + image.huffman[blockIdx.x % TABLES_PER_IMAGE];
  const bool is_ac = blockIdx.x % 2;
  build_table(definition, tables + int64_t(blockIdx.x) * TABLE_SLOTS, [=](int length, int zeros, int size) {
    const bool ends_block = is_ac && size == 0 && zeros != 15;
    return Symbol::of(length, size, ends_block ? BLOCK_COEFFICIENTS : zeros + 1);
  });
}

extern "C" __global__ void __launch_bounds__(CHUNK_BYTES / SPAN_BYTES)
    survey(const Image* images, int count, int4* contents) {
  survey_chunk(images, count, contents);
}

extern "C" __global__ void __launch_bounds__(CHUNK_BYTES / SPAN_BYTES)
    unstuff(const Image* images, int count, const int4* contents, Verdict* verdicts) {
  unstuff_chunk(images, count, contents, verdicts);
}
