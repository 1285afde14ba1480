// Loops over rows, spread over the threads of the call that is open.
#pragma once

#include <vector>

#include "linear/rows.hpp"

namespace WM_LEVEL::linear {

constexpr int64_t most_pieces = 16;  // of a sum over rows
// Asking for such rows ahead of time takes longer than it saves, unless most rows are skipped.
constexpr int64_t longest_short_row = 24;

// Runs task(layout, k) for each k below `count`.
template <class Task> void map_rows(const Rows& rows, int64_t count, int64_t outputs, Task task) {
    rows.visits += count;
    std::visit(
        [&](const auto& layout) {
            parallel_ranges(count, rows.grain(outputs), [&](int64_t begin, int64_t end) {
                rows.check();
                const auto X = layout;  // a copy stays in registers, whatever the task writes to
                for (int64_t k = begin; k < end; ++k) task(X, k);
            });
        },
        rows.layout);
}

// Runs task(layout, k, sum) for each k below `count`, and adds the sums to the `size` entries of `total`.
// The pieces follow from the sizes alone, so that the threads do not change the rounding.
template <class Task> void sum_rows(const Rows& rows, int64_t count, int64_t outputs, double* total, int64_t size, Task task) {
    const int64_t grain = rows.grain(outputs), worthwhile = count * rows.mean_length * outputs / (4 * size + 1);
    int64_t pieces = 1;
    while (2 * pieces <= std::min({count / grain, worthwhile, most_pieces})) pieces *= 2;
    rows.visits += count;
    std::vector<std::vector<double>> parts(pieces);
    std::visit(
        [&](const auto& layout) {
            parallel_for(pieces, [&](int64_t piece) {
                if (piece) parts[piece].resize(size + 16);  // the padding keeps two threads off one cache line
                double* sum = piece ? parts[piece].data() : total;
                const auto X = layout;
                const int64_t end = count * (piece + 1) / pieces;
                for (int64_t k = count * piece / pieces; k < end;) {
                    rows.check();
                    for (const int64_t stop = std::min(end, k + grain); k < stop; ++k) task(X, k, sum);
                }
            });
        },
        rows.layout);
    for (int64_t piece = 1; piece < pieces; ++piece)
        for (int64_t j = 0; j < size; ++j) total[j] += parts[piece][j];
}

// out[k, c] = (row chosen[k]) · weights[c]
void score_rows(const Rows& rows, const int64_t* chosen, int64_t count, const double* weights, int64_t outputs, double* out);

// out[c] += Σ_k factors[k, c] · (row chosen[k]), or the row's squares.
void combine_rows(const Rows& rows, const int64_t* chosen, int64_t count, const double* factors, int64_t outputs, bool squared,
                  double* out);

// Some of the rows, in order, with a factor each.
struct Chosen {
    explicit Chosen(int64_t most) : rows(most + 1), factors(most + 1) {}

    std::vector<int64_t> rows;
    std::vector<double> factors;
    int64_t count = 0;

    // Those below `size` whose factor(i) is not zero.
    template <class Factor> void select(int64_t size, Factor factor) {
        int64_t found = 0;
        for (int64_t i = 0; i < size; ++i) {
            const double value = factor(i);
            rows[found] = i;
            factors[found] = value;
            found += value != 0;
        }
        count = found;
    }

    // Runs task(layout, row, factor, sum) for each, as `sum_rows` does.
    template <class Task> void sum(const Rows& all, int64_t outputs, std::vector<double>& total, Task task) const {
        const bool prefetches = all.mean_length > longest_short_row || 2 * count < all.count;
        sum_rows(all, count, outputs, total.data(), total.size(),
                 [=, i = rows.data(), a = factors.data(), last = count - 1](const auto& X, int64_t k, double* sum) {
                     if (prefetches) X.prefetch(i[std::min(k + 4, last)]);
                     task(X, i[k], a[k], sum);
                 });
    }
};

inline double dot(const double* u, const double* v, int64_t size) {
    constexpr int step = lanes<double>;
    Vec<double> sums[2] = {};
    int64_t j = 0;
    for (; j + 2 * step <= size; j += 2 * step) {
        sums[0] += load(u + j) * load(v + j);
        sums[1] += load(u + j + step) * load(v + j + step);
    }
    double rest = 0;
    for (; j < size; ++j) rest += u[j] * v[j];
    return j < 2 * step ? rest : sum_of(sums[0] + sums[1]) + rest;
}

}  // namespace WM_LEVEL::linear
