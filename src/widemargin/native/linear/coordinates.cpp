// Coordinate descent: on the dual of a linear SVM, one point at a time, and on a quadratic model with an L1 penalty.
//
// The dual methods keep w = Xᵀβ up to date, but for the intercept: see `Intercept`.
#include <nanobind/stl/pair.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "linear/momentum.hpp"
#include "linear/sweeps.hpp"

namespace WM_LEVEL::linear {
namespace {

// A sweep cannot hold Σβ = 0, as a free intercept needs, and a penalised one adds the same large term to every
// step's curvature. So a sweep also penalises the intercept's distance from its last value, which leaves the constant
// feature only a share of its effect, and that value moves after each sweep.
struct Intercept {
    Intercept(double constant, double share, bool free, double* weight)
        : constant(constant), share(share), free(free), weight(weight) {}

    double constant, share;
    bool free;
    double* weight;
    double sum = 0;  // Σβ

    double lost_norm() const { return (1 - share) * constant * constant; }

    template <class Layout> WM_INLINE void add(const Layout& X, int64_t i, double step, double* w) {
        const double before = *weight;
        X.add(i, step, w);
        *weight = before;
        follow(step);
    }

    // The constant feature's part in a step.
    WM_INLINE void follow(double step) {
        *weight += share * constant * step;
        sum += step;
    }

    // Returns how far the scores move.
    double recentre() {
        const double move = share * (constant * sum - (free ? 0 : *weight));
        *weight += move;
        return std::abs(constant * move);
    }
};

// A quantity for raising a coefficient, and for lowering it. Which way it will go is as good as random, so a branch on
// that would be mispredicted half the time.
using Ways = VectorOf<double, 2 * sizeof(double)>::type;

// Maximises Σ (t β − ε|β| − ½ D β²) − ½‖Xᵀβ‖² within bounds. A row of `terms` is t, lower, upper, D and ‖x‖².
Progress descend_box(const Rows& rows, In<double> terms, double epsilon, bool free, double share, Out<double> coefficients,
                     Out<double> weights, double tolerance, double passes, uint64_t seed) {
    const int64_t n = rows.count;
    require_size(5 * n, terms);
    require_size(n, coefficients);
    require_size(rows.width, weights);
    double *beta = coefficients.data(), *w = weights.data();
    const double* all_terms = terms.data();
    Call call(1);
    return std::visit(
        [&](const auto& X) {
            Intercept intercept(X.constant, share, free, w + X.columns);
            intercept.sum = std::accumulate(beta, beta + n, 0.0);
            const double lost_norm = intercept.lost_norm();
            double diagonals = 0;
            for (int64_t i = 0; i < n; ++i) diagonals += all_terms[5 * i + 3];
            const double slowest = slowest_norm(n, [=](int64_t i) { return all_terms[5 * i + 4] - lost_norm; });
            Bundle<double, 1> most = {};
            most.set(0, most_momentum(diagonals / n, slowest));
            Momentum<double, 1> momentum(rows, beta, w, most);
            const bool has_momentum = momentum.pays();
            LatestViolations latest;
            // Copies stay in registers, where a write to w would make the compiler read references again.
            const auto visit = [=, &intercept, &latest](int64_t i, int64_t next) __attribute__((always_inline)) {
                const double* term = all_terms + 5 * i;
                const double old = beta[i], diagonal = term[3], norm = std::max(term[4] - lost_norm, 0.0);
                const double reach = diagonal > 0 ? relaxed_step(diagonal, norm, has_momentum) : 1 / norm;
                const Ways from = {old, -old}, bounds = {term[2], -term[1]}, zero = {};
                const Ways tolls = from < bounds ? (from < zero ? zero - epsilon : zero + epsilon) : zero + infinity;
                // A step stops at the kink of |β|, if there is one on its way.
                const Ways stops = tolls < zero ? zero : bounds;
                const double slope = term[0] - diagonal * old - X.dot(i, w, next);
                const Ways gains = Ways{slope, -slope} - tolls;
                const double violation = std::max(gains[0], gains[1]);
                if (!(violation > 0) || (diagonal > 0 && latest.dwarf(violation))) return violation;
                const Ways wanted = from + gains * reach, reached = wanted < stops ? wanted : stops;
                const double fresh = (gains > zero ? reached : Ways{-reached[1], 0})[0];
                if (!std::isfinite(fresh)) return violation;
                intercept.add(X, i, fresh - old, w);
                beta[i] = fresh;
                return violation;
            };
            const auto prefetch = [=](int64_t i, int64_t later) {
                X.prefetch(i);
                X.prefetch_place(later);
                prefetch_lines<2>(all_terms + 5 * i);
                __builtin_prefetch(beta + i);
            };
            const auto settle = [&](int64_t i, Bundle<double, 1> step) {
                const double *term = all_terms + 5 * i, old = beta[i], wanted = old + step.get(0);
                const bool kink = epsilon > 0;
                beta[i] = std::min(std::max(wanted, kink && old >= 0 ? 0 : term[1]), kink && old <= 0 ? 0 : term[2]);
                intercept.follow(step.get(0));
                if (beta[i] != wanted) intercept.add(X, i, beta[i] - wanted, w);
            };
            const Schedule schedule{tolerance, passes, seed, diagonals == 0};
            return sweep(
                rows, n, rows.grain(), schedule, visit, prefetch, [&] { return intercept.recentre(); },
                [&](int64_t visits) { momentum.push(visits, settle); });
        },
        rows.layout);
}

// Moves `values` to the nearest point with sum zero, values[own] ≤ cap and the others ≤ 0. Michelot's method.
void project_point(double* values, int64_t classes, int64_t own, double cap) {
    const auto bound = [&](int64_t c) { return c == own ? cap : 0.0; };
    double shift = infinity;
    for (int64_t previous = -1;;) {
        double total = 0;
        int64_t loose = 0;
        for (int64_t c = 0; c < classes; ++c) {
            const bool below = values[c] - shift < bound(c);
            total += below ? values[c] : bound(c);
            loose += below;
        }
        if (loose == previous || loose == 0) break;
        shift = std::min(shift, total / loose);
        previous = loose;
    }
    // The own coefficient is taken from the others, so that the sum is zero to the last digit.
    double others = 0;
    for (int64_t c = 0; c < classes; ++c)
        if (c != own) others -= values[c] = std::min(values[c] - shift, 0.0);
    if (others > 0 && values[own] - shift >= cap) {
        for (int64_t c = 0; c < classes; ++c) values[c] = values[c] / others * cap;
        others = cap;
    }
    values[own] = others;
}

void require_labels(const In<int64_t>& labels, const In<double>& caps, const Out<double>& coefficients) {
    require_matrix(coefficients, labels.size(), 1);
    require_size(labels.size(), caps);
    require_indices(labels, coefficients.shape(1));
}

void project_crammer_singer(In<int64_t> labels, In<double> caps, Out<double> values) {
    require_labels(labels, caps, values);
    const int64_t classes = values.shape(1);
    Call call(1);
    parallel_ranges(labels.size(), 1 + 65536 / classes, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i)
            project_point(values.data() + i * classes, classes, labels.data()[i], caps.data()[i]);
    });
}

// Crammer and Singer's dual. Each visit solves for all of one point's coefficients.
Progress descend_crammer_singer(const Rows& rows, In<int64_t> labels, In<double> caps, In<double> norms, bool free, double share,
                                Out<double> coefficients, Out<double> weights, double tolerance, double passes, uint64_t seed) {
    require_labels(labels, caps, coefficients);
    const int64_t n = rows.count, classes = coefficients.shape(1), width = rows.width;
    require_size(n, labels, norms);
    require_size(classes * width, weights);
    double *B = coefficients.data(), *W = weights.data();
    std::vector<double> fresh(classes);
    Call call(1);
    return std::visit(
        [&](const auto& X) {
            std::vector<Intercept> intercepts;
            for (int64_t c = 0; c < classes; ++c) intercepts.emplace_back(X.constant, share, free, W + c * width + X.columns);
            for (int64_t at = 0; at < n * classes; ++at) intercepts[at % classes].sum += B[at];
            const auto visit = [&](int64_t i, int64_t next) {
                const int64_t own = labels.data()[i];
                const double cap = caps.data()[i], norm = norms.data()[i] - intercepts[0].lost_norm();
                double* old = B + i * classes;
                double rise = -infinity, fall = infinity, second = infinity;
                int64_t loose = 0;
                for (int64_t c = 0; c < classes; ++c) {
                    const double slope = (c == own) - X.dot(i, W + c * width, next);
                    if (old[c] < (c == own ? cap : 0)) {
                        rise = std::max(rise, slope);
                        ++loose;
                    }
                    second = std::min(second, std::max(fall, slope));
                    fall = std::min(fall, slope);
                    fresh[c] = old[c] + (norm > 0 ? slope / norm : slope * cap);
                }
                if (!(rise > fall)) return loose == 1 ? fall - second : 0.0;
                project_point(fresh.data(), classes, own, cap);
                if (!std::isfinite(fresh[own])) return rise - fall;
                for (int64_t c = 0; c < classes; ++c) {
                    if (fresh[c] == old[c]) continue;
                    intercepts[c].add(X, i, fresh[c] - old[c], W + c * width);
                    old[c] = fresh[c];
                }
                return rise - fall;
            };
            const auto finish = [&] {
                double moved = 0;
                for (Intercept& intercept : intercepts) moved = std::max(moved, intercept.recentre());
                return moved;
            };
            return sweep(
                rows, n, rows.grain(classes), {tolerance, passes, seed, true}, visit, [&](int64_t i, int64_t) { X.prefetch(i); },
                finish);
        },
        rows.layout);
}

// The dual where the rows of a bag share a slack: α = sign · β ≥ 0, and a bag's Σα is at most its cap. Each visit
// moves weight to the bag's row of largest slope, from that of smallest slope or from the unused part of the cap.
Progress descend_bags(const Rows& rows, In<int64_t> offsets, In<double> signs, In<double> caps, bool free,
                      Out<double> coefficients, Out<double> weights, double tolerance, double passes, uint64_t seed) {
    const int64_t bags = caps.size(), *starts = offsets.data();
    require_offsets(offsets, bags, rows.count);
    require_size(rows.count, signs, coefficients);
    require_size(rows.width, weights);
    require(bags > 0 && std::adjacent_find(starts, starts + bags + 1) == starts + bags + 1, "A bag has no rows.");
    double *beta = coefficients.data(), *w = weights.data();
    std::vector<double> scratch(rows.width);
    Call call(1);
    return std::visit(
        [&](const auto& X) {
            Intercept intercept(X.constant, 1.0, free, w + X.columns);
            intercept.sum = std::accumulate(beta, beta + rows.count, 0.0);
            const auto visit = [&](int64_t bag, int64_t) {
                constexpr int64_t unused = -1;
                const double sign = signs.data()[starts[bag]], cap = caps.data()[bag];
                double spare = cap, rise = 0, second = -infinity, fall = infinity;
                int64_t to = unused, from = unused;
                for (int64_t i = starts[bag]; i < starts[bag + 1]; ++i) {
                    const double slope = 1 - sign * X.dot(i, w, i);
                    second = std::max(second, std::min(rise, slope));
                    if (slope > rise) {
                        rise = slope;
                        to = i;
                    }
                    if (beta[i] != 0 && slope < fall) {
                        fall = slope;
                        from = i;
                    }
                    spare -= sign * beta[i];
                }
                if (spare > 1e-14 * cap && fall > 0) {
                    fall = 0;
                    from = unused;
                }
                if (!(rise > fall)) return second - rise;
                const int64_t pair[2] = {to, from};
                const double factors[2] = {to == unused ? 0 : sign, from == unused ? 0 : -sign};
                const double curvature = combined_norm(X, pair, factors, 2, scratch.data());
                const double step = std::min((rise - fall) / curvature, from == unused ? spare : sign * beta[from]);
                for (int k = 0; k < 2; ++k) {
                    if (pair[k] == unused) continue;
                    intercept.add(X, pair[k], step * factors[k], w);
                    beta[pair[k]] += step * factors[k];
                }
                return rise - fall;
            };
            return sweep(
                rows, bags, rows.grain(rows.count / bags + 1), {tolerance, passes, seed}, visit,
                [&](int64_t bag, int64_t) { X.prefetch(starts[bag]); }, [&] { return intercept.recentre(); });
        },
        rows.layout);
}

// Minimises g·δ + ½‖Σ_j δ_j (row j)‖² + Σ_j penalty_j |w_j + δ_j|. `weights` comes as w and leaves as w + δ.
Progress descend_lasso(const Rows& rows, In<double> gradient, In<double> penalties, In<double> norms, Out<double> weights,
                       double tolerance, double passes, uint64_t seed) {
    const int64_t n = rows.count;
    require_size(n, gradient, penalties, norms, weights);
    double* w = weights.data();
    std::vector<double> image(rows.width);
    Call call(1);
    return std::visit(
        [&](const auto& X) {
            const auto visit = [&](int64_t j, int64_t next) {
                const double slope = gradient.data()[j] + X.dot(j, image.data(), next);
                return soft_threshold(w[j], slope, norms.data()[j], penalties.data()[j],
                                      [&](double step) { X.add(j, step, image.data()); });
            };
            return sweep(
                rows, n, rows.grain(), {tolerance, passes, seed}, visit, [&](int64_t j, int64_t) { X.prefetch(j); },
                [] { return 0.0; });
        },
        rows.layout);
}

// The same for the softmax loss, whose curvature at a point is diag(a) − a pᵀ, with p = a / Σa. The rows here are the data's
// columns, and weight k belongs to row `features[k]` and to `classes[k]`. `shares` is p, with a row for each class.
Progress descend_softmax_lasso(const Rows& rows, In<int64_t> features, In<int64_t> classes, In<double> shares, In<double> totals,
                               In<double> gradient, In<double> penalties, Out<double> weights, double tolerance, double passes,
                               uint64_t seed) {
    const int64_t n = features.size(), points = rows.width - 1, *feature = features.data(), *own = classes.data();
    require(shares.ndim() == 2 && int64_t(shares.shape(1)) == points, "A matrix has the wrong shape.");
    require_size(points, totals);
    require_size(n, classes, gradient, penalties, weights);
    require_indices(features, rows.count);
    require_indices(classes, shares.shape(0));
    Call call(1);
    // Σa times the change of each class's scores, and times their mean under p.
    std::vector<double> changes(shares.size()), means(points), curvatures(n);
    return std::visit(
        [&](const auto& X) {
            const auto each = [&](int64_t k, auto use) {
                const auto [x, length] = X.stored(feature[k]);
                const auto point = X.columns_of(feature[k]);
                const double *p = shares.data() + own[k] * points, *total = totals.data();
                double *change = changes.data() + own[k] * points, *mean = means.data();
                for (int64_t at = 0; at < length; ++at) {
                    const int64_t i = point[at];
                    use(double(x[at]), p[i], total[i], change[i], mean[i]);
                }
            };
            for (int64_t k = 0; k < n; ++k) {
                rows.check();
                double sum = 0;
                each(k, [&](double x, double p, double total, double, double) { sum += x * x * total * p * (1 - p); });
                curvatures[k] = sum;
            }
            const auto visit = [&](int64_t k, int64_t) {
                double slope = gradient.data()[k];
                each(k, [&](double x, double p, double, double change, double mean) { slope += x * p * (change - mean); });
                return soft_threshold(weights.data()[k], slope, curvatures[k], penalties.data()[k], [&](double step) {
                    each(k, [step](double x, double p, double total, double& change, double& mean) {
                        change += step * x * total;
                        mean += step * x * total * p;
                    });
                });
            };
            return sweep(rows, n, rows.grain(4), {tolerance, passes, seed}, visit, [](int64_t, int64_t) {}, [] { return 0.0; });
        },
        rows.layout);
}

const Bindings coordinates_bindings([](nb::module_& m) {
    m.def("linear_descend_box", descend_box, "rows"_a, "terms"_a, "epsilon"_a, "free_intercept"_a, "share"_a, "coefficients"_a,
          "weights"_a, "tolerance"_a, "passes"_a, "seed"_a);
    m.def("linear_descend_crammer_singer", descend_crammer_singer, "rows"_a, "labels"_a, "caps"_a, "norms"_a, "free_intercept"_a,
          "share"_a, "coefficients"_a, "weights"_a, "tolerance"_a, "passes"_a, "seed"_a);
    m.def("linear_descend_bags", descend_bags, "rows"_a, "offsets"_a, "signs"_a, "caps"_a, "free_intercept"_a, "coefficients"_a,
          "weights"_a, "tolerance"_a, "passes"_a, "seed"_a);
    m.def("linear_descend_lasso", descend_lasso);
    m.def("linear_descend_softmax_lasso", descend_softmax_lasso);
    m.def("linear_project_crammer_singer", project_crammer_singer);
});

}  // namespace
}  // namespace WM_LEVEL::linear
