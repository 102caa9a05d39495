// Handles of mapped memory for other processes. They have the form that PyTorch gives those of its
// expandable segments, so the receiver need not use Stowage.
#pragma once

#include <unistd.h>

#include <map>

#include "../raise.h"
#include "blocks.h"

namespace stowage {

// The receiver copies the descriptor out of this process, and knows a mapping that it has made by
// the descriptors' numbers. So it stays open while a tensor that was sent lies in the piece, which
// also keeps the piece from moving.
struct ExportedPiece : StowageAdaptorPiece {
    explicit ExportedPiece(StowageAdaptorPiece piece) : StowageAdaptorPiece(piece) {}
    ~ExportedPiece() { close(descriptor); }
};

class Exports {
public:
    caching::ShareableHandle share(Blocks &blocks, Block &block) {
        Pieces pieces = pieces_of(block);
        check_can_be_copied(pieces[0]->descriptor);
        Header header{getpid(), 0, pieces[0]->size, pieces.size(), kFileDescriptors, 0};
        std::string handle{kVersion, kExpandableSegment};
        handle.append(reinterpret_cast<char *>(&header),
                      kVersion == 2 ? offsetof(Header, handle_type) : sizeof header);
        for (const auto &piece : pieces) {
            TORCH_CHECK(piece->size == header.piece_size,
                        "Stowage: this tensor lies in pieces of several sizes; send a clone of it");
            handle.append(reinterpret_cast<const char *>(&piece->descriptor), sizeof(int));
        }
        ptrdiff_t offset = size_t(block.address) - pieces[0]->address;
        blocks.with_notes(block, [&](Notes &notes) { notes.exported.swap(pieces); });
        return {offset, handle};
    }

private:
    static constexpr char kVersion = STOWAGE_TORCH_IS_FROM(13) ? 3 : 2, kExpandableSegment = 'e';
    static constexpr int kFileDescriptors = 1;

    // A descriptor for each piece follows it.
    struct Header {
        int32_t process, padding;
        uint64_t piece_size, pieces;
        int32_t handle_type, more_padding;
    };

    // Tensors in one piece share its descriptor, since a process may have only so many.
    Pieces pieces_of(const Block &block) {
        std::lock_guard guard(mutex_);
        std::erase_if(by_end_, [](const auto &entry) { return entry.second.expired(); });
        Pieces pieces;
        size_t at = size_t(block.address), end = at + block.requested;
        while (at < end) {
            auto known = by_end_.upper_bound(at);
            auto piece = known == by_end_.end() ? nullptr : known->second.lock();
            if (!piece || piece->address > at) {
                StowageAdaptorPiece made;
                raise_unless_ok(stowage_adaptor_export_piece(&block.buffer, at, &made));
                piece = std::make_shared<ExportedPiece>(made);
            }
            at = piece->address + piece->size;
            by_end_[at] = pieces.emplace_back(std::move(piece));
        }
        return pieces;
    }

    // The receiver would fail with no word of what to do. Docker forbids these calls by default.
    static void check_can_be_copied(int descriptor) {
        constexpr long kPidfdOpen = 434, kPidfdGetfd = 438;
        long self = syscall(kPidfdOpen, getpid(), 0);
        long copy = self < 0 ? -1 : syscall(kPidfdGetfd, self, descriptor, 0);
        for (long opened : {copy, self})
            if (opened >= 0) close(opened);
        TORCH_CHECK(copy >= 0,
                    "Stowage: another process can open mapped memory only by pidfd_getfd, which "
                    "this system forbids. Allow it (in Docker, --cap-add SYS_PTRACE), or set "
                    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False");
    }

    std::mutex mutex_;
    std::map<size_t, std::weak_ptr<ExportedPiece>> by_end_;
};

}  // namespace stowage
