// Shrinking: sets aside the variables that are unlikely to move, and later brings their gradient up to date.
#include <cmath>

#include "dual/state.hpp"

namespace WM_LEVEL {
namespace {

// Variables with their gradient, in order.
struct VariableList {
    std::vector<int64_t> variables;
    std::vector<double> gradient;
};

// Those of `count` positions that pass a test, on all cores.
template <class Test, class Variable>
VariableList filter(int64_t count, const double* gradient, Variable variable_at, Test test) {
    constexpr int64_t piece = 1 << 14;
    std::vector<std::vector<int64_t>> parts(count / piece + 1);
    parallel_ranges(count, piece, [&](int64_t begin, int64_t end) {
        std::vector<int64_t> passed;
        for (int64_t at = begin; at < end; ++at)
            if (test(variable_at(at), at)) passed.push_back(at);
        parts[begin / piece] = std::move(passed);
    });
    std::vector<size_t> starts{0};
    for (const auto& part : parts) starts.push_back(starts.back() + part.size());
    VariableList listed{std::vector<int64_t>(starts.back()), std::vector<double>(starts.back())};
    parallel_for(parts.size(), [&](int64_t p) {
        size_t to = starts[p];
        for (int64_t at : parts[p]) {
            listed.variables[to] = variable_at(at);
            listed.gradient[to++] = gradient[at];
        }
    });
    return listed;
}

template <class T> Block<T>* block_of(DualState<T>& state, const std::vector<int64_t>& variables) {
    std::vector<int64_t> points(variables.size());
    for (size_t k = 0; k < points.size(); ++k) points[k] = state.points[variables[k]];
    return state.cache.add(std::move(points));
}

template <class T> ActiveSet<T> active_set(DualState<T>& state, VariableList list) {
    std::vector<double> before(list.variables.size());
    for (size_t k = 0; k < before.size(); ++k) before[k] = state.beta[list.variables[k]];
    return {block_of(state, list.variables), std::move(list.variables), std::move(list.gradient), std::move(before)};
}

template <class T> void shrink(DualState<T>& state, Ids which, Ids bound, Ids sample) {
    state.require_qps(which, bound, sample);
    require_indices(bound, INT32_MAX);
    require_indices(sample, INT32_MAX);
    Call call(state.threads);
    std::vector<VariableList> active(which.size());
    parallel_for(which.size(), [&](int64_t k) {
        QP<T>& qp = state.qps[which.data()[k]];
        const int64_t size = qp.live_size();
        const double* gradient = state.live(qp);
        // The threshold need not be exact, so it comes from evenly spaced variables.
        const int64_t stride = bound.data()[k] / 256 | 1;
        Selection threshold(bound.data()[k] / stride, 1, std::min(1.0, double(sample.data()[k]) / size), qp.next_salt());
        for (int64_t at = 0; at < size; at += stride)
            threshold.offer(state.status[qp.variable_at(at)], gradient[at], uint32_t(at));
        threshold.trim();
        active[k] = filter(
            size, gradient, [&](int64_t at) { return qp.variable_at(at); },
            [&](int64_t v, int64_t at) { return threshold.admits(state.status[v], gradient[at], uint32_t(at)); });
    });
    for (size_t k = 0; k < which.size(); ++k) {
        auto& levels = state.qps[which.data()[k]].levels;
        levels.reserve(levels.size() + 1);
        levels.push_back(active_set(state, std::move(active[k])));
    }
}

// Each variable that has moved since a shrinking, in order, with its step.
using Steps = std::vector<std::pair<int64_t, double>>;

template <class T> Steps steps_of(const DualState<T>& state, const ActiveSet<T>& level) {
    Steps steps;
    for (size_t k = 0; k < level.variables.size(); ++k)
        if (const double step = state.beta[level.variables[k]] - level.before[k]) steps.emplace_back(level.variables[k], step);
    return steps;
}

// Adds to the gradient of variables that were set aside the steps that were taken without them.
template <class T> void reconstruct_gradient(DualState<T>& state, const Steps& steps, VariableList& aside) {
    std::vector<Move> moves;
    for (const auto& [v, step] : steps) moves.push_back({state.points[v], step});
    Block<T>* block = block_of(state, aside.variables);
    state.cache.apply({{block, aside.gradient.data(), &moves}}, {}, false);
    state.cache.remove(block);
}

// For each of `count` positions, whether the variable there is in `level`.
template <class T, class Position>
std::vector<char> active_flags(const ActiveSet<T>& level, int64_t count, Position position_of) {
    std::vector<char> inside(count);
    parallel_ranges(level.variables.size(), 1 << 14, [&](int64_t begin, int64_t end) {
        for (int64_t k = begin; k < end; ++k) inside[position_of(level.variables[k])] = true;
    });
    return inside;
}

// Undoes the last shrinking. On a shard the active gradient has other shards' moves in it, which are added again.
template <class T> void unshrink(DualState<T>& state, Ids which, bool on_shard) {
    state.require_qps(which);
    Call call(state.threads);
    std::vector<std::vector<Move>> moves(which.size());
    for (size_t k = 0; k < moves.size(); ++k) {
        QP<T>& qp = state.qps[which.data()[k]];
        if (qp.levels.empty()) continue;
        const ActiveSet<T> level = std::move(qp.levels.back());
        qp.levels.pop_back();
        state.cache.remove(level.block);
        const Steps steps = steps_of(state, level);
        double* gradient = state.live(qp);
        // Leaving out the active variables means packing the others anew, and sharing no rows with other QPs.
        constexpr int64_t rows_for_packing = 64;
        const bool shares = state.cache.caching && which.size() > 1;
        if (on_shard || shares || int64_t(steps.size() * level.variables.size()) < rows_for_packing * qp.live_size()) {
            for (const auto& [v, step] : steps) {
                moves[k].push_back({state.points[v], step});
                gradient[qp.position_of(v)] += state.diagonal_at(v) * step;
            }
            continue;
        }
        const std::vector<char> inside = active_flags(level, qp.live_size(), [&](int64_t v) { return qp.position_of(v); });
        VariableList aside = filter(
            qp.live_size(), gradient, [&](int64_t at) { return qp.variable_at(at); },
            [&](int64_t, int64_t at) { return !inside[at]; });
        reconstruct_gradient(state, steps, aside);
        for (size_t at = 0, in = 0, out = 0; at < inside.size(); ++at)
            gradient[at] = inside[at] ? level.gradient[in++] : aside.gradient[out++];
    }
    apply(state, which.data(), moves, {}, false);
}

// Safe screening. With an exponential kernel no score changes by more than ‖Δw‖, so a zero coefficient that was farther than
// that from violating still does not violate. All other variables join the active set. False if they are too many.
template <class T> bool screen_one(DualState<T>& state, QP<T>& qp, double error) {
    if (qp.levels.size() != 1 || state.cache.tiles.function.exponential_rate() == 0) return false;
    ActiveSet<T>& level = qp.levels[0];
    const Steps steps = steps_of(state, level);
    double squared = 0;
    for (const auto& [v, step] : steps)
        squared += step * (level.gradient[qp.position_of(v)] - state.gradient[v]) + std::abs(step) * error;
    const double radius = std::sqrt(squared) + error;
    Extremes ends;
    if (state.sums == 0) ends.offer(is_free, 0);
    for (size_t k = 0; k < level.variables.size(); ++k) ends.offer(state.status[level.variables[k]], level.gradient[k]);

    const std::vector<char> inside = active_flags(level, qp.size, [&](int64_t v) { return v - qp.first; });
    const auto may_violate = [&](int64_t v, int64_t at) {
        const uint8_t status = state.status[v];
        const double descent = descent_of(status, state.gradient[v]);
        const auto [low, high] = std::minmax(ends.lowest[group_of(status)], ends.highest[group_of(status)]);
        const bool safe = (!(status & can_rise) || descent + radius < low) && (!(status & can_fall) || descent - radius > high);
        return !inside[at] && !(safe && state.beta[v] == 0);
    };
    VariableList unscreened = filter(qp.size, state.gradient + qp.first, [&](int64_t at) { return qp.first + at; }, may_violate);
    if (2 * unscreened.variables.size() > qp.size - level.variables.size()) return false;
    if (unscreened.variables.empty()) return true;

    reconstruct_gradient(state, steps, unscreened);
    ActiveSet<T> all{};
    for (size_t a = 0, b = 0; a < level.variables.size() || b < unscreened.variables.size();) {
        const bool old =
            b == unscreened.variables.size() || (a < level.variables.size() && level.variables[a] < unscreened.variables[b]);
        all.variables.push_back(old ? level.variables[a] : unscreened.variables[b]);
        all.before.push_back(old ? level.before[a] : state.beta[unscreened.variables[b]]);
        all.gradient.push_back(old ? level.gradient[a++] : unscreened.gradient[b++]);
    }
    all.block = block_of(state, all.variables);
    state.cache.remove(std::exchange(level, std::move(all)).block);
    return true;
}

template <class T> auto screen(DualState<T>& state, Ids which, In<double> error) {
    state.require_qps(which, error);
    std::vector<int64_t> sizes(which.size());
    {
        Call call(state.threads);
        for (size_t k = 0; k < sizes.size(); ++k) {
            QP<T>& qp = state.qps[which.data()[k]];
            if (screen_one(state, qp, error.data()[k])) sizes[k] = qp.live_size();
        }
    }
    return to_numpy(std::move(sizes));
}

const Bindings shrinking_bindings([](nb::module_& m) {
    m.def("shrink", &shrink<float>).def("shrink", &shrink<double>);
    m.def("unshrink", &unshrink<float>).def("unshrink", &unshrink<double>);
    m.def("screen", &screen<float>).def("screen", &screen<double>);
});

}  // namespace
}  // namespace WM_LEVEL
