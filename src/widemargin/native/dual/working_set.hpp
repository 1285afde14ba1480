// Turns working sets into `Subproblem`s, solves them, and reads the coefficients back.
#pragma once

#include "cache/gather.hpp"
#include "dual/selection.hpp"
#include "qp/subproblem.hpp"

namespace WM_LEVEL {

struct Variable {
    double beta, lower, upper, gradient, diagonal;
    uint8_t status;
    int32_t place;  // in the caller's list, or −1 if it is held fixed
};

// Without a sum the multiplier is zero, as if a free variable had that descent.
inline Extremes extremes_of(const std::vector<Variable>& variables, int sums) {
    Extremes ends;
    if (sums == 0) ends.offer(is_free, 0);
    for (const Variable& v : variables) ends.offer(v.status, v.gradient);
    return ends;
}

// Leaves out the variables at a bound that are clear of every violation. Near the optimum that is most of them.
inline void drop_non_violators(std::vector<Variable>& variables, int sums) {
    const Extremes ends = extremes_of(variables, sums);
    const double *highest = ends.highest, *lowest = ends.lowest, reach = 0.05 * ends.violation();
    if (!(reach > 0)) return;
    const auto is_clear = [&](const Variable& v) {
        const double descent = descent_of(v.status, v.gradient);
        const int freedom = v.status & is_free, g = group_of(v.status);
        return (freedom == can_rise && descent < lowest[g] - reach) || (freedom == can_fall && descent > highest[g] + reach);
    };
    variables.erase(std::remove_if(variables.begin(), variables.end(), is_clear), variables.end());
}

// The most slots that a working set of this size takes, with its padding.
template <class T> int64_t padded_size(int64_t size) { return round_up(size + 1, Subproblem<T>::unit) + Subproblem<T>::unit; }

// The slots and the matrix of a working set. QPs that differ only in their bounds and gradients, as folds do,
// can take turns with one.
template <class T> class WorkingSet {
public:
    std::vector<int64_t> order;  // the variable in each slot; padding repeats one

    // `memory` has room for the whole matrix. The solver can use what is left.
    WorkingSet(const std::vector<Variable>& variables, int sums, Space<T> memory) : memory_(memory.first) {
        p_.ranges = std::max(sums, 1);
        const int64_t most = padded_size<T>(variables.size());
        order.reserve(most);
        real_.reserve(most);
        signs_.reserve(most);
        extra_.reserve(most);
        for (int range = 0; range < p_.ranges; ++range) {
            for (size_t k = 0; k < variables.size(); ++k)
                if (group_of(variables[k].status) == range) order.push_back(k);
            real_.resize(order.size(), true);
            if (sums == 0) slack_ = int(order.size());
            const int64_t least = std::max<int64_t>(order.size() + (sums == 0), p_.begin[range] + 1);
            order.resize(round_up(least, p_.unit), order.empty() ? 0 : order.back());
            real_.resize(order.size(), false);
            p_.begin[range + 1] = int(order.size());
        }
        p_.size = int(order.size());
        stride_ = gram_stride(p_.size);
        p_.spare = {memory.first + p_.size * stride_, memory.size - p_.size * stride_};
        p_.rows.assign(p_.size, nullptr);
        p_.diagonal.resize(round_up(p_.size, strip));
        for (int64_t k : order) {
            signs_.push_back(variables[k].status & negated ? -1 : 1);
            extra_.push_back(variables[k].diagonal);
            signed_ |= signs_.back() < 0;
        }
    }

    // `fill(matrix, stride)` writes the Gram matrix of the slots.
    template <class Fill> void fill_all(Fill fill) {
        fill(memory_, stride_);
        for (int i = 0; i < p_.size; ++i) p_.diagonal[i] = memory_[i * stride_ + i];
        adjust_diagonal();
        for (int i = 0; i < p_.size; ++i) install_row(i, memory_ + i * stride_);
    }

    // Rows are computed when the solver first wants them. Most points of a whole problem never move.
    void fill_on_demand(const Tiles<T>& tiles, std::vector<int64_t> points) {
        columns_.resize((p_.size + chunk - 1) / chunk);
        parallel_ranges(p_.size, chunk, [&](int64_t first, int64_t end) {
            Pack<T>& pack = columns_[first / chunk];
            tiles.pack_columns(tiles.points, points.data(), first, int(end - first), pack);
            tiles.function.apply(OwnPairs<T>{pack.norms.data()}, pack.size(), &p_.diagonal[first]);
        });
        adjust_diagonal();
        p_.batch = tiles.layout->row_group;
        p_.supply = [this, &tiles, points = std::move(points)](const std::vector<int>& slots) {
            std::vector<int64_t> ids;
            for (int i : slots) ids.push_back(points[i]);
            const std::vector<Pack<T>> rows = tiles.pack_rows(ids.data(), ids.size());
            parallel_for(rows.size(), [&](int64_t t) {
                T* const first = memory_ + t * tiles.layout->tile_rows * stride_;
                for (size_t c = 0; c < columns_.size(); ++c)
                    tiles.sweep(
                        rows[t], columns_[c], columns_[c].size(), false, [&](int r) { return first + r * stride_ + c * chunk; },
                        [](const T* const*, int, int) {});
            });
            for (int i : slots) install_row(i, std::exchange(memory_, memory_ + stride_));
        };
    }

    // Changes each variable's `beta`, and returns the steps.
    int64_t solve(std::vector<Variable>& variables, Allowance allowance) {
        for (auto* values : {&p_.alpha, &p_.lower, &p_.upper, &p_.descent}) values->assign(p_.size, 0);
        for (int i = 0; i < p_.size; ++i) {
            if (!real_[i]) continue;
            const Variable& v = variables[order[i]];
            p_.alpha[i] = signs_[i] * v.beta;
            p_.descent[i] = -signs_[i] * v.gradient;
            p_.lower[i] = signs_[i] < 0 ? -v.upper : v.lower;
            p_.upper[i] = signs_[i] < 0 ? -v.lower : v.upper;
        }
        if (slack_ >= 0) {
            p_.lower[slack_] = -infinity;
            p_.upper[slack_] = infinity;
        }
        before_ = p_.alpha;
        // Far from convergence every free variable will move, and computing their rows together is faster and parallel.
        if (p_.supply && p_.violation() > 8 * allowance.tolerance) {
            std::vector<int> free;
            for (int i = 0; i < p_.size; ++i)
                if (!p_.rows[i] && p_.can_rise(i) && p_.can_fall(i)) free.push_back(i);
            p_.supply(free);
        }
        const int64_t steps = minimise(p_, allowance);
        // Only a matrix that rounding has made indefinite sends coefficients this far.
        if (!std::all_of(p_.alpha.begin(), p_.alpha.end(), [](double a) { return std::abs(a) < 1e140; })) {
            p_.alpha = before_;
            return 0;
        }
        for (int i = 0; i < p_.size; ++i)
            if (real_[i]) variables[order[i]].beta = signs_[i] * p_.alpha[i];
        return steps;
    }

    // K Δβ of the last solve, for each variable, from the rows at hand.
    std::vector<double> score_changes(size_t count) const {
        std::vector<double> sums(p_.size), changes(count);
        p_.add_change(before_, 1, sums.data());
        for (int i = 0; i < p_.size; ++i)
            if (real_[i]) changes[order[i]] = signs_[i] * (sums[i] - extra_[i] * (p_.alpha[i] - before_[i]));
        return changes;
    }

private:
    void adjust_diagonal() {
        // With D below the rounding of K, the sum could be indefinite, and coefficients have no bounds to stop them.
        const double least = 4 * std::numeric_limits<T>::epsilon() * std::sqrt(p_.size);
        for (int i = 0; i < p_.size; ++i) {
            const T plain = p_.diagonal[i];
            if (extra_[i] > 0) p_.diagonal[i] += T(std::max(extra_[i], least * std::abs(plain)));
            extra_[i] = double(p_.diagonal[i]) - plain;
        }
        if (slack_ >= 0) p_.diagonal[slack_] = 0;
    }

    void install_row(int i, T* row) {
        if (signed_)
            for (int j = 0; j < p_.size; ++j) row[j] *= signs_[i] * signs_[j];
        if (i == slack_) std::fill_n(row, p_.size, T(0));
        if (slack_ >= 0) row[slack_] = 0;
        row[i] = p_.diagonal[i];
        p_.rows[i] = row;
    }

    Subproblem<T> p_;
    T* memory_;
    int64_t stride_;
    std::vector<char> real_;
    std::vector<T> signs_;
    std::vector<double> extra_, before_;  // what was added to the diagonal, and α at the start
    std::vector<Pack<T>> columns_;
    int slack_ = -1;  // in a QP without a sum, the slot of the variable that absorbs the others' steps
    bool signed_ = false;
};

}  // namespace WM_LEVEL
