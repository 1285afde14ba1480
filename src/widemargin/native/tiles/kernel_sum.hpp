// One function f = Σ weight × k(point, ·), packed to be added up at many columns.
#pragma once

#include "tiles/tiles.hpp"

namespace WM_LEVEL {

template <class T> class KernelSum {
public:
    KernelSum() = default;
    KernelSum(const Tiles<T>& tiles, const int64_t* points, const double* weights, int64_t count)
        : tiles_(&tiles), rows_(tiles.pack_rows(points, count)), plan_(count, tiles.layout->tile_rows) {
        for (int64_t k = 0; k < count; ++k) plan_.add(0, k, weights[k]);
    }

    // out[c] += f(columns[c]).
    void add_to(const Pack<T>& columns, double* out) const {
        if (!rows_.empty()) tiles_->product(rows_, plan_.tiles.data(), columns, &out, 0);
    }

private:
    const Tiles<T>* tiles_ = nullptr;
    std::vector<Pack<T>> rows_;
    Plan<T> plan_;
};

}  // namespace WM_LEVEL
