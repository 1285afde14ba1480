// Opens stores and ledgers.
#include "ledger.hpp"

#include <nanobind/stl/optional.h>

#include <string>

namespace WM_LEVEL {
namespace {

template <class T>
void open_store(Store<T>* self, const Tiles<T>& tiles, Ids points, Ids offsets, int64_t bytes, bool caching, bool raw, int threads) {
    require_indices(points, tiles.points.count), require_offsets(offsets, int64_t(offsets.size()) - 1, points.size());
    Call call(threads);
    new (self) Store<T>(tiles, offsets.size(), bytes, caching, raw);
    for (size_t b = 0; b + 1 < offsets.size(); ++b)
        self->shared.push_back(self->add({points.data() + offsets.data()[b], points.data() + offsets.data()[b + 1]}));
}

using Codes = std::optional<In<int8_t>>;

template <class T>
void open_ledger(Ledger<T>* self, Store<T>& store, Ids members, Ids points, In<double> lower, In<double> upper,
                 std::optional<In<double>> diagonal, Out<double> beta, Out<double> gradient, Codes group, Codes signs, int sums,
                 bool through_weights, int64_t gram_budget, int threads) {
    require(members.ndim() == 2 && 0 <= sums && sums <= 2, "A program has a row of blocks, and at most two sums.");
    require_indices(members, store.shared.size()), require_indices(points, store.tiles.points.count);
    int64_t size = 0;
    for (size_t k = 0; k < members.size(); ++k) size += store.shared[members.data()[k]]->size();
    require_size(size, points, lower, upper, diagonal, beta, gradient, group, signs);
    Call call(threads);
    Ledger<T>& ledger = *new (self) Ledger<T>{store, points.data(), lower.data(), upper.data(), diagonal ? diagonal->data() : nullptr,
                                              beta.data(), gradient.data(), sums, through_weights, gram_budget, threads};
    ledger.status.resize(points.size()), ledger.programs.resize(members.shape(0));
    const int64_t* member = members.data();
    int64_t first = 0;
    for (Program<T>& program : ledger.programs) {
        program.first = first;
        for (size_t k = 0; k < members.shape(1); ++k) first += program.blocks.emplace_back(store.shared[*member++])->size();
        program.size = first - program.first;
        ledger.teams |= program.first > 0 && program.blocks == ledger.programs[0].blocks;
    }
    // With few teams, cores would stand idle. Small matrices are not worth sharing.
    ledger.teams &= !diagonal && !group && !signs && store.shared.size() >= 6 && points.size() > 64 * members.shape(0);
    parallel_ranges(points.size(), ledger.piece, [&](int64_t begin, int64_t end) {
        for (int64_t v = begin; v < end; ++v) {
            ledger.status[v] = (group && group->data()[v] ? second_group : 0) | (signs && signs->data()[v] < 0 ? negated : 0);
            ledger.mark(v);
        }
    });
}

template <class T>
void retire(Ledger<T>& ledger, Ids which) {
    ledger.require_programs(which);
    if (!ledger.store.caching) return;
    Call call(ledger.threads);
    const auto each_pair = [](const Program<T>& program, auto visit) {
        for (Block<T>* a : program.blocks)
            for (Block<T>* b : program.blocks) visit(a, b);
    };
    if (ledger.users.empty())
        for (const Program<T>& program : ledger.programs) each_pair(program, [&](Block<T>* a, Block<T>* b) { ++ledger.users[{a, b}]; });
    for (size_t k = 0; k < which.size(); ++k)
        each_pair(ledger.programs[which.data()[k]], [&](Block<T>* a, Block<T>* b) {
            if (--ledger.users[{a, b}] == 0) ledger.store.drop(*a, *b);
        });
}

template <class T>
void bind(nb::module_& m, const std::string& bits) {
    nb::class_<Store<T>>(m, ("Store" + bits).c_str())
        .def("__init__", &open_store<T>, nb::keep_alive<1, 2>())
        .def_ro("computed", &Store<T>::computed)
        .def("capacity", &Store<T>::capacity);
    const auto any = nb::arg();
    const auto kept = nb::arg().noconvert();
    const auto maybe = nb::arg().none();
    // A ledger points into its store, and into the arrays from `points` to `gradient`.
    nb::class_<Ledger<T>>(m, ("Ledger" + bits).c_str())
        .def("__init__", &open_ledger<T>, any, any, kept, kept, kept, nb::arg().none().noconvert(), kept, kept, maybe, maybe, any, any, any, any,
             nb::keep_alive<1, 2>(), nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>(), nb::keep_alive<1, 6>(), nb::keep_alive<1, 7>(),
             nb::keep_alive<1, 8>(), nb::keep_alive<1, 9>());
    m.def("retire", &retire<T>);
}

const Bindings bindings([](nb::module_& m) {
    bind<float>(m, "32");
    bind<double>(m, "64");
});

}  // namespace
}  // namespace WM_LEVEL
