// Instructions by which threads and kernels exchange values and wait for each other.
#pragma once
#include "core/include/ptx_basics.cuh"

// ---- Warps and blocks. All 32 lanes take part in a shuffle.

template <class T> INLINE T shuffle(T value, int lane) { return __shfl_sync(~0u, value, lane); }
template <class T> INLINE T shuffle_xor(T value, int mask) { return __shfl_xor_sync(~0u, value, mask); }
INLINE bool in_any_lane(bool holds) { return __any_sync(~0u, holds); }
INLINE void sync_warp() { __syncwarp(); }
INLINE void sync_block() { __syncthreads(); }
// Barrier `id` (1 to 15) for `threads` threads, in whole warps.
INLINE void sync_threads(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }

// The launch's shared memory, aligned to 1024 bytes. Kernels declare no other.
INLINE char* shared_memory() { extern __shared__ __align__(1024) char dynamic_shared[]; return dynamic_shared; }
INLINE u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

// ---- Dependent launch. A kernel may start while earlier ones still run, so a thread must wait before it touches
// an activation, and some thread of every block must wait before the block ends. Never read an activation through
// a `const __restrict__` pointer: the compiler may move such a load above the wait.

// The next kernel may start once this wait is over. Any sooner, and its blocks pile up on a few multiprocessors.
INLINE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Says that the block reads settled activations before its wait: see `core/settled.py`. Only the emulator cares.
INLINE void allow_early_reads() {}
