// Newton's method for one score a point, in one call. A loss with kinks is smoothed by the augmented Lagrangian method,
// as in solvers/primal/newton.py. At the first sign of rounding it stops, and that module goes on from there.
#include <nanobind/stl/pair.h>

#include "linear/newton_system.hpp"
#include "tiles/kernel_function.hpp"

namespace WM_LEVEL::linear {
namespace {

using Values = Vec<double>;
constexpr int step_of_rows = lanes<double>;

constexpr double flat = 0.02;  // a step ends once the slope has fallen to this share of the first
constexpr int most_trials = 40;
// The share of the residual that conjugate gradients leave. Less is wasted while the curved rows still change.
constexpr double inexactness = 0.15;
// The same for coordinate descent, whose cycles cost no pass over the rows.
constexpr double lasso_inexactness = 0.05;
// A step that gains less than this share of the objective is near rounding, so it must halve the residual.
constexpr double negligible_gain = 1e-14;
// An early round of the augmented Lagrangian ends once a step gains less than this share of what the next multipliers will.
constexpr double inexact_share = 0.02;

// Zeros fill up the last vector.
std::vector<double> padded(const double* values, int64_t count) {
    std::vector<double> copy(round_up(count, step_of_rows));
    if (values) std::copy_n(values, count, copy.begin());
    return copy;
}

// Minus the loss's derivative, its second derivative, and about its value, at some scores.
struct Response {
    Values coefficient, curvature, value;
};

// β = rate × (how far the score is from within ε of the centre), clipped to its bounds.
struct BoxLoss {
    std::vector<double> centre, rate, lower, upper;
    double epsilon;

    WM_INLINE Response respond(int64_t i, Values score) const {
        const Values offset = load(&centre[i]) - score, rates = load(&rate[i]), low = load(&lower[i]), high = load(&upper[i]);
        const Values miss = offset - vmin(vmax(offset, splat(-epsilon)), splat(epsilon)), wanted = rates * miss;
        const Values beta = vmin(vmax(wanted, low), high);
        const auto curved = (low < wanted) & (wanted < high) & (vmax(offset, -offset) >= splat(epsilon));
        return {beta, curved ? rates : Values{}, beta * miss / 2};
    }
};

// `signed_costs` are y C.
struct LogisticLoss {
    std::vector<double> signed_costs;

    WM_INLINE Response respond(int64_t i, Values score) const {
        const Values cost = load(&signed_costs[i]), margin = cost < Values{} ? -score : score, size = vmax(cost, -cost);
        Values small[1] = {vmin(margin, -margin) * log2_of_e};
        two_to_the<double, 1>(small);
        const Values likelier = 1 / (1 + small[0]), rarer = small[0] * likelier, wrong = margin > Values{} ? rarer : likelier;
        return {cost * wrong, size * rarer * likelier, size * wrong};
    }
};

// The weights and coefficients are the caller's, and are valid after every step.
class Newton {
public:
    Newton(const Rows& rows, bool free, bool l1, double* coefficients, double* weights, double most_steps)
        : rows_(rows),
          count_(rows.count),
          width_(rows.width),
          penalised_(rows.width - free),
          l1_(l1),
          most_steps_(most_steps),
          beta_(coefficients),
          w_(weights),
          system_(rows, free),
          moved_(count_),
          scores_(padded(nullptr, count_)),
          change_(scores_),
          fresh_(scores_),
          curvatures_(scores_),
          dual_weights_(width_),
          target_(width_),
          direction_(width_) {
        if (std::any_of(w_, w_ + width_, [](double weight) { return weight != 0; })) score(w_, scores_);
        std::fill_n(beta_, count_, 0.0);
    }

    int steps = 0;
    double residual = infinity;  // as `Objective.residual` has it

    // Steps until the residual is at most `tolerance`, or enough(gain of the last step). False if it could not get there.
    template <class Loss, class Enough> bool minimise(const Loss& loss, double typical, double tolerance, Enough enough) {
        for (double gain = infinity;;) {
            const double previous = residual, objective = update_gradient(loss);
            if (residual <= tolerance || (gain < infinity && enough(gain))) return true;
            if (steps >= most_steps_ || (gain <= negligible_gain * objective && residual > previous / 2)) return false;
            const bool solved =
                l1_ ? system_.solve_lasso(curvatures_.data(), dual_weights_, w_, lasso_inexactness * residual, direction_)
                    : system_.solve(curvatures_.data(), typical, target_, inexactness, direction_);
            const double rise = penalty_slope();
            gain = l1_ ? dot(dual_weights_.data(), direction_.data(), width_) - rise
                       : dot(target_.data(), direction_.data(), width_);
            if (!solved || !(gain > 0)) return false;
            score(direction_.data(), change_);
            const double length = line_minimum(loss, rise, gain);
            if (length == 0) return false;
            for (int64_t j = 0; j < width_; ++j) w_[j] += length * direction_[j];
            for (int64_t i = 0; i < count_; ++i) scores_[i] += length * change_[i];
            ++steps;
        }
    }

    // For the same loss times `ratio`. The scores and the Hessian carry over, and the count of steps starts again.
    void rescale(double ratio) {
        system_.rescale(ratio);
        steps = 0;
    }

private:
    void score(const double* weights, std::vector<double>& scores) const {
        map_rows(rows_, count_, 1, [weights, f = scores.data()](const auto& X, int64_t i) { f[i] = X.dot(i, weights, i); });
    }

    // Sets β, the curvatures, minus the gradient and the residual. Returns about the objective.
    template <class Loss> double update_gradient(const Loss& loss) {
        Values values = {};
        for (int64_t i = 0; i < count_; i += step_of_rows) {
            const Response response = loss.respond(i, load(&scores_[i]));
            store(&fresh_[i], response.coefficient);
            store(&curvatures_[i], response.curvature);
            values += response.value;
        }
        moved_.select(count_, [fresh = fresh_.data(), old = beta_](int64_t i) { return fresh[i] - old[i]; });
        moved_.sum(rows_, 1, dual_weights_, [](const auto& X, int64_t i, double move, double* sum) { X.add(i, move, sum); });
        std::copy_n(fresh_.begin(), count_, beta_);
        if (l1_) {
            double norm = 0;
            residual = 0;
            for (int64_t j = 0; j < width_; ++j) {
                const double penalty = j < penalised_, pull = dual_weights_[j];
                norm += penalty * std::abs(w_[j]);
                residual =
                    std::max(residual, w_[j] == 0 ? std::abs(pull) - penalty : std::abs(pull - std::copysign(penalty, w_[j])));
            }
            return norm + sum_of(values);
        }
        target_ = dual_weights_;
        for (int64_t j = 0; j < penalised_; ++j) target_[j] -= w_[j];
        const double objective = dot(w_, w_, penalised_) / 2 + sum_of(values), size = dot(target_.data(), target_.data(), width_);
        residual = size == 0 ? 0 : std::sqrt(size / objective);
        return objective;
    }

    // The penalty's slope along the direction. For the L1 penalty it is that of the chord of a whole step, which lies above it.
    double penalty_slope() const {
        if (!l1_) return dot(w_, direction_.data(), penalised_);
        double rise = 0;
        for (int64_t j = 0; j < penalised_; ++j) {
            const double moved = w_[j] + direction_[j];
            rise += moved * w_[j] > 0 ? (w_[j] > 0 ? direction_[j] : -direction_[j]) : std::abs(moved) - std::abs(w_[j]);
        }
        return rise;
    }

    // Newton's method on the slope, within a bracket. The objective falls at the rate `gain` at first. Zero is a failure.
    template <class Loss> double line_minimum(const Loss& loss, double rise, double gain) const {
        const double bend = l1_ ? 0 : dot(direction_.data(), direction_.data(), penalised_);
        double length = 1, lowest = 0, highest = infinity;
        for (int trial = 0; trial < most_trials; ++trial) {
            Values pulls = {}, bends = {};
            for (int64_t i = 0; i < count_; i += step_of_rows) {
                const Values change = load(&change_[i]);
                const Response response = loss.respond(i, load(&scores_[i]) + length * change);
                pulls += response.coefficient * change;
                bends += response.curvature * change * change;
            }
            const double slope = rise + length * bend - sum_of(pulls);
            if (!std::isfinite(slope)) break;
            if (std::abs(slope) <= flat * gain || (l1_ && slope < 0 && length == 1)) return length;
            (slope < 0 ? lowest : highest) = length;
            length -= slope / (bend + sum_of(bends));
            if (!(lowest < length && length < highest))
                length = highest == infinity ? 4 * lowest : lowest + (highest - lowest) / 4;
        }
        return 0;
    }

    const Rows& rows_;
    const int64_t count_, width_, penalised_;
    const bool l1_;
    const double most_steps_;
    double *const beta_, *const w_;
    NewtonSystem system_;
    Chosen moved_;
    std::vector<double> scores_, change_, fresh_, curvatures_, dual_weights_, target_, direction_;
};

constexpr auto never = [](double) { return false; };

// Maximises Σ (t β − ε|β| − ½ D β²) − ½‖Xᵀβ‖² within bounds, through its primal. `sigma` is infinite for a smooth loss, or else
// the first penalty parameter, and `coefficients` then come as the first multipliers. `unit` is the typical size of a score.
// Returns the steps taken, and the larger of the residual and the scores' violation.
std::pair<double, double> newton_box(const Rows& rows, In<double> targets, In<double> lower, In<double> upper,
                                     In<double> diagonal, double epsilon, double unit, double sigma, double largest_sigma,
                                     bool free, bool l1, int threads, Out<double> coefficients, Out<double> weights,
                                     double tolerance, double most_steps, uint64_t) {
    const int64_t n = rows.count;
    require_size(n, targets, lower, upper, diagonal, coefficients);
    require_size(rows.width, weights);
    require(n > 0, "There are no rows.");
    const double *beta = coefficients.data(), *t = targets.data(), *D = diagonal.data();
    Call call(threads);
    BoxLoss loss{padded(nullptr, n), padded(nullptr, n), padded(lower.data(), n), padded(upper.data(), n), epsilon};
    std::vector<double> multipliers(beta, beta + n);
    Newton newton(rows, free, l1, coefficients.data(), weights.data(), most_steps);
    for (double violation = infinity;;) {
        const double softness = 1 / sigma, previous = violation;
        for (int64_t i = 0; i < n; ++i) loss.centre[i] = t[i] + multipliers[i] * softness;
        for (int64_t i = 0; i < n; ++i) loss.rate[i] = 1 / (D[i] + softness);
        if (softness == 0) {
            newton.minimise(loss, loss.rate[0], tolerance, never);
            return {newton.steps, newton.residual};
        }
        // Sets the violation, and returns what updating the multipliers would gain.
        const auto measure = [&] {
            double largest = 0, squares = 0;
            for (int64_t i = 0; i < n; ++i) {
                largest = std::max(largest, std::abs(beta[i] - multipliers[i]));
                squares += (beta[i] - multipliers[i]) * (beta[i] - multipliers[i]);
            }
            violation = largest * softness / unit;
            return squares * softness;
        };
        const int began = newton.steps;
        const bool reached = newton.minimise(
            loss, sigma, tolerance, [&](double gain) { return gain <= inexact_share * measure() && violation > tolerance; });
        measure();
        const int steps = newton.steps - began;
        newton.steps += steps == 0;  // so that rounds without a step end too
        if (!reached || !(violation > tolerance) || newton.steps >= most_steps)
            return {newton.steps, std::max(violation, newton.residual)};
        multipliers.assign(beta, beta + n);
        if (violation > 0.1 * previous) sigma = std::min(sigma * (steps <= 1 ? 100 : steps <= 4 ? 10 : 3), largest_sigma);
    }
}

// The squared hinge, with the rows' `costs` times each of the `Cs` in turn. Each gets a row of `weights`, and starts from the
// last one's solution. Returns how many were solved, before the first that was not.
int64_t newton_path(const Rows& rows, In<double> signs, In<double> costs, In<double> Cs, bool free, int threads,
                    Out<double> weights, double tolerance, double most_steps) {
    const int64_t n = rows.count, width = rows.width, count = Cs.size();
    require_size(n, signs, costs);
    require_size(count * width, weights);
    Call call(threads);
    BoxLoss loss{padded(signs.data(), n), padded(costs.data(), n), padded(nullptr, n), padded(nullptr, n), 0};
    for (int64_t i = 0; i < n; ++i) {
        const double limit = loss.rate[i] > 0 ? loss.centre[i] * infinity : 0;
        loss.lower[i] = std::min(limit, 0.0);
        loss.upper[i] = std::max(limit, 0.0);
    }
    std::vector<double> beta(n), w(width);
    Newton newton(rows, free, false, beta.data(), w.data(), most_steps);
    for (int64_t k = 0; k < count; ++k) {
        const double C = Cs.data()[k], ratio = k ? C / Cs.data()[k - 1] : 2 * C;
        for (double& rate : loss.rate) rate *= ratio;
        newton.rescale(ratio);
        if (!newton.minimise(loss, 2 * C, tolerance, never)) return k;
        std::copy(w.begin(), w.end(), weights.data() + k * width);
    }
    return count;
}

std::pair<double, double> newton_logistic(const Rows& rows, In<double> signed_costs, bool free, bool l1, int threads,
                                          Out<double> coefficients, Out<double> weights, double tolerance, double most_steps,
                                          uint64_t) {
    require_size(rows.count, signed_costs, coefficients);
    require_size(rows.width, weights);
    Call call(threads);
    Newton newton(rows, free, l1, coefficients.data(), weights.data(), most_steps);
    newton.minimise(LogisticLoss{padded(signed_costs.data(), rows.count)}, 1.0, tolerance, never);
    return {newton.steps, newton.residual};
}

const Bindings newton_bindings([](nb::module_& m) {
    m.def("linear_newton_box", newton_box, "rows"_a, "targets"_a, "lower"_a, "upper"_a, "diagonal"_a, "epsilon"_a, "unit"_a,
          "sigma"_a, "largest_sigma"_a, "free_intercept"_a, "l1"_a, "threads"_a, "coefficients"_a, "weights"_a, "tolerance"_a,
          "passes"_a, "seed"_a);
    m.def("linear_newton_path", newton_path, "rows"_a, "signs"_a, "costs"_a, "Cs"_a, "free_intercept"_a, "threads"_a, "weights"_a,
          "tolerance"_a, "most_steps"_a);
    m.def("linear_newton_logistic", newton_logistic, "rows"_a, "signed_costs"_a, "free_intercept"_a, "l1"_a, "threads"_a,
          "coefficients"_a, "weights"_a, "tolerance"_a, "passes"_a, "seed"_a);
});

}  // namespace
}  // namespace WM_LEVEL::linear
