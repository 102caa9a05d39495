// One of Stowage's CUDA devices, and the streams that PyTorch has on it.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include <functional>
#include <map>
#include <optional>

#include "../../report.h"
#include "../raise.h"
#include "blocks.h"

namespace stowage {

// A stream of PyTorch's own, which is never destroyed.
struct Lane {
    cudaStream_t raw;
    StowageAdaptorStream *stream;
};

struct EndCapture {
    void operator()(StowageAdaptorCapture *capture) const { stowage_adaptor_capture_end(capture); }
};
using CaptureGuard = std::unique_ptr<StowageAdaptorCapture, EndCapture>;

inline bool is_captured(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    if (cudaStreamIsCapturing(stream, &status)) return (void)cudaGetLastError(), false;
    return status != cudaStreamCaptureStatusNone;
}

class Device {
public:
    Device(c10::DeviceIndex index, const std::string &settings) : index(index) {
        raise_unless_ok(stowage_open_shared("cuda", index, settings.c_str(), &handle));
        raise_unless_ok(stowage_adaptor_track_all_work(handle));
        is_paged = stowage_adaptor_is_paged(handle);
        cudaDeviceProp properties;
        C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
        total_bytes = properties.totalGlobalMem;
    }

    StowageStats stats() const {
        StowageStats stats{};
        stats.struct_size = sizeof stats;
        raise_unless_ok(stowage_stats(handle, &stats));
        return stats;
    }

    size_t driver_free_bytes() const {
        c10::cuda::CUDAGuard guard(index);
        size_t free, total;
        C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
        return free;
    }

    // Null for a stream of another device, or one that PyTorch only borrowed. The id of that is its
    // address, and its owner may destroy it without a word.
    C10_ALWAYS_INLINE const Lane *lane(c10::cuda::CUDAStream stream) {
        if (uint64_t(stream.id()) >= kLanes || stream.device_index() != index) return nullptr;
        const Lane *known = lanes_[stream.id()].load(std::memory_order_acquire);
        return known ? known : lanes_[stream.id()] = adopt(stream.stream());
    }

    // Null too for one of PyTorch's own streams that has not been seen.
    const Lane *lane(cudaStream_t raw) {
        for (auto stream :
             {c10::cuda::getCurrentCUDAStream(index), c10::cuda::getDefaultCUDAStream(index)})
            if (stream.stream() == raw) return lane(stream);
        for (const Lane *known : lanes_)
            if (known && known->raw == raw) return known;
        return nullptr;
    }

    // A stream of Stowage's that stands for one which it cannot watch, and owns that one's memory.
    const Lane &proxy_of(cudaStream_t foreign) {
        std::lock_guard lock(mutex_);
        const Lane *&known = proxies_[foreign];
        if (cudaStream_t raw; !known) {
            c10::cuda::CUDAGuard guard(index);
            C10_CUDA_CHECK(cudaStreamCreateWithFlags(&raw, cudaStreamNonBlocking));
            known = adopt(raw);
        }
        return *known;
    }

    // `lane` is null for a foreign stream.
    CaptureGuard guard_capture(const Lane *lane) {
        StowageAdaptorCapture *capture;
        raise_unless_ok(
            stowage_adaptor_capture_begin(handle, lane ? lane->stream : nullptr, &capture));
        return CaptureGuard(capture);
    }

    // Makes a buffer wait for a foreign stream, by way of its proxy.
    void relay(StowageAdaptorBuffer &buffer, c10::cuda::CUDAStream from) {
        const Lane &proxy = proxy_of(from.stream());
        c10::cuda::CUDAGuard guard(index);
        guard.set_index(from.device_index());
        cudaEvent_t event;
        C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        cudaError_t error = cudaEventRecord(event, from.stream());
        guard.set_index(index);
        if (!error) error = cudaStreamWaitEvent(proxy.raw, event, 0);
        guard.set_index(from.device_index());
        C10_CUDA_CHECK_WARN(cudaEventDestroy(event));
        C10_CUDA_CHECK(error);
        raise_unless_ok(stowage_adaptor_use_on(&buffer, proxy.stream));
    }

    // The limit of the settings still holds. While more is live than the fraction allows, it is
    // tried again at each request, which fails until then.
    void set_fraction(double fraction) {
        std::lock_guard lock(mutex_);
        uint64_t now = stats().limit_bytes;
        if (now != applied_limit_) configured_limit_ = now;
        applied_limit_ = now, fraction_ = fraction;
        is_over_fraction = true;
        StowageStatus status = apply_fraction();
        if (!is_exhausted(status)) raise_unless_ok(status);
    }

    StowageStatus apply_fraction() {
        std::lock_guard lock(mutex_);
        uint64_t limit = std::clamp<uint64_t>(fraction_ * total_bytes, 1, configured_limit_);
        StowageStatus status = stowage_set_limit(handle, limit);
        if (status == STOWAGE_STATUS_OK) applied_limit_ = limit, is_over_fraction = false;
        return status;
    }

    double fraction() {
        std::lock_guard lock(mutex_);
        double of_limit = double(stats().limit_bytes) / total_bytes;
        // A limit is whole bytes, and the caller should get back the very number that it gave.
        bool binds = is_over_fraction || std::abs(of_limit - fraction_) * total_bytes <= 1;
        return binds ? fraction_ : of_limit;
    }

    // The free and total bytes. As with PyTorch's allocator, a fraction does not show in them.
    std::pair<size_t, size_t> memory_info() {
        c10::cuda::CUDAGuard guard(index);
        size_t free, total;
        C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
        std::lock_guard lock(mutex_);
        uint64_t now = stats().limit_bytes;
        stowage_adaptor_limit_memory_info(handle, now == applied_limit_ ? configured_limit_ : now,
                                          &free, &total);
        return {free, total};
    }

    // Counts the bytes held, with those that a MemPool has from an allocator of its own.
    C10_NOINLINE void note_held() {
        std::lock_guard lock(mutex_);
        int64_t now = stowage_adaptor_held_bytes(handle) + held_elsewhere;
        int64_t change = now - held_.current;
        if (change > 0) held_.increase(change), growths_++;
        if (change < 0) held_.decrease(-change), releases_++;
        held_bytes = now;
    }

    auto with_held(auto work) {
        note_held();
        std::lock_guard lock(mutex_);
        return work(held_, growths_, releases_);
    }

    const c10::DeviceIndex index;
    StowageDevice *handle;
    size_t total_bytes;
    bool is_paged;
    // Raised to PyTorch's once the pool has given less, since asking for it takes the slow path.
    std::atomic<size_t> alignment = 1;
    // As `note_held` last saw them, and as the pool told the last request.
    std::atomic<uint64_t> held_bytes = 0, held_by_pool = 0;
    std::atomic<int64_t> held_elsewhere = 0, retries = 0, failures = 0;
    std::atomic<bool> is_over_fraction = false;

private:
    // The ids of PyTorch's own streams have ten bits.
    static constexpr size_t kLanes = 1024;

    C10_NOINLINE const Lane *adopt(cudaStream_t raw) {
        StowageAdaptorStream *stream;
        raise_unless_ok(stowage_adaptor_stream(handle, raw, &stream));
        return new Lane{raw, stream};
    }

    std::atomic<const Lane *> lanes_[kLanes] = {};
    std::recursive_mutex mutex_;
    std::map<cudaStream_t, const Lane *> proxies_;
    double fraction_ = 1;
    uint64_t configured_limit_ = 0, applied_limit_ = 0;
    c10::CachingAllocator::Stat held_;
    int64_t growths_ = 0, releases_ = 0;
};

}  // namespace stowage
