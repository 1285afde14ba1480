// Changes a ledger's coefficients, and keeps its gradient up with them.
#include "ledger.hpp"

namespace WM_LEVEL {
namespace {

// With the linear kernel the moves add up to one vector, and the update is one pass over the data, in float64.
template <class T>
void apply_linear(Ledger<T>& ledger, Program<T>& program, const std::vector<Move>& moves, Guests guests) {
    if (moves.empty()) return;
    const Tiles<T>& tiles = ledger.store.tiles;
    const Points &points = tiles.points, &source = guests.points ? *guests.points : points;
    const double* centre = tiles.centre.empty() ? nullptr : tiles.centre.data();
    std::vector<double> w(points.width), x(centre ? points.width : 0);
    for (const Move& move : moves) {
        if ((&move - moves.data()) % 256 == 255) poll();
        if (!centre) {
            source.each(move.point - guests.first, [&](int64_t k, double value) { w[k] += move.weight * value; });
            continue;
        }
        std::fill(x.begin(), x.end(), 0.0);
        source.each(move.point - guests.first, [&](int64_t k, double value) { x[k] = value; });
        for (int64_t k = 0; k < points.width; ++k) w[k] += move.weight * (x[k] - centre[k]);
    }
    double* out = ledger.live(program);
    for (const Block<T>* block : program.live_blocks()) {
        parallel_ranges(block->size(), points.stored() / 4096 > points.count ? 64 : 2048, [&](int64_t begin, int64_t end) {
            for (int64_t c = begin; c < end; ++c) out[c] += dot_with(points, block->points[c], centre, w.data());
        });
        out += block->size();
    }
}

template <class T>
auto move(Ledger<T>& ledger, Ids which, Ids offsets, Ids variables, In<double> beta) {
    ledger.require_sets(which, offsets, variables), require_size(variables.size(), beta);
    const int64_t count = which.size();
    std::vector<double> change(count);
    {
        Call call(ledger.threads);
        std::vector<std::vector<Move>> moves(count);
        std::vector<std::vector<int64_t>> positions(count);
        // A quadratic changes by the step times the mean of the gradients at its ends.
        const auto add_half = [&](int64_t k) {
            const double* gradient = ledger.live(ledger.programs[which.data()[k]]);
            for (size_t m = 0; m < moves[k].size(); ++m) change[k] += moves[k][m].weight * gradient[positions[k][m]] / 2;
        };
        ledger.over(count, [&](int64_t k) {
            Program<T>& program = ledger.programs[which.data()[k]];
            const int64_t begin = offsets.data()[k], end = offsets.data()[k + 1];
            moves[k].reserve(end - begin), positions[k].reserve(end - begin);
            for (int64_t at = begin; at < end; ++at) {
                const int64_t v = variables.data()[at];
                double& value = ledger.beta[v];
                if (beta.data()[at] == value) continue;
                moves[k].push_back({ledger.points[v], beta.data()[at] - value});
                positions[k].push_back(program.position_of(v));
                if (program.narrowed()) program.levels.back().before.try_emplace(v, value);
                value = beta.data()[at];
                ledger.mark(v);
            }
            add_half(k);
            double* gradient = ledger.live(program);
            for (size_t m = 0; m < moves[k].size() && ledger.diagonal; ++m)
                gradient[positions[k][m]] += ledger.diagonal[program.variable_at(positions[k][m])] * moves[k][m].weight;
            const std::vector<double> solved = std::exchange(program.solved, {}), changes = std::exchange(program.score_changes, {});
            if (solved.empty() || !std::equal(solved.begin(), solved.end(), beta.data() + begin, beta.data() + end)) return;
            for (int64_t at = 0; at < program.size; ++at) gradient[at] += changes[at];
            add_half(k);
            moves[k] = std::vector<Move>(), positions[k] = std::vector<int64_t>();
        });
        apply(ledger, which.data(), moves, {}, true);
        ledger.over(count, add_half);
    }
    return to_numpy(std::move(change));
}

// For a ledger of one shard: adds weight × K[guest, ·] to the live gradients.
template <class T>
void add_guests(Ledger<T>& ledger, Ids which, Ids offsets, Ids rows, In<double> weights, const Points& guests, int64_t first, bool keep) {
    const Points& own = ledger.store.tiles.points;
    guests.check(own.width), ledger.require_programs(which);
    require_offsets(offsets, which.size(), rows.size()), require_indices(rows, guests.count), require_size(rows.size(), weights);
    require(!ledger.store.raw && own.count <= first && first <= INT64_MAX - guests.count, "Guests need numbers of their own, and a store of kernel values.");
    Call call(ledger.threads);
    std::vector<std::vector<Move>> moves(which.size());
    for (size_t k = 0; k < moves.size(); ++k)
        for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at)
            moves[k].push_back({first + rows.data()[at], weights.data()[at]});
    apply(ledger, which.data(), moves, {&guests, first}, keep);
}

const Bindings bindings([](nb::module_& m) {
    m.def("move", &move<float>).def("move", &move<double>);
    m.def("add_guests", &add_guests<float>).def("add_guests", &add_guests<double>);
});

}  // namespace

template <class T>
void apply(Ledger<T>& ledger, const int64_t* which, const std::vector<std::vector<Move>>& moves, Guests guests, bool keep) {
    if (ledger.through_weights)
        return parallel_for(moves.size(), [&](int64_t k) { apply_linear(ledger, ledger.programs[which[k]], moves[k], guests); });
    std::vector<typename Store<T>::Request> requests;
    for (size_t k = 0; k < moves.size(); ++k) {
        double* out = ledger.live(ledger.programs[which[k]]);
        for (Block<T>* block : ledger.programs[which[k]].live_blocks()) {
            requests.push_back({block, out, &moves[k]});
            out += block->size();
        }
    }
    ledger.store.apply(requests, guests, keep);
}

template void apply(Ledger<float>&, const int64_t*, const std::vector<std::vector<Move>>&, Guests, bool);
template void apply(Ledger<double>&, const int64_t*, const std::vector<std::vector<Move>>&, Guests, bool);

}  // namespace WM_LEVEL
