// Newton's method for a squared loss on a small problem, where the steps cost less than Python's part in them would.
// It takes only well-conditioned steps: at the first sign of rounding it stops, and solvers/linear/newton.py goes on from there.
#include <nanobind/stl/pair.h>

#include <cmath>
#include <limits>
#include <vector>

#include "linear/rows.hpp"

namespace WM_LEVEL::linear {
namespace {

constexpr double least_pivot = 1e-10;  // as a share of its diagonal entry
constexpr double flat = 0.02;          // a step ends once the slope has fallen to this share of the first
constexpr int most_trials = 30;

// Overwrites `target` with the solution, and the lower triangle of `matrix` with its Cholesky factor.
bool solve_in_place(std::vector<double>& matrix, std::vector<double>& target) {
    const int64_t size = target.size();
    for (int64_t j = 0; j < size; ++j) {
        double* row = &matrix[j * size];
        for (int64_t k = 0; k <= j; ++k) {
            const double* above = &matrix[k * size];
            double rest = row[k];
            for (int64_t m = 0; m < k; ++m) rest -= row[m] * above[m];
            if (k == j && !(rest > least_pivot * row[j])) return false;
            row[k] = k < j ? rest / above[k] : std::sqrt(rest);
        }
        for (int64_t k = 0; k < j; ++k) target[j] -= row[k] * target[k];
        target[j] /= row[j];
    }
    for (int64_t j = size - 1; j >= 0; --j) {
        target[j] /= matrix[j * size + j];
        for (int64_t k = 0; k < j; ++k) target[k] -= matrix[j * size + k] * target[j];
    }
    return true;
}

// Each point's coefficient is its `rate`, 2C, times how far its score is below `low` or, negated, above `high`.
struct Squares {
    const double *low, *high, *rate;

    WM_INLINE double respond(int64_t i, double score) const {
        return rate[i] * (std::min(std::max(score, low[i]), high[i]) - score);
    }

    // Σ β(scores + step · change) · change, and minus its derivative in the step.
    std::pair<double, double> along(const double* scores, const double* change, int64_t count, double step) const {
        Vec<double> pulls = {}, bends = {};
        int64_t i = 0;
        for (; i + lanes<double> <= count; i += lanes<double>) {
            const Vec<double> delta = load(change + i), score = load(scores + i) + splat(step) * delta;
            const Vec<double> miss = vmin(vmax(score, load(low + i)), load(high + i)) - score;
            const Vec<double> scaled = load(rate + i) * delta;
            pulls += scaled * miss;
            bends += miss != Vec<double>{} ? scaled * delta : Vec<double>{};
        }
        double pull = sum_of(pulls), bend = sum_of(bends);
        for (; i < count; ++i) {
            const double beta = respond(i, scores[i] + step * change[i]);
            pull += beta * change[i];
            bend += beta != 0 ? rate[i] * change[i] * change[i] : 0;
        }
        return {pull, bend};
    }
};

// Returns the steps taken, and the gradient's length over the root of the objective.
std::pair<double, double> newton(const Rows& rows, In<double> low, In<double> high, In<double> rates, bool free,
                                 Out<double> coefficients, Out<double> weights, double tolerance, double most_steps, uint64_t) {
    const int64_t n = rows.count, width = rows.width, penalised = width - free;
    require_size(n, low, high, rates, coefficients);
    require_size(width, weights);
    require(width < 1 << 16, "The problem is too wide for this method.");
    const Squares loss{low.data(), high.data(), rates.data()};
    double *beta = coefficients.data(), *w = weights.data();
    std::vector<double> scores(n), change(n), direction(width), gradient(width), hessian(width * width);
    Call call(1);
    return std::visit(
        [&](const auto& X) -> std::pair<double, double> {
            for (int64_t i = 0; i < n; ++i) scores[i] = X.dot(i, w, i);
            for (int steps = 0;; ++steps) {
                rows.check();
                double objective = 0, length = 0;
                std::fill(gradient.begin(), gradient.end(), 0.0);
                std::copy_n(w, penalised, gradient.begin());
                for (int64_t j = 0; j < penalised; ++j) objective += w[j] * w[j] / 2;
                for (int64_t i = 0; i < n; ++i) {
                    if ((beta[i] = loss.respond(i, scores[i])) == 0) continue;
                    X.add(i, -beta[i], gradient.data());
                    objective += beta[i] * beta[i] / (2 * loss.rate[i]);
                }
                for (int64_t j = 0; j < width; ++j) length += gradient[j] * gradient[j];
                for (int64_t j = 0; j < width; ++j) direction[j] = -gradient[j];
                const double residual = length == 0 ? 0 : std::sqrt(length / objective);
                if (residual <= tolerance || steps >= most_steps) return {steps, residual};

                std::fill(hessian.begin(), hessian.end(), 0.0);
                for (int64_t j = 0; j < penalised; ++j) hessian[j * width + j] = 1;
                for (int64_t i = 0; i < n; ++i)
                    if (beta[i] != 0) X.each(i, [&](int64_t j, double x) { X.add(i, loss.rate[i] * x, &hessian[j * width]); });
                if (!solve_in_place(hessian, direction)) return {steps, residual};

                double first = 0, rise = 0, bend = 0;
                for (int64_t j = 0; j < width; ++j) first += gradient[j] * direction[j];
                for (int64_t j = 0; j < penalised; ++j) {
                    rise += w[j] * direction[j];
                    bend += direction[j] * direction[j];
                }
                for (int64_t i = 0; i < n; ++i) change[i] = X.dot(i, direction.data(), i);
                double step = 1, lowest = 0, highest = std::numeric_limits<double>::infinity();
                for (int trial = 0;; ++trial) {
                    const auto [pull, curvature] = loss.along(scores.data(), change.data(), n, step);
                    const double slope = rise + step * bend - pull;
                    if (std::abs(slope) <= -flat * first) break;
                    if (trial == most_trials || !std::isfinite(slope)) return {steps, residual};
                    (slope < 0 ? lowest : highest) = step;
                    step -= slope / (bend + curvature);
                    if (!(lowest < step && step < highest)) step = (lowest + highest) / 2;
                }
                for (int64_t j = 0; j < width; ++j) w[j] += step * direction[j];
                for (int64_t i = 0; i < n; ++i) scores[i] += step * change[i];
            }
        },
        rows.layout);
}

const Bindings bindings([](nb::module_& m) {
    m.def("linear_newton", newton, "rows"_a, "low"_a, "high"_a, "rates"_a, "free_intercept"_a, "coefficients"_a, "weights"_a,
          "tolerance"_a, "passes"_a, "seed"_a);
});

}  // namespace
}  // namespace WM_LEVEL::linear
