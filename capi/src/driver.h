// The CUDA driver, opened at run time. What is needed of its types is declared here, so that no toolkit is.
#pragma once

#include <stdbool.h>

#include "bytes.h"
#include "errors.h"

typedef void* Handle;
typedef uint64_t GpuAddress;

enum { CUDA_NOT_READY = 600, NON_BLOCKING_STREAM = 1, UNTIMED_EVENT = 2, PORTABLE_AND_MAPPED = 1 | 2 };

// CUDA_KERNEL_NODE_PARAMS_v2
typedef struct {
  Handle function;
  uint32_t grid[3], block[3], shared_bytes;
  void **arguments, **extra;
  Handle kernel, context;
} KernelNode;

// CUlaunchAttributeValue
typedef union {
  uint32_t cluster[3];
  uint64_t room[8];
} NodeAttribute;

// CUgraphEdgeData
typedef struct {
  uint8_t from_port, to_port, type, reserved[5];
} Edge;

// A function's name, the suffix of the version meant, and its parameters.
#define DRIVER_FUNCTIONS(X)                                                                                          \
  X(cuInit, "", unsigned)                                                                                            \
  X(cuGetErrorName, "", int, const char**)                                                                           \
  X(cuDriverGetVersion, "", int*)                                                                                    \
  X(cuDeviceGetCount, "", int*)                                                                                      \
  X(cuDeviceGet, "", int*, int)                                                                                      \
  X(cuDeviceGetAttribute, "", int*, int, int)                                                                        \
  X(cuDevicePrimaryCtxRetain, "", Handle*, int)                                                                      \
  X(cuCtxPushCurrent, "_v2", Handle)                                                                                 \
  X(cuCtxPopCurrent, "_v2", Handle*)                                                                                 \
  X(cuMemAlloc, "_v2", GpuAddress*, size_t)                                                                          \
  X(cuMemFree, "_v2", GpuAddress)                                                                                    \
  X(cuMemHostAlloc, "", void**, size_t, unsigned)                                                                    \
  X(cuMemHostGetDevicePointer, "_v2", GpuAddress*, void*, unsigned)                                                  \
  X(cuMemFreeHost, "", void*)                                                                                        \
  X(cuMemcpyHtoDAsync, "_v2", GpuAddress, const void*, size_t, Handle)                                               \
  X(cuMemcpyDtoHAsync, "_v2", void*, GpuAddress, size_t, Handle)                                                     \
  X(cuPointerGetAttribute, "", void*, int, GpuAddress)                                                               \
  X(cuModuleLoadData, "", Handle*, const void*)                                                                      \
  X(cuModuleGetFunction, "", Handle*, Handle, const char*)                                                           \
  X(cuModuleUnload, "", Handle)                                                                                      \
  X(cuFuncSetAttribute, "", Handle, int, int)                                                                        \
  X(cuStreamCreate, "", Handle*, unsigned)                                                                           \
  X(cuStreamWaitEvent, "", Handle, Handle, unsigned)                                                                 \
  X(cuStreamQuery, "", Handle)                                                                                       \
  X(cuStreamSynchronize, "", Handle)                                                                                 \
  X(cuStreamDestroy, "_v2", Handle)                                                                                  \
  X(cuEventCreate, "", Handle*, unsigned)                                                                            \
  X(cuEventRecord, "", Handle, Handle)                                                                               \
  X(cuEventSynchronize, "", Handle)                                                                                  \
  X(cuEventDestroy, "_v2", Handle)                                                                                   \
  X(cuGraphCreate, "", Handle*, unsigned)                                                                            \
  X(cuGraphAddKernelNode, "_v2", Handle*, Handle, const Handle*, size_t, const KernelNode*)                          \
  X(cuGraphKernelNodeSetAttribute, "", Handle, int, const NodeAttribute*)                                            \
  X(cuGraphAddDependencies, "_v2", Handle, const Handle*, const Handle*, const Edge*, size_t)                        \
  X(cuGraphInstantiateWithFlags, "", Handle*, Handle, unsigned long long)                                            \
  X(cuGraphExecKernelNodeSetParams, "_v2", Handle, Handle, const KernelNode*)                                        \
  X(cuGraphLaunch, "", Handle, Handle)                                                                               \
  X(cuGraphExecDestroy, "", Handle)                                                                                  \
  X(cuGraphDestroy, "", Handle)                                                                                      \
  X(cuTensorMapEncodeTiled, "", void*, int, uint32_t, GpuAddress, const uint64_t*, const uint64_t*, const int32_t*,  \
    const int32_t*, int, int, int, int)                                                                              \
  X(cuTensorMapEncodeIm2col, "", void*, int, uint32_t, GpuAddress, const uint64_t*, const uint64_t*, const int32_t*, \
    const int32_t*, uint32_t, uint32_t, const int32_t*, int, int, int, int)

#define DECLARE_FUNCTION(name, version, ...) int (*name)(__VA_ARGS__);
typedef struct {
  DRIVER_FUNCTIONS(DECLARE_FUNCTION)
} Driver;

// Filled by the first open_gpu.
extern Driver cuda;

// Calls the driver, and gives its result as a status with a message.
#define CUDA(function, ...) driver_status(#function, cuda.function(__VA_ARGS__))
convolt_status driver_status(const char* function, int result);

typedef struct {
  Handle context;  // the primary one, which the CUDA runtime uses too
  int capability, sm_count, shared_bytes, driver_version;
} Gpu;

convolt_status open_gpu(int ordinal, Gpu* gpu);

// Between these two, the GPU's context is current in this thread. `leave_gpu` returns the status that it is given.
convolt_status enter_gpu(const Gpu* gpu);
convolt_status leave_gpu(convolt_status status);

// For what frees things. It leaves the thread's message alone, since a finalizer may run between a failure and the
// reading of its message.
bool enter_gpu_quietly(const Gpu* gpu);

convolt_status allocate_on_gpu(GpuAddress* address, size_t bytes, const char* purpose);

// Waits for the copy.
convolt_status copy_to_gpu(GpuAddress address, Bytes bytes, Handle stream);
