// Changes the sampling rate, as `cpu.audio.resample` does. One thread a result, with a sum for each of the
// CPU's lanes.
#include "rows.cuh"

#ifndef LANES
#define LANES 16
#endif

struct Resampling {
  int64_t source, target, length, channels, out_length, filter, phases, taps;
};

extern "C" __global__ void resample(const float* __restrict__ in, const Resampling* jobs, const double* steps,
                                    const float* __restrict__ filters, int blocks, float* __restrict__ out) {
  const RowShare share(blocks);
  const Resampling job = jobs[share.row];
  for (int64_t at = share.first; at < job.out_length * job.channels; at += share.step) {
    const double place = fmin(__dmul_rn(double(at / job.channels), steps[share.row]), double(job.length));
    const int64_t whole = int64_t(place);
    const double phase = __dmul_rn(place - double(whole), double(job.phases));
    const float fraction = float(phase - double(int64_t(phase)));
    const float* weights = filters + job.filter + int64_t(phase) * 2 * job.taps;
    const float* signal = in + job.source + at % job.channels;
    float sums[LANES] = {};
    for (int64_t first = 0; first < job.taps; first += LANES) {
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) {
        const int64_t tap = first + lane, i = whole + 1 - job.taps / 2 + tap;
        const float value = i >= 0 && i < job.length ? signal[i * job.channels] : 0.f;
        sums[lane] = fmaf(value, fmaf(weights[job.taps + tap], fraction, weights[tap]), sums[lane]);
      }
    }
#pragma unroll
    for (int half = LANES / 2; half; half /= 2) {
#pragma unroll
      for (int lane = 0; lane < half; lane++) sums[lane] += sums[lane + half];
    }
    out[job.target + at] = sums[0];
  }
}
