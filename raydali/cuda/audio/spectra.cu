// The power spectra of frames, in the steps of `cpu.audio.spectra`. A block takes one frame at a time.
#include "jobs.cuh"

struct Signal {
  int64_t source, target, outer, length, inner, frames;
};

struct alignas(8) Complex {
  float real, imaginary;
};

__device__ __forceinline__ Complex conjugate(Complex z) { return {z.real, -z.imaginary}; }

__device__ __forceinline__ Complex multiply_add(Complex z, Complex by, Complex sum) {
  return {fmaf(z.imaginary, -by.imaginary, fmaf(z.real, by.real, sum.real)),
          fmaf(z.imaginary, by.real, fmaf(z.real, by.imaginary, sum.imaginary))};
}

// Joins transforms of `done` numbers to ones `radix` times as long.
__device__ void stage(const Complex* values, Complex* out, const Complex* twiddles, int size, int done,
                      int radix) {
  const int rest = size / (done * radix);
  for (int place = threadIdx.x; place < size; place += blockDim.x) {
    const int k = place / rest;
    int at = k % done * radix * rest + place % rest, turn = 0;
    Complex sum = values[at];
    for (int term = 1; term < radix; term++) {
      at += rest;
      turn += k * rest;
      if (turn >= size) turn -= size;
      sum = multiply_add(values[at], twiddles[turn], sum);
    }
    out[place] = sum;
  }
}

// `firsts` counts the frames before each job, and then all of them. A block needs twice `size` numbers: in
// `scratch`, or if that is null, in shared memory.
extern "C" __global__ void spectra(const float* __restrict__ in, float* __restrict__ out, const Signal* jobs,
                                   const int64_t* firsts, const Complex* weights, const int64_t* radices,
                                   const Complex* twiddles, const Complex* factors, Complex* scratch,
                                   int count, int size, int stages, int bins, int is_paired, int span,
                                   int64_t step, int64_t lead, int reflects, int is_time_major,
                                   int takes_root) {
  extern __shared__ Complex shared[];
  Complex* values = scratch ? scratch + int64_t(blockIdx.x) * 2 * size : shared;
  Complex* spare = values + size;

  for (int64_t frame = blockIdx.x; frame < firsts[count]; frame += gridDim.x) {
    const int row = owner_of(frame, firsts, count);
    const Signal job = jobs[row];
    const int64_t width = job.frames * job.inner;
    const int64_t plane = (frame - firsts[row]) / width, column = (frame - firsts[row]) % width;
    const float* signal = in + job.source + plane * job.length * job.inner + column % job.inner;
    const int64_t start = column / job.inner * step - lead, period = job.length > 1 ? 2 * job.length - 2 : 1;

    const auto cut = [&](int n) {
      int64_t at = start + n;
      if (reflects && (at < 0 || at >= job.length)) {
        at = (at < 0 ? -at : at) % period;
        if (period - at < at) at = period - at;
      }
      return n < span && at >= 0 && at < job.length ? signal[at * job.inner] : 0.f;
    };
    for (int n = threadIdx.x; n < size; n += blockDim.x) {
      const int at = is_paired ? 2 * n : n;
      values[n] = {times(cut(at), weights[n].real), times(cut(at + is_paired), weights[n].imaginary)};
    }
    __syncthreads();

    for (int turn = 0; turn < (is_paired ? 1 : 2); turn++) {
      if (turn) {
        for (int k = threadIdx.x; k < size; k += blockDim.x) {
          const Complex z = values[k], by = factors[k];
          values[k] = {fmaf(z.imaginary, -by.imaginary, times(z.real, by.real)),
                       fmaf(z.imaginary, -by.real, times(z.real, -by.imaginary))};
        }
        __syncthreads();
      }
      for (int number = 0, done = 1; number < stages; done *= radices[number++]) {
        stage(values, spare, twiddles, size, done, radices[number]);
        Complex* const result = spare;
        spare = values;
        values = result;
        __syncthreads();
      }
    }

    float* target = out + job.target + plane * bins * width + column * (is_time_major ? bins : 1);
    for (int k = threadIdx.x; k < bins; k += blockDim.x) {
      Complex z = values[k < size ? k : 0];
      if (is_paired) {
        z = multiply_add(z, factors[2 * k], {0.f, 0.f});
        z = multiply_add(conjugate(values[k ? size - k : 0]), factors[2 * k + 1], z);
      }
      const float power = fmaf(z.imaginary, z.imaginary, times(z.real, z.real));
      target[k * (is_time_major ? 1 : width)] = takes_root ? sqrtf(power) : power;
    }
    __syncthreads();
  }
}
