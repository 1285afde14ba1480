// Large buffers get huge pages. A few that have been freed are kept for the next fit, since fresh pages can cost a
// short fit half its time. They are marked as free, so the system takes them back whenever it needs to.
#include "runtime/buffer.hpp"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#elif defined(__linux__)
#include <sys/mman.h>
#include <sys/resource.h>
#define WM_MAPS_PAGES
#endif

namespace WM_LEVEL {
namespace {

constexpr size_t alignment = 64;  // a cache line

#ifdef WM_MAPS_PAGES
constexpr size_t huge_page = 2 << 20, most_kept = 128 << 20, least_limit_to_keep = 32 * most_kept;

// Guards `kept`. It is only taken with try_lock: a child forked while another thread held it must not wait for ever.
std::mutex mutex;
struct Mapping {
    void* start;
    size_t bytes;
} kept[most_kept / huge_page];
size_t n_kept = 0, kept_bytes = 0;

Mapping remove(size_t k) {
    const Mapping mapping = kept[k];
    for (--n_kept; k < n_kept; ++k) kept[k] = kept[k + 1];
    kept_bytes -= mapping.bytes;
    return mapping;
}

// The smallest kept mapping that is large enough is cut to size, or else the largest is extended.
Mapping map(size_t bytes) {
    if (std::unique_lock lock{mutex, std::try_to_lock}; lock && n_kept > 0) {
        const auto misfit = [&](const Mapping& m) { return m.bytes >= bytes ? m.bytes - bytes : 2 * most_kept - m.bytes; };
        Mapping* best =
            std::min_element(kept, kept + n_kept, [&](const Mapping& a, const Mapping& b) { return misfit(a) < misfit(b); });
        if (best->bytes > bytes) {
            best->bytes -= bytes;
            kept_bytes -= bytes;
            return {std::exchange(best->start, static_cast<char*>(best->start) + bytes), bytes};
        }
        if (void* start = mremap(best->start, best->bytes, bytes, MREMAP_MAYMOVE); start != MAP_FAILED) {
            remove(best - kept);
            return {start, bytes};
        }
    }
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    madvise(start, bytes, MADV_HUGEPAGE);
    return {start, bytes};
}

// Under `ulimit -v` or `-d`, a kept mapping would count against the limit, and the system could not take it back. That
// matters only under a tight limit.
bool mappings_are_limited() {
    rlimit limit;
    for (auto resource : {RLIMIT_AS, RLIMIT_DATA})
        if (getrlimit(resource, &limit) == 0 && limit.rlim_cur < least_limit_to_keep) return true;
    return false;
}

void unmap(Mapping mapping) {
    if (mapping.bytes > most_kept) {
        munmap(static_cast<char*>(mapping.start) + most_kept, mapping.bytes - most_kept);
        mapping.bytes = most_kept;
    }
    std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || mappings_are_limited() || madvise(mapping.start, mapping.bytes, MADV_FREE) != 0)
        return (void)munmap(mapping.start, mapping.bytes);
    while (kept_bytes + mapping.bytes > most_kept) {
        const Mapping oldest = remove(0);
        munmap(oldest.start, oldest.bytes);
    }
    // Pieces that were cut apart are joined again. Otherwise they would pile up, and every fit would extend one.
    for (size_t k = n_kept; k-- > 0;) {
        const auto end = [](const Mapping& m) { return static_cast<char*>(m.start) + m.bytes; };
        if (end(kept[k]) == mapping.start) mapping.start = kept[k].start;
        else if (end(mapping) != kept[k].start) continue;
        mapping.bytes += remove(k).bytes;
    }
    kept[n_kept++] = mapping;
    kept_bytes += mapping.bytes;
}
#endif

}  // namespace

Buffer::Memory Buffer::allocate(size_t bytes) {
#ifdef WM_MAPS_PAGES
    if (bytes >= huge_page) {
        const Mapping mapping = map(round_up(bytes, huge_page));
        return Memory(mapping.start, Release{mapping.bytes, 0});
    }
#endif
    // Aligned by hand: glibc seldom reuses a freed aligned block for the next, and its heap grows far past what is in use.
    char* const start = static_cast<char*>(::operator new(bytes + alignment));
    const size_t skipped = -uintptr_t(start) % alignment;
#ifdef __SANITIZE_ADDRESS__
    ASAN_POISON_MEMORY_REGION(start, skipped);
    ASAN_POISON_MEMORY_REGION(start + skipped + bytes, alignment - skipped);
#endif
    return Memory(start + skipped, Release{0, skipped});
}

void Buffer::Release::operator()(void* memory) const {
#ifdef WM_MAPS_PAGES
    if (mapped) return unmap({memory, mapped});
#endif
    ::operator delete(static_cast<char*>(memory) - skipped);
}

}  // namespace WM_LEVEL
