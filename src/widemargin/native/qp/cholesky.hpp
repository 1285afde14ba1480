// The Cholesky factor of a matrix that gains and loses a row and column at a time.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/simd.hpp"

namespace WM_LEVEL {

inline double dot(const double* a, const double* b, int count) {
    Vec<double> even{}, odd{};
    int k = 0;
    for (; k + 2 * lanes<double> <= count; k += 2 * lanes<double>) {
        even += load(a + k) * load(b + k);
        odd += load(a + k + lanes<double>) * load(b + k + lanes<double>);
    }
    double total = sum_of(even + odd);
    for (; k < count; ++k) total += a[k] * b[k];
    return total;
}

class Cholesky {
public:
    int size() const { return int(rows_.size()); }
    double last_pivot() const { return rows_.back().back(); }

    // `column` has the new entries, the diagonal last. A pivot lost in rounding is raised to `floor` times that
    // diagonal, so a singular matrix gives very long steps along its null space, not a failure.
    void append(std::vector<double> column, double floor) {
        const int n = size();
        forward(column.data());
        column[n] = std::sqrt(std::max(column[n] - dot(column.data(), column.data(), n), floor * std::abs(column[n])));
        rows_.push_back(std::move(column));
    }

    void erase(int index) {
        rows_.erase(rows_.begin() + index);
        // Each later row now has one entry too many. Rotations of neighbouring columns fold it in.
        std::vector<double> cosines(size()), sines(size());
        for (int i = index; i < size(); ++i) {
            double* row = rows_[i].data();
            double carried = row[index];
            for (int k = index; k < i; ++k) {
                const double next = row[k + 1];
                row[k] = cosines[k] * carried + sines[k] * next;
                carried = cosines[k] * next - sines[k] * carried;
            }
            row[i] = std::hypot(carried, row[i + 1]);
            cosines[i] = carried / row[i];
            sines[i] = row[i + 1] / row[i];
            rows_[i].pop_back();
        }
    }

    // x ← L⁻¹x
    void forward(double* x) const {
        for (int i = 0; i < size(); ++i) x[i] = (x[i] - dot(rows_[i].data(), x, i)) / rows_[i][i];
    }

    // x ← L⁻ᵀx
    void backward(double* x) const {
        for (int i = size() - 1; i >= 0; --i) {
            const double *row = rows_[i].data(), value = x[i] /= row[i];
            for (int k = 0; k < i; ++k) x[k] -= value * row[k];
        }
    }

private:
    std::vector<std::vector<double>> rows_;
};

}  // namespace WM_LEVEL
