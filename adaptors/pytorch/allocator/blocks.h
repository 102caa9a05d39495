// The live allocations of all devices, and their counts. PyTorch frees by address alone.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <stowage_adaptor.h>
#include <torch/headeronly/version.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

#include "counts.h"

#define STOWAGE_TORCH_IS_FROM(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace stowage {

namespace caching = c10::cuda::CUDACachingAllocator;
using Streams = std::vector<c10::cuda::CUDAStream>;
using Context = std::shared_ptr<c10::GatheredContext>;
using Pieces = std::vector<std::shared_ptr<struct ExportedPiece>>;

// What few blocks need.
struct Notes {
    Context context;
    // Recorded streams that Stowage cannot watch: another device's, or one that PyTorch borrowed.
    Streams foreign_uses;
    // What it lies in, once it has been sent to another process.
    Pieces exported;
};

enum class Origin : uint8_t { kPool, kPrivatePool, kDriver };

struct Block {
    void *address;
    size_t requested;
    cudaStream_t stream;
    // Owned by the block, which is kept trivial so that it moves quickly.
    Notes *notes;
    c10::DeviceIndex device;
    Origin origin;
    // Only for Origin::kPool.
    StowageAdaptorBuffer buffer;
};

// One atomic operation where a mutex has two. Nothing that can wait is done under it.
class SpinLock {
public:
    C10_ALWAYS_INLINE void lock() {
        if (C10_UNLIKELY(held_.exchange(true, std::memory_order_acquire))) wait();
    }
    void unlock() { held_.store(false, std::memory_order_release); }

private:
    C10_NOINLINE void wait() {
        constexpr int kSpins = 1000;
        for (int spins = 0; held_.load(std::memory_order_relaxed) || held_.exchange(true); spins++)
            if (spins > kSpins) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }

    std::atomic<bool> held_ = false;
};

// A hash table of chains, where an insertion has no search and nothing ever moves.
class Blocks {
public:
    // Returns the bytes that the block's device now has live.
    C10_ALWAYS_INLINE size_t add(const Block &block) {
        std::lock_guard guard(lock_);
        if (C10_UNLIKELY(!unused_)) grow();
        Node *node = std::exchange(unused_, unused_->next);
        copy(node->block, block);
        node->next = std::exchange(chain_of(block.address), node);
        return counts_[block.device].add(block.requested);
    }

    // Says whether there was one.
    C10_ALWAYS_INLINE bool remove(const void *address, Block &block, size_t &live_bytes) {
        std::lock_guard guard(lock_);
        Node *&link = link_to(address), *node = link;
        if (!node) return false;
        link = std::exchange(node->next, std::exchange(unused_, node));
        copy(block, node->block);
        live_bytes = counts_[block.device].remove(block.requested);
        return true;
    }

    // A block stays where it is until it is removed. Its notes are reached only by `with_notes`.
    Block *find(const void *address) {
        std::lock_guard guard(lock_);
        Node *node = link_to(address);
        return node ? &node->block : nullptr;
    }

    auto with_notes(Block &block, auto work) {
        std::lock_guard guard(lock_);
        if (!block.notes) block.notes = new Notes;
        return work(*block.notes);
    }

    auto with_counts(c10::DeviceIndex device, auto work) {
        std::lock_guard guard(lock_);
        return work(counts_[device]);
    }

    void for_each(auto visit) {
        std::lock_guard guard(lock_);
        for (Node *node : chains_)
            for (; node; node = node->next) visit(node->block);
    }

private:
    struct Node {
        Node *next;
        Block block;
    };

    // Word by word, as it was written. Wider reads would stall on those writes.
    C10_ALWAYS_INLINE static void copy(Block &to, const Block &from) {
        to.address = from.address, to.requested = from.requested, to.stream = from.stream;
        to.notes = from.notes, to.device = from.device, to.origin = from.origin;
        const volatile uint64_t *words = from.buffer.words;
#pragma GCC unroll 16
        for (size_t at = 0; at < std::size(to.buffer.words); at++) to.buffer.words[at] = words[at];
    }

    // Multiplying by 2^64 over the golden ratio spreads the aligned addresses.
    C10_ALWAYS_INLINE Node *&chain_of(const void *address) {
        return chains_[uint64_t(address) * 0x9E3779B97F4A7C15 >> shift_];
    }

    C10_ALWAYS_INLINE Node *&link_to(const void *address) {
        Node **link = &chain_of(address);
        while (*link && (*link)->block.address != address) link = &(*link)->next;
        return *link;
    }

    // Adds a node, and keeps four chains for each so that few have a second.
    C10_NOINLINE void grow() {
        if (4 * ++nodes_ > chains_.size()) {
            std::vector<Node *> old =
                std::exchange(chains_, std::vector<Node *>(2 * chains_.size()));
            shift_--;
            for (Node *node : old)
                while (node)
                    node = std::exchange(node->next,
                                         std::exchange(chain_of(node->block.address), node));
        }
        unused_ = new Node{};
    }

    SpinLock lock_;
    int shift_ = 64 - 10;
    std::vector<Node *> chains_ = std::vector<Node *>(1 << 10);
    Node *unused_ = nullptr;
    size_t nodes_ = 0;
    Counts counts_[C10_COMPILE_TIME_MAX_GPUS];
};

}  // namespace stowage
