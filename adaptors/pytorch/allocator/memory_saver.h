// torch_memory_saver, when it is preloaded. It replaces cudaMalloc, and can later release what that
// gave to a thread in one of its regions. So those requests have to reach cudaMalloc.
#pragma once

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <dlfcn.h>

namespace stowage::memory_saver {

inline const auto region_query =
    reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "tms_get_interesting_region"));

inline bool is_loaded() { return region_query; }
inline bool is_in_region() { return region_query && region_query(); }

// Null means that there is no room.
inline void *allocate(size_t size) {
    c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    void *address;
    cudaError_t error = cudaMalloc(&address, size);
    if (error == cudaErrorMemoryAllocation) return (void)cudaGetLastError(), nullptr;
    C10_CUDA_CHECK(error);
    return address;
}

}  // namespace stowage::memory_saver
