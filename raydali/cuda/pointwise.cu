// Evaluates a pointwise formula, which arrives as the macro FORMULA. Each function rounds to its own type,
// as its twin in cpu/pointwise.py does.
#include "rows.cuh"

#ifndef FORMULA
#define FORMULA formula::add(formula::convert<float>(read.aligned<uint8_t>(0, 0)), read.scalar<float>(1))
#endif
#ifndef OUT
#define OUT float
#endif

namespace formula {

template <class T> constexpr bool is_signed = T(-1) < T(0);

// Integers work as uint64_t, where overflow wraps. Floats use intrinsics, which are never joined into an FMA.
#define ARITHMETIC(name, symbol, intrinsic)                                                              \
  template <class T> __device__ T name(T a, T b) { return T(uint64_t(a) symbol uint64_t(b)); }           \
  __device__ float name(float a, float b) { return __f##intrinsic##_rn(a, b); }                          \
  __device__ double name(double a, double b) { return __d##intrinsic##_rn(a, b); }
ARITHMETIC(add, +, add)
ARITHMETIC(subtract, -, sub)
ARITHMETIC(multiply, *, mul)

template <class T> __device__ T square(T a) { return multiply(a, a); }
template <class T> __device__ T divide(T a, T b) { return a / b; }

template <class T> __device__ T negative(T a) {
  if constexpr (is_floating<T>) return -a;
  else return subtract(T(0), a);
}

template <class T> __device__ T abs(T a) {
  if constexpr (is_floating<T>) return ::fabs(a);
  else return a > T(0) ? a : negative(a);
}

template <class T> __device__ T quotient(T a, T b) {
  if (is_signed<T> && b == T(-1)) return negative(a);
  return b ? T(a / b) : T(0);
}

template <class T> __device__ T remainder(T a, T b) {
  if constexpr (is_floating<T>) return ::fmod(a, b);
  else return subtract(a, multiply(quotient(a, b), b)) * T(b != 0);
}

template <class T> __device__ T pow(T base, T exponent) {
  if constexpr (is_floating<T>) {
    return exponent == 2 ? square(base) : T(::pow(base, exponent));
  } else {
    T power = exponent > 0 || exponent == 0;
    for (; exponent > 0; exponent >>= 1, base = multiply(base, base)) {
      if (exponent & 1) power = multiply(power, base);
    }
    return power;
  }
}

template <class T> __device__ T min(T a, T b) { return a < b ? a : b; }
template <class T> __device__ T max(T a, T b) { return a > b ? a : b; }

template <class T> __device__ bool less(T a, T b) { return a < b; }
__device__ bool less(int64_t a, uint64_t b) { return a < 0 || uint64_t(a) < b; }
__device__ bool less(uint64_t a, int64_t b) { return b > 0 && a < uint64_t(b); }
template <class A, class B> __device__ bool equal(A a, B b) {
  if constexpr (is_same<A, B>) return a == b;
  else return !less(a, b) && !less(b, a);
}
template <class A, class B> __device__ bool not_equal(A a, B b) { return !equal(a, b); }
template <class A, class B> __device__ bool less_equal(A a, B b) { return less(a, b) || equal(a, b); }

template <class T> __device__ T bit_and(T a, T b) { return a & b; }
template <class T> __device__ T bit_or(T a, T b) { return a | b; }
template <class T> __device__ T bit_xor(T a, T b) { return a ^ b; }
template <class T> __device__ T invert(T a) { return ~a; }
__device__ bool invert(bool a) { return !a; }

template <class T> __device__ T shift_left(T a, T bits) {
  return uint64_t(bits) < 8 * sizeof(T) ? T(uint64_t(a) << bits) : T(0);
}
template <class T> __device__ T shift_right(T a, T bits) {
  return uint64_t(bits) < 8 * sizeof(T) ? T(a >> bits) : T(is_signed<T> && int64_t(a) < 0 ? -1 : 0);
}

#define REAL(name)                                        \
  __device__ float name(float a) { return ::name##f(a); } \
  __device__ double name(double a) { return ::name(a); }
REAL(floor) REAL(ceil) REAL(sqrt) REAL(cbrt) REAL(exp) REAL(log) REAL(log2) REAL(log10)
REAL(sin) REAL(cos) REAL(tan) REAL(asin) REAL(acos) REAL(atan)
REAL(sinh) REAL(cosh) REAL(tanh) REAL(asinh) REAL(acosh) REAL(atanh)

template <class T> __device__ T rsqrt(T a) { return T(1) / formula::sqrt(a); }
template <class T> __device__ T atan2(T y, T x) { return ::atan2(y, x); }

template <class T> __device__ T where(bool condition, T chosen, T otherwise) {
  return condition ? chosen : otherwise;
}

template <class T> __device__ T look_up(const T* table, uint64_t index, uint64_t last) {
  return table[index < last ? index : last];
}

template <class To, class From> __device__ To saturated(From value) { return saturate<To>(value); }

template <class To, class From> __device__ To convert(From value) {
  if constexpr (is_floating<To> || is_same<From, __half>) return saturate<To>(value);
  else return To(value);
}

}  // namespace formula

// Reads the operands of one element.
struct Reader {
  const int64_t* __restrict__ words;  // For each operand, its address or its own bits.
  const int64_t* __restrict__ entry;  // The sample's size, start and shape; each leaf's start and strides.
  int rank;
  int64_t at;

  template <class T> __device__ T scalar(int word) const {
    const int64_t bits = words[word];
    T value;
    memcpy(&value, &bits, sizeof(T));
    return value;
  }
  template <class T> __device__ const T* table(int word) const {
    return reinterpret_cast<const T*>(words[word]);
  }
  template <class T> __device__ T single(int word, int leaf) const { return table<T>(word)[view(leaf)[0]]; }
  template <class T> __device__ T aligned(int word, int leaf) const {
    return table<T>(word)[view(leaf)[0] + at];
  }
  template <class T> __device__ T broadcast(int word, int leaf) const {
    return table<T>(word)[view(leaf)[0] + strided(at, entry + 2, view(leaf) + 1, rank)];
  }
  __device__ const int64_t* view(int leaf) const { return entry + 2 + rank + leaf * (1 + rank); }
};

extern "C" __global__ void evaluate(const int64_t* __restrict__ table, int words, int leaves, int rank,
                                    int blocks_per_row, OUT* __restrict__ out) {
  const RowShare share(blocks_per_row);
  const int64_t* entry = table + words + share.row * (2 + rank + leaves * (1 + rank));
  const int64_t size = entry[0], start = entry[1];
  for (Reader read{table, entry, rank, share.first}; read.at < size; read.at += share.step) {
    out[start + read.at] = FORMULA;
  }
}
