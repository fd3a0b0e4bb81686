// Gathers the coefficients of each block in an image's region from all of its scans, and transforms them.
#include "jpeg/progressive/scan.cuh"
#include "jpeg/transform.cuh"

// A block's number in a scan of its component, given its place in the whole plane. Only an interleaved scan
// has the blocks that pad the last MCUs; in another they are -1.
__device__ __forceinline__ int number_in(
    const Scan& scan, const Image& image, const Plane& plane, int component, int y, int x) {
  if (scan.mcu_blocks() > 1) {
    const int mcu = y / plane.down * image.mcus_across + x / plane.across;
    return mcu * scan.mcu_blocks() + scan.blocks_before[component] + y % plane.down * plane.across + x % plane.across;
  }
  const int across = component ? image.mcus_across : (image.width + 7) / 8;
  return x < across && y * across < scan.block_count ? y * across + x : -1;
}

__device__ __forceinline__ void read_dc(const Scan& scan, int number, Block block) {
  if (scan.refines) {
    const int position = scan.segment_start(number / scan.segment_blocks) + number % scan.segment_blocks;
    block[0] |= (scan.bits[position / 32] >> (31 - position % 32) & 1) << scan.shift;
  } else {
    block[0] = scan.blocks[number] * (1 << scan.shift);
  }
}

// It goes through the band a coefficient at a time, which keeps the threads of a warp in step.
__device__ __forceinline__ void read_ac(const Scan& scan, int number, Block block) {
  const Start start = {scan.blocks[number]};
  const uint16_t* const table = scan.tables[scan.component];
  const int unit = 1 << scan.shift, last = scan.last;
  const bool refines = scan.refines;
  BitReader reader(scan.bits, start.position());
  int steps = start.is_in_run() ? BLOCK_COEFFICIENTS : 0;  // Over zeros, to where `value` belongs.
  int value = 0;
  for (int k = scan.first; k <= last; k++) {
    if (steps == 0) {
      const Symbol symbol = {__ldg(table + slot_of(reader.window))};
      steps = symbol.step(), value = symbol.value(reader.window) * unit;
      reader.skip(symbol);
    }
    if (!refines && steps == BLOCK_COEFFICIENTS) break;
    if (const int known = block[k]) {
      if (reader.window >> 31) block[k] = known + (known > 0 ? unit : -unit);
      reader.skip(Symbol::of(1, 0, 0));
    } else if (--steps == 0) {
      block[k] = value;
    }
  }
}

extern "C" __global__ void __launch_bounds__(TILE_BLOCKS)
    gather_blocks(const Image* images, int count, const Script* scripts, Verdict* verdicts) {
  const int row = owner_of_block_tile(images, count);
  const Image& image = images[row];
  if (!is_located(image, verdicts[row])) return;
  const Script& script = scripts[row];
  const auto quantisation_of = [&](int component) { return script.quantisation[component]; };
  const auto read_block = [&](const Plane& plane, int component, int y, int x, Block block) {
    y += image.mcu_top * plane.down, x += image.mcu_left * plane.across;
    for (const Scan* scan = script.scans; scan < script.scans + image.segments; scan++) {
      const int number = scan->blocks_of(component) ? number_in(*scan, image, plane, component, y, x) : -1;
      if (number < 0) continue;
      if (scan->first == 0) read_dc(*scan, number, block);
      else read_ac(*scan, number, block);
    }
  };
  transform_tile(image, verdicts[row], quantisation_of, read_block);
}
