// Calls an allocate function as PyTorch does, since ctypes cannot catch its exceptions.
#include <c10/util/Exception.h>

static std::string caught;

extern "C" const char *attempt(void *(*allocate)(size_t, int, void *), size_t size, int device,
                               void *stream, void **address) try {
    *address = allocate(size, device, stream);
    return nullptr;
} catch (const c10::OutOfMemoryError &error) {
    return (caught = std::string("OutOfMemoryError: ") + error.what_without_backtrace()).c_str();
} catch (const c10::Error &error) {
    return (caught = error.what_without_backtrace()).c_str();
}
