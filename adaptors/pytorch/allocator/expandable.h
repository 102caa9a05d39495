// PyTorch's setting `expandable_segments`. Libraries that cannot use mapped memory read it, to
// refuse or to take another way, and turn it off for the tensors that must not be mapped.
#pragma once

#include <c10/core/AllocatorConfig.h>
#include <stowage_adaptor.h>

#include "memory_saver.h"

namespace stowage::expandable {

C10_ALWAYS_INLINE bool is_on() {
    return c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
}

// Turns it on if the pool maps pages, unless the program has chosen. torch_memory_saver would then
// refuse to run, so with that it stays off.
inline void turn_on_for(const char *settings) {
    std::string own = c10::CachingAllocator::getAllocatorSettings();
    bool is_chosen = own.find("expandable_segments:") != std::string::npos;
    if (is_chosen || memory_saver::is_loaded() || !stowage_adaptor_may_map(settings)) return;
    // Each call resets the options that it leaves out.
    c10::CachingAllocator::setAllocatorSettings((own.empty() ? "" : own + ",") +
                                                "expandable_segments:True");
}

}  // namespace stowage::expandable
