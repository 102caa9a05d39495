// ONNX Runtime crashes on a null pointer, and turns an exception into an ordinary error.
#pragma once

#include <new>
#include <string>

namespace stowage {

struct Exhausted : std::bad_alloc {
    explicit Exhausted(const char *report) : report(report) {}
    const char *what() const noexcept override { return report.c_str(); }
    std::string report;
};

}  // namespace stowage
