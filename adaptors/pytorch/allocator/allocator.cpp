// Stowage as PyTorch's CUDA allocator. This is its interface, and engine.h does the work.
#include "../callers.h"
#include "engine.h"

namespace stowage {
namespace {

// Never deleted: tensors outlive static destructors.
Engine *engine;
const size_t *const scope_entries = stowage_adaptor_scope_entries();

// A destructor calls this, so it must not throw.
[[gnu::flatten]] void release(void *address) try {
    if (address && !engine->free(address))
        fprintf(stderr, "stowage: %p was freed already, or was not allocated here\n", address);
} catch (const std::exception &error) {
    fprintf(stderr, "stowage: could not free %p: %s\n", address, error.what());
}

C10_ALWAYS_INLINE c10::DataPtr owner_of(void *address, c10::DeviceIndex index) {
    return {address, address, release, c10::Device(c10::kCUDA, index)};
}

Device &current_device() { return engine->open(c10::cuda::current_device()); }

// The start and size of the driver's allocation round a block, or nothing if it is mapped by page.
std::optional<std::pair<char *, size_t>> allocation_of(const Block &block) {
    if (block.origin == Origin::kDriver) return {{(char *)block.address, rounded(block.requested)}};
    std::vector<Segment> segments = segments_of(engine->open(block.device).handle);
    const Segment *around = segment_at(segments, size_t(block.address));
    if (!around || around->is_mapped) return {};
    return {{(char *)around->start, around->end - around->start}};
}

Block &block_at(const void *address) {
    Block *block = engine->blocks.find(address);
    TORCH_CHECK(block, "invalid device pointer: ", address);
    return *block;
}

// A method with no `override` is one that PyTorch 2.13 lacks.
struct Allocator : caching::CUDAAllocator {
    using Index = c10::DeviceIndex;
    using Id = c10::MempoolId_t;
    using CUDAAllocator::recordStream;

    std::string name() override { return "stowage"; }

    void init(int device_count) override {
        engine->native.init(device_count);
        engine->device_count = std::max<int>(engine->device_count, device_count);
    }

    bool initialized() override { return engine->device_count != 0; }

    // Requests and frees

    [[gnu::flatten]] c10::DataPtr allocate(size_t size) override {
        Index index = 0;
        if (cudaError_t error = c10::cuda::GetDevice(&index)) C10_CUDA_CHECK(error);
        if (size == 0) return owner_of(nullptr, index);
        Device &device = engine->open(index);
        if (C10_UNLIKELY(__atomic_load_n(scope_entries, __ATOMIC_RELAXED)) &&
            is_workspace_in_budget(device, __builtin_return_address(0), size))
            return allocate_outside_budgets(size);
        c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(index);
        const Lane *lane = device.lane(stream);
        return owner_of(engine->allocate(device, size, lane, lane ? lane->raw : stream), index);
    }

    C10_NOINLINE static bool is_workspace_in_budget(Device &device, void *caller, size_t size) {
        return stowage_adaptor_budget_id(device.handle) && is_for_workspace(caller, size);
    }

    C10_NOINLINE c10::DataPtr allocate_outside_budgets(size_t size) {
        OutsideBudgets outside;
        return allocate(size);
    }

    void *raw_alloc(size_t size) override { return allocate(size).release_context(); }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
        if (size == 0) return nullptr;
        Device &device = current_device();
        return engine->allocate(device, size, device.lane(stream), stream);
    }

    void raw_delete(void *address) override {
        TORCH_CHECK(!address || engine->free(address), "invalid device pointer: ", address);
    }

    c10::DeleterFnPtr raw_deleter() const override { return release; }

    // Memory with another deleter is not ours: it may be another process's, for one.
    void recordStream(const c10::DataPtr &pointer, c10::cuda::CUDAStream stream) override {
        if (pointer.get() && pointer.get_deleter() == release)
            engine->record_stream(pointer.get(), stream);
    }

    void emptyCache(Id id) override { engine->trim(id); }
    void enable(bool value) override { engine->is_caching = value; }
    bool isEnabled() const override { return engine->is_caching; }

    // Limits

    double getMemoryFraction(Index index) override { return engine->open(index).fraction(); }

    void setMemoryFraction(double fraction, Index index) override {
        TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
                    ". Please set within [0, 1].");
        engine->open(index).set_fraction(fraction);
    }

    std::pair<size_t, size_t> getMemoryInfo(Index index) override {
        return engine->open(index).memory_info();
    }

    // cuDNN tries its algorithms with a workspace of at most this size.
    void cacheInfo(Index index, size_t *largest) override {
        Device &device = engine->open(index);
        StowageStats stats = device.stats();
        size_t held = stowage_adaptor_held_bytes(device.handle);
        size_t room = stats.limit_bytes - std::min<size_t>(held, stats.limit_bytes);
        room = std::min(room, device.memory_info().first);
        // Aligning a block may cost a grain, and the driver gives whole pages.
        constexpr size_t kPage = 2 << 20;
        room = std::max<size_t>({room / kPage * kPage, stats.largest_free_range, kGrain});
        *largest = std::max(*largest, room / kGrain * kGrain - kGrain);
    }

    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
        engine->observe_failures(std::move(observer));
    }

#if STOWAGE_TORCH_IS_FROM(12)
    void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
        engine->native.attachOomRejectionObserver(std::move(observer));
    }
#endif

    // Statistics

    caching::DeviceStats getDeviceStats(Index index) override {
        Device *device = engine->opened(index);
        caching::DeviceStats stats = engine->native.getDeviceStats(index);
        if (!device) return stats;
        engine->note_private_pools(*device);
        engine->blocks.with_counts(index, [&](const Counts &counts) { counts.fill(stats); });
        // Small and large blocks share their memory, which all counts as large.
        device->with_held([&](auto &held, int64_t growths, int64_t releases) {
            stats.reserved_bytes = {held, {}, held};
            stats.num_device_alloc = growths, stats.num_device_free = releases;
        });
        stats.num_alloc_retries = device->retries, stats.num_ooms = device->failures;
        return stats;
    }

    void resetAccumulatedStats(Index index) override {
        engine->native.resetAccumulatedStats(index);
        Device *device = engine->opened(index);
        if (!device) return;
        engine->blocks.with_counts(index, [](Counts &counts) { counts.reset_sums(); });
        device->with_held([](auto &held, int64_t &growths, int64_t &releases) {
            held.reset_accumulated();
            growths = releases = 0;
        });
        device->retries = device->failures = 0;
    }

    void resetPeakStats(Index index) override {
        engine->native.resetPeakStats(index);
        Device *device = engine->opened(index);
        if (!device) return;
        engine->blocks.with_counts(index, [](Counts &counts) { counts.reset_peaks(); });
        device->with_held([](auto &held, int64_t, int64_t) { held.reset_peak(); });
    }

    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Index index) override {
        return engine->native.getExpandableSegmentSizes(index);
    }

    // Snapshots and history

    caching::SnapshotInfo snapshot(Id id, bool include_traces) override {
        engine->for_each_open(
            [](Device &device) { engine->history.follow(device.index, device.handle); });
        caching::SnapshotInfo all = engine->native.snapshot(id, include_traces);
        engine->for_each_open([&](Device &device) {
            if (id != Id{0, 0}) return;
            describe(device.index, device.handle, engine->blocks, all.segments);
            if (size_t(device.index) < all.device_traces.size() && include_traces)
                engine->history.merge_into(device.index, all.device_traces[device.index]);
        });
        // NCCL registers the segments that it finds here, and takes no notice when one is unmapped.
        // So it is shown no mapped memory, which it leaves alone under expandable segments too.
        if (is_called_from({"ProcessGroupNCCL"}))
            std::erase_if(all.segments, [](const caching::SegmentInfo &one) {
                return (one.is_expandable && one.owner_private_pool_id == Id{0, 0}) ||
                       engine->pools.table.is_mapped(one.address);
            });
        std::ranges::sort(all.segments, {},
                          [](auto &one) { return std::pair(one.device, one.address); });
        return all;
    }

    void recordHistory(bool enabled, caching::CreateContextFn recorder, size_t most,
                       RecordContext when, bool clear,
                       const std::vector<std::string> &skipped) override {
        engine->native.recordHistory(enabled, recorder, most, when, clear, skipped);
        engine->for_each_open(
            [](Device &device) { engine->history.start_from(device.index, device.handle); });
        engine->history.configure(enabled, recorder, most, when, clear, skipped);
    }

    bool isHistoryEnabled() override { return engine->native.isHistoryEnabled(); }

#if STOWAGE_TORCH_IS_FROM(12)
    Context getContextForPointer(const void *address) override {
        Context found;
        engine->blocks.for_each([&](const Block &block) {
            if (block.notes && size_t(address) - size_t(block.address) < block.requested)
                found = block.notes->context;
        });
        return found ? found : engine->native.getContextForPointer(address);
    }
#endif

    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
        engine->native.attachAllocatorTraceTracker([tracker](const TraceEntry &entry) {
            bool is_whole = entry.action_ == TraceEntry::SEGMENT_ALLOC ||
                            entry.action_ == TraceEntry::SEGMENT_FREE;
            // Stowage tells of a mapped segment's pieces, which come and go as its budget sleeps.
            if (!is_whole || !engine->pools.table.is_mapped(entry.addr_)) tracker(entry);
        });
        // NCCL's wants only segments, and telling it of each block would slow every request.
        if (is_called_from({"ProcessGroupNCCL"}))
            Trackers::all().attach(std::move(tracker));
        else
            engine->history.attach(std::move(tracker));
    }

    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &all) override {
        engine->native.recordAnnotation(all);
    }

    void pushCompileContext(std::string &text) override {
        engine->native.pushCompileContext(text);
        History::compiling.push_back(text);
    }

    void popCompileContext() override {
        engine->native.popCompileContext();
        if (!History::compiling.empty()) History::compiling.pop_back();
    }

    bool supportsUserMetadata() { return true; }
    void setUserMetadata(const std::string &text) override { engine->native.setUserMetadata(text); }
    std::string getUserMetadata() override { return engine->native.getUserMetadata(); }

    void annotateMemory(const void *address, const std::string &text) {
        const Block &block = block_at(address);
        if (block.origin != Origin::kPrivatePool)
            return engine->history.record(
                c10::CachingDeviceAllocator::parseTraceEntryAction("annotate"), block.device,
                size_t(address), block.requested, block.stream,
                engine->history.gather(RecordContext::ALLOC), &text);
        [&](auto &native) {
            if constexpr (requires { native.annotateMemory(address, text); })
                native.annotateMemory(address, text);
        }(engine->native);
    }

    // Graphs and MemPools

    void beginAllocateToPool(Index index, Id id, PrivatePools::Filter filter) override {
        engine->pools.begin(engine->open(index), id, std::move(filter));
    }

    void endAllocateToPool(Index index, Id id) override { engine->pools.end(index, id); }
#if STOWAGE_TORCH_IS_FROM(13)
    void markCaptureBegin(Index index) override { engine->native.markCaptureBegin(index); }
    void markCaptureEnd(Index index) override { engine->native.markCaptureEnd(index); }
#endif
    void releasePool(Index index, Id id) override { engine->pools.release(index, id); }
    void setNoSplit(Index index, Id id) override { engine->native.setNoSplit(index, id); }

    bool isCaptureContext(Index index) {
        return [&](auto &native) {
            if constexpr (requires { native.isCaptureContext(index); })
                return native.isCaptureContext(index);
            return false;
        }(engine->native);
    }

    int getPoolUseCount(Index index, Id id) override {
        return engine->native.getPoolUseCount(index, id);
    }

    void createOrIncrefPool(Index index, Id id, std::shared_ptr<CUDAAllocator> own) override {
        engine->pools.retain(index, id, std::move(own));
    }

    void setUseOnOOM(Index index, Id id, bool wanted) override {
        engine->pools.set_use_on_oom(index, id, wanted);
    }

    bool checkPoolLiveAllocations(Index index, Id id,
                                  const std::unordered_set<void *> &expected) override {
        return engine->native.checkPoolLiveAllocations(index, id, expected);
    }

    std::shared_ptr<caching::AllocatorState> getCheckpointState(Index index, Id id) override {
        return engine->native.getCheckpointState(index, id);
    }

    caching::CheckpointDelta setCheckpointPoolState(
        Index index, std::shared_ptr<caching::AllocatorState> state) override {
        Device &device = engine->open(index);
        caching::CheckpointDelta delta = engine->native.setCheckpointPoolState(index, state);
        Block gone;
        size_t live_bytes;
        for (void *address : delta.ptrs_freed) engine->blocks.remove(address, gone, live_bytes);
        // Only a snapshot tells the sizes of the blocks that have come back.
        std::map<size_t, size_t> sizes;
        for (const caching::SegmentInfo &segment : engine->native.snapshot({0, 0}, false).segments)
            for (size_t at = segment.address; const caching::BlockInfo &block : segment.blocks)
                sizes[std::exchange(at, at + block.size)] = block.size;
        for (c10::DataPtr &pointer : delta.dataptrs_allocd) {
            void *address = pointer.release_context();
            pointer =
                owner_of(engine->adopt(device, address, sizes[size_t(address)], nullptr), index);
        }
        return delta;
    }

#if STOWAGE_TORCH_IS_FROM(13)
    c10::DataPtr allocateWithAddress(size_t size, void *address) override {
        Device &device = current_device();
        cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
        TORCH_CHECK(engine->pools.takes(device.index, stream),
                    "Stowage allocates at a given address only within torch.cuda.use_mem_pool");
        void *made = engine->native.allocateWithAddress(size, address).release_context();
        if (made && engine->pools.is_in_other_budget(device, made)) {
            engine->native.raw_delete(made);
            TORCH_CHECK(false, "Stowage: ", address, " lies in the memory of another budget");
        }
        return owner_of(made ? engine->adopt(device, made, size, stream) : nullptr, device.index);
    }
#endif

    // Other devices

    void enablePeerAccess(Index index, Index owner) override {
        engine->native.enablePeerAccess(index, owner);
        raise_unless_ok(stowage_open_to_peer(engine->open(owner).handle, index));
    }

    // With no peer access, only the second call can copy memory that is mapped by page.
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            cudaStream_t stream, bool has_peer_access) override {
        if (has_peer_access || to_device == from_device)
            return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
        return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
    }

    void copy_data(void *to, const void *from, size_t size) const override {
        engine->native.copy_data(to, from, size);
    }

    // Other processes

    void *getBaseAllocation(void *address, size_t *size) override {
        const Block &block = block_at(address);
        if (block.origin == Origin::kPrivatePool)
            return engine->native.getBaseAllocation(address, size);
        auto [start, bytes] =
            allocation_of(block).value_or(std::pair((char *)address, rounded(block.requested)));
        if (size) *size = bytes;
        return start;
    }

    // PyTorch's allocator opens the driver's bare handle too, so the receiver need not use Stowage.
    caching::ShareableHandle shareIpcHandle(void *address) override {
        Block &block = block_at(address);
        if (block.origin == Origin::kPrivatePool) return engine->native.shareIpcHandle(address);
        auto allocation = allocation_of(block);
        if (!allocation) return engine->exports.share(engine->blocks, block);
        c10::cuda::CUDAGuard guard(block.device);
        cudaIpcMemHandle_t handle;
        C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, allocation->first));
        return {(char *)address - allocation->first, {handle.reserved, sizeof handle.reserved}};
    }

    std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
        return engine->native.getIpcDevPtr(std::move(handle));
    }
};

// What a private pool calls in place of cudaMalloc and cudaFree.
struct Segments final : Allocator {
    void *raw_alloc(size_t size) override {
        return engine->allocate_segment(current_device(), size);
    }
    void *raw_alloc_with_stream(size_t size, cudaStream_t) override { return raw_alloc(size); }
    void raw_delete(void *address) override { engine->free_segment(address); }
};

}  // namespace
}  // namespace stowage

// Returns null, or why it is too late.
extern "C" __attribute__((visibility("default"))) const char *stowage_torch_install(
    const char *settings) {
    using namespace stowage;
    if (engine) return nullptr;
    caching::CUDAAllocator &native = *caching::get();
    if (native.initialized()) return "PyTorch has already started its own CUDA allocator";
    expandable::turn_on_for(settings);
    engine = new Engine(native, std::make_shared<Segments>(), settings);
    auto *allocator = new Allocator;
    caching::allocator.store(allocator);
    // `torch.accelerator` looks here, where PyTorch's own has the priority 1.
    c10::SetAllocator(c10::kCUDA, allocator, 1);
    return nullptr;
}

// PyTorch's own settings string, or null if that leaves `expandable_segments` off.
extern "C" __attribute__((visibility("default"))) const char *
stowage_torch_settings_if_expandable() {
    static thread_local std::string settings;
    settings = c10::CachingAllocator::getAllocatorSettings();
    return settings.find("expandable_segments:True") == settings.npos ? nullptr : settings.c_str();
}

// The id of the budget that a storage came from, or 0.
extern "C" __attribute__((visibility("default"))) uint64_t stowage_torch_budget_at(
    const StowageDevice *device, const void *address) {
    using namespace stowage;
    const Block *block = engine->blocks.find(address);
    if (block && block->origin == Origin::kPool)
        return stowage_adaptor_budget_of(device, &block->buffer);
    if (auto segment = engine->pools.table.around(size_t(address))) return segment->budget;
    return stowage_adaptor_budget_at(device, uint64_t(address));
}
