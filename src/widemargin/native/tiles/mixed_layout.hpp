// For a sum or product whose terms use different additive kernels, such as Tanimoto + Laplacian, or different scales.
//
// Each additive kernel has a layout of its own. This one evaluates the whole expression from their tiles, so it gives kernel
// values in place of dot products, and k(x, x) as a point's norm. Its `Tiles` have the linear function.
#pragma once

#include "tiles/kernel_function.hpp"
#include "tiles/layout.hpp"

namespace WM_LEVEL {

template <class T> class MixedLayout : public Layout<T> {
public:
    // `layout_for(feature_sum)` makes a part.
    template <class Make> MixedLayout(KernelFunction function, Make layout_for) : function_(std::move(function)) {
        for (int sum : function_.feature_sums()) {
            part_of_.resize(std::max<size_t>({part_of_.size(), size_t(sum) + 1, additive_count}));
            part_of_[sum] = int(parts_.size());
            const Layout<T>& part = *parts_.emplace_back(layout_for(sum));
            require(part.tile_columns == parts_[0]->tile_columns, "The layouts of one kernel must have tiles of one width.");
            this->tile_rows = parts_.size() == 1 ? part.tile_rows : std::min(this->tile_rows, part.tile_rows);
            most_tile_rows_ = std::max(most_tile_rows_, part.tile_rows);
            this->tile_columns = part.tile_columns;
        }
    }

    int64_t column_bytes(const Points& points) const override {
        int64_t bytes = sizeof(T) + 8;
        for (const auto& part : parts_) bytes += part->column_bytes(points);
        return bytes;
    }

    void pack_rows(Pack<T>& rows) const override { pack(rows, &Layout<T>::pack_rows); }
    void pack_columns(Pack<T>& columns) const override { pack(columns, &Layout<T>::pack_columns); }

    void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const override {
        thread_local Buffer memory;
        const int stride = this->tile_columns, size = most_tile_rows_ * stride;
        T* products = memory.resize<T>(parts_.size() * size);
        for (size_t p = 0; p < parts_.size(); ++p)
            parts_[p]->multiply(rows.parts[p], columns.parts[p], first, width, products + p * size);
        for (int r = 0; r < rows.size(); ++r) {
            const auto pairs = [&](int sum) {
                const int p = part_of_[sum];
                return RowPairs<T>{products + p * size + r * stride, rows.parts[p].norms[r], &columns.parts[p].norms[first]};
            };
            function_.apply_mixed(pairs, int(round_up(width, 2 * lanes<T>)), tile + r * stride);
        }
    }

private:
    void pack(Pack<T>& whole, void (Layout<T>::*pack_part)(Pack<T>&) const) const {
        whole.parts.resize(parts_.size());
        for (size_t p = 0; p < parts_.size(); ++p) {
            Pack<T>& part = whole.parts[p];
            part.source = whole.source;
            part.ids = whole.ids;
            part.norms = whole.norms;
            (*parts_[p].*pack_part)(part);
        }
        const auto pairs = [&](int sum) { return OwnPairs<T>{whole.parts[part_of_[sum]].norms.data()}; };
        function_.apply_mixed(pairs, int(whole.norms.size()), whole.norms.data());
    }

    KernelFunction function_;
    std::vector<std::unique_ptr<Layout<T>>> parts_;
    std::vector<int> part_of_;
    int most_tile_rows_ = 0;
};

}  // namespace WM_LEVEL
