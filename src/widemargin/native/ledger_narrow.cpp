// Shrinking: sets aside the variables that are unlikely to move, and later brings their gradient up to date.
#include <cmath>

#include "ledger.hpp"

namespace WM_LEVEL {
namespace {

// Variables with their gradient, in order.
struct Listed {
    std::vector<int64_t> variables;
    std::vector<double> gradient;
};

// Those of `count` positions that pass a test, on all cores.
template <class Test, class Variable>
Listed filter(int64_t count, const double* gradient, Variable variable_at, Test test) {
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
    Listed listed{std::vector<int64_t>(starts.back()), std::vector<double>(starts.back())};
    parallel_for(parts.size(), [&](int64_t p) {
        size_t to = starts[p];
        for (int64_t at : parts[p]) listed.variables[to] = variable_at(at), listed.gradient[to++] = gradient[at];
    });
    return listed;
}

template <class T>
Block<T>* block_of(Ledger<T>& ledger, const std::vector<int64_t>& variables) {
    std::vector<int64_t> points(variables.size());
    for (size_t k = 0; k < points.size(); ++k) points[k] = ledger.points[variables[k]];
    return ledger.store.add(std::move(points));
}

template <class T>
void narrow(Ledger<T>& ledger, Ids which, Ids bound, Ids sample) {
    ledger.require_programs(which, bound, sample), require_indices(bound, INT32_MAX), require_indices(sample, INT32_MAX);
    Call call(ledger.threads);
    std::vector<Listed> active(which.size());
    parallel_for(which.size(), [&](int64_t k) {
        Program<T>& program = ledger.programs[which.data()[k]];
        const int64_t size = program.live_size();
        const double* gradient = ledger.live(program);
        // The bar need not be exact, so some evenly spaced variables set it.
        const int64_t stride = bound.data()[k] / 256 | 1;
        Survey pilot(bound.data()[k] / stride, 1, std::min(1.0, double(sample.data()[k]) / size), program.next_salt());
        for (int64_t at = 0; at < size; at += stride) pilot.offer(ledger.status[program.variable_at(at)], gradient[at], uint32_t(at));
        pilot.trim();
        active[k] = filter(size, gradient, [&](int64_t at) { return program.variable_at(at); },
                           [&](int64_t v, int64_t at) { return pilot.admits(ledger.status[v], gradient[at], uint32_t(at)); });
    });
    for (size_t k = 0; k < which.size(); ++k) {
        auto& levels = ledger.programs[which.data()[k]].levels;
        levels.reserve(levels.size() + 1);
        Block<T>* block = block_of(ledger, active[k].variables);
        levels.push_back({block, std::move(active[k].variables), std::move(active[k].gradient), {}});
    }
}

// Each variable that has moved since a narrowing, in order, with its step.
template <class T>
std::vector<std::pair<int64_t, double>> steps_of(const Ledger<T>& ledger, const Narrowing<T>& level) {
    std::vector<std::pair<int64_t, double>> steps;
    for (const auto& [v, before] : level.before)
        if (ledger.beta[v] != before) steps.emplace_back(v, ledger.beta[v] - before);
    std::sort(steps.begin(), steps.end());
    return steps;
}

// Adds to the gradient of variables that were set aside what they have missed.
template <class T>
void catch_up(Ledger<T>& ledger, const Narrowing<T>& level, Listed& aside) {
    std::vector<Move> moves;
    for (const auto& [v, step] : steps_of(ledger, level)) moves.push_back({ledger.points[v], step});
    Block<T>* block = block_of(ledger, aside.variables);
    ledger.store.apply({{block, aside.gradient.data(), &moves}}, {}, false);
    ledger.store.remove(block);
}

// Whether each live position of a program is in a level that has just been taken off it.
template <class T>
std::vector<char> members(const Program<T>& program, const Narrowing<T>& level) {
    std::vector<char> inside(program.live_size());
    parallel_ranges(level.variables.size(), 1 << 14, [&](int64_t begin, int64_t end) {
        for (int64_t k = begin; k < end; ++k) inside[program.position_of(level.variables[k])] = true;
    });
    return inside;
}

// Undoes the last narrowing. On a shard the active gradient has other shards' moves in it, which are added again.
template <class T>
void widen(Ledger<T>& ledger, Ids which, bool on_shard) {
    ledger.require_programs(which);
    Call call(ledger.threads);
    std::vector<std::vector<Move>> moves(which.size());
    for (size_t k = 0; k < moves.size(); ++k) {
        Program<T>& program = ledger.programs[which.data()[k]];
        if (program.levels.empty()) continue;
        const Narrowing<T> level = std::move(program.levels.back());
        program.levels.pop_back(), ledger.store.remove(level.block);
        if (!program.levels.empty()) program.levels.back().before.insert(level.before.begin(), level.before.end());
        double* gradient = ledger.live(program);
        // Leaving out the active variables means packing the others anew, and sharing no rows with other programs.
        constexpr int64_t rows_for_packing = 64;
        const bool shares = ledger.store.caching && which.size() > 1;
        if (on_shard || shares || int64_t(level.before.size() * level.variables.size()) < rows_for_packing * program.live_size()) {
            for (const auto& [v, step] : steps_of(ledger, level)) {
                moves[k].push_back({ledger.points[v], step});
                gradient[program.position_of(v)] += ledger.diagonal_at(v) * step;
            }
            continue;
        }
        const std::vector<char> inside = members(program, level);
        Listed aside = filter(program.live_size(), gradient, [&](int64_t at) { return program.variable_at(at); },
                              [&](int64_t, int64_t at) { return !inside[at]; });
        catch_up(ledger, level, aside);
        for (size_t at = 0, in = 0, out = 0; at < inside.size(); ++at) gradient[at] = inside[at] ? level.gradient[in++] : aside.gradient[out++];
    }
    apply(ledger, which.data(), moves, {}, false);
}

// With the Gaussian kernel no score changes by more than ‖Δw‖. So a zero coefficient that was farther than that from
// violating still does not. Takes all the others into the program's one level, unless they are too many.
template <class T>
bool recall_one(Ledger<T>& ledger, Program<T>& program, double error) {
    if (program.levels.size() != 1 || ledger.store.tiles.function.gaussian_rate() == 0) return false;
    Narrowing<T>& level = program.levels[0];
    double squared = 0;
    for (const auto& [v, step] : steps_of(ledger, level))
        squared += step * (level.gradient[program.position_of(v)] - ledger.gradient[v]) + std::abs(step) * error;
    const double radius = std::sqrt(squared) + error;
    Extremes ends;
    if (ledger.sums == 0) ends.offer(is_free, 0);
    for (size_t k = 0; k < level.variables.size(); ++k) ends.offer(ledger.status[level.variables[k]], level.gradient[k]);

    std::vector<char> inside(program.size);
    for (int64_t v : level.variables) inside[v - program.first] = true;
    const auto in_doubt = [&](int64_t v, int64_t at) {
        const uint8_t status = ledger.status[v];
        const double descent = descent_of(status, ledger.gradient[v]);
        const auto [low, high] = std::minmax(ends.lowest[group_of(status)], ends.highest[group_of(status)]);
        const bool safe = (!(status & can_rise) || descent + radius < low) && (!(status & can_fall) || descent - radius > high);
        return !inside[at] && !(safe && ledger.beta[v] == 0);
    };
    Listed doubtful = filter(program.size, ledger.gradient + program.first, [&](int64_t at) { return program.first + at; }, in_doubt);
    if (2 * doubtful.variables.size() > program.size - level.variables.size()) return false;
    if (doubtful.variables.empty()) return true;

    catch_up(ledger, level, doubtful);
    Listed all;
    for (size_t a = 0, b = 0; a < level.variables.size() || b < doubtful.variables.size();) {
        const bool old = b == doubtful.variables.size() || (a < level.variables.size() && level.variables[a] < doubtful.variables[b]);
        all.variables.push_back(old ? level.variables[a] : doubtful.variables[b]);
        all.gradient.push_back(old ? level.gradient[a++] : doubtful.gradient[b++]);
    }
    ledger.store.remove(std::exchange(level.block, block_of(ledger, all.variables)));
    level.variables = std::move(all.variables), level.gradient = std::move(all.gradient);
    return true;
}

template <class T>
auto recall(Ledger<T>& ledger, Ids which, In<double> error) {
    ledger.require_programs(which, error);
    std::vector<int64_t> sizes(which.size());
    {
        Call call(ledger.threads);
        for (size_t k = 0; k < sizes.size(); ++k) {
            Program<T>& program = ledger.programs[which.data()[k]];
            if (recall_one(ledger, program, error.data()[k])) sizes[k] = program.live_size();
        }
    }
    return to_numpy(std::move(sizes));
}

const Bindings bindings([](nb::module_& m) {
    m.def("narrow", &narrow<float>).def("narrow", &narrow<double>);
    m.def("widen", &widen<float>).def("widen", &widen<double>);
    m.def("recall", &recall<float>).def("recall", &recall<double>);
});

}  // namespace
}  // namespace WM_LEVEL
