// The way of a request and of a free.
#pragma once

#include <c10/core/impl/GPUTrace.h>

#include "expandable.h"
#include "history.h"
#include "ipc.h"
#include "private_pools.h"

namespace stowage {

class Engine {
public:
    Engine(caching::CUDAAllocator &native, std::shared_ptr<caching::CUDAAllocator> segments,
           std::string settings)
        : native(native),
          history(native),
          pools(native, std::move(segments)),
          settings_(std::move(settings)) {}

    // Null until the device has been used.
    C10_ALWAYS_INLINE Device *opened(c10::DeviceIndex index) const {
        TORCH_CHECK(index >= 0 && index < device_count, "Invalid device argument ", int(index),
                    ": did you call init?");
        return devices_[index].load(std::memory_order_acquire);
    }

    // Each is opened on first use, because a context costs memory on its GPU.
    C10_ALWAYS_INLINE Device &open(c10::DeviceIndex index) {
        Device *device = opened(index);
        return device ? *device : open_first(index);
    }

    void for_each_open(auto visit) const {
        for (Device *device : devices_)
            if (device) visit(*device);
    }

    // `lane` is null for a foreign stream, and `size` is above zero.
    C10_ALWAYS_INLINE void *allocate(Device &device, size_t size, const Lane *lane,
                                     cudaStream_t stream) {
        Block block;
        block.requested = size, block.stream = stream, block.device = device.index;
        block.notes = nullptr;
        bool is_plain = lane && !pools.any_is_open() && !history.is_watched() && is_caching &&
                        !device.is_over_fraction;
        if (!is_plain) return allocate_with_care(device, block, lane, std::nullopt);
        if (StowageStatus status = from_pool(device, block, *lane))
            return allocate_with_care(device, block, lane, status);
        return hand_out(device, block);
    }

    // Says whether a live block starts at the address.
    C10_ALWAYS_INLINE bool free(void *address) {
        Block block;
        size_t live_bytes;
        if (!blocks.remove(address, block, live_bytes)) return false;
        Device &device = *devices_[block.device].load(std::memory_order_relaxed);
        if (block.origin == Origin::kPool && !block.notes && !history.is_watched())
            stowage_report(stowage_adaptor_free(&block.buffer));
        else
            free_with_care(device, block);
        if (block.origin != Origin::kPrivatePool) tell_tools(device, block, live_bytes, false);
        return true;
    }

    void record_stream(void *address, c10::cuda::CUDAStream stream) {
        Block *block = blocks.find(address);
        TORCH_CHECK(block, "Stowage: no live allocation starts at ", address);
        Device &device = open(block->device);
        if (block->origin == Origin::kPrivatePool) {
            // PyTorch's allocator ignores a pointer that does not have its deleter.
            c10::DataPtr borrowed(address, address, native.raw_deleter(),
                                  {c10::kCUDA, device.index});
            auto give_back = c10::make_scope_exit([&] { (void)borrowed.release_context(); });
            native.recordStream(borrowed, stream);
        } else if (auto lane = block->origin == Origin::kPool ? device.lane(stream) : nullptr) {
            raise_unless_ok(stowage_adaptor_use_on(&block->buffer, lane->stream));
        } else {
            blocks.with_notes(*block, [&](Notes &notes) {
                if (!std::ranges::count(notes.foreign_uses, stream))
                    notes.foreign_uses.push_back(stream);
            });
        }
    }

    // Counts a block that PyTorch's allocator has cut from a private pool.
    void *adopt(Device &device, void *address, size_t size, cudaStream_t stream) {
        blocks.add({address, size, stream, nullptr, device.index, Origin::kPrivatePool, {}});
        note_private_pools(device);
        return address;
    }

    void note_private_pools(Device &device) {
        device.held_elsewhere = native.getDeviceStats(device.index).reserved_bytes[0].current -
                                pools.table.bytes[device.index];
        device.note_held();
    }

    void trim(c10::MempoolId_t id) {
        native.emptyCache(id);
        for_each_open([&](Device &device) {
            if (id == c10::MempoolId_t{0, 0}) raise_unless_ok(stowage_adaptor_trim(device.handle));
            note_private_pools(device);
            history.follow(device.index, device.handle);
        });
    }

    // Null means that there is no room.
    void *allocate_segment(Device &device, size_t size) {
        if (memory_saver::is_in_region()) return memory_saver::allocate(size);
        void *address;
        Trackers::is_for_private_pool = true;
        StowageStatus status = stowage_adaptor_segment_allocate(device.handle, size, &address);
        Trackers::is_for_private_pool = false;
        if (!fits(status)) return nullptr;
        pools.table.add(device, address, size);
        return address;
    }

    void free_segment(void *address) {
        if (auto segment = pools.table.remove(address))
            return release(*segment->device, address, {});
        // It is torch_memory_saver's.
        pools.outside_captures([address] { C10_CUDA_CHECK_WARN(cudaFree(address)); });
    }

    void observe_failures(caching::OutOfMemoryObserver observer) {
        std::lock_guard guard(mutex_);
        observers_.push_back(std::move(observer));
    }

    caching::CUDAAllocator &native;
    Blocks blocks;
    Exports exports;
    History history;
    PrivatePools pools;
    std::atomic<int> device_count = 0;
    std::atomic<bool> is_caching = true;

private:
    C10_NOINLINE Device &open_first(c10::DeviceIndex index) {
        // PYTORCH_ALLOC_CONF can give a fraction.
        double fraction = native.getMemoryFraction(index);
        std::lock_guard guard(mutex_);
        if (!devices_[index]) {
            auto device = std::make_unique<Device>(index, settings_);
            if (fraction < 1) device->set_fraction(fraction);
            raise_unless_ok(stowage_adaptor_observe(device->handle, Trackers::on_change));
            devices_[index] = device.release();
        }
        return *devices_[index];
    }

    C10_ALWAYS_INLINE StowageStatus from_pool(Device &device, Block &block, const Lane &lane) {
        StowageAdaptorAllocation made;
        size_t alignment = device.alignment.load(std::memory_order_relaxed);
        bool is_unmapped = device.is_paged && !expandable::is_on();
        if (StowageStatus status =
                stowage_adaptor_allocate(device.handle, rounded(block.requested), alignment,
                                         is_unmapped, lane.stream, &block.buffer, &made))
            return status;
        if (C10_UNLIKELY(made.address % kGrain != 0)) return realign(device, block, lane);
        block.address = reinterpret_cast<void *>(made.address), block.origin = Origin::kPool;
        if (C10_UNLIKELY(made.held_bytes != device.held_by_pool.load(std::memory_order_relaxed))) {
            device.held_by_pool = made.held_bytes;
            device.note_held();
            history.follow(device.index, device.handle);
        }
        return STOWAGE_STATUS_OK;
    }

    C10_NOINLINE StowageStatus realign(Device &device, Block &block, const Lane &lane) {
        stowage_report(stowage_adaptor_free(&block.buffer));
        device.alignment = kGrain;
        return from_pool(device, block, lane);
    }

    C10_ALWAYS_INLINE void *hand_out(Device &device, const Block &block) {
        tell_tools(device, block, blocks.add(block), true);
        return block.address;
    }

    // The profiler, and the CUDA sanitizer. PyTorch's allocator tells them of its own blocks.
    C10_ALWAYS_INLINE static void tell_tools(Device &device, const Block &block, size_t live_bytes,
                                             bool is_new) {
        int64_t size = rounded(block.requested);
        c10::reportMemoryUsageToProfiler(block.address, is_new ? size : -size, live_bytes,
                                         device.held_bytes, {c10::kCUDA, device.index});
        if (const c10::impl::PyInterpreter *python = c10::impl::GPUTrace::get_trace()) {
            if (is_new)
                (*python)->trace_gpu_memory_allocation(c10::kCUDA, uintptr_t(block.address));
            else
                (*python)->trace_gpu_memory_deallocation(c10::kCUDA, uintptr_t(block.address));
        }
    }

    // Says whether there was room.
    static bool fits(StowageStatus status) {
        if (is_exhausted(status)) return refusal_ = stowage_last_error(), false;
        return raise_unless_ok(status), true;
    }

    bool attempt(Device &device, Block &block, const Lane *lane, bool is_private) {
        if (device.is_over_fraction && !fits(device.apply_fraction())) return false;
        if (!is_private && !is_caching) {
            block.origin = Origin::kDriver;
            return fits(stowage_adaptor_segment_allocate(device.handle, rounded(block.requested),
                                                         &block.address));
        }
        if (!is_private && lane) return fits(from_pool(device, block, *lane));
        if (!is_private) {
            // Its owner may be capturing it, and PyTorch does not hear of that.
            auto capture = is_captured(block.stream) ? device.guard_capture(nullptr) : nullptr;
            return fits(from_pool(device, block, device.proxy_of(block.stream)));
        }
        try {
            refusal_.clear();
            block.origin = Origin::kPrivatePool;
            block.address = pools.allocate(device, block.requested, block.stream);
            return true;
        } catch (const c10::OutOfMemoryError &error) {
            // A MemPool's own allocator may be the one that refused.
            if (refusal_.empty()) refusal_ = error.what_without_backtrace();
            return false;
        }
    }

    // Frees what Stowage cannot reach: tensors that other processes have let go of, and the memory
    // of private pools that have ended. Says whether there was any.
    bool make_room(Device &device) {
        bool freed = false;
        for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
            freed |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
        int64_t before = native.getDeviceStats(device.index).reserved_bytes[0].current;
        if (before != 0 && !pools.is_capturing()) native.emptyCache({0, 0});
        note_private_pools(device);
        return freed || native.getDeviceStats(device.index).reserved_bytes[0].current < before;
    }

    // `first` is what the pool has already answered.
    C10_NOINLINE void *allocate_with_care(Device &device, Block &block, const Lane *lane,
                                          std::optional<StowageStatus> first) {
        bool is_private = !first && pools.any_is_open() && pools.takes(device.index, block.stream);
        bool found = first && fits(*first);
        Context context = history.gather(RecordContext::STATE);
        if (!first) found = attempt(device, block, lane, is_private);
        if (!found && make_room(device)) {
            device.retries++;
            found = attempt(device, block, lane, is_private);
        }
        if (!found) {
            std::string report = with_private_idle(device, refusal_);
            block.origin = Origin::kPrivatePool;
            block.address =
                is_private ? nullptr : pools.borrow(device, block.requested, block.stream);
            if (!block.address)
                fail(device, block, std::move(context), is_private, report);
        }
        if (block.origin == Origin::kPrivatePool)
            return adopt(device, block.address, block.requested, block.stream);
        if (block.origin == Origin::kDriver) {
            device.note_held();
        } else if (history.is_watched()) {
            history.follow(device.index, device.handle, size_t(block.address), block.requested);
            history.record(TraceEntry::ALLOC, device.index, size_t(block.address), block.requested,
                           block.stream, context);
        }
        if (context) block.notes = new Notes{std::move(context), {}, {}};
        return hand_out(device, block);
    }

    // To Stowage a private pool's segments are live, whatever lies in them.
    std::string with_private_idle(Device &device, const std::string &report) {
        auto stats = native.getDeviceStats(device.index);
        int64_t idle = stats.reserved_bytes[0].current - stats.active_bytes[0].current;
        idle = std::min<int64_t>(idle, pools.table.bytes[device.index]);
        if (idle <= 0 || report != stowage_last_error()) return report;
        stowage_adaptor_report_private_idle(idle);
        return stowage_last_error();
    }

    [[noreturn]] void fail(Device &device, const Block &block, Context context, bool is_recorded,
                           const std::string &report) {
        device.failures++;
        device.note_held();
        size_t free_bytes = device.driver_free_bytes();
        history.follow(device.index, device.handle);
        if (!is_recorded)
            history.record(TraceEntry::OOM, device.index, free_bytes, block.requested, block.stream,
                           std::move(context));
        size_t live =
            blocks.with_counts(device.index, [](Counts &all) { return all.live_bytes(); });
        c10::reportOutOfMemoryToProfiler(block.requested, live, device.held_bytes,
                                         {c10::kCUDA, device.index});
        std::unique_lock guard(mutex_);
        std::vector<caching::OutOfMemoryObserver> observers = observers_;
        guard.unlock();
        for (auto &observer : observers)
            observer(device.index, rounded(block.requested), device.stats().limit_bytes,
                     free_bytes);
        raise_out_of_memory(kCudaIsFull, block.requested, report);
    }

    C10_NOINLINE void free_with_care(Device &device, Block &block) {
        std::unique_ptr<Notes> notes(block.notes);
        // Once the buffer is freed, other pieces may come to these addresses.
        if (notes) notes->exported.clear();
        if (block.origin == Origin::kPrivatePool) return native.raw_delete(block.address);
        if (block.origin == Origin::kDriver) {
            return release(device, block.address, notes ? notes->foreign_uses : Streams{});
        }
        if (history.is_watched()) {
            Context context = history.gather(RecordContext::ALL);
            if (!context && notes) context = notes->context;
            for (auto action : {TraceEntry::FREE_REQUESTED, TraceEntry::FREE_COMPLETED})
                history.record(action, device.index, size_t(block.address), block.requested,
                               block.stream, context);
        }
        if (!notes || notes->foreign_uses.empty())
            return stowage_report(stowage_adaptor_free(&block.buffer));
        // If a stream cannot be waited for, the buffer is never freed.
        pools.outside_captures(
            [&device, buffer = block.buffer, uses = notes->foreign_uses]() mutable {
                for (c10::cuda::CUDAStream stream : uses) device.relay(buffer, stream);
                stowage_report(stowage_adaptor_free(&buffer));
            });
    }

    void release(Device &device, void *segment, Streams uses) {
        pools.outside_captures([&device, segment, uses] {
            for (c10::cuda::CUDAStream stream : uses) stream.synchronize();
            stowage_report(stowage_adaptor_segment_free(device.handle, segment));
        });
    }

    // Why this thread's last attempt found no room.
    static inline thread_local std::string refusal_;

    const std::string settings_;
    std::atomic<Device *> devices_[C10_COMPILE_TIME_MAX_GPUS] = {};
    std::mutex mutex_;
    std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace stowage
