// A thread's own stores and copies.
#pragma once
#include "core/include/ptx_threads.cuh"

// One aligned store of 1, 2 or 4 words to global memory. Left to itself, the compiler makes a branch of the
// condition, and now and then four stores of one.
template <int WORDS> INLINE void store_words_if(bool wanted, void* to, const u32* w) {
#define IF_WANTED "{.reg .pred p; setp.ne.b32 p, %0, 0; @p st.global"
  if constexpr (WORDS == 4)
    asm volatile(IF_WANTED ".v4.b32 [%1], {%2, %3, %4, %5};}"
                 ::"r"((int)wanted), "l"(to), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
  else if constexpr (WORDS == 2)
    asm volatile(IF_WANTED ".v2.b32 [%1], {%2, %3};}" ::"r"((int)wanted), "l"(to), "r"(w[0]), "r"(w[1]));
  else
    asm volatile(IF_WANTED ".b32 [%1], %2;}" ::"r"((int)wanted), "l"(to), "r"(w[0]));
}

INLINE void raise_to(int* place, int value) { atomicMax(place, value); }

// ---- A thread's own copies to shared memory, which is named by 32-bit address from here on.
// Before sm_80 they are ordinary loads and stores, and the waits are empty.

#if __CUDA_ARCH__ >= 800
// 4, 8 or 16 aligned bytes.
template <int BYTES> INLINE void copy_async(u32 to, const void* from) {
  if constexpr (BYTES == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(to), "l"(from), "n"(BYTES) : "memory");
}
// Fills 16 bytes: the first `bytes` from memory, and the rest with zeros. Not before sm_80.
INLINE void copy_async_padded(u32 to, const void* from, u32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
// Memory is not touched unless it `is_read`.
template <int BYTES> INLINE void copy_async_or_zeros(u32 to, const void* from, bool is_read) {
  if constexpr (BYTES == 16) copy_async_padded(to, from, is_read ? 16 : 0);
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 ::"r"(to), "l"(from), "n"(BYTES), "r"(is_read ? BYTES : 0) : "memory");
}
INLINE void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
// Makes one group of the copies since the last call, and waits for all but the latest groups.
INLINE void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#else
template <int BYTES> INLINE void copy_async(u32 to, const void* from) {
  struct alignas(BYTES) Words { u32 items[BYTES / 4]; };
  *(Words*)(shared_memory() + (to - shared_address(shared_memory()))) = *(const Words*)from;
}
template <int BYTES> INLINE void copy_async_or_zeros(u32 to, const void* from, bool is_read) {
  struct alignas(BYTES) Words { u32 items[BYTES / 4]; } words = {};
  if (is_read) words = *(const Words*)from;
  *(Words*)(shared_memory() + (to - shared_address(shared_memory()))) = words;
}
INLINE void wait_for_async_copies() {}
INLINE void close_copy_group() {}
template <int PENDING> INLINE void wait_for_copy_groups() {}
#endif
