// Every PTX instruction that the kernels use, each behind a small function. No toolkit header is needed.
// The tests swap this file and `ptx_bytes.cuh` for a version that runs on a CPU, so include this and not its parts.
#pragma once
#include "core/include/ptx_basics.cuh"
#include "core/include/ptx_numbers.cuh"
#include "core/include/ptx_threads.cuh"
#include "core/include/ptx_memory.cuh"
#include "core/include/ptx_warp_mma.cuh"
#include "core/include/ptx_hopper.cuh"
#include "core/include/ptx_wgmma.cuh"
