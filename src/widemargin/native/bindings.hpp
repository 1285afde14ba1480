// What each file needs to hand its functions to Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <utility>
#include <vector>

#include "buffer.hpp"

namespace nb = nanobind;

namespace WM_LEVEL {

template <class T>
using In = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;
// Bind these with `.noconvert()`: a converted copy would swallow the result.
template <class T>
using Out = nb::ndarray<T, nb::c_contig, nb::device::cpu>;

// A NumPy array that takes over a vector. Needs the GIL.
template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::vector<T>&& values) {
    auto* owned = new std::vector<T>(std::move(values));
    owned->reserve(1);  // an empty array still needs an address
    nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
    return nb::ndarray<nb::numpy, T>(owned->data(), {owned->size()}, owner);
}

// The same for a buffer, which the threads that fill it are the first to touch.
template <class T>
nb::ndarray<nb::numpy, T> to_numpy(Buffer&& values, size_t count) {
    auto* owned = new Buffer(std::move(values));
    nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<Buffer*>(p); });
    return nb::ndarray<nb::numpy, T>(owned->as<T>(), {count}, owner);
}

// `const Bindings name([](nb::module_& m) { m.def(…); });` at file scope adds to the module.
struct Bindings {
    using Function = void (*)(nb::module_&);
    explicit Bindings(Function function) { all().push_back(function); }
    static std::vector<Function>& all() {
        static std::vector<Function> functions;
        return functions;
    }
};

}  // namespace WM_LEVEL
