// Makes a starting point feasible, and disturbs it little.
#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>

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
        double lack = total, mass = std::abs(total), shrinkable = 0;
        each([&](int64_t v, double sign) { lack -= sign * beta[v], mass += std::abs(beta[v]); });
        const double way = lack > 0 ? 1 : -1, negligible = 1e-15 * mass;
        if ((lack = std::abs(lack)) <= negligible) return;
        const auto opposed = [&](int64_t v, double sign) { return way * sign * beta[v] < 0; };
        const auto shrinks = [&](int64_t v, double sign) { return opposed(v, sign) && lower[v] < beta[v] && beta[v] < upper[v]; };

        each([&](int64_t v, double sign) { shrinkable += shrinks(v, sign) ? std::abs(beta[v]) : 0; });
        const double kept = shrinkable > lack + negligible ? 1 - lack / shrinkable : 0;
        each([&](int64_t v, double sign) { beta[v] *= shrinks(v, sign) ? kept : 1; });
        lack -= shrinkable;

        const auto advance = [&](int64_t v, double limit) {
            if (lack <= negligible) return;
            const double room = std::abs(limit - beta[v]);
            beta[v] = room <= lack + negligible ? limit : beta[v] + std::copysign(lack, limit - beta[v]);
            lack -= room;
        };
        each([&](int64_t v, double sign) {
            if (opposed(v, sign)) advance(v, 0);
        });
        each([&](int64_t v, double sign) { advance(v, way * sign > 0 ? upper[v] : lower[v]); });
    }
};

void make_feasible(Out<double> beta, In<int64_t> offsets, In<double> lower, In<double> upper, int sums,
                   std::optional<In<int8_t>> group, std::optional<In<int8_t>> signs, std::optional<In<double>> totals,
                   int threads) {
    const int64_t qps = int64_t(offsets.size()) - 1;
    require(0 <= sums && sums <= 2, "A QP has at most two sums.");
    require_offsets(offsets, qps, beta.size()), require_size(beta.size(), lower, upper, group, signs),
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

const Bindings bindings([](nb::module_& m) {
    const auto any = nb::arg();
    m.def("make_feasible", &make_feasible, any, any, any, any, any, nb::arg().none(), nb::arg().none(), nb::arg().none(), any);
});

}  // namespace
}  // namespace WM_LEVEL
