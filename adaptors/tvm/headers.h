// TVM's memory manager. The wheel's tensor.h includes headers that the wheel lacks, so it is left
// out, and the two names that are needed from it are declared here.
#pragma once
#define TVM_RUNTIME_TENSOR_H_

#include <tvm/ffi/container/shape.h>
#include <tvm/runtime/device_api.h>

namespace tvm::runtime {
class Tensor;
}

template <>
struct std::hash<DLDevice> {
    size_t operator()(const DLDevice &) const;
};

#include <tvm/runtime/memory/memory_manager.h>
