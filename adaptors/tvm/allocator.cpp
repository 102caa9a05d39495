// Stowage as the allocator of TVM's virtual machines, on the CPU and CUDA.
#include <stowage_adaptor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <algorithm>

#include "../report.h"
#include "headers.h"

namespace {

namespace ffi = tvm::ffi;
namespace memory = tvm::runtime::memory;

// More GPUs than any machine has.
constexpr int kOrdinals = 64;

const char *host_settings, *cuda_settings;

void throw_unless_ok(StowageStatus status) {
    if (status == STOWAGE_STATUS_OUT_OF_MEMORY || status == STOWAGE_STATUS_TOO_LARGE)
        TVM_FFI_THROW(MemoryError) << stowage_last_error();
    if (status) TVM_FFI_THROW(RuntimeError) << stowage_last_error();
}

StowageDevice *open_cuda(int ordinal) {
    StowageDevice *device;
    throw_unless_ok(stowage_open_shared("cuda", ordinal, cuda_settings, &device));
    return device;
}

class Allocator final : public memory::Allocator {
public:
    Allocator(memory::AllocatorType type, StowageDevice *device)
        : memory::Allocator(type), device_(device) {}

    memory::Buffer Alloc(DLDevice place, size_t size, size_t alignment, DLDataType) override {
        void *stream = nullptr, *address;
        if (place.device_type == kDLCUDA) stream = TVMFFIEnvGetStream(kDLCUDA, place.device_id);
        // TVM's kernels refuse a null pointer, even that of an empty tensor.
        StowageRequest request{sizeof request, std::max<size_t>(size, 1),   alignment,
                               stream,         STOWAGE_NO_WAIT_FOR_THREADS, nullptr};
        throw_unless_ok(stowage_allocate_with(device_, &request, &address));
        return {address, size, place, type()};
    }

    void Free(const memory::Buffer &buffer) override {
        stowage_report(stowage_free(device_, buffer.data));
    }

    void Clear() override { stowage_report(stowage_adaptor_trim(device_)); }

    size_t UsedMemory() const override { return stowage_adaptor_held_bytes(device_); }

private:
    StowageDevice *device_;
};

// With null, TVM makes its own.
void *make_allocator(DLDevice place, int type) {
    StowageDevice *device;
    if (place.device_type == kDLCPU) {
        throw_unless_ok(stowage_open_shared("host", 0, host_settings, &device));
    } else if (place.device_type == kDLCUDA) {
        device = open_cuda(place.device_id);
        // A program declares no streams to TVM's allocators.
        throw_unless_ok(stowage_adaptor_track_all_work(device));
        throw_unless_ok(stowage_adaptor_open_to_peers(device));
    } else {
        return nullptr;
    }
    return static_cast<memory::Allocator *>(new Allocator(memory::AllocatorType(type), device));
}

// Asking about a device's work would void a graph's capture, so no thread asks during this call.
void guard_captures() {
    constexpr const char *kName = "vm.builtin.cuda_graph.run_or_capture";
    auto own = ffi::Function::GetGlobal(kName);
    if (!own) return;
    auto guarded = [own = *own](ffi::PackedArgs arguments, ffi::Any *result) {
        using Capture = std::unique_ptr<StowageAdaptorCapture, decltype(&stowage_adaptor_capture_end)>;
        std::vector<Capture> captures;
        for (int ordinal = 0; ordinal < kOrdinals; ordinal++) {
            if (!stowage_adaptor_is_open(ordinal)) continue;
            StowageAdaptorCapture *capture;
            throw_unless_ok(stowage_adaptor_capture_begin(open_cuda(ordinal), nullptr, &capture));
            captures.emplace_back(capture, stowage_adaptor_capture_end);
        }
        own.CallPacked(arguments, result);
    };
    ffi::Function::SetGlobal(kName, ffi::Function::FromPacked(guarded), true);
}

bool has_allocator(DLDevice place) {
    for (auto type : {memory::kPooled, memory::kNaive}) {
        try {
            return memory::MemoryManager::GetAllocator(place, type);
        } catch (const ffi::Error &) {
        }
    }
    return false;
}

}  // namespace

// Returns null, or why TVM cannot be served. The strings must last as long as the process.
extern "C" const char *stowage_tvm_use(const char *host, const char *cuda) noexcept {
    // Every virtual machine has an allocator on the CPU, whatever its device.
    if (has_allocator({kDLCPU, 0}))
        return "call use_tvm before making a virtual machine, since TVM keeps its first allocators";
    if (ffi::Function::GetGlobal("DeviceAllocator.")) return "TVM has another allocator already";
    host_settings = host;
    cuda_settings = cuda;
    ffi::Function::SetGlobal("DeviceAllocator.", ffi::Function::FromTyped(make_allocator));
    guard_captures();
    return nullptr;
}
