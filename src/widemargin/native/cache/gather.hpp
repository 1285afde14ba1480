// A working set's Gram matrix, from cached rows where they exist, and the memory to hold it.
#pragma once

#include "cache/kernel_cache.hpp"

namespace WM_LEVEL {

// Buffers for the Gram matrices of the working sets that are being solved at once. They are reused from round to round.
class GramPool {
public:
    // Prepares for matrices of up to `bytes`, and returns how many fit at once.
    int prepare(int64_t bytes, int64_t budget) {
        const int64_t most = std::clamp<int64_t>(budget / std::max<int64_t>(bytes, 1), 1, 1 << 20);
        // Some slack, so that a growing working set does not need a new buffer each round.
        if (bytes > bytes_ || bytes_ * most > budget) {
            const int64_t size = std::clamp(budget / std::min<int64_t>(most, 16), bytes, bytes + bytes / 2);
            if (size != bytes_) free_.clear();
            bytes_ = size;
        }
        return int(std::clamp<int64_t>(budget / std::max<int64_t>(bytes_, 1), 1, 1 << 20));
    }

    Buffer take() {
        std::lock_guard lock(mutex_);
        Buffer buffer;
        if (!free_.empty()) {
            buffer = std::move(free_.back());
            free_.pop_back();
        }
        buffer.resize<char>(bytes_);
        return buffer;
    }

    void give(Buffer buffer) {
        std::lock_guard lock(mutex_);
        free_.push_back(std::move(buffer));
    }

private:
    std::mutex mutex_;
    std::vector<Buffer> free_;
    int64_t bytes_ = 0;
};

// The 16 keeps rows from being a multiple of 4096 bytes apart, where they would collide in the CPU's cache.
inline int64_t gram_stride(int64_t size) { return round_up(size, strip) + 16; }

template <class T>
void gather_gram(const KernelCache<T>& cache, const std::vector<typename KernelCache<T>::Block*>& blocks,
                 const std::vector<Place>& places, T* out, int64_t stride) {
    const int64_t size = places.size(), parts = blocks.size();
    std::vector<int64_t> points, cached, missing, missing_points;
    std::vector<const typename KernelCache<T>::Row*> rows;
    points.reserve(size);
    for (const Place& place : places) points.push_back(blocks[place.block]->points[place.column]);
    for (int64_t i = 0; i < size && cache.caching; ++i) {
        for (const auto* block : blocks) rows.push_back(block->find(points[i]));
        const bool whole = std::find(rows.end() - parts, rows.end(), nullptr) == rows.end();
        (whole ? cached : missing).push_back(i);
        if (!whole) missing_points.push_back(points[i]);
    }
    if (cached.size() * 8 < size_t(size)) return cache.tiles.gram(points.data(), int(size), out, stride);

    const PlaceList list(places.data(), size);
    std::vector<T> norms(round_up(size, strip));
    for (int64_t j = 0; j < size && cache.keeps_dots; ++j) norms[j] = cache.norms[points[j]];

    // The Gram matrix of the missing points is computed into the start of their rows, and spread to its places from the
    // last entry back, so that no entry is overwritten before it has moved.
    const int64_t count = missing.size();
    cache.tiles.gram(missing_points.data(), int(count), out, stride, missing.data());
    parallel_ranges(count, 128, [&](int64_t begin, int64_t end) {
        for (int64_t a = begin; a < end; ++a) {
            T* row = out + missing[a] * stride;
            for (int64_t b = count - 1; b >= 0; --b) row[missing[b]] = row[b];
        }
    });

    parallel_ranges(cached.size(), 64, [&](int64_t begin, int64_t end) {
        for (int64_t first = begin; first < end; first += 16) {
            const int64_t last = std::min(first + 16, end);
            for (int64_t k = first; k < last; ++k)
                list.gather(&rows[cached[k] * parts], &rows[cached[std::min(k + 1, end - 1)] * parts], out + cached[k] * stride);
            for (int64_t k = first; k < last && cache.keeps_dots; ++k) {
                T* row = out + cached[k] * stride;
                std::fill(row + size, row + round_up(size, 2 * lanes<T>), T(0));
                cache.tiles.finish(row, norms[cached[k]], norms.data(), int(size), row);
            }
            // The missing rows against these follow by symmetry.
            for (int64_t i : missing)
                for (int64_t k = first; k < last; ++k) out[i * stride + cached[k]] = out[cached[k] * stride + i];
        }
    });
}

}  // namespace WM_LEVEL
