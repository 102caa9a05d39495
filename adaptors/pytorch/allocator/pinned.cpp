// Stowage as PyTorch's allocator of pinned memory, which otherwise rounds to powers of two.
//
// The host writes a new block at once, so a freed one waits here until its copies have finished.
// Graphs and MemPools keep their blocks in private pools, which PyTorch's own allocator serves.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <stowage_adaptor.h>

#include <algorithm>
#include <deque>
#include <map>

#include "../../report.h"
#include "../raise.h"

// Calls a method that PyTorch 2.13 lacks. It overrides nothing there, and nobody calls it.
#define OF_NATIVE(call)                                    \
    [&](auto &native) {                                    \
        if constexpr (requires { native.call; })           \
            return native.call;                            \
        else                                               \
            return false;                                  \
    }(native_)

namespace stowage {
namespace {

struct Block {
    StowageAdaptorBuffer buffer;
    size_t size;
    // Those that have used it. Once it is freed, each is replaced by an event.
    std::vector<c10::cuda::CUDAStream> streams;
    std::vector<std::pair<c10::DeviceIndex, cudaEvent_t>> events;
};

bool is_captured(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    if (cudaStreamIsCapturing(stream, &status)) return (void)cudaGetLastError(), true;
    return status != cudaStreamCaptureStatusNone;
}

// In the default mode, another thread's capture forbids asking about events.
struct Relaxed : c10::cuda::CUDAStreamCaptureModeGuard {
    Relaxed() : CUDAStreamCaptureModeGuard(cudaStreamCaptureModeRelaxed) {}
};

void release(void *address);

class Allocator final : public at::HostAllocator {
public:
    using Id = c10::MempoolId_t;

    Allocator(at::HostAllocator &native, std::string settings)
        : native_(native), settings_(std::move(settings)) {}

    at::DataPtr allocate(size_t size) override {
        if (size == 0 || open_mem_pools_ != 0 ||
            (open_pools_ != 0 && is_captured(c10::cuda::getCurrentCUDAStream())))
            return native_.allocate(size);
        StowageDevice *device = current_device();
        Block block{{}, size, {}, {}};
        void *address;
        collect(false);
        StowageStatus status = stowage_adaptor_pinned_allocate(device, size, &block.buffer, &address);
        if (status == STOWAGE_STATUS_OUT_OF_MEMORY) {
            collect(true);
            status = stowage_adaptor_pinned_allocate(device, size, &block.buffer, &address);
        }
        raise_unless_ok(status);
        std::lock_guard lock(mutex_);
        live_.emplace(static_cast<char *>(address), std::move(block));
        stats_.active_requests.increase(1), stats_.active_bytes.increase(size);
        note_held();
        return {address, address, release, at::DeviceType::CPU};
    }

    void free(void *address) {
        std::unique_lock lock(mutex_);
        auto entry = live_.extract(static_cast<char *>(address));
        TORCH_CHECK(entry, "it was freed already, or was not allocated here");
        lock.unlock();
        Block &block = entry.mapped();
        if (!block.streams.empty() && !is_idle(block, false)) {
            lock.lock();
            return freed_.push_back(std::move(block));
        }
        give_back(block);
    }

    // The address may lie anywhere in a block, and the context may be that of another storage.
    bool record_event(void *address, void *context, c10::Stream stream) override {
        std::unique_lock lock(mutex_);
        auto after = live_.upper_bound(static_cast<char *>(address));
        if (after != live_.begin()) {
            auto &[start, block] = *std::prev(after);
            if (size_t(static_cast<char *>(address) - start) < block.size) {
                c10::cuda::CUDAStream own(stream);
                if (!std::ranges::count(block.streams, own)) block.streams.push_back(own);
                return true;
            }
        }
        lock.unlock();
        return native_.record_event(address, context, stream);
    }

    void empty_cache() override {
        collect(false);
        std::unique_lock lock(mutex_);
        std::map<c10::DeviceIndex, StowageDevice *> devices = devices_;
        lock.unlock();
        for (auto [_, device] : devices) raise_unless_ok(stowage_adaptor_pinned_trim(device));
        native_.empty_cache();
    }

    void copy_data(void *to, const void *from, size_t size) const override {
        default_copy_data(to, from, size);
    }

    // Statistics

    at::HostStats get_stats() override {
        at::HostStats all = native_.get_stats();
        std::lock_guard lock(mutex_);
        note_held();
        for (auto figure : kFigures) {
            at::Stat &sum = all.*figure, &own = stats_.*figure;
            sum.current += own.current, sum.peak += own.peak;
            sum.allocated += own.allocated, sum.freed += own.freed;
        }
        all.num_host_alloc += stats_.num_host_alloc, all.num_host_free += stats_.num_host_free;
        return all;
    }

    void reset_accumulated_stats() override {
        native_.reset_accumulated_stats();
        std::lock_guard lock(mutex_);
        for (auto figure : kFigures) (stats_.*figure).reset_accumulated();
        stats_.num_host_alloc = stats_.num_host_free = 0;
    }

    void reset_peak_stats() override {
        native_.reset_peak_stats();
        std::lock_guard lock(mutex_);
        for (auto figure : kFigures) (stats_.*figure).reset_peak();
    }

    // Private pools

    void begin_allocate_to_pool(Id id, std::function<bool(c10::Stream)> filter) override {
        native_.begin_allocate_to_pool(id, std::move(filter));
        open_pools_++;
    }

    void end_allocate_to_pool(Id id) override { native_.end_allocate_to_pool(id), open_pools_--; }
    void release_pool(Id id) override { native_.release_pool(id); }
    void create_pool(Id id) { OF_NATIVE(create_pool(id)); }
    int get_pool_use_count(Id id) { return OF_NATIVE(get_pool_use_count(id)); }
    bool retain_pool(Id id) { return OF_NATIVE(retain_pool(id)); }
    bool is_host_mem_pool(Id id) { return OF_NATIVE(is_host_mem_pool(id)); }

    void begin_allocate_current_thread_to_pool(Id id) {
        OF_NATIVE(begin_allocate_current_thread_to_pool(id));
        open_mem_pools_++;
    }

    void end_allocate_current_thread_to_pool(Id id) {
        OF_NATIVE(end_allocate_current_thread_to_pool(id));
        open_mem_pools_--;
    }

private:
    // Each costs a request one call of the driver.
    static constexpr size_t kMostBusy = 8;
    static constexpr at::Stat at::HostStats::*kFigures[] = {
        &at::HostStats::active_requests, &at::HostStats::active_bytes,
        &at::HostStats::allocated_bytes};

    // As PyTorch does, it spares a device that has no context yet if another has one.
    StowageDevice *current_device() {
        c10::DeviceIndex index = c10::cuda::current_device();
        if (!c10::cuda::hasPrimaryContext(index))
            index = c10::cuda::getDeviceIndexWithPrimaryContext().value_or(index);
        std::lock_guard lock(mutex_);
        if (StowageDevice *device; !devices_.contains(index)) {
            raise_unless_ok(stowage_open_shared("cuda", index, settings_.c_str(), &device));
            devices_[index] = device;
        }
        return devices_[index];
    }

    // A stream that is being captured gets its event later. If one cannot be recorded or asked
    // about, the block is never reused.
    static bool is_idle(Block &block, bool waits) {
        Relaxed relaxed;
        std::erase_if(block.streams, [&](c10::cuda::CUDAStream stream) {
            c10::cuda::CUDAGuard guard(stream.device_index());
            cudaEvent_t event;
            if (is_captured(stream) || cudaEventCreateWithFlags(&event, cudaEventDisableTiming))
                return false;
            if (cudaEventRecord(event, stream)) return cudaEventDestroy(event), false;
            return block.events.emplace_back(stream.device_index(), event), true;
        });
        std::erase_if(block.events, [&](auto &recorded) {
            auto [index, event] = recorded;
            c10::cuda::CUDAGuard guard(index);
            if (waits ? cudaEventSynchronize(event) : cudaEventQuery(event)) return false;
            return cudaEventDestroy(event), true;
        });
        bool is_done = block.streams.empty() && block.events.empty();
        // An event that is not ready counts as the thread's last error.
        if (!is_done) (void)cudaGetLastError();
        return is_done;
    }

    // Gives back the freed blocks whose copies have finished. Unless it `waits`, it stops after a few
    // that are busy, which go last so that one stalled stream does not keep them all.
    void collect(bool waits) {
        std::unique_lock lock(mutex_);
        for (size_t left = freed_.size(), busy = 0; left != 0 && !freed_.empty(); left--) {
            Block block = std::move(freed_.front());
            freed_.pop_front();
            lock.unlock();
            bool is_done = is_idle(block, waits);
            if (is_done) give_back(block);
            lock.lock();
            if (is_done) continue;
            freed_.push_back(std::move(block));
            if (!waits && ++busy == kMostBusy) return;
        }
    }

    void give_back(Block &block) {
        stowage_report(stowage_adaptor_free(&block.buffer));
        std::lock_guard lock(mutex_);
        stats_.active_requests.decrease(1), stats_.active_bytes.decrease(block.size);
    }

    // The mutex is held.
    void note_held() {
        int64_t change = -stats_.allocated_bytes.current;
        for (auto [_, device] : devices_) change += stowage_adaptor_pinned_held_bytes(device);
        if (change > 0) stats_.allocated_bytes.increase(change), stats_.num_host_alloc++;
        if (change < 0) stats_.allocated_bytes.decrease(-change), stats_.num_host_free++;
    }

    at::HostAllocator &native_;
    const std::string settings_;
    std::atomic<int> open_pools_ = 0;
    static inline thread_local int open_mem_pools_ = 0;

    std::mutex mutex_;
    std::map<c10::DeviceIndex, StowageDevice *> devices_;
    std::map<char *, Block> live_;
    std::deque<Block> freed_;
    at::HostStats stats_;
};

// Never deleted: tensors outlive static destructors.
Allocator *allocator;

// A destructor calls this, so it must not throw.
void release(void *address) try {
    allocator->free(address);
} catch (const std::exception &error) {
    fprintf(stderr, "stowage: could not free pinned memory at %p: %s\n", address, error.what());
}

}  // namespace
}  // namespace stowage

// Serves later pinned tensors. Earlier ones keep their own deleter.
extern "C" __attribute__((visibility("default"))) void stowage_torch_serve_pinned(
    const char *settings) {
    using namespace stowage;
    if (allocator) return;
    allocator = new Allocator(*at::getHostAllocator(at::kCUDA), settings);
    at::setHostAllocator(at::kCUDA, allocator, 1);
}
