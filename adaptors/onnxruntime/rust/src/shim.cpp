// ONNX Runtime calls these, so that the exception starts after Rust has returned.
#include "../../exhausted.h"

extern "C" {

// Returns null, or the message of a failure.
const char *stowage_ort_try(void *self, size_t size, bool long_lived, void **address);

static void *allocate(void *self, size_t size, bool long_lived) {
    void *address = nullptr;
    if (const char *failure = stowage_ort_try(self, size, long_lived, &address))
        throw stowage::Exhausted(failure);
    return address;
}

void *stowage_ort_alloc(void *self, size_t size) { return allocate(self, size, false); }
void *stowage_ort_reserve(void *self, size_t size) { return allocate(self, size, true); }
}
