// Makes a starting point feasible, changing few of its variables.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "runtime/bindings.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

struct Start {
    double* beta;
    const double *lower, *upper;
    const int8_t *group, *signs;

    // Brings one sum to its total. The free variables shrink toward zero together. If that is not enough, those at a
    // bound go to zero one by one, and then others go to their bounds: so few variables become free.
    void restore(int64_t begin, int64_t end, int g, double total) const {
        const auto each = [&](auto visit) {
            for (int64_t v = begin; v < end; ++v)
                if (!group || group[v] == g) visit(v, signs ? double(signs[v]) : 1.0);
        };
        double shortfall = total, mass = std::abs(total), shrinkable = 0;
        each([&](int64_t v, double sign) {
            shortfall -= sign * beta[v];
            mass += std::abs(beta[v]);
        });
        const double direction = shortfall > 0 ? 1 : -1, negligible = 1e-15 * mass;
        if ((shortfall = std::abs(shortfall)) <= negligible) return;
        const auto opposed = [&](int64_t v, double sign) { return direction * sign * beta[v] < 0; };
        const auto shrinks = [&](int64_t v, double sign) { return opposed(v, sign) && lower[v] < beta[v] && beta[v] < upper[v]; };

        // One variable can take up what is only rounding. Each that moves may cost a kernel row.
        if (shortfall <= 1e-11 * mass)
            each([&](int64_t v, double sign) {
                if (shrinks(v, sign) && std::abs(beta[v]) > shortfall)
                    beta[v] -= std::copysign(std::exchange(shortfall, 0), beta[v]);
            });
        if (shortfall == 0) return;

        each([&](int64_t v, double sign) { shrinkable += shrinks(v, sign) ? std::abs(beta[v]) : 0; });
        const double kept = shrinkable > shortfall + negligible ? 1 - shortfall / shrinkable : 0;
        each([&](int64_t v, double sign) { beta[v] *= shrinks(v, sign) ? kept : 1; });
        shortfall -= shrinkable;

        const auto advance = [&](int64_t v, double limit) {
            if (shortfall <= negligible) return;
            const double room = std::abs(limit - beta[v]);
            beta[v] = room <= shortfall + negligible ? limit : beta[v] + std::copysign(shortfall, limit - beta[v]);
            shortfall -= room;
        };
        each([&](int64_t v, double sign) {
            if (opposed(v, sign)) advance(v, 0);
        });
        each([&](int64_t v, double sign) { advance(v, direction * sign > 0 ? upper[v] : lower[v]); });
    }
};

void make_feasible(Out<double> beta, In<int64_t> offsets, In<double> lower, In<double> upper, int sums,
                   std::optional<In<int8_t>> group, std::optional<In<int8_t>> signs, std::optional<In<double>> totals,
                   int threads) {
    const int64_t qps = int64_t(offsets.size()) - 1;
    require(0 <= sums && sums <= 2, "A QP has at most two sums.");
    require_offsets(offsets, qps, beta.size());
    require_size(beta.size(), lower, upper, group, signs);
    require_size(2 * qps, totals);
    Call call(threads);
    const Start start{beta.data(), lower.data(), upper.data(), group ? group->data() : nullptr, signs ? signs->data() : nullptr};
    parallel_ranges(qps, 1 + 16384 * qps / (beta.size() + 1), [&](int64_t first, int64_t last) {
        for (int64_t j = first; j < last; ++j) {
            const int64_t begin = offsets.data()[j], end = offsets.data()[j + 1];
            for (int64_t v = begin; v < end; ++v)
                start.beta[v] = std::min(std::max(start.beta[v], start.lower[v]), start.upper[v]);
            for (int g = 0; g < sums; ++g) start.restore(begin, end, g, totals ? totals->data()[2 * j + g] : 0);
        }
    });
}

const Bindings feasible_bindings([](nb::module_& m) {
    m.def("make_feasible", &make_feasible, "beta"_a, "offsets"_a, "lower"_a, "upper"_a, "sums"_a, "group"_a.none(),
          "signs"_a.none(), "totals"_a.none(), "threads"_a);
});

}  // namespace
}  // namespace WM_LEVEL
