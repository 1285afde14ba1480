// Changes a dual state's coefficients, and updates its gradient.
#include "dual/state.hpp"

namespace WM_LEVEL {
namespace {

// With the linear kernel the moves add up to one vector, and the update is one pass over the data, in float64.
template <class T> void apply_linear(DualState<T>& state, QP<T>& qp, const std::vector<Move>& moves, RemoteRows remote_rows) {
    if (moves.empty()) return;
    const Tiles<T>& tiles = state.cache.tiles;
    const Points &points = tiles.points, &source = remote_rows.points ? *remote_rows.points : points;
    const double* centre = tiles.centre.empty() ? nullptr : tiles.centre.data();
    std::vector<double> w(points.width), x(centre ? points.width : 0);
    for (const Move& move : moves) {
        if ((&move - moves.data()) % 256 == 255) poll();
        if (!centre) {
            source.each(move.point - remote_rows.first, [&](int64_t k, double value) { w[k] += move.weight * value; });
            continue;
        }
        std::fill(x.begin(), x.end(), 0.0);
        source.each(move.point - remote_rows.first, [&](int64_t k, double value) { x[k] = value; });
        for (int64_t k = 0; k < points.width; ++k) w[k] += move.weight * (x[k] - centre[k]);
    }
    double* out = state.live(qp);
    for (const Block<T>* block : qp.live_blocks()) {
        parallel_ranges(block->size(), points.stored() / 4096 > points.count ? 64 : 2048, [&](int64_t begin, int64_t end) {
            for (int64_t c = begin; c < end; ++c) out[c] += dot_with(points, block->points[c], centre, w.data());
        });
        out += block->size();
    }
}

template <class T> auto move(DualState<T>& state, Ids which, Ids offsets, Ids variables, In<double> beta) {
    state.require_sets(which, offsets, variables);
    require_size(variables.size(), beta);
    const int64_t count = which.size();
    std::vector<double> change(count);
    {
        Call call(state.threads);
        std::vector<std::vector<Move>> moves(count);
        std::vector<std::vector<int64_t>> positions(count);
        // A quadratic changes by the step times the mean of the gradients at its ends.
        const auto add_half = [&](int64_t k) {
            const double* gradient = state.live(state.qps[which.data()[k]]);
            for (size_t m = 0; m < moves[k].size(); ++m) change[k] += moves[k][m].weight * gradient[positions[k][m]] / 2;
        };
        state.over(count, [&](int64_t k) {
            QP<T>& qp = state.qps[which.data()[k]];
            const int64_t begin = offsets.data()[k], end = offsets.data()[k + 1];
            moves[k].reserve(end - begin);
            positions[k].reserve(end - begin);
            for (int64_t at = begin; at < end; ++at) {
                const int64_t v = variables.data()[at];
                double& value = state.beta[v];
                if (beta.data()[at] == value) continue;
                moves[k].push_back({state.points[v], beta.data()[at] - value});
                positions[k].push_back(qp.position_of(v));
                value = beta.data()[at];
                state.mark(v);
            }
            add_half(k);
            double* gradient = state.live(qp);
            for (size_t m = 0; m < moves[k].size() && state.diagonal; ++m)
                gradient[positions[k][m]] += state.diagonal[qp.variable_at(positions[k][m])] * moves[k][m].weight;
            const std::vector<double> solved = std::exchange(qp.solved, {}), changes = std::exchange(qp.score_changes, {});
            if (solved.empty() || !std::equal(solved.begin(), solved.end(), beta.data() + begin, beta.data() + end)) return;
            for (int64_t at = 0; at < qp.live_size(); ++at) gradient[at] += changes[at];
            add_half(k);
            moves[k] = std::vector<Move>();
            positions[k] = std::vector<int64_t>();
        });
        apply(state, which.data(), moves, {}, true);
        state.over(count, add_half);
    }
    return to_numpy(std::move(change));
}

// For a dual state of one shard: adds weight × K[remote point, ·] to the live gradients.
template <class T>
void add_remote_rows(DualState<T>& state, Ids which, Ids offsets, Ids rows, In<double> weights, const Points& remote_rows,
                     int64_t first, bool keep) {
    const Points& own = state.cache.tiles.points;
    remote_rows.check(own.width);
    state.require_qps(which);
    require_offsets(offsets, which.size(), rows.size());
    require_indices(rows, remote_rows.count);
    require_size(rows.size(), weights);
    require(!state.cache.keeps_dots && own.count <= first && first <= INT64_MAX - remote_rows.count,
            "Remote points need numbers of their own, and a cache of kernel values.");
    Call call(state.threads);
    std::vector<std::vector<Move>> moves(which.size());
    for (size_t k = 0; k < moves.size(); ++k)
        for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at)
            moves[k].push_back({first + rows.data()[at], weights.data()[at]});
    apply(state, which.data(), moves, {&remote_rows, first}, keep);
}

const Bindings update_bindings([](nb::module_& m) {
    m.def("move", &move<float>).def("move", &move<double>);
    m.def("add_remote_rows", &add_remote_rows<float>).def("add_remote_rows", &add_remote_rows<double>);
});

}  // namespace

template <class T>
void apply(DualState<T>& state, const int64_t* which, const std::vector<std::vector<Move>>& moves, RemoteRows remote_rows,
           bool keep) {
    if (state.through_weights)
        return parallel_for(moves.size(), [&](int64_t k) { apply_linear(state, state.qps[which[k]], moves[k], remote_rows); });
    std::vector<typename KernelCache<T>::Request> requests;
    for (size_t k = 0; k < moves.size(); ++k) {
        if (moves[k].empty()) continue;
        double* out = state.live(state.qps[which[k]]);
        for (Block<T>* block : state.qps[which[k]].live_blocks()) {
            requests.push_back({block, out, &moves[k]});
            out += block->size();
        }
    }
    state.cache.apply(requests, remote_rows, keep);
}

template void apply(DualState<float>&, const int64_t*, const std::vector<std::vector<Move>>&, RemoteRows, bool);
template void apply(DualState<double>&, const int64_t*, const std::vector<std::vector<Move>>&, RemoteRows, bool);

}  // namespace WM_LEVEL
