// Finds where a signal is loud, as `cpu.audio.silence` does. One block a signal, and one thread a stretch.
#include "common.cuh"

extern "C" __global__ void loud_regions(const float* __restrict__ in, const int64_t* offsets,
                                        const double* ratios, const double* references, int64_t longest,
                                        float* scratch, int* starts, int* lengths) {
  __shared__ int peak_bits, first, last;  // Floats that are not negative have the order of their bits.
  const int row = blockIdx.x;
  const int64_t length = offsets[row + 1] - offsets[row], window = clamp<int64_t>(length, 1, longest);
  const float* signal = in + offsets[row];
  float* energies = scratch + offsets[row];
  if (threadIdx.x == 0) peak_bits = 0, first = length, last = -1;
  __syncthreads();

  // A float's square is exact as a double, so it does not matter whether it is fused with the sum.
  float peak = 0.f;
  for (int64_t start = threadIdx.x * window; start < length; start += blockDim.x * window) {
    double energy = 0;
    for (int64_t i = start + window - 1; i >= start; i--) {
      if (i < length) energies[i] = float(energy);
      if (start) energy += double(signal[i - window]) * double(signal[i - window]);
    }
    energy = 0;
    for (int64_t i = start; i < start + window && i < length; i++) {
      energy += double(signal[i]) * double(signal[i]);
      energies[i] += float(energy);
      if (energies[i] > peak) peak = energies[i];
    }
  }
  atomicMax(&peak_bits, __float_as_int(peak));
  __syncthreads();

  const double reference = references[row] ? references[row] * window : double(__int_as_float(peak_bits));
  int own_first = length, own_last = -1;
  for (int64_t i = threadIdx.x; i < length; i += blockDim.x) {
    if (energies[i] >= ratios[row] * reference) {
      if (own_last < 0) own_first = i;
      own_last = i;
    }
  }
  atomicMin(&first, own_first);
  atomicMax(&last, own_last);
  __syncthreads();

  if (threadIdx.x == 0) {
    starts[row] = last < 0 || first < window ? 0 : first + 1 - window;
    lengths[row] = last + 1 - starts[row];
  }
}
