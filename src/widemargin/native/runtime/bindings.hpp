// What each file needs to hand its functions to Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <utility>
#include <vector>

#include "runtime/buffer.hpp"
#include "runtime/checks.hpp"
#include "runtime/exiting.hpp"
#include "runtime/threads.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace WM_LEVEL {

// An aligned, C-ordered array of T. One that is only read is converted if need be, unless it is bound with `.noconvert()`.
// One that is written never is, since the copy would swallow the result.
template <class T> struct Array : nb::ndarray<T, nb::c_contig, nb::device::cpu> {};
template <class T> using In = Array<const T>;
template <class T> using Out = Array<T>;

// A copy of an array in the NumPy type with this code, or null. NumPy releases the GIL as it copies, so the call needs
// `stall_at_exit`, which nanobind's own conversion lacks.
inline nb::object converted(nb::handle array, const char* type) {
    PyObject *numpy = nullptr, *copy = nullptr;
    stall_at_exit([&] {
        if ((numpy = PyImport_ImportModule("numpy")))
            copy = PyObject_CallMethod(numpy, "require", "Os(ss)", array.ptr(), type, "C", "A");
    });
    Py_XDECREF(numpy);
    if (!copy) PyErr_Clear();
    return nb::steal(copy);
}

// A NumPy array that takes over a vector. Needs the GIL.
template <class T> nb::ndarray<nb::numpy, T> to_numpy(std::vector<T>&& values) {
    auto* owned = new std::vector<T>(std::move(values));
    owned->reserve(1);  // an empty array still needs an address
    nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
    return nb::ndarray<nb::numpy, T>(owned->data(), {owned->size()}, owner);
}

// The same for a buffer. Unlike a vector it is not zeroed first, so the threads that fill it share its page faults.
template <class T> nb::ndarray<nb::numpy, T> to_numpy(Buffer&& values, size_t count) {
    auto* owned = new Buffer(std::move(values));
    nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<Buffer*>(p); });
    return nb::ndarray<nb::numpy, T>(owned->as<T>(), {count}, owner);
}

// `const Bindings name([](nb::module_& m) { m.def(…); });` at file scope adds to the module. List each
// binding in interface.pyi too, and name the arguments of one that takes many, so that callers can use keywords.
struct Bindings {
    using Function = void (*)(nb::module_&);
    explicit Bindings(Function function) { all().push_back(function); }
    static std::vector<Function>& all() {
        static std::vector<Function> functions;
        return functions;
    }
};

}  // namespace WM_LEVEL

template <class T> struct nanobind::detail::type_caster<WM_LEVEL::Array<T>> {
    NB_TYPE_CASTER(WM_LEVEL::Array<T>, const_name("ndarray"))

    // One copy serves every argument. Inlined into each binding, it is slow to compile.
    NB_NOINLINE bool from_python(handle source, uint32_t flags, cleanup_list*) noexcept {
        if (take(source)) return true;
        if (!std::is_const_v<T> || !(flags & uint32_t(cast_flags::convert)) || !ndarray_check(source)) return false;
        const char type[] = {std::is_integral_v<T> ? 'i' : 'f', char('0' + sizeof(T)), 0};
        const object copy = WM_LEVEL::converted(source, type);
        return copy && take(copy);
    }

private:
    bool take(handle source) {
        using Base = ndarray<T, c_contig, device::cpu>;
        return try_cast(source, static_cast<Base&>(value), false) && uintptr_t(value.data()) % sizeof(T) == 0;
    }
};
