// Minimises over a dual state's working sets without their Gram matrices, by the solvers of blocks.hpp.
#include "dual/blocks.hpp"
#include "dual/state.hpp"

namespace WM_LEVEL {
namespace {

// Solves for the variables `ids`, and writes their values to `beta`.
int64_t solve_in_blocks(DualState<float>& state, QP<float>& qp, const int64_t* ids, int64_t size, bool sweeps,
                        Allowance allowance, double* beta) {
    // If the set is most of the live variables, the others join it, held fixed. `move` then needs no kernel values.
    const bool whole = sweeps || 3 * size >= 2 * qp.live_size();
    const double* gradient = state.live(qp);
    std::vector<Variable> variables(whole ? qp.live_size() : size);
    for (int64_t k = 0, next = 0; k < int64_t(variables.size()); ++k) {
        const int64_t v = whole ? qp.variable_at(k) : ids[k];
        const bool chosen = next < size && ids[next] == v;
        const uint8_t status = chosen ? state.status[v] : state.status[v] & ~is_free;
        variables[k] = {state.beta[v],
                        state.lower[v],
                        state.upper[v],
                        gradient[whole ? k : qp.position_of(v)],
                        state.diagonal_at(v),
                        status,
                        chosen ? int32_t(next) : -1};
        if (chosen) beta[next++] = state.beta[v];
    }
    if (!whole) drop_non_violators(variables, state.sums);
    std::vector<int64_t> points(variables.size());
    for (size_t k = 0; k < points.size(); ++k) points[k] = state.points[whole ? qp.variable_at(k) : ids[variables[k].place]];

    std::vector<double> changes;
    const int64_t steps = sweeps ? sweep(state.cache.tiles, variables, points, state.sums, allowance, qp.next_salt(), changes)
                                 : descend_by_blocks(state.cache.tiles, variables, points, state.sums, allowance);
    for (size_t k = 0; k < variables.size(); ++k) {
        const Variable& v = variables[k];
        if (v.place >= 0) beta[v.place] = v.beta;
        if (whole && !sweeps) changes.push_back(v.gradient - gradient[k] - v.diagonal * (v.beta - state.beta[qp.variable_at(k)]));
    }
    if (!changes.empty()) {
        qp.solved.assign(beta, beta + size);
        qp.score_changes = std::move(changes);
    }
    return steps;
}

nb::tuple solve_by_blocks(DualState<float>& state, Ids which, Ids offsets, Ids variables, In<double> tolerance, Ids most_steps,
                          double seconds, bool sweeps) {
    state.require_sets(which, offsets, variables);
    require_size(which.size(), tolerance, most_steps);
    std::vector<double> beta(variables.size());
    std::vector<int64_t> steps(which.size());
    {
        Call call(state.threads);
        const auto deadline = Allowance::after(seconds);
        parallel_for(steps.size(), [&](int64_t k) {
            const int64_t first = offsets.data()[k], size = offsets.data()[k + 1] - first;
            if (size > 0)
                steps[k] = solve_in_blocks(state, state.qps[which.data()[k]], variables.data() + first, size, sweeps,
                                           {tolerance.data()[k], most_steps.data()[k], deadline}, &beta[first]);
        });
    }
    return nb::make_tuple(to_numpy(std::move(beta)), to_numpy(std::move(steps)));
}

const Bindings solve_by_blocks_bindings([](nb::module_& m) { m.def("solve_by_blocks", &solve_by_blocks); });

}  // namespace
}  // namespace WM_LEVEL
