// Dual coordinate descent for a bundle of hinge problems at once: classes against the rest, or the labels of a multi-label fit.
//
// It is `descend_box` of coordinates.cpp in each lane, in float32. What it leaves is then measured in float64.
#include <nanobind/stl/pair.h>

#include "linear/bundles.hpp"
#include "linear/sweeps.hpp"

namespace WM_LEVEL::linear {
namespace {

// Bit c of a row's `members` says whether it is positive in problem c. Its C is `costs`, times one of the problem's two
// `factors`: for negative rows, and for positive ones.
struct Problems {
    Problems(const Rows& rows, const In<int32_t>& members, const In<double>& costs, const In<double>& factors)
        : count(factors.size() / 2), members(members.data()), costs(costs.data()), factors(factors.data()) {
        require_size(rows.count, members, costs);
        require_size(2 * count, factors);
        require(0 < count && count <= bundle_size, "A bundle has 1 to 16 problems.");
    }

    int64_t count;
    const int32_t* members;
    const double *costs, *factors;
};

// The same, lane by lane. A lane without a problem has C = 0.
template <class T> struct Labels {
    explicit Labels(const Problems& problems) : members(problems.members), costs(problems.costs) {
        for (int c = 0; c < problems.count; ++c) {
            bits[c / lanes<T>][c % lanes<T>] = 1 << c;
            negative.set(c, T(problems.factors[2 * c]));
            positive.set(c, T(problems.factors[2 * c + 1]));
        }
    }

    // The signs and the C of a part of row i's lanes.
    WM_INLINE std::pair<Vec<T>, Vec<T>> of(int64_t i, int p) const {
        const auto own = (bits[p] & IntOf<T>(members[i])) != 0;
        return {own ? splat(T(1)) : splat(T(-1)), (own ? positive.part[p] : negative.part[p]) * T(costs[i])};
    }

    const int32_t* members;
    const double* costs;
    Vec<IntOf<T>> bits[Bundle<T>::parts] = {};
    Bundle<T> positive = {}, negative = {};
};

// `coefficients` has 16 for each row, and `intercepts` are the 16 weights of the constant feature. Both come as the start.
Progress descend_bundle(const Rows& rows, In<int32_t> members, In<double> costs, In<double> factors, bool squared, bool free,
                        Out<float> coefficients, Out<double> intercepts, In<double> norms, double share, double tolerance,
                        double passes, uint64_t seed) {
    using Values = Vec<float>;
    constexpr int parts = Bundle<float>::parts;
    const Labels<float> labels(Problems(rows, members, costs, factors));
    require_size(rows.count, norms);
    require_size(bundle_size * rows.count, coefficients);
    require_size(bundle_size, intercepts);
    const double* norm = norms.data();
    double* last_intercepts = intercepts.data();
    const auto beta = [B = coefficients.data()](int64_t i, int p) { return B + i * bundle_size + p * lanes<float>; };
    Call call(1);
    Buffer memory;
    Bundle<float>* W = zero_bundles<float>(memory, rows.width);
    return std::visit(
        [&](const auto X) {
            // Σβ is kept as in `Intercept`, and in float64, since the intercept gathers its error at every sweep.
            double sums[bundle_size] = {};
            Bundle<float> moves = {};
            for (int64_t i = 0; i < rows.count; ++i) {
                Bundle<float> start;
                for (int p = 0; p < parts; ++p) {
                    const auto [sign, cost] = labels.of(i, p);
                    start.part[p] = squared ? load(beta(i, p)) : sign * vmin(sign * load(beta(i, p)), cost);
                    store(beta(i, p), start.part[p]);
                }
                if (!start.any()) continue;
                bundle_add(X, i, start, W);
                for (int c = 0; c < bundle_size; ++c) sums[c] += start.get(c);
            }
            for (int c = 0; c < bundle_size; ++c) W[X.columns].set(c, float(last_intercepts[c]));
            const double lost_norm = (1 - share) * X.constant * X.constant;
            const Values zero = {}, never = splat(-float(infinity));
            const auto visit = [&](int64_t i, int64_t) {
                const Bundle<float> scores = bundle_dot(X, i, W);
                const float length = float(std::max(norm[i] - lost_norm, 0.0));
                Bundle<float> step;
                Values worst = never;
                WM_UNROLL
                for (int p = 0; p < parts; ++p) {
                    const auto [sign, cost] = labels.of(i, p);
                    const Values old = sign * load(beta(i, p)), upper = squared ? (cost > zero ? -never : zero) : cost;
                    const Values diagonal = squared ? 0.5f / vmax(cost, splat(1e-30f)) : zero;
                    const Values slope = 1 - sign * scores.part[p] - diagonal * old;
                    worst = vmax(worst, vmax(old < upper ? slope : never, old > zero ? -slope : never));
                    const Values reach = squared ? relaxed_step(diagonal, splat(length)) : splat(1 / length);
                    const Values fresh = vmin(vmax(old + slope * reach, zero), upper);
                    step.part[p] = sign * (fresh - old);
                    store(beta(i, p), sign * fresh);
                }
                const float violation = largest_of(worst);
                if (violation > 0) {
                    bundle_add(X, i, step, W, share);
                    moves.add(1, step);
                }
                return double(violation);
            };
            const auto prefetch = [&](int64_t i, int64_t later) {
                X.prefetch(i);
                X.prefetch_place(later);
                prefetch_lines<2>(beta(i, 0));
                for (const void* entry :
                     {(const void*)(norm + i), (const void*)(labels.costs + i), (const void*)(labels.members + i)})
                    __builtin_prefetch(entry);
            };
            const auto recentre = [&] {
                double moved = 0;
                for (int c = 0; c < bundle_size; ++c) {
                    sums[c] += moves.get(c);
                    const double weight = W[X.columns].get(c), move = share * (X.constant * sums[c] - (free ? 0 : weight));
                    W[X.columns].set(c, float(last_intercepts[c] = weight + move));
                    moved = std::max(moved, std::abs(X.constant * move));
                }
                moves = {};
                return moved;
            };
            return sweep(rows, rows.count, rows.grain(), {tolerance, passes, seed, !squared}, visit, prefetch, recentre);
        },
        rows.layout);
}

// Sets a row of `weights` for each problem to Xᵀβ and its intercept. `bounds` gets their primal objectives, and then their duals.
void measure_bundle(const Rows& rows, In<int32_t> members, In<double> costs, In<double> factors, bool squared, bool free,
                    In<float> coefficients, In<double> intercepts, Out<double> weights, Out<double> bounds) {
    using Values = Vec<double>;
    using Totals = Bundle<double>;
    const Problems problems(rows, members, costs, factors);
    const Labels<double> labels(problems);
    const int64_t n = rows.count, width = rows.width, count = problems.count, grain = rows.grain();
    require_size(bundle_size * n, coefficients);
    require_size(bundle_size, intercepts);
    require_size(count * width, weights);
    require_size(2 * count, bounds);
    rows.visits += (2 + free) * n;
    double *out = weights.data(), *primal = bounds.data(), *dual = primal + count;
    Call call(1);
    Buffer memory;
    std::visit(
        [&](const auto X) {
            const Values zero = {};
            Totals *W = nullptr, positives = {}, negatives = {}, gains = {}, losses = {}, lengths = {}, above, below;
            // Sums the coefficients, with the positive ones times `above` and the negative ones times `below`.
            const auto combine = [&] {
                W = zero_bundles<double>(memory, width);
                positives = negatives = gains = lengths = {};
                for (int64_t i = 0; i < n; ++i) {
                    if (i % grain == 0) rows.check();
                    Totals beta;
                    WM_UNROLL
                    for (int p = 0; p < Totals::parts; ++p) {
                        const auto [sign, cost] = labels.of(i, p);
                        Values alpha = vmax(sign * load_wide(coefficients.data() + i * bundle_size + p * lanes<double>), zero);
                        alpha = (squared ? alpha : vmin(alpha, cost)) * (sign > zero ? above.part[p] : below.part[p]);
                        gains.part[p] += squared ? alpha - alpha * alpha / vmax(4 * cost, splat(1e-300)) : alpha;
                        beta.part[p] = sign * alpha;
                        positives.part[p] += vmax(beta.part[p], zero);
                        negatives.part[p] += vmax(-beta.part[p], zero);
                    }
                    if (beta.any()) bundle_add(X, i, beta, W);
                }
                for (int64_t j = 0; j < X.columns; ++j)
                    for (int p = 0; p < Totals::parts; ++p) lengths.part[p] += W[j].part[p] * W[j].part[p];
                for (int c = 0; c < count; ++c)
                    dual[c] = gains.get(c) - (lengths.get(c) + (free ? 0 : W[X.columns].get(c) * W[X.columns].get(c))) / 2;
            };
            for (int p = 0; p < Totals::parts; ++p) above.part[p] = below.part[p] = splat(1.0);
            combine();
            for (int c = 0; c < bundle_size; ++c) W[X.columns].set(c, intercepts.data()[c]);
            for (int64_t i = 0; i < n; ++i) {
                if (i % grain == 0) rows.check();
                const Totals scores = bundle_dot(X, i, W);
                WM_UNROLL
                for (int p = 0; p < Totals::parts; ++p) {
                    const auto [sign, cost] = labels.of(i, p);
                    const Values slack = vmax(zero, 1 - sign * scores.part[p]);
                    losses.part[p] += cost * (squared ? slack * slack : slack);
                }
            }
            for (int c = 0; c < count; ++c)
                primal[c] = (lengths.get(c) + (free ? 0 : intercepts.data()[c] * intercepts.data()[c])) / 2 + losses.get(c);
            each_weight(count, width, [&](int c, int64_t j) { out[c * width + j] = W[j].get(c); });
            if (!free) return;
            // A free intercept's dual needs Σβ = 0, so the heavier side is shrunk.
            for (int p = 0; p < Totals::parts; ++p) {
                above.part[p] = vmin(negatives.part[p] / positives.part[p], splat(1.0));
                below.part[p] = vmin(positives.part[p] / negatives.part[p], splat(1.0));
            }
            combine();
        },
        rows.layout);
}

const Bindings bundle_descent_bindings([](nb::module_& m) {
    m.def("linear_descend_bundle", descend_bundle, "rows"_a, "members"_a, "costs"_a, "factors"_a, "squared"_a, "free_intercept"_a,
          "coefficients"_a, "intercepts"_a, "norms"_a, "share"_a, "tolerance"_a, "passes"_a, "seed"_a);
    m.def("linear_measure_bundle", measure_bundle, "rows"_a, "members"_a, "costs"_a, "factors"_a, "squared"_a, "free_intercept"_a,
          "coefficients"_a, "intercepts"_a, "weights"_a, "bounds"_a);
});

}  // namespace
}  // namespace WM_LEVEL::linear
