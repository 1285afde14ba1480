// Minimises over a dual state's working sets of any size: by the solvers of blocks.hpp, or by one large factor.
#include "dual/blocks.hpp"
#include "dual/state.hpp"

namespace WM_LEVEL {
namespace {

// As `Method` in engines/base.py.
enum class Method { gram, blocks, sweep, factor };

// A working set that only `range_space` solves.
class FactoredSet : public ComputedSet {
    using ComputedSet::ComputedSet;

    // The factor does not outlive the round, so the model must have settled so far that no variable outside will violate.
    static constexpr double most_violators_share = 1.0 / 32;

    int64_t descend(Allowance allowance) override { return range_space(p_, allowance, most_violators_share); }
};

// Returns the steps, which are none if the variables are not near enough to their optimum, or memory is short.
int64_t solve_by_factor(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
                        Allowance allowance, int64_t memory) {
    Buffer buffer;
    if (!FactoredSet::fits(tiles, variables.size(), memory)) return 0;
    return FactoredSet(tiles, variables, points, sums, buffer).solve(variables, allowance);
}

// Solves for the variables `ids`, and writes their values to `beta`.
int64_t solve_in_blocks(DualState<float>& state, QP<float>& qp, const int64_t* ids, int64_t size, Method method,
                        Allowance allowance, int64_t memory, double* beta) {
    // If the set is most of the live variables, the others join it, held fixed. `move` then needs no kernel values.
    const bool sweeps = method == Method::sweep, whole = sweeps || (method == Method::blocks && 3 * size >= 2 * qp.live_size());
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
    if (!whole && method != Method::factor) drop_non_violators(variables, state.sums);
    std::vector<int64_t> points(variables.size());
    for (size_t k = 0; k < points.size(); ++k) points[k] = state.points[whole ? qp.variable_at(k) : ids[variables[k].place]];

    std::vector<double> changes;
    const Tiles<float>& tiles = state.cache.tiles;
    int64_t steps;
    if (sweeps) steps = sweep(tiles, variables, points, state.sums, allowance, memory, qp.next_salt(), changes);
    else if (method == Method::factor) steps = solve_by_factor(tiles, variables, points, state.sums, allowance, memory);
    else steps = descend_by_blocks(tiles, variables, points, state.sums, allowance, true);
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
                          double seconds, int method) {
    require(int(Method::blocks) <= method && method <= int(Method::factor), "There is no such method.");
    state.require_sets(which, offsets, variables);
    require_size(which.size(), tolerance, most_steps);
    std::vector<double> beta(variables.size());
    std::vector<int64_t> steps(which.size());
    {
        Call call(state.threads);
        const auto deadline = Allowance::after(seconds);
        // The cache keeps no rows here, so its room is free. Factors take turns with it if they do not all fit.
        int64_t at_once = std::max<int64_t>(steps.size(), 1);
        for (size_t k = 0; k < steps.size() && Method(method) == Method::factor; ++k) {
            const int64_t size = offsets.data()[k + 1] - offsets.data()[k];
            at_once = std::clamp<int64_t>(state.cache.tiles.rows_at_once() / (size + 1), 1, at_once);
            while (at_once > 1 && !FactoredSet::fits(state.cache.tiles, size, state.cache.room() / at_once)) --at_once;
        }
        const int64_t memory = state.cache.room() / at_once;
        const auto solve = [&](int64_t k) {
            const int64_t first = offsets.data()[k], size = offsets.data()[k + 1] - first;
            if (size > 0)
                steps[k] = solve_in_blocks(state, state.qps[which.data()[k]], variables.data() + first, size, Method(method),
                                           {tolerance.data()[k], most_steps.data()[k], deadline}, memory, &beta[first]);
        };
        parallel_for(steps.size(), solve, int(std::min<int64_t>(at_once, state.threads)));
    }
    return nb::make_tuple(to_numpy(std::move(beta)), to_numpy(std::move(steps)));
}

const Bindings solve_by_blocks_bindings([](nb::module_& m) { m.def("solve_by_blocks", &solve_by_blocks); });

}  // namespace
}  // namespace WM_LEVEL
