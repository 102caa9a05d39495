// PyTorch uses a null pointer unchecked, and turns these exceptions into Python's.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/util/Exception.h>
#include <stowage.h>

namespace stowage {

// PyTorch's own allocators never wait for another thread's free.
inline StowageStatus allocate(StowageDevice *device, size_t size, void *stream, void **address) {
    StowageRequest request{sizeof request, size, 0, stream, STOWAGE_NO_WAIT_FOR_THREADS, nullptr};
    return stowage_allocate_with(device, &request, address);
}

inline bool is_exhausted(StowageStatus status) {
    return status == STOWAGE_STATUS_OUT_OF_MEMORY || status == STOWAGE_STATUS_TOO_LARGE;
}

// The words of PyTorch's own allocators. Libraries that retry with a smaller batch look for them.
constexpr const char *kCudaIsFull = "CUDA out of memory",
                     *kCpuIsFull = "DefaultCPUAllocator: can't allocate memory";

[[noreturn]] inline void raise_out_of_memory(const char *words, size_t size,
                                             const std::string &report) {
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str(words, ". Tried to allocate ",
                             c10::CachingAllocator::format_size(size), ". Stowage: ", report));
}

inline void raise_unless_ok(StowageStatus status) {
    TORCH_CHECK_WITH(OutOfMemoryError, !is_exhausted(status), "Stowage: ", stowage_last_error());
    TORCH_CHECK(status == STOWAGE_STATUS_OK, "Stowage: ", stowage_last_error());
}

}  // namespace stowage
