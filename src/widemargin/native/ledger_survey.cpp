// Reads a ledger: working sets, and the sums that make a certificate.
#include "ledger.hpp"

namespace WM_LEVEL {
namespace {

// The positions of a working set, in order. Returns how many of them are free.
template <class T>
int64_t choose(const Ledger<T>& ledger, Program<T>& program, int64_t bound, int64_t free, int64_t sample,
               std::vector<int64_t>& positions, double extremes[4]) {
    const int64_t size = program.live_size();
    const double* gradient = ledger.live(program);
    const uint8_t* status = ledger.status.data();
    if (!program.narrowed() && std::min(bound, free) >= size) return take_all(status + program.first, gradient, size, positions, extremes);
    // Each task's lists are merged by one thread, so a task takes many more variables than it keeps.
    const int64_t piece = std::max(4 * ledger.piece, 64 * bound);
    std::vector<Survey> surveys(size / piece + 1, Survey(bound, free, std::min(1.0, double(sample) / size), program.next_salt()));
    parallel_ranges(size, piece, [&](int64_t begin, int64_t end) {
        Survey& survey = surveys[begin / piece];
        if (const int64_t* active = program.narrowed() ? program.levels.back().variables.data() : nullptr)
            for (int64_t at = begin; at < end; ++at) survey.offer(status[active[at]], gradient[at], uint32_t(at));
        else
            for (int64_t at = begin, first = program.first; at < end; ++at) survey.offer(status[first + at], gradient[at], uint32_t(at));
    });
    for (size_t k = 1; k < surveys.size(); ++k) surveys[0].merge(surveys[k]);
    return surveys[0].finish(positions, extremes, size);
}

template <class T>
nb::tuple survey(Ledger<T>& ledger, Ids which, Ids bound, Ids free, Ids sample) {
    ledger.require_programs(which, bound, free, sample), require_indices(bound, INT32_MAX), require_indices(sample, INT32_MAX);
    const int64_t count = which.size();
    std::vector<int64_t> offsets{0}, free_counts(count);
    std::vector<double> extremes(4 * count), levels(2 * count);
    Buffer variables;
    {
        Call call(ledger.threads);
        std::vector<std::vector<int64_t>> chosen(count);
        ledger.over(count, [&](int64_t k) {
            Program<T>& program = ledger.programs[which.data()[k]];
            free_counts[k] = choose(ledger, program, bound.data()[k], free.data()[k], sample.data()[k], chosen[k], &extremes[4 * k]);
        });
        for (const auto& positions : chosen) offsets.push_back(offsets.back() + positions.size());
        variables.resize<int64_t>(offsets.back());
        ledger.over(count, [&](int64_t k) {
            Program<T>& program = ledger.programs[which.data()[k]];
            const double* gradient = ledger.live(program);
            double total[3] = {}, n_free[3] = {};  // the last is for those at a bound
            int64_t* out = variables.as<int64_t>() + offsets[k];
            for (int64_t position : chosen[k]) {
                const uint8_t status = ledger.status[*out++ = program.variable_at(position)];
                const int kind = (status & is_free) == is_free ? group_of(status) : 2;
                total[kind] += descent_of(status, gradient[position]), ++n_free[kind];
            }
            for (int g = 0; g < 2; ++g) levels[2 * k + g] = total[g] / n_free[g];
        });
    }
    const int64_t size = offsets.back();
    return nb::make_tuple(to_numpy(std::move(offsets)), to_numpy<int64_t>(std::move(variables), size), to_numpy(std::move(levels)),
                          to_numpy(std::move(extremes)), to_numpy(std::move(free_counts)));
}

// The gradient of some live variables, which the array does not have while their program is narrowed.
template <class T>
auto gradient_at(Ledger<T>& ledger, Ids which, Ids offsets, Ids variables) {
    ledger.require_sets(which, offsets, variables);
    std::vector<double> values(variables.size());
    for (size_t k = 0; k < which.size(); ++k) {
        Program<T>& program = ledger.programs[which.data()[k]];
        for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at)
            values[at] = ledger.live(program)[program.position_of(variables.data()[at])];
    }
    return to_numpy(std::move(values));
}

using Measures = std::array<double, 5>;

template <class T>
Measures measure_range(const Ledger<T>& ledger, Program<T>& program, int64_t begin, int64_t end, const double* linear,
                       const double* multipliers, double cap) {
    double objective = 0, norm = 0, gap = 0, span = 0, span_squared = 0;
    const double* live = ledger.live(program);
    for (int64_t at = begin; at < end; ++at) {
        const int64_t v = program.variable_at(at);
        const uint8_t status = ledger.status[v];
        const double beta = ledger.beta[v], gradient = live[at], b = multipliers[group_of(status)];
        const double pull = -gradient - (status & negated ? -b : b);
        const double lower = ledger.lower[v], upper = ledger.upper[v], d = ledger.diagonal_at(v);
        // Which way a free variable is pulled is a toss-up, so no branch depends on it.
        const double bounds[] = {lower, upper}, bound = bounds[pull > 0];
        objective += beta * (gradient - linear[v]) / 2;
        norm += beta * (gradient + linear[v] - d * beta);
        const double step = d > 0 ? std::clamp(pull / d, lower - beta, upper - beta)
                                  : (std::isinf(bound) ? std::copysign(cap, bound) : bound) - beta;
        gap += step * (pull - d * step / 2);
        const double widths[] = {0, std::isinf(upper - lower) ? std::abs(beta) : upper - lower}, width = widths[(status & is_free) == is_free];
        span += width, span_squared += width * width;
    }
    return {objective, norm, gap, span, span_squared};
}

template <class T>
auto measure(Ledger<T>& ledger, Ids which, In<double> linear, In<double> multipliers, In<double> caps) {
    ledger.require_programs(which, caps), require_size(ledger.status.size(), linear), require_size(2 * which.size(), multipliers);
    std::vector<double> totals(5 * which.size());
    {
        Call call(ledger.threads);
        ledger.over(which.size(), [&](int64_t k) {
            Program<T>& program = ledger.programs[which.data()[k]];
            std::vector<Measures> parts(program.live_size() / ledger.piece + 1);
            parallel_ranges(program.live_size(), ledger.piece, [&](int64_t begin, int64_t end) {
                parts[begin / ledger.piece] = measure_range(ledger, program, begin, end, linear.data(), multipliers.data() + 2 * k, caps.data()[k]);
            });
            for (const Measures& part : parts)
                for (int m = 0; m < 5; ++m) totals[5 * k + m] += part[m];
        });
    }
    return to_numpy(std::move(totals));
}

const Bindings bindings([](nb::module_& m) {
    m.def("survey", &survey<float>).def("survey", &survey<double>);
    m.def("gradient_at", &gradient_at<float>).def("gradient_at", &gradient_at<double>);
    m.def("measure", &measure<float>).def("measure", &measure<double>);
});

}  // namespace
}  // namespace WM_LEVEL
