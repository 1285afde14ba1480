// Aligned, uninitialised memory that grows and is reused: page faults on fresh memory cost as much as the arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace WM_LEVEL {

constexpr int64_t round_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit * unit; }

class Buffer {
public:
    // The contents are lost if it has to grow.
    template <class T>
    T* resize(int64_t count) {
        const size_t bytes = count * sizeof(T);
        if (bytes > bytes_ || !memory_) {
            memory_.reset();
            bytes_ = 0;
            memory_ = allocate(bytes);
            bytes_ = bytes;
        }
        return as<T>();
    }

    template <class T>
    T* as() const { return static_cast<T*>(memory_.get()); }
    size_t bytes() const { return bytes_; }

private:
    struct Release {
        size_t mapped;
        void operator()(void* memory) const {
#ifdef __linux__
            if (mapped) return (void)munmap(memory, mapped);
#endif
            ::operator delete(memory, std::align_val_t(64));
        }
    };
    using Memory = std::unique_ptr<void, Release>;

    static Memory allocate(size_t bytes) {
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
        // Large buffers get huge pages, and go back to the system when they are freed.
        constexpr size_t huge_page = 2 << 20;
        if (bytes >= 2 * huge_page) {
            bytes = round_up(bytes, huge_page);
            void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (memory == MAP_FAILED) throw std::bad_alloc();
            madvise(memory, bytes, MADV_HUGEPAGE);
            return Memory(memory, Release{bytes});
        }
#endif
        return Memory(::operator new(bytes, std::align_val_t(64)), Release{0});
    }

    Memory memory_{nullptr, Release{0}};
    size_t bytes_ = 0;
};

}  // namespace WM_LEVEL
