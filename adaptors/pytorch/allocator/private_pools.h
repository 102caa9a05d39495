// The pools of graphs and MemPools. PyTorch's own allocator cuts their blocks, so that sharing them
// and restoring their checkpoints work exactly as it expects. Stowage gives it their segments.
#pragma once

#include <c10/util/ScopeExit.h>

#include <map>
#include <set>

#include "memory_saver.h"
#include "segment_table.h"

namespace stowage {

class PrivatePools {
public:
    using Id = c10::MempoolId_t;
    using Filter = std::function<bool(cudaStream_t)>;

    PrivatePools(caching::CUDAAllocator &native, std::shared_ptr<caching::CUDAAllocator> segments)
        : native_(native), segments_(std::move(segments)) {}

    // Whether any pool, on any device, is taking requests.
    bool any_is_open() const { return open_.load(std::memory_order_relaxed) != 0; }

    bool takes(c10::DeviceIndex index, cudaStream_t stream) {
        if (memory_saver::is_in_region()) return true;
        std::lock_guard guard(mutex_);
        return std::ranges::any_of(routes_, [&](const Route &route) {
            return route.index == index && route.filter(stream);
        });
    }

    // Serves a request that a pool takes. Memory of another allocator, as a MemPool may have, can
    // be short only because Stowage's lies idle.
    void *allocate(Device &device, size_t size, cudaStream_t stream) try {
        return allocate_in_budget(device, size, stream);
    } catch (const c10::OutOfMemoryError &) {
        uint64_t before = stowage_adaptor_held_bytes(device.handle);
        if (!is_capturing()) raise_unless_ok(stowage_adaptor_trim(device.handle));
        if (stowage_adaptor_held_bytes(device.handle) >= before) throw;
        return allocate_in_budget(device, size, stream);
    }

    // Says whether a block lies in a segment of another budget than the thread's.
    bool is_in_other_budget(Device &device, void *address) {
        auto segment = table.around(size_t(address));
        return segment && segment->budget != stowage_adaptor_budget_id(device.handle);
    }

    void retain(c10::DeviceIndex index, Id id, std::shared_ptr<caching::CUDAAllocator> own) {
        native_.createOrIncrefPool(index, id, own || exists(index, id) ? own : segments_);
    }

    // `use_mem_pool` begins a pool too, and takes requests at once. A graph's pool takes none until
    // its capture has begun, which PyTorch does next: that is how the two are told apart in time.
    void begin(Device &device, Id id, Filter filter) {
        auto stream = c10::cuda::getCurrentCUDAStream(device.index);
        Route route{device.index, id, filter, {}};
        if (!resume(route) && !filter(stream)) {
            route.captured = stream;
            route.capture = device.guard_capture(device.lane(stream));
        }
        begin_natively(device.index, id, std::move(filter));
        std::lock_guard guard(mutex_);
        routes_.push_back(std::move(route));
        open_++;
    }

    void end(c10::DeviceIndex index, Id id) {
        native_.endAllocateToPool(index, id);
        put_back(index);
        {
            std::optional<Route> ended;
            std::lock_guard guard(mutex_);
            // Several routes may lead to one pool. The one that ends is this thread's newest, or
            // else the newest of all.
            auto rank = [&](const Route &route) {
                return std::tuple(route.index == index && route.id == id,
                                  route.thread == std::this_thread::get_id(), &route);
            };
            auto found = std::ranges::max_element(routes_, {}, rank);
            if (found == routes_.end() || !std::get<0>(rank(*found))) return;
            ended = std::move(*found);
            routes_.erase(found);
            open_--;
            if (ended->capture && is_captured(ended->captured))
                suspended_.push_back(std::move(*ended));
        }
        run_postponed();
    }

    // A graph that is reset during its capture never resumes it.
    void release(c10::DeviceIndex index, Id id) {
        Route abandoned{index, id, {}, {}};
        if (resume(abandoned)) {
            abandoned.capture.reset();
            run_postponed();
        }
        native_.releasePool(index, id);
    }

    bool is_capturing() {
        std::lock_guard guard(mutex_);
        return !suspended_.empty() ||
               std::ranges::any_of(routes_, [](const Route &route) { return bool(route.capture); });
    }

    // For work that would void a capture.
    void outside_captures(std::function<void()> work) {
        {
            std::lock_guard guard(mutex_);
            if (is_capturing()) return postponed_.push_back(std::move(work));
        }
        work();
    }

    void set_use_on_oom(c10::DeviceIndex index, Id id, bool wanted) {
        std::lock_guard guard(mutex_);
        if (wanted)
            lenders_.insert({index, id});
        else
            lenders_.erase({index, id});
    }

    // Tries the pools that were made with `use_on_oom`, and returns null if none can serve.
    void *borrow(Device &device, size_t size, cudaStream_t stream) {
        std::unique_lock guard(mutex_);
        auto lenders = lenders_;
        guard.unlock();
        for (auto [index, id] : lenders) {
            try {
                if (index == device.index && exists(index, id))
                    return allocate_in(device, id, size, stream);
            } catch (const c10::Error &) {
                // It is full, or another thread is using it.
            }
        }
        return nullptr;
    }

    SegmentTable table;

private:
    struct Route {
        c10::DeviceIndex index;
        Id id;
        Filter filter;
        CaptureGuard capture;
        std::thread::id thread = std::this_thread::get_id();
        // The stream that the capture began on.
        cudaStream_t captured = nullptr;
    };

    // Free blocks of other budgets, which are held so that a budget's requests pass them over.
    struct Aside {
        uint64_t budget = 0;
        std::vector<void *> blocks;
    };

    // PyTorch cuts a block from any segment of the pool, but one in another budget's segment would
    // sleep with that budget. Such blocks are set aside until the budget or the pool changes.
    void *allocate_in_budget(Device &device, size_t size, cudaStream_t stream) {
        raise_unless_ok(stowage_adaptor_check_awake(device.handle));
        uint64_t budget = stowage_adaptor_budget_id(device.handle);
        std::unique_lock guard(mutex_);
        bool has_changed = std::exchange(aside_[device.index].budget, budget) != budget;
        guard.unlock();
        if (has_changed) put_back(device.index);
        std::vector<void *> passed;
        auto set_aside = c10::make_scope_exit([&] {
            guard.lock();
            std::ranges::copy(passed, std::back_inserter(aside_[device.index].blocks));
        });
        for (;;) {
            void *address = native_.raw_alloc_with_stream(size, stream);
            if (!is_in_other_budget(device, address)) return address;
            passed.push_back(address);
        }
    }

    void put_back(c10::DeviceIndex index) {
        std::unique_lock guard(mutex_);
        std::vector<void *> blocks = std::exchange(aside_[index].blocks, {});
        guard.unlock();
        for (void *address : blocks) native_.raw_delete(address);
    }

    // At each end of a conditional node, PyTorch ends the graph's route and begins another, while
    // the capture goes on. This hands the capture to the new route, and says whether there was one.
    bool resume(Route &route) {
        std::lock_guard guard(mutex_);
        auto found = std::ranges::find_if(suspended_, [&](const Route &other) {
            return other.index == route.index && other.id == route.id &&
                   other.thread == route.thread;
        });
        if (found == suspended_.end()) return false;
        route.capture = std::move(found->capture), route.captured = found->captured;
        suspended_.erase(found);
        return true;
    }

    void run_postponed() {
        std::vector<std::function<void()>> due;
        std::unique_lock guard(mutex_);
        if (!is_capturing()) due.swap(postponed_);
        guard.unlock();
        for (auto &work : due) work();
    }

    // PyTorch has no other way to ask.
    bool exists(c10::DeviceIndex index, Id id) try {
        return native_.getPoolUseCount(index, id) > 0;
    } catch (const c10::Error &) {
        return false;
    }

    // Left to itself, PyTorch would make a new pool whose segments come from cudaMalloc.
    void begin_natively(c10::DeviceIndex index, Id id, Filter filter) {
        retain(index, id, nullptr);
        auto release = c10::make_scope_exit([&] { native_.releasePool(index, id); });
        native_.beginAllocateToPool(index, id, std::move(filter));
    }

    void *allocate_in(Device &device, Id id, size_t size, cudaStream_t stream) {
        c10::DeviceIndex index = device.index;
        begin_natively(index, id, [own = std::this_thread::get_id()](cudaStream_t) {
            return std::this_thread::get_id() == own;
        });
        auto end = c10::make_scope_exit([&] {
            native_.endAllocateToPool(index, id);
            put_back(index);
            native_.releasePool(index, id);
        });
        return allocate_in_budget(device, size, stream);
    }

    caching::CUDAAllocator &native_;
    const std::shared_ptr<caching::CUDAAllocator> segments_;
    // torch_memory_saver may take any request, as an open pool does.
    std::atomic<int> open_ = memory_saver::is_loaded();

    // PyTorch's allocator is never called under this one, since it calls back under its own.
    std::recursive_mutex mutex_;
    std::vector<Route> routes_, suspended_;
    Aside aside_[C10_COMPILE_TIME_MAX_GPUS];
    std::vector<std::function<void()>> postponed_;
    std::set<std::pair<c10::DeviceIndex, Id>> lenders_;
};

}  // namespace stowage
