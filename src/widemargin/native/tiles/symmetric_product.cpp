// Products of the whole Gram matrix with a few vectors, again and again.
//
// K = L + Lᵀ, where L is the lower triangle with half of the diagonal, so each kernel value serves twice. As much of L as
// there is room for is kept from the first product. A kept value and a recomputed one are the same to the last bit, unless
// they are kept *coarse*, in 16 bits. That halves the memory, and the time of a product, which goes into reading it.
#include <limits>
#include <numeric>

#include "tiles/tiles.hpp"

namespace WM_LEVEL {
namespace {

// As many integers as a vector has values of type T.
template <class T, class Integer> using Integers = typename VectorOf<Integer, lanes<T> * sizeof(Integer)>::type;

// Stores some values as whole multiples of a step, which it returns. `count` is a multiple of a vector.
template <class T> T store_coarse(const T* values, int count, int16_t* to) {
    Vec<T> sizes = splat(std::numeric_limits<T>::min() * INT16_MAX);
    for (int c = 0; c < count; c += lanes<T>) sizes = vmax(vmax(load(values + c), -load(values + c)), sizes);
    const T step = max_of(sizes) / INT16_MAX, scale = 1 / step;
    for (int c = 0; c < count; c += lanes<T>) {
        const Vec<T> value = load(values + c) * scale;
        const auto whole = __builtin_convertvector(value + (value < 0 ? splat(T(-0.5)) : splat(T(0.5))), Integers<T, int32_t>);
        const auto narrow = __builtin_convertvector(whole, Integers<T, int16_t>);
        std::memcpy(to + c, &narrow, sizeof narrow);
    }
    return step;
}

template <class T> WM_INLINE Vec<T> load_as(const T* from) { return load(from); }

template <class T> WM_INLINE Vec<T> load_as(const int16_t* from) {
    Integers<T, int16_t> narrow;
    std::memcpy(&narrow, from, sizeof narrow);
    // g++ would convert half a vector at a time.
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_cvtepi32_ps(0xFFFF, _mm512_maskz_cvtepi16_epi32(0xFFFF, (__m256i)narrow));
    else return _mm512_maskz_cvtepi32_pd(0xFF, _mm256_cvtepi16_epi32((__m128i)narrow));
#elif defined(__AVX2__)
    if constexpr (sizeof(T) == 4) return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32((__m128i)narrow));
    else return _mm256_cvtepi32_pd(_mm_cvtepi16_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
    return __builtin_convertvector(__builtin_convertvector(narrow, Integers<T, int32_t>), Vec<T>);
#endif
}

// For a tile V of L: down += row_weights × V, and across += V × column_weights. `count` is a multiple of a vector.
// Coarse values come with the `steps` of their rows.
template <class T, class Stored>
void add_both_ways(const Stored* values, const T* steps, int rows, int64_t stride, int count, const double* row_weights,
                   const T* column_weights, double* down, double* across, bool prefetches) {
    const auto step = [=](int r) { return std::is_same_v<Stored, T> ? 1.0 : steps[r]; };
    constexpr int together = vector_registers == 32 ? 12 : 6;  // rows, each with a weight and a sum in registers
    alignas(64) T sums[chunk];
    std::fill_n(sums, count, T(0));
    for (int first = 0; first < rows; first += together) {
        const Stored* row[together];
        Vec<T> weights[together], partial[together] = {};
        WM_UNROLL for (int k = 0; k < together; ++k) {
            row[k] = values + std::min(first + k, rows - 1) * stride;
            weights[k] = splat(first + k < rows ? T(row_weights[first + k] * step(first + k)) : T(0));
        }
        // The next rows follow these in memory.
        const char* ahead = reinterpret_cast<const char*>(row[together - 1] + stride);
        constexpr int bytes = together * lanes<T> * sizeof(Stored);
        for (int c = 0; c < count; c += lanes<T>, ahead += bytes) {
            if (prefetches) WM_UNROLL for (int b = 0; b < bytes; b += 64) __builtin_prefetch(ahead + b);
            const Vec<T> weight = load(column_weights + c);
            Vec<T> sum = load(sums + c);
            WM_UNROLL for (int k = 0; k < together; ++k) {
                const Vec<T> value = load_as<T>(row[k] + c);
                sum += weights[k] * value;
                partial[k] += weight * value;
            }
            store(sums + c, sum);
        }
        WM_UNROLL for (int k = 0; k < together; ++k) if (first + k < rows) across[first + k] +=
            step(first + k) *
            sum_of(sizeof(T) == 4 ? widen<T>(partial[k], 0) + widen<T>(partial[k], 1) : widen<T>(partial[k], 0));
    }
    for (int c = 0; c < count; ++c) down[c] += sums[c];
}

// L goes by bands of rows, and a band by blocks of columns, which are the tasks.
template <class T> class SymmetricProduct {
public:
    // K is the Gram matrix of the points `ids`. `room` is the bytes for kept values.
    SymmetricProduct(const Tiles<T>& tiles, In<int64_t> ids, int64_t room, bool coarse)
        : tiles_(tiles), ids_(ids.data(), ids.data() + ids.size()), count_(ids.size()), coarse_(coarse) {
        require_indices(ids, tiles.points.count);
        constexpr int64_t pack_bytes = 1 << 19;  // of columns, which then stay in the second cache
        constexpr int64_t band_per_width = 12;   // enough rows to pay for packing the columns again
        constexpr int64_t tallest_band = 1536;   // the threads share its packed rows in the last cache
        constexpr int64_t fewest_blocks = 12;    // across the matrix, so that a small one has tasks for the threads
        const int64_t size = tiles.layout->tile_rows,
                      widest = std::min(pack_bytes / tiles.packed_bytes(), count_ / fewest_blocks);
        width_ = std::clamp<int64_t>(widest / strip * strip, tiles.layout->tile_columns, chunk);
        height_ = std::min(tiles.rows_at_once(), round_up(std::min(band_per_width * width_, tallest_band), size));
        tile_bytes_ = coarse ? round_up(size * (width_ * sizeof(int16_t) + sizeof(T)), 64) : size * width_ * sizeof(T);
        int64_t total = 0;
        for (int64_t top = 0; top < count_; top += height_) {
            std::vector<int64_t> starts;
            int64_t end = total;
            for (int64_t begin = 0; begin < bottom(top); begin += width_)
                starts.push_back(std::exchange(end, end + (bottom(top) - first_row(top, begin) + size - 1) / size * tile_bytes_));
            if (end > room) break;
            starts_.push_back(std::move(starts));
            total = end;
        }
        kept_.resize<char>(total);
    }

    SymmetricProduct(const SymmetricProduct&) = delete;

    // out += weights × K, where both have a row for each output and a column for each point.
    //
    // Each task owns the outputs of its columns, but all add to those of the band. So each keeps its own sums for the band,
    // which are added in order, whatever the number of threads.
    void add_to(In<double> weights, Out<double> out, int threads) {
        const int64_t outputs = weights.size() / std::max<int64_t>(count_, 1);
        require_size(outputs * count_, weights, out);
        Call call(threads);
        std::vector<double> across;
        for (int64_t top = 0; top < count_; top += height_) {
            const int64_t height = bottom(top) - top, tasks = (bottom(top) + width_ - 1) / width_;
            const size_t band = top / height_;
            const auto rows = band < filled_ ? std::vector<Pack<T>>() : tiles_.pack_rows(&ids_[top], height);
            across.assign(tasks * outputs * height, 0);
            parallel_for(tasks, [&](int64_t task) {
                char* kept = band < starts_.size() ? kept_.as<char>() + starts_[band][task] : nullptr;
                add_block(top, task * width_, rows, kept, weights.data(), outputs, out.data(), &across[task * outputs * height]);
            });
            for (int64_t k = 0; k < tasks * outputs; ++k)
                for (int64_t r = 0; r < height; ++r) out.data()[k % outputs * count_ + top + r] += across[k * height + r];
            if (band == filled_ && band < starts_.size()) ++filled_;
        }
    }

private:
    int64_t bottom(int64_t top) const { return std::min(top + height_, count_); }

    // Of the band's first tile that has values of L in the columns from `begin` on.
    int64_t first_row(int64_t top, int64_t begin) const {
        return top + std::max<int64_t>(begin - top, 0) / tiles_.layout->tile_rows * tiles_.layout->tile_rows;
    }

    // With `rows` the block's values are computed, and stored at `kept` unless that is null. Without, they are read from there.
    void add_block(int64_t top, int64_t begin, const std::vector<Pack<T>>& rows, char* kept, const double* weights,
                   int64_t outputs, double* out, double* across) const {
        struct Memory {
            Pack<T> columns;
            Buffer tile, weights, down;
        };
        Memory& memory = scratch<Memory>();
        const int size = tiles_.layout->tile_rows, width = int(std::min(width_, bottom(top) - begin));
        T* column_weights = memory.weights.template resize<T>(outputs * width_);
        double* down = memory.down.template resize<double>(outputs * width_);
        std::fill_n(down, outputs * width_, 0.0);
        for (int64_t j = 0; j < outputs; ++j)
            std::fill(std::copy_n(weights + j * count_ + begin, width, column_weights + j * width_),
                      column_weights + (j + 1) * width_, T(0));
        if (!rows.empty()) tiles_.pack_columns(tiles_.points, ids_.data(), begin, width, memory.columns);
        T* const spare_tile = memory.tile.template resize<T>(size * width_);
        for (int64_t row = first_row(top, begin); row < bottom(top); row += size, kept += kept ? tile_bytes_ : 0) {
            const int height = int(std::min<int64_t>(size, bottom(top) - row));
            const int last = int(std::min<int64_t>(width, row + height - begin));
            const int padded = int(round_up(last, lanes<T>));
            const auto add = [&](const auto* values, const T* steps) {
                for (int64_t j = 0; j < outputs; ++j)
                    add_both_ways(values, steps, height, width_, padded, weights + j * count_ + row, column_weights + j * width_,
                                  down + j * width_, across + j * (bottom(top) - top) + (row - top), rows.empty() && j == 0);
            };
            T* const tile = kept && !coarse_ ? reinterpret_cast<T*>(kept) : spare_tile;
            if (!rows.empty()) compute(rows[(row - top) / size], memory.columns, row - begin, last, tile);
            if (!rows.empty() || !coarse_) add(tile, nullptr);
            if (!kept || !coarse_) continue;
            // A coarse tile has its values, and then the step of each row.
            int16_t* const values = reinterpret_cast<int16_t*>(kept);
            T* const steps = reinterpret_cast<T*>(values + size * width_);
            if (rows.empty()) add(values, steps);
            else
                for (int r = 0; r < height; ++r) steps[r] = store_coarse(tile + r * width_, padded, values + r * width_);
        }
        for (int64_t j = 0; j < outputs; ++j)
            for (int c = 0; c < width; ++c) out[j * count_ + begin + c] += down[j * width_ + c];
    }

    // A tile of L, padded with zeros to a whole vector. Its first row meets the diagonal in the column `diagonal`.
    void compute(const Pack<T>& rows, const Pack<T>& columns, int64_t diagonal, int last, T* tile) const {
        poll();
        tiles_.sweep(rows, columns, last, false, [&](int r) { return tile + r * width_; }, [](const T* const*, int, int) {});
        for (int r = 0; r < rows.size() && diagonal + r < last; ++r) {
            T* values = tile + r * width_;
            if (diagonal + r >= 0) values[diagonal + r] /= 2;
            std::fill(values + std::max<int64_t>(diagonal + r + 1, 0), values + round_up(last, lanes<T>), T(0));
        }
    }

    const Tiles<T>& tiles_;
    std::vector<int64_t> ids_;
    int64_t count_, width_, height_, tile_bytes_;
    bool coarse_;
    Buffer kept_;
    std::vector<std::vector<int64_t>> starts_;  // in `kept_`, of each block of the first bands
    size_t filled_ = 0;                         // how many of those bands have their values
};

template <class T> void bind_product(nb::module_& m, const char* name) {
    nb::class_<SymmetricProduct<T>>(m, name)
        .def(nb::init<const Tiles<T>&, In<int64_t>, int64_t, bool>(), nb::keep_alive<1, 2>())
        .def("add_to", &SymmetricProduct<T>::add_to);
}

const Bindings symmetric_product_bindings([](nb::module_& m) {
    bind_product<float>(m, "SymmetricProduct32");
    bind_product<double>(m, "SymmetricProduct64");
});

}  // namespace
}  // namespace WM_LEVEL
