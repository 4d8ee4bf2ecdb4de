// The tensor cores' products of bytes: as those of 16 bits, but at a depth of 32 and into exact sums. `a` holds T,
// and `b` holds qint8. They take long to parse, so only a kernel whose generated header asks for them has them.
#pragma once
#include "core/include/ptx.cuh"

#ifdef MULTIPLIES_BYTES
#define FOR_BYTE_TYPE(T, PRODUCT, ...)                              \
  if constexpr (is_same<T, quint8>) PRODUCT("u8", __VA_ARGS__);     \
  else if constexpr (is_same<T, qint8>) PRODUCT("s8", __VA_ARGS__); \
  else static_assert(sizeof(T) == 0, "the tensor cores have no product of this type")

#if __CUDA_ARCH__ >= 800
#define WARP_BYTE_PRODUCT(TYPE, d, a, b)                                                                  \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." TYPE ".s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}," \
      " {%0, %1, %2, %3};"                                                                                \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                                    \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#else
#define WARP_BYTE_PRODUCT(TYPE, d, a, b)                                                     \
  for (int i = 0; i < 4; i++)                                                                \
  asm("mma.sync.aligned.m8n8k16.row.col.s32." TYPE ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
      : "+r"(d[i % 2 * 2]), "+r"(d[i % 2 * 2 + 1]) : "r"(a[i]), "r"(b[i / 2]))
#endif
template <class T, int BLOCKS, int COUNT>
INLINE void warp_multiply(int (&sums)[BLOCKS][COUNT], const u32 (&a)[BLOCKS][4], const u32 (&b)[COUNT / 2]) {
#pragma unroll
  for (int block = 0; block < BLOCKS; block++)
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
      FOR_BYTE_TYPE(T, WARP_BYTE_PRODUCT, (sums[block] + 4 * j), a[block], (b + 2 * j));
    }
}

#ifdef HOPPER_TIER
template <int ROWS, int COUNT> INLINE void pin(int (&sums)[ROWS][COUNT]) {
#pragma unroll
  for (int i = 0; i < ROWS * COUNT; i++) asm volatile("" : "+r"(sums[i / COUNT][i % COUNT])::"memory");
}

#undef SUM
#define SUM "+r"
#define WARPGROUP_BYTE_PRODUCT(TYPE, N, A, B, ADD)                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #N \
               "k32.s32." TYPE ".s8 {" NAMES_##N "}, %" #A ", %" #B ", p;}"                       \
               : SUMS_##N : "l"(a), "l"(b), "r"((int)add))
#define DEFINE_BYTE_MMA(N, A, B, ADD)                                                  \
  template <class T> INLINE void mma(int (&d)[N / 2], u64 a, u64 b, bool add = true) { \
    FOR_BYTE_TYPE(T, WARPGROUP_BYTE_PRODUCT, N, A, B, ADD);                            \
  }
FOR_EACH_WIDTH(DEFINE_BYTE_MMA)

#define REGISTERS_BYTE_PRODUCT(TYPE, N, A, B, ADD)                                                \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #N \
               "k32.s32." TYPE ".s8 {" NAMES_##N "}, {" A "}, %" #B ", p;}"                       \
               : SUMS_##N : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)add))
#define DEFINE_BYTE_MMA_FROM_REGISTERS(N, A, B, ADD)                                    \
  template <class T, bool TURNED>                                                       \
  INLINE void mma_from_registers(int (&d)[N / 2], const u32 (&a)[4], u64 b, bool add) { \
    static_assert(!TURNED, "bytes must have the depth innermost");                      \
    FOR_BYTE_TYPE(T, REGISTERS_BYTE_PRODUCT, N, A, B, ADD);                             \
  }
DEFINE_BYTE_MMA_FROM_REGISTERS(64, "%32, %33, %34, %35", 36, 37)
DEFINE_BYTE_MMA_FROM_REGISTERS(128, "%64, %65, %66, %67", 68, 69)
DEFINE_BYTE_MMA_FROM_REGISTERS(192, "%96, %97, %98, %99", 100, 101)
DEFINE_BYTE_MMA_FROM_REGISTERS(256, "%128, %129, %130, %131", 132, 133)
#endif
#endif
