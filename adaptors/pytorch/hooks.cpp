// The functions of PyTorch's CUDAPluggableAllocator: for `torch_mem_pool`, and for a PyTorch that
// allocator/ does not compile against. A cudaStream_t is passed as the pointer that it is, so this
// builds with no CUDA toolkit.
#include <stowage_adaptor.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "../report.h"
#include "callers.h"
#include "raise.h"

namespace {

// PyTorch's device index is a signed byte.
constexpr int kMostDevices = 128;
std::atomic<StowageDevice *> devices[kMostDevices];

std::mutex settings_lock;
// Never deleted: PyTorch may allocate after static destructors.
std::string &settings = *new std::string;

bool in_range(int ordinal) { return ordinal >= 0 && ordinal < kMostDevices; }

StowageDevice *opened(int ordinal) { return in_range(ordinal) ? devices[ordinal].load() : nullptr; }

// Each is opened on first use, because a context costs memory on its GPU.
StowageDevice *open(int ordinal) {
    StowageDevice *device = opened(ordinal);
    if (!device) {
        std::lock_guard guard(settings_lock);
        stowage::raise_unless_ok(stowage_open_shared("cuda", ordinal, settings.c_str(), &device));
        stowage::raise_unless_ok(stowage_adaptor_track_all_work(device));
        TORCH_CHECK(in_range(ordinal), "Stowage: PyTorch has no device ", ordinal);
        // PyTorch does not tell the hooks when it turns peer access on.
        stowage::raise_unless_ok(stowage_adaptor_open_to_peers(device));
        devices[ordinal] = device;
    }
    return device;
}

}  // namespace

extern "C" {

// Sets the settings string of the devices that are not yet open.
void stowage_torch_configure(const char *text) {
    std::lock_guard guard(settings_lock);
    settings = text ? text : "";
}

void *stowage_torch_allocate(size_t size, int ordinal, void *stream) {
    StowageDevice *device = open(ordinal);
    std::optional<stowage::OutsideBudgets> outside;
    if (stowage_adaptor_budget_id(device) && stowage::is_for_workspace()) outside.emplace();
    void *address;
    StowageStatus status = stowage::allocate(device, size, stream, &address);
    if (stowage::is_exhausted(status))
        stowage::raise_out_of_memory(stowage::kCudaIsFull, size, stowage_last_error());
    stowage::raise_unless_ok(status);
    return address;
}

// For a MemPool, which answers null by releasing its own cache and asking again. PyTorch takes a
// segment for an allocation of the driver, and sends its handle to other processes as such.
void *stowage_torch_allocate_segment(size_t size, int ordinal, void *) {
    void *address;
    StowageStatus status = stowage_adaptor_segment_allocate(open(ordinal), size, &address);
    if (!stowage::is_exhausted(status)) stowage::raise_unless_ok(status);
    return address;
}

void stowage_torch_free_segment(void *address, size_t, int ordinal, void *) {
    stowage_report(stowage_adaptor_segment_free(opened(ordinal), address));
}

void stowage_torch_free(void *address, size_t, int ordinal, void *) {
    stowage_report(stowage_free(opened(ordinal), address));
}

// PyTorch names no device here, and also passes memory that it did not get from us.
void stowage_torch_record_stream(void *address, void *stream) {
    for (int ordinal = 0; address && ordinal < kMostDevices; ordinal++) {
        StowageDevice *device = opened(ordinal);
        if (!device) continue;
        StowageStatus status = stowage_use_on(device, address, stream);
        if (status != STOWAGE_STATUS_UNKNOWN_ADDRESS) return stowage::raise_unless_ok(status);
    }
}

void stowage_torch_empty_cache() {
    for (StowageDevice *device : devices)
        if (device) stowage::raise_unless_ok(stowage_trim(device, 0));
}
}
