// Hopper's tensor cores (wgmma). A warpgroup is four warps that issue together.
#pragma once
#include "core/include/ptx_warp_mma.cuh"
#include "core/include/ptx_widths.cuh"

#if __CUDA_ARCH__ == 900
INLINE void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void mma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void mma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// Keeps the compiler from moving a use of these registers across an asynchronous multiply.
template <int ROWS, int COUNT> INLINE void pin(float (&sums)[ROWS][COUNT]) {
#pragma unroll
  for (int i = 0; i < ROWS * COUNT; i++) asm volatile("" : "+f"(sums[i / COUNT][i % COUNT])::"memory");
}
template <int ROWS> INLINE void pin(u32 (&words)[ROWS][4], int rows) {
#pragma unroll
  for (int i = 0; i < 4 * ROWS; i++)
    if (i < 4 * rows) asm volatile("" : "+r"(words[i / 4][i % 4])::"memory");
}

// mma<T>(d, a, b, add): d = a * transpose(b) + (add ? d : 0), for descriptors of a 64 x 16 `a` and an N x 16 `b`, both
// with 16 adjacent T a row. A thread holds N / 2 sums.
#define WARPGROUP_PRODUCT(TYPE, N, A, B, ADD)                                                              \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #N          \
               "k16.f32." TYPE "." TYPE " {" NAMES_##N "}, %" #A ", %" #B ", p, 1, 1, 0, 0;}"              \
               : SUMS_##N : "l"(a), "l"(b), "r"((int)add))
#define DEFINE_MMA(N, A, B, ADD)                                                                           \
  template <class T> INLINE void mma(float (&d)[N / 2], u64 a, u64 b, bool add = true) {                   \
    FOR_OPERAND_TYPE(T, WARPGROUP_PRODUCT, N, A, B, ADD);                                                  \
  }
FOR_EACH_WIDTH(DEFINE_MMA)

// mma_from_registers<T, TURNED>(d, a, b, add): the same, but each warp holds its 16 rows of `a` as for `warp_multiply`,
// and must leave them alone until it has waited. If it is TURNED, `b` describes 16 x N, with adjacent columns.
#define REGISTERS_PRODUCT(TYPE, N, A, B, ADD, TURN)                                                        \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #N          \
               "k16.f32." TYPE "." TYPE " {" NAMES_##N "}, {" A "}, %" #B ", p, 1, 1, %" #TURN ";}"        \
               : SUMS_##N : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"((int)add), "n"(int(TURNED)))
#define DEFINE_MMA_FROM_REGISTERS(N, A, B, ADD, TURN)                                                      \
  template <class T, bool TURNED>                                                                          \
  INLINE void mma_from_registers(float (&d)[N / 2], const u32 (&a)[4], u64 b, bool add) {                  \
    FOR_OPERAND_TYPE(T, REGISTERS_PRODUCT, N, A, B, ADD, TURN);                                            \
  }
DEFINE_MMA_FROM_REGISTERS(8, "%4, %5, %6, %7", 8, 9, 10)
DEFINE_MMA_FROM_REGISTERS(16, "%8, %9, %10, %11", 12, 13, 14)
DEFINE_MMA_FROM_REGISTERS(24, "%12, %13, %14, %15", 16, 17, 18)
DEFINE_MMA_FROM_REGISTERS(32, "%16, %17, %18, %19", 20, 21, 22)
DEFINE_MMA_FROM_REGISTERS(48, "%24, %25, %26, %27", 28, 29, 30)
DEFINE_MMA_FROM_REGISTERS(64, "%32, %33, %34, %35", 36, 37, 38)
DEFINE_MMA_FROM_REGISTERS(80, "%40, %41, %42, %43", 44, 45, 46)
DEFINE_MMA_FROM_REGISTERS(96, "%48, %49, %50, %51", 52, 53, 54)
DEFINE_MMA_FROM_REGISTERS(112, "%56, %57, %58, %59", 60, 61, 62)
DEFINE_MMA_FROM_REGISTERS(128, "%64, %65, %66, %67", 68, 69, 70)
DEFINE_MMA_FROM_REGISTERS(144, "%72, %73, %74, %75", 76, 77, 78)
DEFINE_MMA_FROM_REGISTERS(160, "%80, %81, %82, %83", 84, 85, 86)
DEFINE_MMA_FROM_REGISTERS(176, "%88, %89, %90, %91", 92, 93, 94)
DEFINE_MMA_FROM_REGISTERS(192, "%96, %97, %98, %99", 100, 101, 102)
DEFINE_MMA_FROM_REGISTERS(208, "%104, %105, %106, %107", 108, 109, 110)
DEFINE_MMA_FROM_REGISTERS(224, "%112, %113, %114, %115", 116, 117, 118)
DEFINE_MMA_FROM_REGISTERS(240, "%120, %121, %122, %123", 124, 125, 126)
DEFINE_MMA_FROM_REGISTERS(256, "%128, %129, %130, %131", 132, 133, 134)
#endif
