// What TVM's own pool holds, which its Python does not tell.
#include "tvm/headers.h"

extern "C" size_t held() {
    using namespace tvm::runtime::memory;
    return MemoryManager::GetAllocator({kDLCPU, 0}, kPooled)->UsedMemory();
}
