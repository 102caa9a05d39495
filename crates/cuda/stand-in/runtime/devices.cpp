// Devices, errors, and the way to the driver's own calls.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>
#include <utility>

#include "runtime.h"

namespace {

constexpr int kMajor = 8, kMinor = 0, kProcessors = 108, kSharedBytes = 48 << 10;
thread_local int current_device;
thread_local cudaError_t last_error;

bool exists(int ordinal) { return ordinal >= 0 && ordinal < runtime::kDevices; }

}  // namespace

cudaError_t runtime::noted(int code) {
    if (code != cudaSuccess && code != cudaErrorNotReady) last_error = cudaError_t(code);
    return cudaError_t(code);
}

CUdevice runtime::handle_of(int ordinal) {
    CUdevice device = 0;
    cuInit(0);
    cuDeviceGet(&device, ordinal);
    return device;
}

CUcontext runtime::primary_context(int ordinal) {
    static CUcontext contexts[kDevices];
    static std::once_flag once[kDevices];
    std::call_once(once[ordinal],
                   [&] { cuDevicePrimaryCtxRetain(&contexts[ordinal], handle_of(ordinal)); });
    return contexts[ordinal];
}

void runtime::bind() {
    CUcontext own = primary_context(current_device), current = nullptr;
    cuCtxGetCurrent(&current);
    if (!current) cuCtxSetCurrent(own);
}

using runtime::noted;

extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
const char *cudaGetErrorString(cudaError_t error) {
    const char *text = nullptr;
    cuGetErrorString(CUresult(error), &text);
    return text ? text : "an unknown error";
}

cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return cudaDriverGetVersion(version); }
cudaError_t cudaGetDeviceCount(int *count) { return cuInit(0), noted(cuDeviceGetCount(count)); }
cudaError_t cudaGetDevice(int *ordinal) { return *ordinal = current_device, cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return DRIVER(cuCtxSynchronize()); }

cudaError_t cudaSetDevice(int ordinal) {
    if (!exists(ordinal)) return noted(cudaErrorInvalidDevice);
    current_device = ordinal;
    return noted(cuCtxSetCurrent(runtime::primary_context(ordinal)));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *all, int ordinal) {
    if (!exists(ordinal)) return noted(cudaErrorInvalidDevice);
    *all = {};
    cuDeviceGetName(all->name, sizeof all->name, runtime::handle_of(ordinal));
    all->uuid.bytes[0] = char(1 + ordinal);
    all->major = kMajor, all->minor = kMinor, all->multiProcessorCount = kProcessors;
    all->warpSize = 32, all->maxThreadsPerBlock = 1024, all->maxThreadsPerMultiProcessor = 2048;
    all->regsPerBlock = all->regsPerMultiprocessor = 1 << 16, all->maxBlocksPerMultiProcessor = 32;
    all->sharedMemPerBlock = all->sharedMemPerBlockOptin = kSharedBytes;
    all->sharedMemPerMultiprocessor = kSharedBytes, all->l2CacheSize = 40 << 20;
    all->unifiedAddressing = 1;
    for (int &size : all->maxThreadsDim) size = 1024;
    for (int &size : all->maxGridSize) size = 0xffff;
    all->maxGridSize[0] = 0x7fffffff;
    return noted(cuDeviceTotalMem(&all->totalGlobalMem, runtime::handle_of(ordinal)));
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int ordinal) {
    CUdevice device = runtime::handle_of(ordinal);
    return noted(cuDeviceGetAttribute(value, CUdevice_attribute(attribute), device));
}

cudaError_t cudaDeviceCanAccessPeer(int *answer, int ordinal, int peer) {
    return noted(
        cuDeviceCanAccessPeer(answer, runtime::handle_of(ordinal), runtime::handle_of(peer)));
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    if (!exists(peer)) return noted(cudaErrorInvalidDevice);
    return DRIVER(cuCtxEnablePeerAccess(runtime::primary_context(peer), flags));
}

// PyTorch looks up every call that it might need, so a missing one fails only when it is made.
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *result) {
    // PyTorch may reserve addresses next, before any call that would make a context current.
    runtime::bind();
    static void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    *function = dlsym(driver, (std::string(name) + "_v2").c_str());
    if (!*function) *function = dlsym(driver, name);
    if (!*function) *function = reinterpret_cast<void *>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
    if (result) *result = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

// Every other function of the real library ends here.
cudaError_t stand_in_lacks(const char *name) {
    fprintf(stderr, "the CUDA stand-in lacks %s\n", name);
    return noted(cudaErrorNotSupported);
}

// PyTorch starts NVML before it maps pages, and asks it who else uses a device that is full.
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = runtime::kDevices, 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *, void **device) { return *device = nullptr, 0; }
int nvmlDeviceGetComputeRunningProcesses(void *, unsigned *count, void *) { return *count = 0, 0; }
}
