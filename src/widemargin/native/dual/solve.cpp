// Minimises over a dual state's working sets, or over one whose Gram matrix comes from elsewhere.
#include "dual/pair_set.hpp"
#include "dual/state.hpp"

namespace WM_LEVEL {
namespace {

constexpr int64_t largest_whole_qp = 4096;

// Whether a working set is most of a small QP. The other variables then join it, held fixed, so that the solve also gives
// their change in gradient.
template <class T> bool takes_whole_qp(const DualState<T>& state, const QP<T>& qp, int64_t size) {
    return !qp.shrunk() && !state.through_weights && 3 * size >= 2 * qp.size && qp.size <= largest_whole_qp;
}

// Whether a working set is solved as a `PairSet`.
template <class T> bool takes_pair(const DualState<T>& state, const QP<T>& qp, int64_t size) {
    return state.classes && qp.size <= ClassCache<T>::largest_pair && takes_whole_qp(state, qp, size);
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
                  std::unique_ptr<WorkingSet<T>>& set, double* beta) {
    const bool whole = takes_whole_qp(state, qp, size);
    bool all_movable = whole;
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
                        chosen ? int32_t(next) : -1,
                        state.linear ? state.linear[v] : 0};
        if (chosen) beta[next++] = value;
        else all_movable &= state.lower[v] == state.upper[v];
    }
    if (!whole && size > 4 * strip && size < qp.size) drop_non_violators(variables, state.sums);
    if (!set && takes_pair(state, qp, size)) {
        ClassCache<T>& classes = *state.classes;
        set = std::make_unique<PairSet<T>>(variables, state.sums, memory, classes, classes.of(qp.blocks[0]),
                                           classes.of(qp.blocks[1]), qp.kept);
    } else if (!set) {
        set = std::make_unique<WorkingSet<T>>(variables, state.sums, memory);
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
    const int64_t steps = set->solve(variables, allowance, all_movable ? state.gap_share : 0);
    for (const Variable& v : variables)
        if (v.place >= 0) beta[v.place] = v.beta;
    if (whole) {
        qp.solved.assign(beta, beta + size);
        qp.score_changes = set->score_changes(qp.size);
    }
    return steps;
}

// Positions in a call's list of working sets. Whole QPs on the same points form a group, and take turns with one matrix.
using Group = std::vector<int64_t>;

// One call of `solve`.
template <class T> struct Solver {
    DualState<T>& state;
    const int64_t *which, *offsets, *variables, *most_steps;
    const double* tolerance;
    std::chrono::steady_clock::time_point deadline;
    double* beta;
    int64_t* steps;

    QP<T>& qp(int64_t k) const { return state.qps[which[k]]; }
    int64_t size(int64_t k) const { return offsets[k + 1] - offsets[k]; }

    void run(int64_t count) const {
        std::vector<Group> groups[2];  // the second has the pairs
        std::map<std::vector<Block<T>*>, size_t> group_of_blocks;
        for (int64_t k = 0; k < count; ++k) {
            if (most_steps[k] <= 0 || size(k) == 0) {
                for (int64_t at = offsets[k]; at < offsets[k + 1]; ++at) beta[at] = state.beta[variables[at]];
                continue;
            }
            qp(k).kept = nullptr;
            std::vector<Group>& list = groups[takes_pair(state, qp(k), size(k))];
            const bool shares = state.shares_grams && takes_whole_qp(state, qp(k), size(k));
            const size_t group = shares ? group_of_blocks.try_emplace(qp(k).blocks, list.size()).first->second : list.size();
            if (group == list.size()) list.emplace_back();
            list[group].push_back(k);
        }
        // The largest go first, so that the threads finish together. Pairs stay in order, so that a class stays in the CPU's cache.
        std::stable_sort(groups[0].begin(), groups[0].end(),
                         [&](const Group& a, const Group& b) { return size(a[0]) > size(b[0]); });
        solve_groups(groups[0].data(), groups[0].size(), false);
        for (size_t first = 0; first < groups[1].size();) first += solve_stage(&groups[1][first], groups[1].size() - first);
    }

    // Solves the first few of the waiting pairs, and returns how many.
    int64_t solve_stage(const Group* pairs, int64_t waiting) const {
        ClassCache<T>& classes = *state.classes;
        const auto [count, counts] = classes.next_stage(waiting);
        std::vector<typename ClassCache<T>::Class*> wanted;
        for (int64_t g = 0; g < count; ++g) {
            QP<T>& pair = qp(pairs[g][0]);
            for (const Block<T>* block : pair.blocks) wanted.push_back(&classes.of(block));
            pair.kept = classes.kept(pair.blocks[0], pair.blocks[1], state.again);
        }
        classes.prepare(std::move(wanted));
        solve_groups(pairs, count, counts);
        for (int64_t g = 0; g < count && !state.again; ++g) classes.drop(qp(pairs[g][0]).blocks[0], qp(pairs[g][0]).blocks[1]);
        state.cache.computed += classes.computed.exchange(0);
        return count;
    }

    void solve_groups(const Group* groups, int64_t count, bool counts_support) const {
        if (count == 0) return;
        int64_t largest = 0;
        for (const Group* group = groups; group < groups + count; ++group) {
            const int64_t k = group->front();
            largest = std::max(largest, padded_size<T>(takes_whole_qp(state, qp(k), size(k)) ? qp(k).size : size(k)));
        }
        const int64_t matrix = largest * gram_stride(largest);
        // A lone set gets the spare room that a factor of nearly all its variables needs.
        const int64_t spare = count == 1 ? matrix : matrix / 2;
        const int64_t room = matrix + std::clamp<int64_t>(state.gram_budget / sizeof(T) - matrix, 0, spare);
        // Each group needs room for its matrix, and for its points' packed rows.
        const int64_t packed = std::max<int64_t>(state.cache.tiles.rows_at_once() / largest, 1);
        const int at_once = int(std::min<int64_t>(state.grams.prepare(room * sizeof(T), state.gram_budget), packed));
        // Small groups go several to a task, so that threads seldom meet at the pool of matrices.
        const int64_t grain = std::clamp<int64_t>(std::min(2048 / largest, count / 256), 1, 32);
        const auto task = [&](int64_t t) {
            Buffer memory = state.grams.take();
            for (int64_t g = t * grain; g < std::min(count, (t + 1) * grain); ++g) {
                std::unique_ptr<WorkingSet<T>> set;
                for (int64_t k : groups[g])
                    steps[k] = solve_one(state, qp(k), variables + offsets[k], size(k), {tolerance[k], most_steps[k], deadline},
                                         {memory.as<T>(), room}, set, beta + offsets[k]);
                if (counts_support) static_cast<PairSet<T>&>(*set).count_support();
                if (auto* kept = qp(groups[g][0]).kept; kept && state.again) static_cast<PairSet<T>&>(*set).keep(*kept);
            }
            state.grams.give(std::move(memory));
        };
        parallel_for((count + grain - 1) / grain, task, at_once);
    }
};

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
        Solver<T>{
            state, which.data(), offsets.data(), variables.data(), most_steps.data(), tolerance.data(), Allowance::after(seconds),
            beta,  steps.data()}
            .run(which.size());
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

const Bindings solve_bindings([](nb::module_& m) {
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
