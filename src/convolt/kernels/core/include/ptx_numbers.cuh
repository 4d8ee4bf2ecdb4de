// Instructions that convert, pack and compute with numbers.
#pragma once
#include "core/include/ptx_basics.cuh"

INLINE float float_from_bits(u32 bits) { return __uint_as_float(bits); }
INLINE u32 bits_of(float value) { return __float_as_uint(value); }
INLINE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
INLINE float from_half(half value) { float r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(value.bits)); return r; }
INLINE half to_half(float value) {
  half small;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(small.bits) : "f"(value));
  return small;
}

// Two halves in one word, `low` at the lower address.
INLINE u32 pack_halves(float low, float high) {
  u32 word;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#else
  asm("mov.b32 %0, {%1, %2};" : "=r"(word) : "h"(to_half(low).bits), "h"(to_half(high).bits));
#endif
  return word;
}
// Each half of `zeros` stays a zero, unless that of `word` is infinite or NaN.
INLINE u32 add_zero_times(u32 word, u32 zeros) {
  asm volatile("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(zeros) : "r"(word), "r"(0));
  return zeros;
}
// Two products of 16-bit floats, each rounded once.
template <class T> INLINE u32 multiply_pairs(u32 a, u32 b) {
  if constexpr (is_same<T, half>) asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
  return a;
}
INLINE void unpack_halves(u32 word, float& low, float& high) {
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(low), "=f"(high) : "r"(word));
}
#if __CUDA_ARCH__ >= 800
INLINE u32 pack_bfloat16s(float low, float high) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
#endif

// Each digit of `picks`, from the lowest, names one of the eight bytes of `low` and `high`.
INLINE u32 pick_bytes(u32 low, u32 high, u32 picks) { return __byte_perm(low, high, picks); }
// Of two pairs of 16-bit numbers with no sign.
INLINE u32 greater_of_pairs(u32 a, u32 b) { return __vmaxu2(a, b); }
// `sum` and four products of bytes, from sm_61. `a` holds T, and `b` holds qint8.
template <class T> INLINE int add_byte_products(u32 a, u32 b, int sum) {
  if constexpr (is_same<T, quint8>) asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  else asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

// To the nearest, and NaN to 0.
INLINE int rounded_to_int(float x) { return __float2int_rn(x); }
#if __CUDA_ARCH__ >= 750
// Four numbers, each clamped to a byte. The first is at the lowest address.
template <bool SIGNED> INLINE u32 pack_bytes(int a, int b, int c, int d) {
  u32 word;
#define PACK_BYTES(TYPE)                                              \
  asm("{.reg .b32 high; cvt.pack.sat." TYPE ".s32.b32 high, %4, %3, 0;" \
      " cvt.pack.sat." TYPE ".s32.b32 %0, %2, %1, high;}"               \
      : "=r"(word) : "r"(a), "r"(b), "r"(c), "r"(d))
  if constexpr (SIGNED) PACK_BYTES("s8");
  else PACK_BYTES("u8");
  return word;
}
#endif

// Unlike fmaxf and fminf, these keep a NaN, so that an overflow upstream stays visible.
#if __CUDA_ARCH__ >= 800
INLINE float max_or_nan(float a, float b) {
  float r;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b));
  return r;
}
INLINE float min_or_nan(float a, float b) {
  float r;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b));
  return r;
}
#else
INLINE float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
INLINE float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }
#endif

// One instruction each, within two units in the last place.
INLINE float fast_exp2(float x) { float r; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
INLINE float fast_log2(float x) { float r; asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
INLINE float fast_reciprocal(float x) { float r; asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
#if __CUDA_ARCH__ >= 750
// One instruction, good for 16 bits.
INLINE float fast_tanh(float x) { float r; asm("tanh.approx.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
#endif
