// Turns working sets into `Subproblem`s, solves them, and reads the coefficients back.
#pragma once

#include "cache/gather.hpp"
#include "dual/selection.hpp"
#include "qp/subproblem.hpp"

namespace WM_LEVEL {

struct Variable {
    double beta, lower, upper, gradient, diagonal;
    uint8_t status;
    int32_t place;      // in the caller's list, or −1 if it is held fixed
    double linear = 0;  // only where a gap is aimed at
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

    virtual ~WorkingSet() = default;

    // `fill(matrix, stride)` writes the Gram matrix of the slots.
    template <class Fill> void fill_all(Fill fill) {
        fill(memory_, stride_);
        for (int i = 0; i < p_.size; ++i) p_.diagonal[i] = memory_[i * stride_ + i];
        adjust_diagonal();
        for (int i = 0; i < p_.size; ++i) install_row(i, memory_ + i * stride_);
    }

    // Rows are computed when the solver first wants them. Most points of a whole problem never move.
    void fill_on_demand(const Tiles<T>& tiles, std::vector<int64_t> points) {
        // A smaller matrix fits near the solver's core, and fetching rows from another core costs as much as computing them.
        static constexpr int fewest_to_share = 1500;
        columns_.resize((p_.size + chunk - 1) / chunk);
        parallel_for(
            columns_.size(),
            [&](int64_t c) {
                const int64_t first = c * chunk, end = std::min<int64_t>(first + chunk, p_.size);
                Pack<T>& pack = columns_[c];
                tiles.pack_columns(tiles.points, points.data(), first, int(end - first), pack);
                tiles.function.apply(OwnPairs<T>{pack.norms.data()}, pack.size(), &p_.diagonal[first]);
            },
            p_.size < fewest_to_share ? 1 : 1 << 30);
        adjust_diagonal();
        p_.batch = tiles.layout->row_group;
        p_.supply = [this, &tiles, points = std::move(points)](const std::vector<int>& slots) {
            std::vector<int64_t> ids;
            for (int i : slots) ids.push_back(points[i]);
            const std::vector<Pack<T>> rows = tiles.pack_rows(ids.data(), ids.size());
            parallel_for(
                rows.size(),
                [&](int64_t t) {
                    T* const first = memory_ + t * tiles.layout->tile_rows * stride_;
                    for (size_t c = 0; c < columns_.size(); ++c)
                        tiles.sweep(
                            rows[t], columns_[c], columns_[c].size(), false,
                            [&](int r) { return first + r * stride_ + c * chunk; }, [](const T* const*, int, int) {});
                },
                p_.size < fewest_to_share ? 1 : 1 << 30);
            for (int i : slots) install_row(i, std::exchange(memory_, memory_ + stride_));
            // A solver that has wanted a third of the rows will want most, and threads can share a batch of two tiles.
            supplied_ += int(slots.size());
            if (p_.size >= fewest_to_share && 3 * supplied_ > p_.size) p_.batch = 2 * tiles.layout->tile_rows;
        };
    }

    // Changes each variable's `beta`, and returns the steps. If the set is a whole QP, `gap_share` may ask for a duality gap
    // under that share of the primal. Going on here spares the next round from computing the rows again.
    int64_t solve(std::vector<Variable>& variables, Allowance allowance, double gap_share = 0) {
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
        first_descent_ = p_.descent;
        current_ = false;
        int64_t steps = descend(allowance);
        for (int turn = 0; gap_share > 0 && turn < 3 && steps > 0 && steps < allowance.steps; ++turn) {
            // The gap falls about in proportion to the violation.
            const double excess = relative_gap(variables) / gap_share;
            if (!(excess > 0.9) || allowance.tolerance < 1e-6 || allowance.late()) break;
            allowance.tolerance *= std::clamp(0.6 / excess, 0.1, 0.5);
            steps += descend({allowance.tolerance, allowance.steps - steps, allowance.deadline});
        }
        // Only a matrix that rounding has made indefinite sends coefficients this far.
        if (!std::all_of(p_.alpha.begin(), p_.alpha.end(), [](double a) { return std::abs(a) < 1e140; })) {
            p_.alpha = before_;
            current_ = false;
            return 0;
        }
        for (int i = 0; i < p_.size; ++i)
            if (real_[i]) variables[order[i]].beta = signs_[i] * p_.alpha[i];
        return steps;
    }

    // K Δβ of the last solve, for each variable, from the rows at hand.
    std::vector<double> score_changes(size_t count) {
        refresh();
        std::vector<double> changes(count);
        for (int i = 0; i < p_.size; ++i)
            if (real_[i]) changes[order[i]] = signs_[i] * (change_[i] - extra_[i] * (p_.alpha[i] - before_[i]));
        return changes;
    }

protected:
    // Improves α, from a `descent` that is up to date.
    virtual int64_t descend(Allowance allowance) {
        // Far from convergence every free variable will move, and computing their rows together is faster and parallel.
        if (p_.supply && p_.violation() > 8 * allowance.tolerance) {
            std::vector<int> free;
            for (int i = 0; i < p_.size; ++i)
                if (!p_.rows[i] && p_.can_rise(i) && p_.can_fall(i)) free.push_back(i);
            p_.supply(free);
        }
        current_ = false;
        return minimise(p_, allowance);
    }

    // Brings `descent` up to date with α.
    void refresh() {
        if (std::exchange(current_, true)) return;
        change_.assign(p_.size, 0);
        p_.add_change(before_, 1, change_.data());
        for (int i = 0; i < p_.size; ++i) p_.descent[i] = first_descent_[i] - change_[i];
    }

    // The duality gap over the primal, for one sum or none and finite bounds. NaN if no variable is free.
    double relative_gap(const std::vector<Variable>& variables) {
        refresh();
        double level = 0, free = 0, gap = 0, dual = 0;
        for (int i = 0; i < p_.size; ++i) {
            const bool is_free = p_.can_rise(i) & p_.can_fall(i);
            level += is_free * p_.descent[i];
            free += is_free;
        }
        level = slack_ >= 0 ? 0 : level / free;
        for (size_t i = 0; i < variables.size(); ++i) {
            const double pull = p_.descent[i] - level;
            gap += std::max(pull * (p_.upper[i] - p_.alpha[i]), pull * (p_.lower[i] - p_.alpha[i]));
            dual += p_.alpha[i] * (p_.descent[i] + signs_[i] * variables[i].linear) / 2;
        }
        return gap / std::abs(gap + dual);
    }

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
    std::vector<double> extra_, before_;          // what was added to the diagonal, and α at the start
    std::vector<double> first_descent_, change_;  // `descent` at the start, and K Δα
    bool current_ = false;                        // whether `descent` and `change_` are up to date
    std::vector<Pack<T>> columns_;
    int supplied_ = 0;  // rows, on demand
    int slack_ = -1;    // in a QP without a sum, the slot of the variable that absorbs the others' steps
    bool signed_ = false;
};

}  // namespace WM_LEVEL
