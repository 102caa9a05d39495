// Stowage as PyTorch's CPU allocator.
#include <c10/core/CPUAllocator.h>

#include "../report.h"
#include "raise.h"

namespace {

StowageDevice *host;

void release(void *address) {
    c10::profiledCPUMemoryReporter().Delete(address);
    stowage_report(stowage_free(host, address));
}

struct Allocator final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
        void *address;
        StowageStatus status = stowage::allocate(host, size, nullptr, &address);
        if (stowage::is_exhausted(status)) {
            c10::profiledCPUMemoryReporter().OutOfMemory(size);
            stowage::raise_out_of_memory(stowage::kCpuIsFull, size, stowage_last_error());
        }
        stowage::raise_unless_ok(status);
        c10::profiledCPUMemoryReporter().New(address, size);
        return {address, address, release, c10::Device(c10::DeviceType::CPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override { return release; }

    void copy_data(void *to, const void *from, size_t count) const override {
        default_copy_data(to, from, count);
    }
};

}  // namespace

// Serves later tensors from the shared host device. Earlier ones keep their own deleter.
extern "C" StowageStatus stowage_torch_use_cpu(const char *settings) {
    StowageDevice *opened;
    if (StowageStatus status = stowage_open_shared("host", 0, settings, &opened)) return status;
    if (!host) {
        host = opened;
        // Never deleted: tensors outlive static destructors.
        c10::SetCPUAllocator(new Allocator);
    }
    return STOWAGE_STATUS_OK;
}
