// Constructs kernel caches and dual states for Python, and frees the rows of finished QPs.
#include "dual/state.hpp"

#include <nanobind/stl/optional.h>

#include <string>

namespace WM_LEVEL {
namespace {

template <class T>
void open_cache(KernelCache<T>* self, const Tiles<T>& tiles, Ids points, Ids offsets, int64_t bytes, bool caching,
                bool keeps_dots, int threads) {
    require_indices(points, tiles.points.count);
    require_offsets(offsets, int64_t(offsets.size()) - 1, points.size());
    Call call(threads);
    new (self) KernelCache<T>(tiles, offsets.size(), bytes, caching, keeps_dots);
    for (size_t b = 0; b + 1 < offsets.size(); ++b)
        self->shared.push_back(self->add({points.data() + offsets.data()[b], points.data() + offsets.data()[b + 1]}));
}

using Codes = std::optional<In<int8_t>>;

template <class T>
void open_state(DualState<T>* self, KernelCache<T>& cache, Ids members, Ids points, In<double> lower, In<double> upper,
                std::optional<In<double>> diagonal, Out<double> beta, Out<double> gradient, Codes group, Codes signs, int sums,
                bool through_weights, int64_t gram_budget, int threads) {
    require(members.ndim() == 2 && 0 <= sums && sums <= 2, "A QP has a row of blocks, and at most two sums.");
    require_indices(members, cache.shared.size());
    require_indices(points, cache.tiles.points.count);
    int64_t size = 0;
    for (size_t k = 0; k < members.size(); ++k) size += cache.shared[members.data()[k]]->size();
    require_size(size, points, lower, upper, diagonal, beta, gradient, group, signs);
    Call call(threads);
    DualState<T>& state = *new (self) DualState<T>{
        cache, points.data(),   lower.data(), upper.data(), diagonal ? diagonal->data() : nullptr, beta.data(), gradient.data(),
        sums,  through_weights, gram_budget,  threads};
    state.status.resize(points.size());
    state.qps.resize(members.shape(0));
    const int64_t* member = members.data();
    int64_t first = 0;
    for (QP<T>& qp : state.qps) {
        qp.first = first;
        for (size_t k = 0; k < members.shape(1); ++k) first += qp.blocks.emplace_back(cache.shared[*member++])->size();
        qp.size = first - qp.first;
        state.shares_grams |= qp.first > 0 && qp.blocks == state.qps[0].blocks;
    }
    // QPs that share a matrix run in turn, so with few blocks cores would stand idle. Small matrices are not worth sharing.
    state.shares_grams &= !diagonal && !group && !signs && cache.shared.size() >= 6 && points.size() > 64 * members.shape(0);
    parallel_ranges(points.size(), state.piece, [&](int64_t begin, int64_t end) {
        for (int64_t v = begin; v < end; ++v) {
            state.status[v] = (group && group->data()[v] ? second_group : 0) | (signs && signs->data()[v] < 0 ? negated : 0);
            state.mark(v);
        }
    });
}

// Drops the cached rows that only these finished QPs needed.
template <class T> void retire(DualState<T>& state, Ids which) {
    state.require_qps(which);
    if (!state.cache.caching || (state.classes && !state.cache.has_rows())) return;
    Call call(state.threads);
    const auto each_pair = [](const QP<T>& qp, auto visit) {
        for (Block<T>* a : qp.blocks)
            for (Block<T>* b : qp.blocks) visit(a, b);
    };
    if (state.users.empty())
        for (const QP<T>& qp : state.qps) each_pair(qp, [&](Block<T>* a, Block<T>* b) { ++state.users[{a, b}]; });
    for (size_t k = 0; k < which.size(); ++k)
        each_pair(state.qps[which.data()[k]], [&](Block<T>* a, Block<T>* b) {
            if (--state.users[{a, b}] == 0) state.cache.drop(*a, *b);
        });
}

// If the QPs are pairs of many classes, lets them share a `ClassCache`. Returns the largest pair that it serves, or zero.
// With `again`, they will be solved again, and so keep their rows.
template <class T> int64_t share_classes(DualState<T>& state, bool again) {
    // With fewer pairs a class, its whole Gram matrix costs more than the rows that they would compute.
    constexpr size_t fewest_classes = 12;
    // Folds and values of C use a pair's rows many times over, so in a search fewer will do, unless rows are cached already.
    constexpr size_t fewest_classes_in_search = 6;
    // Where a value is cheap, a larger pair computes its rows sooner than it copies them from memory.
    constexpr size_t largest_cheap_pair = 500;
    KernelCache<T>& cache = state.cache;
    const bool starts_search = (state.shares_grams || cache.keeps_dots) && !cache.has_rows() &&
                               state.status.size() <= ClassCache<T>::largest_pair * state.qps.size();
    const bool search = again && cache.caching && (cache.classes || starts_search);
    if (state.through_weights || cache.shared.size() < (search ? fewest_classes_in_search : fewest_classes)) return 0;
    if (!cache.caching && state.status.size() > largest_cheap_pair * state.qps.size()) return 0;
    for (const QP<T>& qp : state.qps) {
        if (qp.blocks.size() != 2 || qp.blocks[0]->size() == 0 || qp.blocks[1]->size() == 0) return 0;
        const uint8_t *first = &state.status[qp.first], *second = first + qp.blocks[0]->size();
        const auto differ = [](uint8_t a, uint8_t b) { return group_of(a) != group_of(b); };
        if (state.sums == 2 && (std::adjacent_find(first, second, differ) != second ||
                                std::adjacent_find(second, first + qp.size, differ) != first + qp.size))
            return 0;
    }
    if (const int64_t bytes = ClassCache<T>::bytes(cache); !cache.classes && 2 * bytes <= cache.room()) {
        cache.lend(bytes);
        cache.classes = std::make_shared<ClassCache<T>>(cache);
    }
    state.classes = cache.classes.get();
    state.again = again;
    return state.classes ? ClassCache<T>::largest_pair : 0;
}

template <class T> void aim_at_gap(DualState<T>& state, In<double> linear, double share) {
    require_size(state.status.size(), linear);
    require(state.sums < 2 && !state.diagonal, "The inner solver knows the gap only with one sum or none, and no diagonal.");
    state.linear = linear.data();
    state.gap_share = share;
}

template <class T> void bind_state(nb::module_& m, const std::string& bits) {
    nb::class_<KernelCache<T>>(m, ("KernelCache" + bits).c_str())
        .def("__init__", &open_cache<T>, "tiles"_a, "points"_a, "offsets"_a, "room"_a, "caching"_a, "keeps_dots"_a, "threads"_a,
             nb::keep_alive<1, 2>())
        .def_prop_ro("computed", [](const KernelCache<T>& cache) { return cache.computed.load(); })
        .def("forget_classes",
             [](KernelCache<T>& cache) {
                 if (cache.classes) cache.classes->forget();
             })
        .def("largest_pair", [](const KernelCache<T>& cache) { return cache.classes ? ClassCache<T>::largest_pair : 0; })
        .def("capacity", &KernelCache<T>::capacity);
    // A dual state points into its cache, and into the arrays from `points` to `gradient`, so those must not be copies.
    nb::class_<DualState<T>>(m, ("DualState" + bits).c_str())
        .def("__init__", &open_state<T>, "cache"_a, "members"_a, "points"_a.noconvert(), "lower"_a.noconvert(),
             "upper"_a.noconvert(), "diagonal"_a.none().noconvert(), "beta"_a, "gradient"_a, "group"_a.none(), "signs"_a.none(),
             "sums"_a, "through_weights"_a, "gram_budget"_a, "threads"_a, nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>(),
             nb::keep_alive<1, 5>(), nb::keep_alive<1, 6>(), nb::keep_alive<1, 7>(), nb::keep_alive<1, 8>(),
             nb::keep_alive<1, 9>());
    m.def("retire", &retire<T>);
    m.def("share_classes", &share_classes<T>);
    m.def("aim_at_gap", &aim_at_gap<T>, "state"_a, "linear"_a.noconvert(), "share"_a, nb::keep_alive<1, 2>());
}

const Bindings state_bindings([](nb::module_& m) {
    bind_state<float>(m, "32");
    bind_state<double>(m, "64");
});

}  // namespace
}  // namespace WM_LEVEL
