// The three functions of ONNX Runtime's CUDA provider. They take no device, so each device has its
// own copy of this library. They take no stream either, so sessions use the legacy one.
#include <stowage_adaptor.h>

#include <atomic>

#include "../report.h"

namespace {

std::atomic<StowageDevice *> device;

}  // namespace

extern "C" void stowage_ort_cuda_serve(StowageDevice *opened) { device = opened; }

// ONNX Runtime turns null into an error of its own, which cannot carry the report.
extern "C" void *stowage_ort_cuda_alloc(size_t size) {
    StowageRequest request{sizeof request, size, 0, nullptr, STOWAGE_NO_WAIT_FOR_THREADS, nullptr};
    void *address;
    stowage_report(stowage_allocate_with(device, &request, &address));
    return address;
}

extern "C" void stowage_ort_cuda_free(void *address) {
    stowage_report(stowage_free(device, address));
}

extern "C" void stowage_ort_cuda_empty_cache() { stowage_report(stowage_adaptor_trim(device)); }
