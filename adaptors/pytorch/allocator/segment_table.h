// The segments that Stowage has given to private pools.
#pragma once

#include <map>

#include "device.h"

namespace stowage {

class SegmentTable {
public:
    struct Entry {
        Device *device;
        size_t size;
        uint64_t budget;
        // Those of a budget that can sleep are.
        bool is_mapped;
    };

    // For a segment that this thread has just allocated.
    void add(Device &device, void *address, size_t size) {
        Entry entry{&device, size, stowage_adaptor_budget_id(device.handle),
                    stowage_adaptor_budget_can_sleep(device.handle)};
        std::lock_guard guard(mutex_);
        entries_[size_t(address)] = entry;
        bytes[device.index] += size;
    }

    std::optional<Entry> remove(void *address) {
        std::lock_guard guard(mutex_);
        auto node = entries_.extract(size_t(address));
        if (!node) return {};
        bytes[node.mapped().device->index] -= node.mapped().size;
        return node.mapped();
    }

    std::optional<Entry> around(size_t address) {
        std::lock_guard guard(mutex_);
        auto after = entries_.upper_bound(address);
        if (after == entries_.begin()) return {};
        auto &[start, entry] = *std::prev(after);
        return address - start < entry.size ? std::optional(entry) : std::nullopt;
    }

    bool is_mapped(size_t address) {
        std::optional<Entry> found = around(address);
        return found && found->is_mapped;
    }

    std::atomic<int64_t> bytes[C10_COMPILE_TIME_MAX_GPUS] = {};

private:
    std::mutex mutex_;
    std::map<size_t, Entry> entries_;
};

}  // namespace stowage
