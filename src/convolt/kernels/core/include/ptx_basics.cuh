// The types and macros that a toolkit's headers would give.
#pragma once

using i8 = signed char;
using i16 = short;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
struct half { u16 bits; };
struct bfloat16 { u16 bits; };
struct quint8 { u8 bits; };
struct qint8 { u8 bits; };
struct alignas(64) TensorMap { char opaque[128]; };

#define INLINE __device__ __forceinline__
// Opens a kernel's definition: its block size, and how many blocks must fit on one multiprocessor.
#define KERNEL(threads, resident) extern "C" __global__ __launch_bounds__(threads, resident) void
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HOPPER_TIER
#endif
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT const __grid_constant__
#else
#define GRID_CONSTANT const
#endif
