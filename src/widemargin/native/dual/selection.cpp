// Reads a dual state: working sets, and the sums that make a certificate.
#include "dual/state.hpp"

namespace WM_LEVEL {
namespace {

// The positions of a working set, in order. Returns how many of them are free.
template <class T>
int64_t choose(const DualState<T>& state, QP<T>& qp, int64_t bound, int64_t free, int64_t sample, std::vector<int64_t>& positions,
               double extremes[4]) {
    const int64_t size = qp.live_size();
    const double* gradient = state.live(qp);
    const uint8_t* status = state.status.data();
    if (!qp.shrunk() && std::min(bound, free) >= size) return take_all(status + qp.first, gradient, size, positions, extremes);
    // Each task's lists are merged by one thread, so a task takes many more variables than it keeps.
    const int64_t piece = std::max(state.piece, 32 * bound);
    std::vector<Selection> selections(size / piece + 1,
                                      Selection(bound, free, std::min(1.0, double(sample) / size), qp.next_salt()));
    parallel_ranges(size, piece, [&](int64_t begin, int64_t end) {
        Selection& selection = selections[begin / piece];
        if (const int64_t* active = qp.shrunk() ? qp.levels.back().variables.data() : nullptr)
            for (int64_t at = begin; at < end; ++at) selection.offer(status[active[at]], gradient[at], uint32_t(at));
        else
            for (int64_t at = begin, first = qp.first; at < end; ++at)
                selection.offer(status[first + at], gradient[at], uint32_t(at));
    });
    for (size_t k = 1; k < selections.size(); ++k) selections[0].merge(selections[k]);
    return selections[0].finish(positions, extremes, size);
}

template <class T> nb::tuple select_working_sets(DualState<T>& state, Ids which, Ids bound, Ids free, Ids sample) {
    state.require_qps(which, bound, free, sample);
    require_indices(bound, INT32_MAX);
    require_indices(sample, INT32_MAX);
    const int64_t count = which.size();
    std::vector<int64_t> offsets{0}, free_counts(count);
    std::vector<double> extremes(4 * count), levels(2 * count);
    Buffer variables;
    {
        Call call(state.threads);
        std::vector<std::vector<int64_t>> chosen(count);
        state.over(count, [&](int64_t k) {
            QP<T>& qp = state.qps[which.data()[k]];
            free_counts[k] = choose(state, qp, bound.data()[k], free.data()[k], sample.data()[k], chosen[k], &extremes[4 * k]);
        });
        for (const auto& positions : chosen) offsets.push_back(offsets.back() + positions.size());
        variables.resize<int64_t>(offsets.back());
        state.over(count, [&](int64_t k) {
            QP<T>& qp = state.qps[which.data()[k]];
            const double* gradient = state.live(qp);
            double total[3] = {}, n_free[3] = {};  // the last is for those at a bound
            int64_t* out = variables.as<int64_t>() + offsets[k];
            for (int64_t position : chosen[k]) {
                const uint8_t status = state.status[*out++ = qp.variable_at(position)];
                const int kind = (status & is_free) == is_free ? group_of(status) : 2;
                total[kind] += descent_of(status, gradient[position]);
                ++n_free[kind];
            }
            for (int g = 0; g < 2; ++g) levels[2 * k + g] = total[g] / n_free[g];
        });
    }
    const int64_t size = offsets.back();
    return nb::make_tuple(to_numpy(std::move(offsets)), to_numpy<int64_t>(std::move(variables), size),
                          to_numpy(std::move(levels)), to_numpy(std::move(extremes)), to_numpy(std::move(free_counts)));
}

// The gradient of some live variables, which the array does not have while their QP is shrunk.
template <class T> auto gradient_at(DualState<T>& state, Ids which, Ids offsets, Ids variables) {
    state.require_sets(which, offsets, variables);
    std::vector<double> values(variables.size());
    for (size_t k = 0; k < which.size(); ++k) {
        QP<T>& qp = state.qps[which.data()[k]];
        for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at)
            values[at] = state.live(qp)[qp.position_of(variables.data()[at])];
    }
    return to_numpy(std::move(values));
}

// The fields of `Measures` in engines/base.py, in order.
using Measures = std::array<double, 5>;

template <class T>
Measures measure_range(const DualState<T>& state, QP<T>& qp, int64_t begin, int64_t end, const double* linear,
                       const double* multipliers, double cap) {
    double objective = 0, norm = 0, gap = 0, span = 0, span_squared = 0;
    const double* live = state.live(qp);
    for (int64_t at = begin; at < end; ++at) {
        const int64_t v = qp.variable_at(at);
        const uint8_t status = state.status[v];
        const double beta = state.beta[v], gradient = live[at], b = multipliers[group_of(status)];
        const double pull = -gradient - (status & negated ? -b : b);
        const double lower = state.lower[v], upper = state.upper[v], d = state.diagonal_at(v);
        // Indexing, not branching: the sign of a free variable's pull is unpredictable.
        const double bounds[] = {lower, upper}, bound = bounds[pull > 0];
        objective += beta * (gradient - linear[v]) / 2;
        norm += beta * (gradient + linear[v] - d * beta);
        const double step = d > 0 ? std::clamp(pull / d, lower - beta, upper - beta)
                                  : (std::isinf(bound) ? std::copysign(cap, bound) : bound) - beta;
        gap += step * (pull - d * step / 2);
        const double widths[] = {0, std::isinf(upper - lower) ? std::abs(beta) : upper - lower},
                     width = widths[(status & is_free) == is_free];
        span += width;
        span_squared += width * width;
    }
    return {objective, norm, gap, span, span_squared};
}

template <class T> auto measure(DualState<T>& state, Ids which, In<double> linear, In<double> multipliers, In<double> caps) {
    state.require_qps(which, caps);
    require_size(state.status.size(), linear);
    require_size(2 * which.size(), multipliers);
    std::vector<double> totals(5 * which.size());
    {
        Call call(state.threads);
        state.over(which.size(), [&](int64_t k) {
            QP<T>& qp = state.qps[which.data()[k]];
            std::vector<Measures> parts(qp.live_size() / state.piece + 1);
            parallel_ranges(qp.live_size(), state.piece, [&](int64_t begin, int64_t end) {
                parts[begin / state.piece] =
                    measure_range(state, qp, begin, end, linear.data(), multipliers.data() + 2 * k, caps.data()[k]);
            });
            for (const Measures& part : parts)
                for (int m = 0; m < 5; ++m) totals[5 * k + m] += part[m];
        });
    }
    return to_numpy(std::move(totals));
}

const Bindings selection_bindings([](nb::module_& m) {
    m.def("select_working_sets", &select_working_sets<float>).def("select_working_sets", &select_working_sets<double>);
    m.def("gradient_at", &gradient_at<float>).def("gradient_at", &gradient_at<double>);
    m.def("measure", &measure<float>).def("measure", &measure<double>);
});

}  // namespace
}  // namespace WM_LEVEL
