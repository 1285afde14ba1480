// Sequential minimal optimisation with second-order selection (Fan, Chen and Lin, 2005), over a dense matrix.
// A step is two passes over the working set: one selects the second variable, and one updates the descents and finds
// the maximal violator, which is the next step's first.
#include <optional>

#include "qp/part.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

// The largest value so far, and the start of the vector or pair of vectors where it was seen, lane by lane.
template <class T> struct Best {
    Vec<T> value;
    Vec<IntOf<T>> where{};

    WM_INLINE void offer(Vec<T> values, Vec<IntOf<T>> at) {
        where = values > value ? at : where;
        value = vmax(values, value);
    }
    WM_INLINE void offer(Vec<T> first, Vec<T> second, Vec<IntOf<T>> at) { offer(vmax(first, second), at); }

    // The winner is at this position, or one vector further.
    WM_INLINE int position(T& best) const {
        IntOf<T> starts[lanes<T>];
        store(starts, where);
        best = max_of(value);
        const int lane = first_lane(value == best);
        return int(starts[lane]) + lane;
    }
};

template <class T> class Smo {
    static constexpr int unit = Subproblem<T>::unit, half = lanes<T>;
    static constexpr int between_reviews = 32, between_polls = 4095, fewest_to_shrink = 256;
    // The rows of a larger matrix come from memory, and each is read before the CPU's own prefetcher has got up to speed.
    // A smaller one stays in the last cache, where prefetching only takes time.
    static constexpr double fewest_bytes_to_prefetch = 28e6;
    static constexpr int line = 64 / sizeof(T), prefetch_lead = 40 * line;
    static constexpr T never = std::numeric_limits<T>::infinity();

public:
    explicit Smo(Subproblem<T>& problem) : p_(problem) {
        descent_ = memory_.resize<T>(5 * p_.size);
        diagonal_ = descent_ + p_.size;
        no_rise_ = diagonal_ + p_.size;
        no_fall_ = no_rise_ + p_.size;
        has_row_ = no_fall_ + p_.size;
        prefetch_end_ = double(p_.size) * p_.size * sizeof(T) < fewest_bytes_to_prefetch ? 0 : p_.size - prefetch_lead;
        const Vec<double> zero{}, masked = splat(infinity);
        Vec<double> diagonals{};
        for (int range = 0; range < p_.ranges; ++range) {
            // Only differences of descents matter, so centring them keeps more of their digits in T.
            const auto [highest, lowest] = p_.extremes(range);
            const double middle = std::isfinite(highest - lowest) ? highest / 2 + lowest / 2 : 0;
            for (int i = p_.begin[range]; i < p_.begin[range + 1]; i += lanes<double>) {
                const Vec<double> alpha = load(&p_.alpha[i]), diagonal = load_wide(&p_.diagonal[i]);
                store_narrow(descent_ + i, load(&p_.descent[i]) - middle);
                store_narrow(diagonal_ + i, diagonal);
                store_narrow(no_rise_ + i, alpha < load(&p_.upper[i]) ? zero : masked);
                store_narrow(no_fall_ + i, alpha > load(&p_.lower[i]) ? zero : masked);
                diagonals = vmax(vmax(diagonal, -diagonal), diagonals);
            }
        }
        for (int i = 0; i < p_.size && p_.supply; ++i) has_row_[i] = p_.rows[i] ? never : 0;
        flat_ = std::max(T(max_of(diagonals) * epsilon * epsilon), std::numeric_limits<T>::min());
    }

    int64_t run(const Allowance& allowance) {
        update(diagonal_, diagonal_, 0);
        for (int64_t step = 0, review = between_reviews, next_poll = between_polls; step < allowance.steps; ++step) {
            // `solve_shrunk` takes many steps at once, so `step` can pass any one value.
            if (step >= next_poll) {
                if (allowance.poll_late()) return step;
                next_poll = step + between_polls;
            }
            if (step >= review && p_.spare.size > 0 && p_.size >= fewest_to_shrink) {
                step += solve_shrunk({allowance.tolerance, allowance.steps - step, allowance.deadline});
                review = step + between_reviews;
                if (step == allowance.steps || allowance.late()) return step;
            }
            const int range = p_.ranges == 2 && violation_[1] > violation_[0];
            if (!(violation_[range] > allowance.tolerance)) return step;
            const int i = max_violator_[range];
            if (!p_.rows[i]) fetch(i, range);
            const int j = select_second(i, range);
            if (j < 0) return step;
            if (!p_.rows[j]) fetch(j, range);
            start_prefetching(p_.row(j), 0);
            const double scale = std::abs(double(diagonal_[i])) + std::abs(double(diagonal_[j]));
            const double curvature = double(diagonal_[i]) + diagonal_[j] - 2.0 * p_.row(i)[j];
            const double free_step = (double(descent_[i]) - descent_[j]) / std::max(curvature, scale * epsilon + flat_);
            const double length = std::min({free_step, p_.room(i, 1), p_.room(j, -1)});
            const double before_i = p_.alpha[i], before_j = p_.alpha[j];
            if (!(length < 1e300)) return step;
            p_.shift(i, length);
            p_.shift(j, -length);
            if (p_.alpha[i] == before_i && p_.alpha[j] == before_j) return step;
            mark(i);
            mark(j);
            ++own_steps_;
            update(p_.row(i), p_.row(j), T(length));
        }
        return allowance.steps;
    }

    double violation() const { return std::max(violation_[0], violation_[1]); }

private:
    static constexpr double epsilon = std::numeric_limits<T>::epsilon();

    WM_INLINE void start_prefetching(const T* row, int first) const {
        if (first >= prefetch_end_) return;
        for (int c = first; c < first + prefetch_lead; c += line) __builtin_prefetch(row + c);
    }
    // For a pass that has reached the unit at c.
    WM_INLINE void keep_prefetching(const T* row, int c) const {
        if (c >= prefetch_end_) return;
        WM_UNROLL for (int k = 0; k < unit; k += line) __builtin_prefetch(row + c + prefetch_lead + k);
    }

    void mark(int i) {
        no_rise_[i] = p_.can_rise(i) ? 0 : never;
        no_fall_[i] = p_.can_fall(i) ? 0 : never;
    }

    // Each variable's violation of optimality, if the multiplier of its sum is `middle`.
    WM_INLINE Vec<T> kkt_violation(int c, T middle) const {
        const Vec<T> pull = load(descent_ + c) - middle;
        return vmax(pull - load(no_rise_ + c), -pull - load(no_fall_ + c));
    }
    T middle(int range) const { return T(descent_[max_violator_[range]] - violation_[range] / 2); }

    // Takes steps among just the variables that are free or nearly violate, if copying their matrix saves time overall.
    int64_t solve_shrunk(Allowance allowance) {
        // As shares of the violation: how far from violating a kept variable may be, and the tolerance of the part.
        constexpr double nearly = 0.25, fraction = 0.003;
        const double violation = this->violation();
        if (!(violation > allowance.tolerance) || !std::isfinite(violation_[0] + violation_[1])) return 0;
        allowance.tolerance = std::max(allowance.tolerance, fraction * violation);
        const auto each_vector = [&](auto visit) __attribute__((always_inline)) {
            for (int range = 0; range < p_.ranges; ++range) {
                const T level = middle(range), least = T(-nearly * violation);
                for (int c = p_.begin[range]; c < p_.begin[range + 1]; c += half) {
                    const auto free = load(no_rise_ + c) + load(no_fall_ + c) == 0;
                    visit(c, free | (kkt_violation(c, level) >= least), free);
                }
            }
        };
        Vec<IntOf<T>> n_active{}, n_free{};
        each_vector([&](int, auto active, auto free) {
            n_active -= active;
            n_free -= free;
        });
        // Each tenfold fall in the violation takes about one step for each free variable. A matrix of low rank has few of
        // those and takes far more, so a third as many steps as have been taken are expected too.
        const double expected = std::max(double(sum_of(n_free)) * std::log10(violation / allowance.tolerance), own_steps_ / 3.0);
        const double size = double(Part<T>::padded(sum_of(n_active))), steps = std::min(expected, double(allowance.steps));
        if (size * size > double(p_.spare.size) || !(steps * (p_.size - size) > size * size + 50.0 * p_.size)) return 0;

        std::vector<int> chosen;
        each_vector([&](int c, auto active, auto) {
            for (int k = 0; k < half; ++k)
                if (active[k]) chosen.push_back(c + k);
        });
        Part<T> part(p_, chosen, descent_);
        const int64_t taken = Smo(part).run(allowance);
        part.write_back(descent_);
        for (int i : chosen) {
            mark(i);
            has_row_[i] = p_.rows[i] ? never : 0;
        }
        update(diagonal_, diagonal_, 0);
        return taken;
    }

    // Gets row i, with those of the worst violators that have none yet: they are the likeliest to be wanted next.
    void fetch(int i, int range) {
        const T level = middle(range);
        // The best of each lane, in each of so many stretches, are nearly the best of all, and are found without a branch.
        const int first = p_.begin[range], end = p_.begin[range + 1], stretches = (2 * p_.batch + half - 1) / half;
        const int stretch = int(round_up((end - first + stretches - 1) / stretches, half));
        std::vector<std::pair<T, int>> best;
        best.reserve(stretches * half);
        has_row_[i] = never;
        for (int from = first; from < end; from += stretch) {
            Best<T> worst{Vec<T>{}};
            Vec<IntOf<T>> at = splat<IntOf<T>>(from);
            for (int c = from, to = std::min(from + stretch, end); c < to; c += half, at += half)
                worst.offer(kkt_violation(c, level) - load(has_row_ + c), at);
            for (int k = 0; k < half; ++k)
                if (worst.value[k] > 0) best.emplace_back(-worst.value[k], int(worst.where[k]) + k);
        }
        const size_t count = std::min<size_t>(best.size(), p_.batch - 1);
        std::nth_element(best.begin(), best.begin() + count, best.end());
        std::vector<int> slots(count + 1, i);
        for (size_t k = 0; k < count; ++k) has_row_[slots[k] = best[k].second] = never;
        std::sort(slots.begin(), slots.end());
        p_.supply(slots);
    }

    void update(const T* a, const T* b, T length) {
        const T *no_rise = no_rise_, *no_fall = no_fall_;
        T* descent = descent_;
        for (int range = 0; range < p_.ranges; ++range) {
            Best<T> highest{splat(-never)};
            Vec<T> lowest = splat(never);
            Vec<IntOf<T>> at = splat<IntOf<T>>(p_.begin[range]);
            for (int c = p_.begin[range], end = p_.begin[range + 1]; c < end; c += unit, at += unit) {
                keep_prefetching(b, c);
                const Vec<T> u = load(descent + c) - length * (load(a + c) - load(b + c));
                const Vec<T> v = load(descent + c + half) - length * (load(a + c + half) - load(b + c + half));
                store(descent + c, u);
                store(descent + c + half, v);
                highest.offer(u - load(no_rise + c), v - load(no_rise + c + half), at);
                lowest = vmin(vmin(u + load(no_fall + c), v + load(no_fall + c + half)), lowest);
            }
            T top;
            const int position = highest.position(top);
            max_violator_[range] = descent[position] - no_rise[position] == top ? position : position + half;
            violation_[range] = double(top) - min_of(lowest);
        }
    }

    // The variable whose fall, as i rises, lowers the objective most.
    int select_second(int i, int range) const {
        const T *k = p_.row(i), *descent = descent_, *no_fall = no_fall_, *diagonal = diagonal_;
        const T top = descent[i], own = diagonal[i], flat = flat_;
        // Scaled so that the squares neither overflow nor vanish.
        const T scale = T(1 / violation_[range]);
        const auto gain = [=](int c) __attribute__((always_inline)) {
            const Vec<T> slope = vmax((top - (load(descent + c) + load(no_fall + c))) * scale, Vec<T>{});
            return slope * slope / vmax(load(diagonal + c) + own - T(2) * load(k + c), splat(flat));
        };
        start_prefetching(k, p_.begin[range]);
        Best<T> best{Vec<T>{}};
        Vec<IntOf<T>> at = splat<IntOf<T>>(p_.begin[range]);
        for (int c = p_.begin[range], end = p_.begin[range + 1]; c < end; c += unit, at += unit) {
            keep_prefetching(k, c);
            best.offer(gain(c), gain(c + half), at);
        }
        T most;
        const int position = best.position(most), lane = position % half;
        if (!(most > 0)) return -1;
        return gain(position - lane)[lane] >= gain(position - lane + half)[lane] ? position : position + half;
    }

    Subproblem<T>& p_;
    Buffer memory_;
    T *descent_, *diagonal_, *no_rise_, *no_fall_, *has_row_;  // the last three are masks: infinity where true, else 0
    T flat_;
    int prefetch_end_;       // zero if rows are not prefetched
    int64_t own_steps_ = 0;  // without those of `solve_shrunk`
    int max_violator_[2] = {};
    double violation_[2] = {};
};

// SMO, which hands over to `range_space` once it has cost half as much as that would, and seems to have more than that to go.
template <class T> class SmoThenFactor {
public:
    explicit SmoThenFactor(Subproblem<T>& problem)
        : p_(problem), first_violation_(problem.violation()), review_(problem.size * 3 / 2) {}

    // As `smo`. An easy problem ends before the first review.
    int64_t run(Allowance allowance) {
        const std::vector<double> first_alpha = p_.alpha, first_descent = p_.descent;
        std::optional<Smo<T>> method(std::in_place, p_);
        for (int64_t taken = 0;;) {
            const int64_t stint = std::min(review_ - spent_, allowance.steps - taken);
            const int64_t steps = method->run({allowance.tolerance, stint, allowance.deadline});
            spent_ += steps;
            taken += steps;
            const bool due = spent_ == review_ && factor_pays(method->violation(), allowance.tolerance);
            if (steps < stint || taken == allowance.steps) return taken;
            if (!due) continue;
            p_.add_change(first_alpha, -1, p_.descent.data());
            taken += range_space(p_, {allowance.tolerance, allowance.steps - taken, allowance.deadline}, most_violators_share);
            method.emplace(p_);
            p_.descent = first_descent;
        }
    }

private:
    // With more violators at a bound than this share of the free variables, SMO changes bounds more cheaply.
    static constexpr double most_violators_share = 0.125;

    // Also sets the next review.
    bool factor_pays(double violation, double tolerance) {
        // With fewer free variables, the padding of the factor's panels would cost more than SMO.
        constexpr double fewest_free = 128;
        double free = 0;
        for (int i = 0; i < p_.size; ++i) free += p_.can_rise(i) & p_.can_fall(i);
        // In steps of SMO, as measured: some passes over the free variables' rows, and the factor.
        const double cost = 5 * free + free * free * free / (84.0 * p_.size), spent = double(spent_);
        const double to_go = spent * std::log(violation / tolerance) / std::max(std::log(first_violation_ / violation), 1.0);
        const bool pays = free >= fewest_free && spent >= cost / 2 && to_go > cost;
        review_ = int64_t(spent * (pays ? 2 : 1.5));
        return pays;
    }

    Subproblem<T>& p_;
    const double first_violation_;
    int64_t review_, spent_ = 0;  // in steps
};

}  // namespace

template <class T> int64_t smo(Subproblem<T>& problem, Allowance allowance) { return Smo<T>(problem).run(allowance); }

template <class T> int64_t minimise(Subproblem<T>& problem, Allowance allowance) {
    // A well-conditioned working set takes a few steps a variable. Past this many, or sooner if its rank is low, SMO and `newton` take turns, with
    // equal and doubling budgets, so the worse choice costs a constant factor. The outer loop judges what comes of it.
    constexpr int64_t patience = 16, turns = 15;
    int64_t taken = 0, budget = 2 * problem.size + 500;
    const double step_work = 16.0 * (problem.size + 100);
    double work = (problem.size > 512 ? 0.5 : 2) * step_work * allowance.steps;  // the outer loop can restart a large one
    const auto left = [&](int64_t most) {
        return Allowance{allowance.tolerance, std::min(most, allowance.steps - taken), allowance.deadline};
    };
    // A few steps a variable find most of the bounds. If the set is small, one factor then costs less than SMO's last digits.
    constexpr int64_t most_to_polish = 512, steps_before_polish = 4;
    if constexpr (std::is_same_v<T, double>) {
        if (problem.size <= most_to_polish && allowance.tolerance < 0.01 * problem.violation()) {
            const std::vector<double> before = problem.alpha;
            taken = smo(problem, left(steps_before_polish * problem.size));
            if (taken < steps_before_polish * problem.size || taken == allowance.steps) return taken;
            problem.add_change(before, -1, problem.descent.data());
            taken += polish(problem, left(allowance.steps), step_work * (patience * problem.size + 500));
            if (!(problem.violation() > allowance.tolerance)) return taken;
        }
    }
    SmoThenFactor<T> first_method(problem);
    for (int turn = 0; turn < turns; ++turn, budget *= 2) {
        const std::vector<double> before = problem.alpha;
        const int64_t steps = first_method.run(left(budget));
        taken += steps;
        if (steps < budget || taken == allowance.steps) break;
        double gain = 0;
        const auto add_half = [&] {
            for (int i = 0; i < problem.size; ++i) gain += (problem.alpha[i] - before[i]) * problem.descent[i] / 2;
        };
        add_half();
        problem.add_change(before, -1, problem.descent.data());
        add_half();
        // Until patience runs out, Newton's basis must cost under an eighth of SMO's turn.
        const bool patient = budget < patience * problem.size / 2;
        if (!suits_newton(problem, patient ? std::min(step_work * budget / 8, work) : work, !patient)) continue;
        // Newton must factor again after each turn of SMO, so it goes on while it gains a sixteenth as fast as SMO did.
        taken += newton(problem, left(allowance.steps), step_work * budget, gain / 16, work);
        if (!(problem.violation() > allowance.tolerance) || allowance.late()) break;
        if (work <= 0) return allowance.steps;
    }
    return taken;
}

template int64_t minimise(Subproblem<float>&, Allowance);
template int64_t minimise(Subproblem<double>&, Allowance);

}  // namespace WM_LEVEL
