#include "stowage_ort.h"

#include "../report.h"
#include "exhausted.h"

namespace {

// The first version with Reserve, by which ONNX Runtime asks for weights.
constexpr uint32_t kAllocatorVersion = 18;
// The rest of the program cannot use what the pool keeps, so idle memory goes back after this.
constexpr uint64_t kIdleMilliseconds = 1000;

struct Allocator : OrtAllocator {
    StowageDevice *device;
    OrtMemoryInfo *info;
};

template <uint64_t flags>
void *ORT_API_CALL allocate(OrtAllocator *self, size_t size) {
    StowageRequest request{sizeof request, size, 0, nullptr, flags | STOWAGE_NO_WAIT_FOR_THREADS,
                           nullptr};
    void *address;
    if (stowage_allocate_with(static_cast<Allocator *>(self)->device, &request, &address))
        throw stowage::Exhausted(stowage_last_error());
    return address;
}

void ORT_API_CALL release(OrtAllocator *self, void *address) {
    stowage_report(stowage_free(static_cast<Allocator *>(self)->device, address));
}

const OrtMemoryInfo *ORT_API_CALL describe(const OrtAllocator *self) {
    return static_cast<const Allocator *>(self)->info;
}

}  // namespace

OrtStatus *stowage_ort_register(const OrtApi *api, OrtEnv *env, StowageDevice *device) {
    const char *backend = stowage_backend(device);
    if (!backend || std::string(backend) != "host")
        return api->CreateStatus(ORT_INVALID_ARGUMENT, "the Stowage device must be the host");
    // Once registered it is never deleted: a value may be released after its environment.
    auto *allocator = new (std::nothrow) Allocator{};
    if (!allocator) return api->CreateStatus(ORT_FAIL, "no memory for the allocator");
    allocator->version = kAllocatorVersion;
    allocator->Alloc = allocate<0>;
    allocator->Reserve = allocate<STOWAGE_LONG_LIVED>;
    allocator->Free = release;
    allocator->Info = describe;
    allocator->device = device;
    OrtStatus *status =
        api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &allocator->info);
    if (!status) status = api->RegisterAllocator(env, allocator);
    if (status) {
        api->ReleaseMemoryInfo(allocator->info);
        delete allocator;
    } else {
        stowage_report(stowage_set_default_idle_timeout(device, kIdleMilliseconds));
    }
    return status;
}
