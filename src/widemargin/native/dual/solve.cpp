// Minimises over a dual state's working sets, or over one whose Gram matrix comes from elsewhere.
#include <optional>

#include "dual/state.hpp"
#include "dual/working_set.hpp"

namespace WM_LEVEL {
namespace {

constexpr int64_t largest_whole_qp = 4096;

// Whether a working set is most of a small QP. The other variables then join it, held fixed, so that the solve also gives
// their change in gradient.
template <class T> bool takes_whole_qp(const DualState<T>& state, const QP<T>& qp, int64_t size) {
    return !qp.shrunk() && !state.through_weights && 3 * size >= 2 * qp.size && qp.size <= largest_whole_qp;
}

template <class T> std::vector<Place> places_of(const std::vector<Block<T>*>& blocks, const std::vector<int64_t>& positions) {
    std::vector<Place> places;
    places.reserve(positions.size());
    for (int64_t position : positions) {
        Place& place = places.emplace_back(Place{0, position});
        while (place.column >= blocks[place.block]->size()) place.column -= blocks[place.block++]->size();
    }
    return places;
}

// Solves for the variables `ids`, and writes their values to `beta`. `set` is reused if a QP on the same points has filled it.
template <class T>
int64_t solve_one(DualState<T>& state, QP<T>& qp, const int64_t* ids, int64_t size, Allowance allowance, Space<T> memory,
                  std::optional<WorkingSet<T>>& set, double* beta) {
    const bool whole = takes_whole_qp(state, qp, size);
    std::vector<Variable> variables(whole ? qp.size : size);
    for (int64_t k = 0, next = 0; k < int64_t(variables.size()); ++k) {
        const int64_t v = whole ? qp.first + k : ids[k];
        const bool chosen = next < size && ids[next] == v;
        const double value = state.beta[v];
        variables[k] = {value,
                        chosen ? state.lower[v] : value,
                        chosen ? state.upper[v] : value,
                        state.live(qp)[qp.position_of(v)],
                        state.diagonal_at(v),
                        state.status[v],
                        chosen ? int32_t(next) : -1};
        if (chosen) beta[next++] = value;
    }
    if (!whole && size > 4 * strip && size < qp.size) drop_non_violators(variables, state.sums);
    if (!set) {
        set.emplace(variables, state.sums, memory);
        const int64_t count = variables.size();
        std::vector<int64_t> slots = set->order;
        for (int64_t& k : slots) k = whole ? qp.first + k : ids[variables[k].place];
        if (!state.cache.caching && count > 2 * strip && count <= state.cache.tiles.rows_at_once()) {
            for (int64_t& v : slots) v = state.points[v];
            set->fill_on_demand(state.cache.tiles, std::move(slots));
        } else {
            for (int64_t& v : slots) v = qp.position_of(v);
            const std::vector<Block<T>*> blocks = qp.live_blocks();
            set->fill_all(
                [&](T* K, int64_t stride) { gather_gram(state.cache, blocks, places_of<T>(blocks, slots), K, stride); });
        }
    }
    const int64_t steps = set->solve(variables, allowance);
    for (const Variable& v : variables)
        if (v.place >= 0) beta[v.place] = v.beta;
    if (whole) {
        qp.solved.assign(beta, beta + size);
        qp.score_changes = set->score_changes(qp.size);
    }
    return steps;
}

template <class T>
nb::tuple solve(DualState<T>& state, Ids which, Ids offsets, Ids variables, In<double> tolerance, Ids most_steps,
                double seconds) {
    state.require_sets(which, offsets, variables);
    require_size(which.size(), tolerance, most_steps);
    Buffer answer;
    double* beta = answer.resize<double>(variables.size());
    std::vector<int64_t> steps(which.size());
    {
        Call call(state.threads);
        const auto deadline = Allowance::after(seconds);
        const int64_t* offset = offsets.data();
        const auto size = [&](int64_t k) { return offset[k + 1] - offset[k]; };
        std::vector<int64_t> tasks;
        for (size_t k = 0; k < steps.size(); ++k) {
            if (most_steps.data()[k] > 0 && size(k) > 0) tasks.push_back(k);
            else
                for (int64_t at = offset[k]; at < offset[k + 1]; ++at) beta[at] = state.beta[variables.data()[at]];
        }
        std::stable_sort(tasks.begin(), tasks.end(), [&](int64_t a, int64_t b) { return size(a) > size(b); });
        // Whole QPs on the same points form a group, and take turns with one Gram matrix.
        std::vector<std::vector<int64_t>> groups;
        std::map<std::vector<Block<T>*>, size_t> group_of_blocks;
        int64_t largest = 0;
        for (int64_t k : tasks) {
            const QP<T>& qp = state.qps[which.data()[k]];
            const bool whole = takes_whole_qp(state, qp, size(k));
            largest = std::max(largest, padded_size<T>(whole ? qp.size : size(k)));
            const size_t group =
                whole && state.shares_grams ? group_of_blocks.try_emplace(qp.blocks, groups.size()).first->second : groups.size();
            if (group == groups.size()) groups.emplace_back();
            groups[group].push_back(k);
        }
        const int64_t matrix = largest * gram_stride(largest),
                      spare = std::clamp<int64_t>(state.gram_budget / sizeof(T) - matrix, 0, matrix / 2);
        // Each group needs room for its matrix, and for its points' packed rows.
        const int64_t packed = std::max<int64_t>(state.cache.tiles.rows_at_once() / std::max<int64_t>(largest, 1), 1);
        const int at_once = int(std::min<int64_t>(state.grams.prepare((matrix + spare) * sizeof(T), state.gram_budget), packed));
        parallel_for(
            groups.size(),
            [&](int64_t t) {
                Buffer memory = state.grams.take();
                std::optional<WorkingSet<T>> set;
                for (int64_t k : groups[t])
                    steps[k] = solve_one(state, state.qps[which.data()[k]], variables.data() + offset[k], size(k),
                                         {tolerance.data()[k], most_steps.data()[k], deadline}, {memory.as<T>(), matrix + spare},
                                         set, beta + offset[k]);
                state.grams.give(std::move(memory));
            },
            at_once);
    }
    return nb::make_tuple(to_numpy<double>(std::move(answer), variables.size()), to_numpy(std::move(steps)));
}

template <class T> void gram(DualState<T>& state, int64_t which, Ids positions, Out<T> out) {
    require(all_below(&which, 1, state.qps.size()), "There is no such QP.");
    require_indices(positions, state.qps[which].live_size());
    require_matrix(out, positions.size(), round_up(positions.size(), strip));
    Call call(state.threads);
    const std::vector<Block<T>*> blocks = state.qps[which].live_blocks();
    gather_gram(state.cache, blocks, places_of<T>(blocks, {positions.data(), positions.data() + positions.size()}), out.data(),
                out.shape(1));
}

// Solves one working set from its Gram matrix. Changes `beta` in place, and returns the number of steps.
template <class T>
int64_t solve_given(In<T> gram, Out<double> beta, In<double> gradient, In<double> lower, In<double> upper, In<double> diagonal,
                    In<int8_t> group, In<int8_t> signs, int sums, double tolerance, int64_t most_steps, double seconds) {
    const int64_t size = beta.size(), padded = padded_size<T>(size);
    require(0 <= sums && sums <= 2, "A QP has at most two sums.");
    require_size(size * size, gram);
    require_size(size, gradient, lower, upper, diagonal, group, signs);
    if (size == 0) return 0;
    Call call(1);
    std::vector<Variable> variables;
    for (int32_t k = 0; k < size; ++k)
        variables.push_back({beta.data()[k], lower.data()[k], upper.data()[k], gradient.data()[k], diagonal.data()[k],
                             uint8_t((group.data()[k] ? second_group : 0) | (signs.data()[k] < 0 ? negated : 0)), k});
    Buffer memory;
    const int64_t room = padded * gram_stride(padded) * 3 / 2;
    WorkingSet<T> set(variables, sums, {memory.resize<T>(room), room});
    set.fill_all([&](T* out, int64_t stride) {
        for (size_t i = 0; i < set.order.size(); ++i)
            for (size_t j = 0; j < set.order.size(); ++j) out[i * stride + j] = gram.data()[set.order[i] * size + set.order[j]];
    });
    const int64_t steps = set.solve(variables, {tolerance, most_steps, Allowance::after(seconds)});
    for (const Variable& v : variables) beta.data()[v.place] = v.beta;
    return steps;
}

const Bindings bindings([](nb::module_& m) {
    m.def("solve", &solve<float>).def("solve", &solve<double>);
    m.def("gram", &gram<float>).def("gram", &gram<double>);
    const auto bind_given = [&](const char* name, auto function) {
        m.def(name, function, "gram"_a, "beta"_a, "gradient"_a, "lower"_a, "upper"_a, "diagonal"_a, "group"_a, "signs"_a,
              "sums"_a, "tolerance"_a, "most_steps"_a, "seconds"_a);
    };
    bind_given("solve_given32", &solve_given<float>);
    bind_given("solve_given64", &solve_given<double>);
});

}  // namespace
}  // namespace WM_LEVEL
