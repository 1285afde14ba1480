// For a sum or product whose terms use different additive kernels, such as Tanimoto + Laplacian.
//
// Each additive kernel has a layout of its own. This one evaluates the whole expression from their tiles, so it gives kernel
// values in place of dot products, and k(x, x) as a point's norm. Its `Tiles` have the linear function.
#pragma once

#include "tiles/kernel_function.hpp"
#include "tiles/layout.hpp"

namespace WM_LEVEL {

template <class T> class MixedLayout : public Layout<T> {
public:
    // `layout_for(additive)` makes a part.
    template <class Make> MixedLayout(KernelFunction function, Make layout_for) : function_(std::move(function)) {
        for (Additive additive : function_.additives()) {
            part_of_[int(additive)] = int(parts_.size());
            const Layout<T>& part = *parts_.emplace_back(layout_for(additive));
            require(part.tile_columns == parts_[0]->tile_columns, "The layouts of one kernel must have tiles of one width.");
            this->tile_rows = parts_.size() == 1 ? part.tile_rows : std::min(this->tile_rows, part.tile_rows);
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
        thread_local Buffer memory[additive_count];
        const int stride = this->tile_columns;
        const T* products[additive_count];
        for (size_t p = 0; p < parts_.size(); ++p) {
            T* own = memory[p].resize<T>(parts_[p]->tile_rows * stride);
            parts_[p]->multiply(rows.parts[p], columns.parts[p], first, width, own);
            products[p] = own;
        }
        for (int r = 0; r < rows.size(); ++r) {
            const auto pairs = [&](Additive additive) {
                const int p = part_of_[int(additive)];
                return RowPairs<T>{products[p] + r * stride, rows.parts[p].norms[r], &columns.parts[p].norms[first]};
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
        const auto pairs = [&](Additive additive) { return OwnPairs<T>{whole.parts[part_of_[int(additive)]].norms.data()}; };
        function_.apply_mixed(pairs, int(whole.norms.size()), whole.norms.data());
    }

    KernelFunction function_;
    std::vector<std::unique_ptr<Layout<T>>> parts_;
    int part_of_[additive_count] = {};
};

}  // namespace WM_LEVEL
