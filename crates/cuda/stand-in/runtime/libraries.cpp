// Just enough of cuBLAS and cuDNN for PyTorch to give them the memory that it keeps for them.
#include <atomic>

#include "runtime.h"

namespace {

constexpr size_t kDropoutBytes = 608 << 10;
std::atomic<void *> last_workspace;

int create(void **handle) { return *handle = new char, 0; }

}  // namespace

extern "C" {

// The last that either library was given.
void *stand_in_workspace() { return last_workspace; }

int cublasCreate_v2(void **handle) { return create(handle); }
int cublasSetStream_v2(void *, cudaStream_t) { return 0; }
int cublasSetMathMode(void *, int) { return 0; }

int cublasSetWorkspace_v2(void *, void *address, size_t) {
    if (address) last_workspace = address;
    return 0;
}

int cudnnCreate(void **handle) { return create(handle); }
int cudnnSetStream(void *, cudaStream_t) { return 0; }
int cudnnCreateDropoutDescriptor(void **descriptor) { return create(descriptor); }
int cudnnDestroyDropoutDescriptor(char *descriptor) { return delete descriptor, 0; }
int cudnnDropoutGetStatesSize(void *, size_t *size) { return *size = kDropoutBytes, 0; }

int cudnnSetDropoutDescriptor(void *, void *, float, void *address, size_t, unsigned long long) {
    return last_workspace = address, 0;
}
}
