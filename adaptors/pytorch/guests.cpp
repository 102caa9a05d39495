// Under PyTorch's own allocator, a MemPool cuts a tensor from any of its segments without asking
// Stowage. A guest is one that so lands in another budget's segment, which then must not sleep.
#include <c10/cuda/CUDACachingAllocator.h>

#include <map>
#include <set>

#include "callers.h"

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using caching::TraceEntry;

struct Segment {
    size_t size;
    StowageDevice *device;
    uint64_t budget;
    std::set<size_t> guests;
    // A graph goes on using its guest's address after the free.
    bool has_graph = false;
};

std::mutex mutex;
// Only those of budgets. Never deleted: PyTorch may allocate after static destructors.
auto &segments = *new std::map<size_t, Segment>;

Segment *segment_around(size_t address) {
    auto after = segments.upper_bound(address);
    if (after == segments.begin()) return nullptr;
    auto &[start, segment] = *std::prev(after);
    return address - start < segment.size ? &segment : nullptr;
}

void add_segment(const TraceEntry &entry) {
    StowageDevice *device;
    if (!stowage_adaptor_is_open(entry.device_) ||
        stowage_open_shared("cuda", entry.device_, nullptr, &device))
        return;
    if (uint64_t budget = stowage_adaptor_budget_at(device, entry.addr_))
        segments[entry.addr_] = {entry.size_, device, budget, {}};
}

void add_block(Segment &segment, const TraceEntry &entry) {
    bool is_outsider = stowage_adaptor_budget_id(segment.device) != segment.budget;
    if (is_outsider || stowage::is_for_workspace()) segment.guests.insert(entry.addr_);
    cudaStreamCaptureStatus status;
    if (is_outsider && !cudaStreamIsCapturing(cudaStream_t(entry.stream_), &status))
        segment.has_graph |= status != cudaStreamCaptureStatusNone;
}

void track(const TraceEntry &entry) {
    if (entry.mempool_ == c10::MempoolId_t{0, 0}) return;
    std::lock_guard guard(mutex);
    if (entry.action_ == TraceEntry::SEGMENT_ALLOC) return add_segment(entry);
    Segment *segment = segment_around(entry.addr_);
    if (!segment) return;
    if (entry.action_ == TraceEntry::ALLOC) add_block(*segment, entry);
    if (entry.action_ == TraceEntry::FREE_COMPLETED) segment->guests.erase(entry.addr_);
    if (entry.action_ == TraceEntry::SEGMENT_FREE) segments.erase(entry.addr_);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Call it once, when PyTorch's native allocator has started.
void stowage_torch_watch_guests() { caching::attachAllocatorTraceTracker(track); }

bool stowage_torch_has_guests(const StowageDevice *device, uint64_t budget) {
    std::lock_guard guard(mutex);
    return std::ranges::any_of(segments, [&](const auto &entry) {
        const Segment &segment = entry.second;
        return segment.device == device && segment.budget == budget &&
               (segment.has_graph || !segment.guests.empty());
    });
}
}
#pragma GCC visibility pop
