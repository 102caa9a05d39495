// The callbacks of `attachAllocatorTraceTracker`. NCCL's registers each segment by its address, so
// it must hear of a free before the driver can give that address out again.
#pragma once

#include <set>

#include "blocks.h"

namespace stowage {

class Trackers {
public:
    // Never deleted: memory is freed after static destructors.
    static Trackers &all() {
        static Trackers &only = *new Trackers;
        return only;
    }

    void attach(caching::AllocatorTraceTracker tracker) {
        std::lock_guard guard(mutex_);
        trackers_.push_back(std::move(tracker));
    }

    void tell(const caching::TraceEntry &entry) {
        std::lock_guard guard(mutex_);
        for (auto &tracker : trackers_) tracker(entry);
    }

    // Stowage calls this, perhaps under a pool's lock, on any thread.
    static void on_change(StowageAdaptorChange change) noexcept try {
        using Entry = caching::TraceEntry;
        if (all().is_of_private_pool(change)) return;
        auto of_piece = change.is_new ? Entry::SEGMENT_MAP : Entry::SEGMENT_UNMAP;
        auto of_whole = change.is_new ? Entry::SEGMENT_ALLOC : Entry::SEGMENT_FREE;
        all().tell(Entry(change.is_mapped ? of_piece : of_whole, c10::DeviceIndex(change.ordinal),
                         change.address, change.size, nullptr, {0, 0}, c10::getApproximateTime()));
    } catch (const std::exception &error) {
        fprintf(stderr, "stowage: a trace tracker failed: %s\n", error.what());
    }

    // Set while this thread allocates a segment for a private pool.
    static inline thread_local bool is_for_private_pool = false;

private:
    // PyTorch's allocator tells of those segments, with their pool's id, unless they are mapped.
    bool is_of_private_pool(const StowageAdaptorChange &change) {
        if (change.is_mapped) return false;
        std::lock_guard guard(mutex_);
        if (!change.is_new) return of_private_pools_.erase(change.address);
        if (is_for_private_pool) of_private_pools_.insert(change.address);
        return is_for_private_pool;
    }

    // No other lock of ours is taken under this one.
    std::recursive_mutex mutex_;
    std::vector<caching::AllocatorTraceTracker> trackers_;
    std::set<uint64_t> of_private_pools_;
};

}  // namespace stowage
