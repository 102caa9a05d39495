// Replays a trace through the entry points that a tensor's storage uses.
#include <c10/cuda/CUDACachingAllocator.h>

#include <c10/cuda/CUDAGuard.h>

#include <ctime>
#include <map>

namespace caching = c10::cuda::CUDACachingAllocator;

namespace {

double nanoseconds_of_this_thread() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

// A buffer's number, its size or one of these, and the number of a stream.
constexpr int64_t kFree = -1, kUse = -2;
using Event = int64_t[3];

std::vector<c10::DataPtr> start(caching::CUDAAllocator *allocator, const Event *events,
                                size_t count) {
    caching::allocator.store(allocator);
    int64_t last = 0;
    for (size_t at = 0; at < count; at++) last = std::max(last, events[at][0]);
    return std::vector<c10::DataPtr>(last + 1);
}

c10::cuda::CUDAStream stream_of(int64_t number) {
    static std::map<std::pair<int, int64_t>, c10::cuda::CUDAStream> known;
    std::pair key(c10::cuda::current_device(), number);
    if (!known.contains(key)) known.emplace(key, c10::cuda::getStreamFromPool());
    return known.at(key);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

caching::CUDAAllocator *current_allocator() { return caching::get(); }

// On the current stream alone. Returns the time of one event.
double replay(caching::CUDAAllocator *allocator, const Event *events, size_t count) {
    std::vector<c10::DataPtr> buffers = start(allocator, events, count);
    double before = nanoseconds_of_this_thread();
    for (size_t at = 0; at < count; at++) {
        auto [number, size, stream] = events[at];
        if (size == kFree)
            buffers[number].clear();
        else
            buffers[number] = caching::get()->allocate(size);
    }
    return (nanoseconds_of_this_thread() - before) / count;
}

// On the trace's own streams. It calls `tick` after each event.
void replay_on_streams(caching::CUDAAllocator *allocator, const Event *events, size_t count,
                       uint64_t (*tick)()) {
    std::vector<c10::DataPtr> buffers = start(allocator, events, count);
    for (size_t at = 0; at < count; at++, tick()) {
        auto [number, size, stream] = events[at];
        if (size == kFree) {
            buffers[number].clear();
        } else if (size == kUse) {
            caching::recordStream(buffers[number], stream_of(stream));
        } else {
            c10::cuda::CUDAStreamGuard guard(stream_of(stream));
            buffers[number] = caching::get()->allocate(size);
        }
    }
}
}
#pragma GCC visibility pop
