// One pass of a reduction. Each thread folds up to FOLD elements, so the order of the additions depends on
// the sample's shape alone.
#include "rows.cuh"

#ifndef IN
#define IN uint8_t
#endif
#ifndef OUT
#define OUT double
#endif
#ifndef FOLD
#define FOLD 64
#endif

enum Reduction { SUM, MIN, MAX };

// A row of `table` holds the number of results, the elements behind each, the starts in `in` and in `out`,
// and then the shape and the strides, with the `kept` axes first.
extern "C" __global__ void fold(const IN* in, const int64_t* table, int rank, int kept, int reduction,
                                OUT neutral, int blocks_per_row, OUT* out) {
  const RowShare share(blocks_per_row);
  const int64_t* entry = table + share.row * (4 + 2 * rank);
  const int64_t *shape = entry + 4, *strides = shape + rank;
  const int64_t results = entry[0], count = entry[1], partials = count ? (count + FOLD - 1) / FOLD : 1;
  for (int64_t at = share.first; at < results * partials; at += share.step) {
    const IN* first = in + entry[2] + strided(at / partials, shape, strides, kept);
    OUT total = neutral;
    for (int64_t item = at % partials; item < count; item += partials) {
      const IN element = first[strided(item, shape + kept, strides + kept, rank - kept)];
      OUT value;
      if constexpr (is_floating<IN>) value = saturate<OUT>(element);
      else value = OUT(element);
      if (reduction == SUM) total += value;
      else if (reduction == MIN ? value < total : value > total) total = value;
    }
    out[entry[3] + at] = total;
  }
}
