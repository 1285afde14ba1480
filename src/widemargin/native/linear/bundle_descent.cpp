// Dual coordinate descent for a bundle of hinge problems at once: classes against the rest, labels, folds or values of C.
//
// It is `descend_box` of coordinates.cpp in each lane, in float32. What it leaves is then measured in float64.
#include <nanobind/stl/pair.h>

#include "linear/momentum.hpp"
#include "linear/sweeps.hpp"

namespace WM_LEVEL::linear {
namespace {

// Bit c of a row's `members` says whether it is positive in problem c, and bit 16 + c whether it is left out of it. Its C is
// `costs`, times one of the problem's two `factors`: for negative rows, and for positive ones.
struct Problems {
    Problems(const Rows& rows, const In<int32_t>& members, const In<double>& costs, const In<double>& factors, int most)
        : count(factors.size() / 2), members(members.data()), costs(costs.data()), factors(factors.data()) {
        require_size(rows.count, members, costs);
        require_size(2 * count, factors);
        require(0 < count && count <= most, "A bundle has 1 to 16 problems, and a narrow one up to 4.");
    }

    int64_t count;
    const int32_t* members;
    const double *costs, *factors;
};

// The same, lane by lane. A lane without a problem has C = 0.
template <class T, int Size> struct Labels {
    using Part = typename Bundle<T, Size>::Part;

    explicit Labels(const Problems& problems) : members(problems.members), costs(problems.costs) {
        for (int c = 0; c < problems.count; ++c) {
            bits.set(c, 1 << c);
            negative.set(c, T(problems.factors[2 * c]));
            positive.set(c, T(problems.factors[2 * c + 1]));
        }
    }

    // The signs and the C of a part of row i's lanes.
    WM_INLINE std::pair<Part, Part> of(int64_t i, int p) const {
        const auto own = (bits.part[p] & IntOf<T>(members[i])) != 0;
        const auto absent = (bits.part[p] & IntOf<T>(uint32_t(members[i]) >> bundle_size)) != 0;
        const Part zero = {}, cost = (own ? positive.part[p] : negative.part[p]) * T(costs[i]);
        return {own ? zero + 1 : zero - 1, absent ? zero : cost};
    }

    const int32_t* members;
    const double* costs;
    Bundle<IntOf<T>, Size> bits = {};
    Bundle<T, Size> positive = {}, negative = {};
};

// `coefficients` has `Size` for each row, and `intercepts` are as many weights of the constant feature. Both come as the start.
template <int Size>
Progress descend_bundle(const Rows& rows, In<int32_t> members, In<double> costs, In<double> factors, bool squared, bool free,
                        Out<float> coefficients, Out<double> intercepts, In<double> norms, double share, double tolerance,
                        double passes, uint64_t seed) {
    using Lanes = Bundle<float, Size>;
    using Values = typename Lanes::Part;
    constexpr int parts = Lanes::parts;
    const Labels<float, Size> labels(Problems(rows, members, costs, factors, Size));
    require_size(rows.count, norms);
    require_size(Size * rows.count, coefficients);
    require_size(Size, intercepts);
    const double* norm = norms.data();
    double* last_intercepts = intercepts.data();
    const auto beta = [B = coefficients.data()](int64_t i) { return B + i * Size; };
    Call call(1);
    Buffer memory;
    Lanes* W = zero_bundles<float, Size>(memory, rows.width);
    return std::visit(
        [&](const auto X) {
            // Σβ is kept as in `Intercept`, and in float64, since the intercept gathers its error at every sweep.
            // A sweep's `moves` stay out of the intercept until its end: float32 would lose the small ones beside it.
            double sums[Size] = {};
            Lanes moves = {}, costs_in_all = {}, most = {};
            for (int64_t i = 0; i < rows.count; ++i) {
                Lanes start = Lanes::read(beta(i));
                for (int p = 0; p < parts; ++p) {
                    const auto [sign, cost] = labels.of(i, p);
                    costs_in_all.part[p] += cost;
                    if (!squared) start.part[p] = sign * vmin(sign * start.part[p], cost);
                }
                start.write(beta(i));
                if (!start.any()) continue;
                bundle_add(X, i, start, W);
                for (int c = 0; c < Size; ++c) sums[c] += start.get(c);
            }
            for (int c = 0; c < Size; ++c) W[X.columns].set(c, float(last_intercepts[c]));
            const double lost_norm = (1 - share) * X.constant * X.constant;
            const float kept_norm = float(share * X.constant * X.constant);
            const Values zero = {}, never = zero - float(infinity);
            const double slowest = slowest_norm(rows.count, [=](int64_t i) { return norm[i] - lost_norm; });
            // Under the plain hinge, momentum would keep more rows moving in some lane than it saves sweeps.
            for (int c = 0; c < Size; ++c)
                if (const double C = costs_in_all.get(c) / rows.count; squared && C > 0)
                    most.set(c, float(most_momentum(0.5 / C, slowest)));
            Momentum<float, Size> momentum(rows, beta(0), reinterpret_cast<float*>(W), most);
            const bool has_momentum = momentum.pays();
            LatestViolations latest;
            const auto move = [&](int64_t i, const Lanes& step) __attribute__((always_inline)) {
                bundle_add<false>(X, i, step, W);
                moves.add(1, step);
            };
            const auto visit = [&](int64_t i, int64_t) __attribute__((always_inline)) {
                Lanes scores = bundle_dot(X, i, W);
                scores.add(kept_norm, moves);
                const float length = float(std::max(norm[i] - lost_norm, 0.0));
                Lanes step, reached = Lanes::read(beta(i));
                Values worst = never;
                WM_UNROLL
                for (int p = 0; p < parts; ++p) {
                    const auto [sign, cost] = labels.of(i, p);
                    const Values old = sign * reached.part[p], upper = squared ? (cost > zero ? -never : zero) : cost;
                    const Values diagonal = squared ? 0.5f / vmax(cost, zero + 1e-30f) : zero;
                    const Values slope = 1 - sign * scores.part[p] - diagonal * old;
                    worst = vmax(worst, vmax(old < upper ? slope : never, old > zero ? -slope : never));
                    const Values reach = squared ? relaxed_step(diagonal, zero + length, has_momentum) : zero + 1 / length;
                    const Values fresh = vmin(vmax(old + slope * reach, zero), upper);
                    step.part[p] = sign * (fresh - old);
                    reached.part[p] = sign * fresh;
                }
                const float violation = max_of(worst);
                if (violation > 0 && !(squared && latest.dwarf(violation))) {
                    reached.write(beta(i));
                    move(i, step);
                }
                return double(violation);
            };
            const auto prefetch = [&](int64_t i, int64_t later) {
                X.prefetch(i);
                X.prefetch_place(later);
                prefetch_lines<1 + Size / bundle_size>(beta(i));
                for (const void* entry :
                     {(const void*)(norm + i), (const void*)(labels.costs + i), (const void*)(labels.members + i)})
                    __builtin_prefetch(entry);
            };
            const auto recentre = [&] {
                double moved = 0;
                for (int c = 0; c < Size; ++c) {
                    sums[c] += moves.get(c);
                    const double weight = last_intercepts[c] + share * X.constant * moves.get(c);
                    const double move = share * (X.constant * sums[c] - (free ? 0 : weight));
                    W[X.columns].set(c, float(last_intercepts[c] = weight + move));
                    moved = std::max(moved, std::abs(X.constant * move));
                }
                moves = {};
                return moved;
            };
            const auto settle = [&](int64_t i, const Lanes& step) {
                Lanes reached = Lanes::read(beta(i)), excess;
                WM_UNROLL
                for (int p = 0; p < parts; ++p) {
                    const auto [sign, cost] = labels.of(i, p);
                    const Values wanted = reached.part[p] + step.part[p], size = vmax(sign * wanted, zero);
                    reached.part[p] = sign * (squared ? size : vmin(size, cost));
                    excess.part[p] = reached.part[p] - wanted;
                }
                reached.write(beta(i));
                moves.add(1, step);
                if (excess.any()) move(i, excess);
            };
            return sweep(rows, rows.count, rows.grain(), {tolerance, passes, seed, !squared}, visit, prefetch, recentre,
                         [&](int64_t visits) { momentum.push(visits, settle); });
        },
        rows.layout);
}

// Sets a row of `weights` for each problem to Xᵀβ and its intercept. `bounds` gets their primal objectives, and then their duals.
template <int Size>
void measure_bundle(const Rows& rows, In<int32_t> members, In<double> costs, In<double> factors, bool squared, bool free,
                    In<float> coefficients, In<double> intercepts, Out<double> weights, Out<double> bounds) {
    using Totals = Bundle<double, Size>;
    using Values = typename Totals::Part;
    const Problems problems(rows, members, costs, factors, Size);
    const Labels<double, Size> labels(problems);
    const int64_t n = rows.count, width = rows.width, count = problems.count, grain = rows.grain();
    require_size(Size * n, coefficients);
    require_size(Size, intercepts);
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
                W = zero_bundles<double, Size>(memory, width);
                positives = negatives = gains = lengths = {};
                for (int64_t i = 0; i < n; ++i) {
                    if (i % grain == 0) rows.check();
                    Totals beta = Totals::read(coefficients.data() + i * Size);
                    WM_UNROLL
                    for (int p = 0; p < Totals::parts; ++p) {
                        const auto [sign, cost] = labels.of(i, p);
                        Values alpha = vmax(sign * beta.part[p], zero);
                        alpha = (squared ? alpha : vmin(alpha, cost)) * (sign > zero ? above.part[p] : below.part[p]);
                        gains.part[p] += squared ? alpha - alpha * alpha / vmax(4 * cost, zero + 1e-300) : alpha;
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
            for (int p = 0; p < Totals::parts; ++p) above.part[p] = below.part[p] = zero + 1;
            combine();
            for (int c = 0; c < Size; ++c) W[X.columns].set(c, intercepts.data()[c]);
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
                above.part[p] = vmin(negatives.part[p] / positives.part[p], zero + 1);
                below.part[p] = vmin(positives.part[p] / negatives.part[p], zero + 1);
            }
            combine();
        },
        rows.layout);
}

// Calls the version for the size of the bundle, which is that of its `intercepts`.
template <class Wide, class Result, class Coefficients, class Intercepts, class... Rest>
auto of_either_size(Result (*narrow)(const Rows&, In<int32_t>, In<double>, In<double>, bool, bool, Coefficients, Intercepts,
                                     Rest...),
                    Wide wide) {
    return [=](const Rows& rows, In<int32_t> members, In<double> costs, In<double> factors, bool squared, bool free,
               Coefficients coefficients, Intercepts intercepts, Rest... rest) {
        const auto run = intercepts.size() == narrow_bundle_size ? narrow : wide;
        return run(rows, members, costs, factors, squared, free, coefficients, intercepts, rest...);
    };
}

const Bindings bundle_descent_bindings([](nb::module_& m) {
    m.def("linear_descend_bundle", of_either_size(descend_bundle<narrow_bundle_size>, descend_bundle<bundle_size>), "rows"_a,
          "members"_a, "costs"_a, "factors"_a, "squared"_a, "free_intercept"_a, "coefficients"_a, "intercepts"_a, "norms"_a,
          "share"_a, "tolerance"_a, "passes"_a, "seed"_a);
    m.def("linear_measure_bundle", of_either_size(measure_bundle<narrow_bundle_size>, measure_bundle<bundle_size>), "rows"_a,
          "members"_a, "costs"_a, "factors"_a, "squared"_a, "free_intercept"_a, "coefficients"_a, "intercepts"_a, "weights"_a,
          "bounds"_a);
});

}  // namespace
}  // namespace WM_LEVEL::linear
