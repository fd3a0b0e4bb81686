// Types and small functions that every kernel file shares.
#pragma once
#include <cuda_fp16.h>

// NVRTC has no <cstdint>.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long uint64_t;

template <class T> constexpr bool is_floating = false;
template <> constexpr bool is_floating<__half> = true;
template <> constexpr bool is_floating<float> = true;
template <> constexpr bool is_floating<double> = true;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <class T> struct IntegerRange {
  static constexpr bool is_signed = T(-1) < T(0);
  static constexpr T highest = T(~0ull >> (64 - 8 * sizeof(T) + is_signed));
  static constexpr T lowest = is_signed ? T(~highest) : T(0);
};

template <class T> __device__ __forceinline__ T clamp(T value, T lowest, T highest) {
  return value < lowest ? lowest : value > highest ? highest : value;
}

// Converts as `batch.saturate` does: to an integer type, halves round away from zero and the range clamps.
template <class To, class From> __device__ __forceinline__ To saturate(From value) {
  if constexpr (is_same<To, From>) {
    return value;
  } else if constexpr (is_same<From, __half>) {
    return saturate<To>(__half2float(value));
  } else if constexpr (is_same<To, __half>) {
    return is_same<From, double> ? __double2half(double(value)) : __float2half_rn(float(value));
  } else if constexpr (is_floating<To> || is_same<To, bool> || is_same<From, bool>) {
    return To(value);
  } else {
    constexpr To lowest = IntegerRange<To>::lowest, highest = IntegerRange<To>::highest;
    if constexpr (is_floating<From>) {
      const From rounded = round(value);
      if (rounded != rounded) return 0;
      return rounded <= From(lowest) ? lowest : rounded >= From(highest) ? highest : To(rounded);
    } else {
      if constexpr (IntegerRange<From>::is_signed) {
        if (value < 0) return int64_t(value) < int64_t(lowest) ? lowest : To(value);
      }
      return uint64_t(value) > uint64_t(highest) ? highest : To(value);
    }
  }
}

// The last of `count` owners whose ascending `start_of(owner)` is at most `item`: which sample an
// element or a block is in.
template <class T, class StartOf>
__device__ __forceinline__ int find_owner(T item, int count, StartOf start_of) {
  int low = 0, high = count - 1;
  while (low < high) {
    const int middle = (low + high + 1) / 2;
    if (start_of(middle) <= item) low = middle;
    else high = middle - 1;
  }
  return low;
}

template <class T> __device__ __forceinline__ int owner_of(T item, const T* starts, int count) {
  return find_owner(item, count, [=](int owner) { return starts[owner]; });
}

__device__ __forceinline__ int64_t global_thread() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }
