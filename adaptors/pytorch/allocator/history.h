// What `torch.cuda.memory._record_memory_history` records of Stowage's pools. PyTorch's own
// allocator records the private pools, and a snapshot merges the two.
#pragma once

#include <deque>

#include "layout.h"
#include "trackers.h"

namespace stowage {

using caching::RecordContext;
using caching::TraceEntry;

class History {
public:
    explicit History(caching::CUDAAllocator &native) : native_(native) {}

    bool is_watched() const { return is_watched_.load(std::memory_order_relaxed); }

    void configure(bool enabled, caching::CreateContextFn recorder, size_t most, RecordContext when,
                   bool clear, const std::vector<std::string> &skipped) {
        std::lock_guard guard(mutex_);
        skipped_.clear();
        for (const std::string &action : skipped)
            skipped_.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
        recorder_ = recorder, when_ = enabled ? when : RecordContext::NEVER;
        enabled_ = enabled, most_ = std::max<size_t>(most, 1);
        is_watched_ = enabled_ || is_tracked_;
        if (!enabled || clear)
            for (Log &log : logs_) log.entries.clear();
    }

    // Call it before recording starts, so that what is already held does not seem new.
    void start_from(c10::DeviceIndex index, const StowageDevice *device) {
        std::lock_guard guard(mutex_);
        if (!enabled_) logs_[index].segments = segments_of(device);
    }

    void attach(caching::AllocatorTraceTracker tracker) {
        std::lock_guard guard(mutex_);
        Trackers::all().attach(std::move(tracker));
        is_watched_ = is_tracked_ = true;
    }

    // It may take Python's lock, so no other may be held.
    Context gather(RecordContext level) const {
        caching::CreateContextFn recorder = recorder_;
        return when_ >= level && recorder ? recorder() : nullptr;
    }

    void record(TraceEntry::Action action, c10::DeviceIndex index, size_t address, size_t size,
                cudaStream_t stream, Context context, const std::string *note = nullptr) {
        TraceEntry entry(action, index, address, size, stream, {0, 0}, 0,
                         when_ >= RecordContext::ALLOC ? std::move(context) : nullptr,
                         compiling.empty() ? "N/A" : compiling.back(),
                         note ? *note : native_.getUserMetadata());
        std::lock_guard guard(mutex_);
        entry.time_.approx_t_ = c10::getApproximateTime();
        Trackers::all().tell(entry);
        append(std::move(entry));
    }

    // Records how the segments have changed. With an address, it looks only if that lies in none.
    // The viewer needs every block to be in a segment, and a `paged` pool moves its memory.
    C10_NOINLINE void follow(c10::DeviceIndex index, const StowageDevice *device,
                             size_t address = 0, size_t size = 0) {
        std::lock_guard guard(mutex_);
        std::vector<Segment> &known = logs_[index].segments;
        const Segment *around = segment_at(known, address);
        if (!enabled_ || (around && address + size <= around->end)) return;
        std::vector<Segment> now = segments_of(device);
        record_missing(index, known, now, TraceEntry::SEGMENT_FREE, TraceEntry::SEGMENT_UNMAP);
        record_missing(index, now, known, TraceEntry::SEGMENT_ALLOC, TraceEntry::SEGMENT_MAP);
        known = std::move(now);
    }

    void merge_into(c10::DeviceIndex index, std::vector<TraceEntry> &trace) {
        std::lock_guard guard(mutex_);
        if (logs_[index].entries.empty()) return;
        auto nanoseconds = clock_.makeConverter();
        std::vector<TraceEntry> own(logs_[index].entries.begin(), logs_[index].entries.end()), all;
        for (TraceEntry &entry : own) entry.time_.t_ = nanoseconds(entry.time_.approx_t_) / 1000;
        auto earlier = [](auto &a, auto &b) { return a.time_.t_ < b.time_.t_; };
        // The entry of the snapshot itself comes last, however the two clocks differ.
        auto last = trace.end() - (!trace.empty() && trace.back().action_ == TraceEntry::SNAPSHOT);
        std::merge(own.begin(), own.end(), trace.begin(), last, std::back_inserter(all), earlier);
        all.insert(all.end(), last, trace.end());
        trace.assign(all.end() - std::min(most_, all.size()), all.end());
    }

    // The regions of `torch.compile` that this thread is in.
    static inline thread_local std::vector<std::string> compiling;

private:
    struct Log {
        std::deque<TraceEntry> entries;
        std::vector<Segment> segments;
    };

    void append(TraceEntry entry) {
        if (!enabled_ || std::ranges::count(skipped_, entry.action_)) return;
        std::deque<TraceEntry> &entries = logs_[entry.device_].entries;
        entries.push_back(std::move(entry));
        while (entries.size() > most_) entries.pop_front();
    }

    // Records what `these` have and `others` lack: whole allocations, or parts of mapped runs.
    void record_missing(c10::DeviceIndex index, const std::vector<Segment> &these,
                        const std::vector<Segment> &others, TraceEntry::Action whole,
                        TraceEntry::Action part) {
        auto note = [&](TraceEntry::Action action, size_t start, size_t end) {
            if (start < end)
                append({action,
                        index,
                        start,
                        end - start,
                        nullptr,
                        {0, 0},
                        c10::getApproximateTime()});
        };
        for (const Segment &one : these) {
            auto other = std::ranges::upper_bound(others, one.start, {}, &Segment::end);
            if (!one.is_mapped) {
                if (other == others.end() || other->start != one.start || other->end != one.end)
                    note(whole, one.start, one.end);
                continue;
            }
            size_t from = one.start;
            for (; other != others.end() && other->start < one.end; from = other++->end)
                note(part, from, other->start);
            note(part, from, one.end);
        }
    }

    caching::CUDAAllocator &native_;
    std::atomic<bool> is_watched_ = false;
    std::atomic<caching::CreateContextFn> recorder_ = nullptr;
    std::atomic<RecordContext> when_ = RecordContext::NEVER;

    std::recursive_mutex mutex_;
    bool enabled_ = false, is_tracked_ = false;
    size_t most_ = 1;
    std::vector<TraceEntry::Action> skipped_;
    Log logs_[C10_COMPILE_TIME_MAX_GPUS];
    c10::ApproximateClockToUnixTimeConverter clock_;
};

}  // namespace stowage
