// A working set's quadratic program, in the one form that the inner solvers take:
//
//     minimise ½ αᵀKα − pᵀα    subject to  lower ≤ α ≤ upper  and a fixed sum over each of one or two ranges.
//
// Signs and the diagonal are folded into K. A QP without a sum gets one more variable, which has no bounds and
// no cost, and takes up whatever the others leave. Ranges are padded to whole vectors with variables that cannot move.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

#include "runtime/buffer.hpp"
#include "runtime/simd.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {

constexpr double infinity = std::numeric_limits<double>::infinity();

// The limits at which an inner solver stops.
struct Allowance {
    double tolerance;
    int64_t steps;
    std::chrono::steady_clock::time_point deadline;

    static std::chrono::steady_clock::time_point after(double seconds) {
        return std::chrono::steady_clock::now() + std::chrono::microseconds(int64_t(std::clamp(seconds, 0.0, 1e8) * 1e6));
    }
    bool late() const { return std::chrono::steady_clock::now() > deadline; }
    // For a solver's loop, which must also notice Ctrl-C.
    bool poll_late() const {
        poll();
        return late();
    }
};

template <class T> struct Space {
    T* first = nullptr;
    int64_t size = 0;
};

template <class T> struct Subproblem {
    static constexpr int unit = 2 * lanes<T>;

    int size = 0, ranges = 0, begin[3] = {};
    std::vector<T> diagonal;
    std::vector<const T*> rows;                           // of K; null until they are supplied
    std::function<void(const std::vector<int>&)> supply;  // computes missing rows; `batch` of them cost as much as one
    int batch = 1;
    Space<T> spare;  // memory for the matrix of a shrunk subproblem
    std::vector<double> alpha, lower, upper;
    std::vector<double> descent;  // p − Kα: the gradient, negated

    const T* row(int i) const { return rows[i]; }
    int range_of(int i) const { return i >= begin[1]; }
    bool can_rise(int i) const { return alpha[i] < upper[i]; }
    bool can_fall(int i) const { return alpha[i] > lower[i]; }
    double room(int i, double direction) const { return direction > 0 ? upper[i] - alpha[i] : alpha[i] - lower[i]; }

    // A value within rounding of a bound is put on it, or it would count as a free support vector.
    void shift(int i, double by) {
        const double slack = 1e-15 * std::max(std::abs(alpha[i]), std::abs(by));
        alpha[i] = room(i, by) <= std::abs(by) + slack ? (by > 0 ? upper[i] : lower[i]) : alpha[i] + by;
    }

    // The largest descent among variables that can rise, and the smallest among those that can fall.
    std::pair<double, double> extremes(int range) const {
        Vec<double> highest = splat(-infinity), lowest = splat(infinity);
        for (int i = begin[range]; i < begin[range + 1]; i += lanes<double>) {
            const Vec<double> a = load(&alpha[i]), d = load(&descent[i]);
            highest = vmax(a < load(&upper[i]) ? d : highest, highest);
            lowest = vmin(a > load(&lower[i]) ? d : lowest, lowest);
        }
        return {max_of(highest), min_of(lowest)};
    }

    double violation() const {
        double worst = 0;
        for (int range = 0; range < ranges; ++range) {
            const auto [highest, lowest] = extremes(range);
            worst = std::max(worst, highest - lowest);
        }
        return worst;
    }

    // out += Σ weight × row, in the precision of `out`. Taking four rows at a time saves passes over `out`.
    template <class Sum> void add_rows(std::vector<std::pair<Sum, const T*>> terms, Sum* out) const {
        const auto at = [](const T* from) {
            if constexpr (std::is_same_v<Sum, T>) return load(from);
            else return load_wide(from);
        };
        terms.resize(round_up(terms.size(), 4), {0, diagonal.data()});
        const auto add = [&, out](int64_t begin, int64_t end) {
            for (size_t t = 0; t < terms.size(); t += 4) {
                const auto a = terms[t], b = terms[t + 1], c = terms[t + 2], d = terms[t + 3];
                for (int64_t k = begin; k < end; k += lanes<Sum>)
                    store(out + k, load(out + k) + ((a.first * at(a.second + k) + b.first * at(b.second + k)) +
                                                    (c.first * at(c.second + k) + d.first * at(d.second + k))));
            }
        };
        // Threads share a long sum, in pieces of rows that are still long enough for the prefetcher.
        constexpr int64_t least_to_share = 1 << 20, longest_piece = 1200;
        if (int64_t(terms.size()) * size < least_to_share) return add(0, size);
        parallel_ranges(size, round_up(size / round_up(size / longest_piece + 1, 2) + 1, unit), add);
    }

    // out += K (alpha − before) × sign, in float64.
    void add_change(const std::vector<double>& before, double sign, double* out) const {
        std::vector<std::pair<double, const T*>> terms;
        terms.reserve(size);
        for (int i = 0; i < size; ++i)
            if (alpha[i] != before[i]) terms.emplace_back(sign * (alpha[i] - before[i]), rows[i]);
        add_rows(std::move(terms), out);
    }
};

// Each improves `alpha` and returns the steps that it took. SMO leaves `descent` as it was; Newton keeps it current.
template <class T> int64_t smo(Subproblem<T>& problem, Allowance allowance);
// It spends multiplications from `work`, and stops once a `stint` of them lowers the objective by less than `least_gain`.
template <class T> int64_t newton(Subproblem<T>& problem, Allowance allowance, double stint, double least_gain, double& work);
// Whether `newton` has a chance: so much `work` can build a basis of all the free variables, or their matrix has a low rank.
// A `thorough` test of the rank costs more, and finds moderate ranks too.
template <class T> bool suits_newton(const Subproblem<T>& problem, double work, bool thorough);
// Newton steps that start from all the free variables, within about `work` multiplications.
int64_t polish(Subproblem<double>& problem, Allowance allowance, double work);
// Newton steps on one factor of the free variables' matrix, which goes in `spare`. It takes no step if it fails, or if more
// variables at a bound violate than this share of the free ones, since too many bounds would then change.
template <class T> int64_t range_space(Subproblem<T>& problem, Allowance allowance, double most_violators_share);

// SMO, taking turns with Newton steps if it converges slowly.
template <class T> int64_t minimise(Subproblem<T>& problem, Allowance allowance);

}  // namespace WM_LEVEL
