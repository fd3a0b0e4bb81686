// Gets progressive scans ready for entropy decoding: builds their look-up tables, and unstuffs them.
#include "jpeg/progressive/scan.cuh"
#include "jpeg/stuffing.cuh"

constexpr int COEFFICIENT_BITS = 15;  // libjpeg drops any more, and may then take the coefficient for zero.

// One thread block for each component of a scan. The symbol that ends a band has its run's bits appended.
extern "C" __global__ void build_scan_tables(const Scan* scans) {
  const Scan& scan = scans[blockIdx.x];
  const int definition = scan.huffman[blockIdx.y];
  if (!definition) return;
  const bool is_ac = scan.first > 0;
  const int most_bits = scan.refines ? 1 : COEFFICIENT_BITS - scan.shift;
  build_table(scan.file + definition, scan.tables[blockIdx.y], [=](int length, int zeros, int size) {
    if (is_ac && size == 0 && zeros != 15) return Symbol::of(length, zeros, BLOCK_COEFFICIENTS);
    return is_ac && size > most_bits ? Symbol::invalid() : Symbol::of(length, size, zeros + 1);
  });
}

extern "C" __global__ void __launch_bounds__(CHUNK_BYTES / SPAN_BYTES)
    survey_scans(const Scan* scans, int count, int4* contents) {
  survey_chunk(scans, count, contents);
}

extern "C" __global__ void __launch_bounds__(CHUNK_BYTES / SPAN_BYTES)
    unstuff_scans(const Scan* scans, int count, const int4* contents, Verdict* unstuffed) {
  unstuff_chunk(scans, count, contents, unstuffed);
}
