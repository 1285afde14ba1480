// Leave-one-out by pivoting. As one point's coefficient is taken to zero, the optimum moves along straight lines, and
// turns where a variable meets a bound or leaves one (Cauwenberghs and Poggio, 2001).
//
// solvers/formulations/left_out.py defines the states, the inputs and outputs, and the symmetric tableau T that maps the
// one to the other. A turn swaps one variable's input and output, which subtracts a matrix of rank one from T. Only those
// rank-one terms are kept, so all the points share the one tableau.
#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/bindings.hpp"
#include "runtime/simd.hpp"

namespace WM_LEVEL::pivoting {
namespace {

constexpr double unknown = std::numeric_limits<double>::quiet_NaN(), endless = std::numeric_limits<double>::infinity();

struct Tableau {
    int64_t n;
    const double *values, *beta, *below, *above, *widths;
    const int64_t* places;  // of each point's row among the values, or −1
    const int8_t* states;
    int64_t free, least_free, room;

    const double* row(int64_t point) const { return values + places[point] * n; }
};

class Removal {
    static constexpr int step = lanes<double>;

public:
    // The change in the point's score, as `leave_out` gives it.
    double run(const Tableau& tableau, int64_t point) {
        // Points come in order of their distance from the margin, and most of the far ones never turn. So only the first
        // few are tracked: up to the last that a straight line this many times as long would turn.
        constexpr double reach = 2;
        t_ = &tableau, point_ = point;
        changes_.assign(t_->n, 0);
        add_to_changes(point, t_->states[point] % 2 ? t_->beta[point] / t_->row(point)[point] : -t_->beta[point]);
        for (width_ = std::max(past_last_turn(reach), t_->free);; width_ = std::max(past_last_turn(reach), width_ * 5 / 4)) {
            width_ = std::min(width_, t_->n);
            if (!follow()) return lacks_row_ ? endless : unknown;
            changes_.assign(t_->n, 0);
            for (const auto& [slot, input] : inputs_) add_to_changes(point_at(slot), input);
            if (past_last_turn(1) <= width_) return t_->states[point] % 2 ? inputs_[0].second : changes_[point];
        }
    }

private:
    int64_t point_at(int64_t slot) const { return slot == own_ ? point_ : slot; }

    void add_to_changes(int64_t point, double input) {
        const double* row = t_->row(point);
        for (int64_t j = 0; j < t_->n; ++j) changes_[j] += input * row[j];
    }

    int64_t past_last_turn(double factor) const {
        int64_t j = t_->n - 1;
        while (j >= 0 && (j == point_ || (factor * changes_[j] <= t_->above[j] && -factor * changes_[j] <= t_->below[j]))) --j;
        return j + 1;
    }

    // Finds the `inputs_` of the first tableau that give the new optimum of the tracked variables.
    bool follow() {
        own_ = std::min(point_, width_);
        size_ = round_up(width_ + 1, step);
        states_.assign(t_->states, t_->states + width_);
        below_.assign(t_->below, t_->below + width_);
        above_.assign(t_->above, t_->above + width_);
        states_.resize(size_), below_.resize(size_, endless), above_.resize(size_, endless);
        direction_.resize(size_);
        terms_.clear(), turns_.clear();
        inputs_.assign(1, {own_, t_->states[point_] % 2 ? 0 : -t_->beta[point_]});
        states_[own_] = t_->states[point_];
        free_ = t_->free;
        if (states_[own_] % 2 && !turn(own_, 1)) return false;
        below_[own_] = above_[own_] = endless;
        column(own_, direction_.data());
        for (double& entry : direction_) entry *= -t_->beta[point_];
        for (double left = 1;;) {
            const auto [slot, length] = next_turn(left);
            for (int64_t j = 0; j < size_; ++j) below_[j] += length * direction_[j], above_[j] -= length * direction_[j];
            for (auto& [moved, input] : inputs_)
                if ((states_[moved] ^ t_->states[point_at(moved)]) & 1)
                    input += length * (states_[moved] % 2 ? -direction_[moved] : direction_[moved]);
            if (slot < 0) return true;
            left -= length;
            const bool rises = direction_[slot] > 0;
            if (!turn(slot, rises ? -1 : 1)) return false;
            const int state = states_[slot];
            const double width = state % 4 ? t_->widths[3 * slot + state - 1] : endless;
            below_[slot] = rises ? 0 : width, above_[slot] = rises ? width : 0;
            const double *term = &terms_[terms_.size() - size_], factor = t_->beta[point_] * term[own_] / turns_.back().pivot;
            for (int64_t j = 0; j < size_; ++j) direction_[j] += factor * term[j];
        }
    }

    // The first variable to reach an end of its state, and how soon. None (−1) if that is later than `most`.
    std::pair<int64_t, double> next_turn(double most) const {
        int64_t first = -1;
        for (int64_t c = 0; c < size_; c += step) {
            const Vec<double> moves = most * load(&direction_[c]);
            if (!any_of((moves > load(&above_[c])) | (-moves > load(&below_[c])))) continue;
            for (int64_t j = c; j < c + step; ++j) {
                const double gap = std::max(direction_[j] > 0 ? above_[j] : below_[j], 0.0), speed = std::abs(direction_[j]);
                if (gap < most * speed) first = j, most = gap / speed;
            }
        }
        return {first, most};
    }

    // Takes a variable to the next state or the last, and adds the tableau's new term.
    bool turn(int64_t slot, int shift) {
        poll();
        const double sign = states_[slot] % 2 ? -1 : 1;
        states_[slot] = int8_t(states_[slot] + shift);
        free_ += int64_t(sign);
        lacks_row_ = t_->places[point_at(slot)] < 0;
        // A turn costs as much as all the terms so far. At this many multiples of a gradient's cost, the dual loop is quicker.
        constexpr int64_t most_gradients = 400, least_free_counted = 50;
        const int64_t held = terms_.size(), work = held * int64_t(turns_.size()) / 2;
        const bool too_long = held > t_->room || work > most_gradients * (t_->free + least_free_counted) * t_->n;
        if (lacks_row_ || too_long || free_ < t_->least_free) return false;
        terms_.resize(terms_.size() + size_);
        double* term = &terms_[terms_.size() - size_];
        column(slot, term);
        turns_.push_back({slot, term[slot], sign});
        term[slot] -= sign;
        if (std::none_of(inputs_.begin(), inputs_.end(), [&](const auto& each) { return each.first == slot; }))
            inputs_.emplace_back(slot, 0);
        return sign * turns_.back().pivot > 0;  // as it is for any positive kernel, unless rounding has taken over
    }

    // A column of the tableau as it is after the turns so far.
    void column(int64_t slot, double* out) const {
        const double* row = t_->row(point_at(slot));
        std::fill(std::copy_n(row, width_, out), out + size_, 0.0);
        out[own_] = row[point_];
        // Four terms at a time save passes over the column.
        for (size_t first = 0; first < turns_.size(); first += 4) {
            const double* terms[4];
            double factors[4];
            for (size_t k = 0; k < 4; ++k) {
                const size_t at = std::min(first + k, turns_.size() - 1);
                terms[k] = &terms_[at * size_];
                factors[k] = at == first + k ? terms[k][slot] / turns_[at].pivot : 0;
            }
            for (int64_t c = 0; c < size_; c += step) {
                Vec<double> sum = load(out + c);
                WM_UNROLL for (int k = 0; k < 4; ++k) sum -= factors[k] * load(terms[k] + c);
                store(out + c, sum);
            }
        }
        for (const Turn& each : turns_)
            if (each.slot == slot) out[slot] -= 2 * each.sign;
    }

    struct Turn {
        int64_t slot;
        double pivot, sign;  // the sign is 1 if the variable became free
    };

    const Tableau* t_;
    // The first `width_` points are tracked, and the one that is left out, whose slot is `own_`. Padding makes `size_` slots.
    int64_t point_, width_, own_, size_, free_;
    bool lacks_row_;
    std::vector<int8_t> states_;
    std::vector<double> below_, above_, direction_, terms_, changes_;
    std::vector<Turn> turns_;
    std::vector<std::pair<int64_t, double>> inputs_;
};

// For each of the `points`, the change in its score when it is left out. A path is given up, as NaN, if it has fewer than
// `least_free` free variables, if it is too long, or if its terms outgrow a thread's `room` for values.
// It is given up as infinity if it needs a row that the tableau lacks. The free variables come first.
nb::ndarray<nb::numpy, double> leave_out(In<double> tableau, In<int64_t> places, In<int64_t> points, In<double> beta,
                                         In<int8_t> states, In<double> below, In<double> above, In<double> widths,
                                         int64_t least_free, int64_t room, int threads) {
    const int64_t n = beta.size();
    require(tableau.ndim() == 2 && int64_t(tableau.shape(1)) == n, "A matrix has the wrong shape.");
    require_size(n, places, states, below, above);
    require_size(3 * n, widths);
    require_indices(points, n);
    require_indices(states, 5);
    int64_t free = 0;
    for (int64_t j = 0; j < n; ++j) {
        require(places.data()[j] < int64_t(tableau.shape(0)), "An index is out of range.");
        const int state = states.data()[j];
        require((state > 0 || above.data()[j] == endless) && (state < 4 || below.data()[j] == endless), "A state has no next.");
        free += state % 2;
    }
    for (size_t k = 0; k < points.size(); ++k) require(places.data()[points.data()[k]] >= 0, "A point has no row.");
    const Tableau shared{
        n,    tableau.data(), beta.data(), below.data(), above.data(), widths.data(), places.data(), states.data(),
        free, least_free,     room};
    std::vector<double> changes(points.size());
    {
        Call call(threads);
        parallel_ranges(points.size(), 16, [&](int64_t begin, int64_t end) {
            Removal removal;
            for (int64_t k = begin; k < end; ++k) changes[k] = removal.run(shared, points.data()[k]);
        });
    }
    return to_numpy(std::move(changes));
}

const Bindings left_out_bindings([](nb::module_& m) {
    m.def("leave_out", &leave_out, "tableau"_a, "places"_a, "points"_a, "beta"_a, "states"_a, "below"_a, "above"_a, "widths"_a,
          "least_free"_a, "room"_a, "threads"_a);
});

}  // namespace
}  // namespace WM_LEVEL::pivoting
