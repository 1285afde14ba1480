// Aligned, uninitialised memory that grows and is reused: page faults on fresh memory cost as much as the arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace WM_LEVEL {

constexpr int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

class Buffer {
public:
    // The contents are lost if it has to grow.
    template <class T> T* resize(int64_t count) {
        const size_t bytes = count * sizeof(T);
        if (bytes > bytes_ || !memory_) {
            memory_.reset();
            bytes_ = 0;
            memory_ = allocate(bytes);
            bytes_ = bytes;
        }
        return as<T>();
    }

    template <class T> T* as() const { return static_cast<T*>(memory_.get()); }
    size_t bytes() const { return bytes_; }

private:
    struct Release {
        size_t mapped, skipped;  // the size of its own mapping, or else the bytes skipped to align it on the heap
        void operator()(void* memory) const;
    };
    using Memory = std::unique_ptr<void, Release>;

    static Memory allocate(size_t bytes);

    Memory memory_{nullptr, Release{0, 0}};
    size_t bytes_ = 0;
};

}  // namespace WM_LEVEL
