// A warp's tensor cores (mma.sync).
#pragma once
#include "core/include/ptx_basics.cuh"

#if __CUDA_ARCH__ >= 750
// Runs PRODUCT with PTX's name for the type T of the operands: a branch for each type of `INSTRUCTIONS`.
#define FOR_OPERAND_TYPE(T, PRODUCT, ...)                                \
  if constexpr (is_same<T, half>) PRODUCT("f16", __VA_ARGS__);           \
  else if constexpr (is_same<T, bfloat16>) PRODUCT("bf16", __VA_ARGS__); \
  else static_assert(sizeof(T) == 0, "the tensor cores have no product of this type")

// Four 8x8 matrices of halves, or two. Lane i gives the address of row i % 8 of matrix i / 8, and gets from each
// matrix the halves 2 (i % 4) and the next of row i / 4.
INLINE void load_matrices(u32 row, u32 (&v)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(row) : "memory");
}
INLINE void load_matrices(u32 row, u32 (&v)[2]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(v[0]), "=r"(v[1]) : "r"(row) : "memory");
}
// The same addresses, but lane i gets the rows 2 (i % 4) and the next of column i / 4.
INLINE void load_matrices_transposed(u32 row, u32 (&v)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(row) : "memory");
}

// sums += a * transpose(b), at a depth of 16. Each `a` is 16 rows, as the matrices: upper rows, lower rows, and both
// again for the second half of the depth. `b` has two matrices for each eight columns, one for each half of the depth.
// For each eight columns, lane i holds the columns 2 (i % 4) and the next of row i / 4, then of row i / 4 + 8.
#define WARP_PRODUCT(TYPE, d, a, b)                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9},"    \
      " {%0, %1, %2, %3};"                                                                                           \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
template <class T, int BLOCKS, int COUNT>
INLINE void warp_multiply(float (&sums)[BLOCKS][COUNT], const u32 (&a)[BLOCKS][4], const u32 (&b)[COUNT / 2]) {
#pragma unroll
  for (int block = 0; block < BLOCKS; block++)
#pragma unroll
    for (int j = 0; j < COUNT / 4; j++) {
      float* d = sums[block] + 4 * j;
      const u32* x = a[block];
#if __CUDA_ARCH__ >= 800
      FOR_OPERAND_TYPE(T, WARP_PRODUCT, d, x, (b + 2 * j));
#else
      static_assert(is_same<T, half>, "Turing has no product of this type");
      for (int k = 0; k < 2; k++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(x[2 * k]), "r"(x[2 * k + 1]), "r"(b[2 * j + k]));
#endif
    }
}

// The same into float16 sums, two to a word.
template <class T, int BLOCKS, int WORDS>
INLINE void warp_multiply(u32 (&sums)[BLOCKS][WORDS], const u32 (&a)[BLOCKS][4], const u32 (&b)[WORDS]) {
  static_assert(is_same<T, half>, "the tensor cores have no product of this type");
#pragma unroll
  for (int block = 0; block < BLOCKS; block++)
#pragma unroll
    for (int j = 0; j < WORDS; j += 2) {
      u32* d = sums[block] + j;
      const u32* x = a[block];
#if __CUDA_ARCH__ >= 800
      asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
          : "+r"(d[0]), "+r"(d[1]) : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(b[j]), "r"(b[j + 1]));
#else
      for (int k = 0; k < 2; k++)
        asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
            : "+r"(d[0]), "+r"(d[1]) : "r"(x[2 * k]), "r"(x[2 * k + 1]), "r"(b[j + k]));
#endif
    }
}
#endif
