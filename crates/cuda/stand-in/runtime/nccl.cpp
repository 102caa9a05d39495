// Just enough of NCCL for a process group of one rank to start, and to register memory.
#include <map>
#include <mutex>

#include "runtime.h"

namespace {

struct UniqueId {
    char bytes[128];
};

std::mutex mutex;
std::map<void *, size_t> registered;
bool has_fault;

}  // namespace

extern "C" {

// It is -1 once an address has been registered twice, or deregistered only after its free.
int64_t stand_in_registered_bytes() {
    std::lock_guard guard(mutex);
    int64_t sum = 0;
    for (auto [address, size] : registered) sum += size;
    return has_fault ? -1 : sum;
}

int ncclCommRegister(void *, void *address, size_t size, void **handle) {
    std::lock_guard guard(mutex);
    has_fault |= !registered.emplace(address, size).second;
    return *handle = address, 0;
}

int ncclCommDeregister(void *, void *handle) {
    cudaPointerAttributes found;
    cudaPointerGetAttributes(&found, handle);
    std::lock_guard guard(mutex);
    has_fault |= !registered.erase(handle) || found.type != cudaMemoryTypeDevice;
    return 0;
}

int ncclGetUniqueId(UniqueId *id) { return *id = {{1}}, 0; }

int ncclCommInitRankConfig(void **communicator, int, UniqueId, int, void *) {
    return *communicator = &registered, 0;
}

int ncclCommGetAsyncError(void *, int *error) { return *error = 0, 0; }
int ncclCommCount(void *, int *count) { return *count = 1, 0; }
int ncclCommUserRank(void *, int *rank) { return *rank = 0, 0; }
int ncclCommAbort(void *) { return 0; }
int ncclCommFinalize(void *) { return 0; }
int ncclCommDestroy(void *) { return 0; }
int ncclGroupStart() { return 0; }
int ncclGroupEnd() { return 0; }
}
