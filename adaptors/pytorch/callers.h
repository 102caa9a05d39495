// Who made a request. PyTorch tells an allocator only the size, so this looks at the stack.
#pragma once

#include <dlfcn.h>
#include <stowage_adaptor.h>
#include <unwind.h>

#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "../report.h"

namespace stowage {

// The mangled name of the exported function round an address, or nothing.
inline std::string_view function_at(uintptr_t address) {
    // Never deleted: PyTorch may allocate after static destructors.
    static auto &known = *new std::unordered_map<uintptr_t, std::string>;
    static std::mutex mutex;
    std::unique_lock guard(mutex);
    if (auto found = known.find(address); found != known.end()) return found->second;
    // This reads a whole table of symbols, under the loader's lock.
    guard.unlock();
    Dl_info info;
    bool is_named = dladdr(reinterpret_cast<void *>(address), &info) && info.dli_sname;
    guard.lock();
    return known.try_emplace(address, is_named ? info.dli_sname : "").first->second;
}

// Says whether the name of one of the nearest callers contains one of `parts`.
inline bool is_called_from(std::initializer_list<std::string_view> parts) {
    // The deepest caller that is looked for, that of cuDNN's state, is about 15 frames up.
    constexpr int kMostFrames = 24;
    struct Walk {
        int count = 0;
        uintptr_t functions[kMostFrames];
    } walk;
    auto visit = [](_Unwind_Context *frame, void *state) {
        Walk &walk = *static_cast<Walk *>(state);
        walk.functions[walk.count++] = _Unwind_GetRegionStart(frame);
        return walk.count == kMostFrames ? _URC_END_OF_STACK : _URC_NO_REASON;
    };
    _Unwind_Backtrace(visit, &walk);
    for (int at = 0; at < walk.count; at++)
        for (std::string_view name = function_at(walk.functions[at]); auto part : parts)
            if (name.find(part) != name.npos) return true;
    return false;
}

// PyTorch keeps these for all models to use: the workspaces of cuBLAS and cuBLASLt, and the state
// of cuDNN's dropout. Its other workspaces last for one call.
inline bool is_for_workspace() { return is_called_from({"CUDABlas", "_cudnn_init_dropout_state"}); }

// A walk takes microseconds, so this remembers the callers and sizes that were for tensors.
inline bool is_for_workspace(const void *caller, size_t size) {
    using Request = std::pair<const void *, size_t>;
    static thread_local Request for_tensors[1 << 9];
    Request &known = for_tensors[(uint64_t(caller) ^ size) * 0x9E3779B97F4A7C15 >> (64 - 9)];
    if (known == Request(caller, size)) return false;
    if (is_for_workspace()) return true;
    known = {caller, size};
    return false;
}

// While it lives, the thread's requests go to no budget.
struct OutsideBudgets {
    OutsideBudgets() { stowage_report(stowage_adaptor_hide_budgets(true)); }
    ~OutsideBudgets() { stowage_report(stowage_adaptor_hide_budgets(false)); }
    OutsideBudgets(const OutsideBudgets &) = delete;
};

}  // namespace stowage
