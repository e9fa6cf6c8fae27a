// What generated kernels share. It includes no header, which would treble the time to compile one.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE static __device__ __forceinline__

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// Half precision is only stored, as its bits.
INLINE float from_bf16(u16 x) { return __uint_as_float((u32)x << 16); }
INLINE u16 to_bf16(float x) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(x));
  return (u16)pair;
#else
  u32 bits = __float_as_uint(x);
  return x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
}
#ifdef __CUDA_ARCH__
INLINE float from_f16(u16 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u16 to_f16(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE u16 to_f16(double x) { u16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }
#endif

// Division by a multiplication and a shift (Granlund and Montgomery, 1994), for n below 2^31.
INLINE i32 quotient(i32 n, u32 multiplier, i32 shift) {
  return (__umulhi((u32)n, multiplier) + (u32)n) >> shift;
}

template <class T> INLINE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T smaller(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// A gradient of zero stays zero, whatever slope it has met.
template <class T> INLINE T absorbed(T grad, T result) {
  return grad == 0 && result != result ? 0 : result;
}

// Integer division gives 0 for a divisor of 0, and wraps round for one of -1.
template <class T> INLINE T truncated_rest(T a, T b) {
  return b == 0 || (b < 0 && b == (T)-1) ? 0 : a % b;
}
template <class T> INLINE T floored_rest(T a, T b) {
  T rest = truncated_rest(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> INLINE T floored_quotient(T a, T b) {
  if (b == 0) return 0;
  if (b < 0 && b == (T)-1) return (T)(0 - (u64)a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}
template <class T> INLINE T integer_power(T base, T exponent) {
  u64 result = 1, square = (u64)base;
  for (u64 left = (u64)exponent; left; left >>= 1, square *= square)
    if (left & 1) result *= square;
  return (T)result;
}
template <class T> INLINE T shifted_right(T a, T count) {
  return (u64)count < 8 * sizeof(T) ? a >> count : a < 0 ? -1 : 0;
}

template <class T> INLINE T real_rest(T a, T b) {
  T rest = fmod(a, b);
  if (rest == 0) return copysign((T)0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
template <class T> INLINE T real_quotient(T a, T b) {
  if (b == 0) return a / b;
  T rest = fmod(a, b), whole = (a - rest) / b;
  if (rest != 0 && (rest < 0) != (b < 0)) whole -= 1;
  if (whole == 0) return copysign((T)0, a / b);
  T below = floor(whole);
  return whole - below > (T)0.5 ? below + 1 : below;
}

// Give each thread the combination of all that differ from it in bits LOW to HIGH of their number.
// The order is fixed, so that a sum is the same on every run.
template <int LOW, int HIGH, int THREADS, class T, int N, class Combine>
INLINE void share(T (&x)[N], T *shared, Combine combine) {
#pragma unroll
  for (int bit = LOW; bit < HIGH && bit < 5; bit++)
#pragma unroll
    for (int i = 0; i < N; i++)
      x[i] = combine(x[i], (T)__shfl_xor_sync(0xFFFFFFFFu, +x[i], 1 << bit));
  if (HIGH > 5) {
    const int step = 1 << (LOW > 5 ? LOW : 5), count = (1 << HIGH) / step;
    const int first = threadIdx.x & ~((1 << HIGH) - (1 << LOW));
#pragma unroll
    for (int i = 0; i < N; i++) shared[i * THREADS + threadIdx.x] = x[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < N; i++) {
      x[i] = shared[i * THREADS + first];
#pragma unroll
      for (int j = 1; j < count; j++) x[i] = combine(x[i], shared[i * THREADS + first + j * step]);
    }
    __syncthreads();
  }
}
