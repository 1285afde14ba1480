// The coefficients and gradients of a batch of programs. engines/base.py says what each method means.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <map>
#include <optional>
#include <string>

#include "working_set.hpp"

namespace WM_LEVEL {
namespace {

template <class T>
class Ledger {
    using Block = typename Store<T>::Block;
    using Move = typename Store<T>::Move;
    using Guests = typename Store<T>::Guests;
    template <class V>
    using Maybe = std::optional<In<V>>;

    // A narrowed program keeps the gradient of its active variables alone, against a block of its own.
    struct Narrowing {
        Block* block;
        std::vector<int64_t> variables;
        std::vector<double> gradient;
        std::unordered_map<int64_t, double> before;  // β at narrowing, of the variables that have moved since
    };
    struct Program {
        int64_t first, size;
        std::vector<Block*> blocks;
        std::optional<Narrowing> narrow;
        uint32_t surveys = 0;
        std::vector<int64_t> newest, previous;  // the steepest variables of the last survey, and of the last move's
        // A solve that saw every variable knows how the scores change, if its answer is what `move` is given.
        std::vector<double> solved, score_changes;
    };

public:
    Ledger(Store<T>& store, In<int64_t> members, In<int64_t> points, In<double> lower, In<double> upper, int sums,
           Maybe<double> diagonal, Maybe<int8_t> group, Maybe<int8_t> signs, Out<double> beta, Out<double> gradient,
           int64_t gram_budget, bool through_weights, int threads)
        : store_(store), points_(points), lower_(lower), upper_(upper), diagonal_(diagonal), beta_(beta),
          gradient_(gradient), status_(points.size()), sums_(sums), gram_budget_(gram_budget),
          through_weights_(through_weights), threads_(threads) {
        Call call(threads_);
        programs_.resize(members.shape(0));
        const int64_t* member = members.data();
        int64_t first = 0;
        for (Program& program : programs_) {
            program.first = first;
            for (size_t k = 0; k < members.shape(1); ++k) first += program.blocks.emplace_back(store.shared.at(*member++))->size();
            program.size = first - program.first;
            shares_points_ |= &program != &programs_[0] && program.blocks == programs_[0].blocks;
        }
        // With few teams, cores would stand idle. Small matrices are not worth sharing.
        shares_points_ &= store.shared.size() >= 6 && int64_t(status_.size()) > 64 * int64_t(programs_.size());
        uniform_ = !diagonal && !group && !signs;
        parallel_ranges(status_.size(), piece, [&](int64_t begin, int64_t end) {
            for (int64_t v = begin; v < end; ++v) {
                status_[v] = (group && group->data()[v] ? second_group : 0) | (signs && signs->data()[v] < 0 ? negated : 0);
                mark(v);
            }
        });
    }

    Ledger(const Ledger&) = delete;
    ~Ledger() {
        for (Program& program : programs_)
            if (program.narrow) store_.remove(program.narrow->block);
    }

    nb::tuple survey(In<int64_t> which, In<int64_t> bound, In<int64_t> free, In<int64_t> sample) {
        const int64_t count = which.size();
        std::vector<int64_t> offsets{0}, variables, free_counts(count);
        std::vector<double> extremes(4 * count), levels(2 * count);
        {
            Call call(threads_);
            std::vector<std::vector<int64_t>> chosen(count);
            over(count, [&](int64_t k) {
                Program& program = programs_[which.data()[k]];
                free_counts[k] = choose(program, bound.data()[k], free.data()[k], chosen[k], &extremes[4 * k], sample.data()[k]);
            });
            for (const auto& positions : chosen) offsets.push_back(offsets.back() + positions.size());
            variables.resize(offsets.back());
            over(count, [&](int64_t k) {
                Program& program = programs_[which.data()[k]];
                double total[2] = {}, free_count[2] = {};
                for (int64_t at = offsets[k]; at < offsets[k + 1]; ++at) {
                    const int64_t position = chosen[k][at - offsets[k]];
                    variables[at] = variable_at(program, position);
                    const uint8_t status = status_[variables[at]];
                    if ((status & is_free) != is_free) continue;
                    total[group_of(status)] += descent_of(status, live(program)[position]), ++free_count[group_of(status)];
                }
                for (int g = 0; g < 2; ++g) levels[2 * k + g] = total[g] / free_count[g];
            });
        }
        return nb::make_tuple(to_numpy(std::move(offsets)), to_numpy(std::move(variables)), to_numpy(std::move(levels)),
                              to_numpy(std::move(extremes)), to_numpy(std::move(free_counts)));
    }

    nb::tuple solve(In<int64_t> which, In<int64_t> offsets, In<int64_t> variables, In<double> tolerance, In<int64_t> most_steps,
                    double seconds) {
        std::vector<double> beta(variables.size());
        std::vector<int64_t> steps(which.size());
        {
            Call call(threads_);
            const auto deadline = Allowance::after(seconds);
            const int64_t* offset = offsets.data();
            for (size_t k = 0; k < beta.size(); ++k) beta[k] = beta_.data()[variables.data()[k]];
            std::vector<int64_t> tasks;
            for (size_t k = 0; k < steps.size(); ++k)
                if (most_steps.data()[k] > 0 && offset[k + 1] > offset[k]) tasks.push_back(k);
            const auto size = [&](int64_t k) { return offset[k + 1] - offset[k]; };
            std::stable_sort(tasks.begin(), tasks.end(), [&](int64_t a, int64_t b) { return size(a) > size(b); });
            // Tasks that span their whole programs, with one matrix, form a team.
            std::vector<std::vector<int64_t>> teams;
            std::map<std::vector<Block*>, size_t> team_of;
            int64_t largest = 0;
            for (int64_t k : tasks) {
                const Program& program = programs_[which.data()[k]];
                const bool whole = spans_whole(program, size(k));
                largest = std::max(largest, padded_size<T>(whole ? program.size : size(k)));
                const size_t team = whole && uniform_ && shares_points_ ? team_of.try_emplace(program.blocks, teams.size()).first->second : teams.size();
                if (team == teams.size()) teams.emplace_back();
                teams[team].push_back(k);
            }
            const int at_once = grams_.prepare(largest * gram_stride(largest) * sizeof(T), gram_budget_);
            parallel_for(teams.size(), [&](int64_t t) {
                Buffer memory = grams_.take();
                std::optional<WorkingSet<T>> set;
                for (int64_t k : teams[t])
                    steps[k] = solve_one(programs_[which.data()[k]], variables.data() + offset[k], size(k),
                                         {tolerance.data()[k], most_steps.data()[k], deadline}, memory.as<T>(), set, &beta[offset[k]]);
                grams_.give(std::move(memory));
            }, at_once);
        }
        return nb::make_tuple(to_numpy(std::move(beta)), to_numpy(std::move(steps)));
    }

    auto move(In<int64_t> which, In<int64_t> offsets, In<int64_t> variables, In<double> beta) {
        const int64_t count = which.size();
        std::vector<double> change(count);
        {
            Call call(threads_);
            std::vector<std::vector<Move>> moves(count);
            std::vector<std::vector<int64_t>> positions(count);
            // A quadratic changes by the step times the mean of the gradients at its ends.
            const auto add_half = [&](int64_t k) {
                const double* gradient = live(programs_[which.data()[k]]);
                for (size_t m = 0; m < moves[k].size(); ++m) change[k] += moves[k][m].weight * gradient[positions[k][m]] / 2;
            };
            over(count, [&](int64_t k) {
                Program& program = programs_[which.data()[k]];
                for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at) {
                    const int64_t v = variables.data()[at];
                    double& value = beta_.data()[v];
                    if (beta.data()[at] == value) continue;
                    moves[k].push_back({points_.data()[v], beta.data()[at] - value});
                    positions[k].push_back(position_of(program, v));
                    if (program.narrow) program.narrow->before.try_emplace(v, value);
                    value = beta.data()[at];
                    mark(v);
                }
                program.previous = program.newest;
                add_half(k);
                for (size_t m = 0; m < moves[k].size() && diagonal_; ++m)
                    live(program)[positions[k][m]] += diagonal_->data()[variable_at(program, positions[k][m])] * moves[k][m].weight;
                const std::vector<double> solved = std::exchange(program.solved, {}), changes = std::exchange(program.score_changes, {});
                if (solved.empty() || !std::equal(solved.begin(), solved.end(), beta.data() + offsets.data()[k], beta.data() + offsets.data()[k + 1])) return;
                for (int64_t at = 0; at < program.size; ++at) gradient_.data()[program.first + at] += changes[at];
                add_half(k);
                moves[k].clear();
            });
            apply(which.data(), moves);
            over(count, add_half);
        }
        return to_numpy(std::move(change));
    }

    auto measure(In<int64_t> which, In<double> linear, In<double> multipliers, In<double> caps) const {
        std::vector<double> totals(5 * which.size());
        {
            Call call(threads_);
            over(which.size(), [&](int64_t k) {
                const Program& program = programs_[which.data()[k]];
                std::vector<std::array<double, 5>> parts(program.size / piece + 1);
                parallel_ranges(program.size, piece, [&](int64_t begin, int64_t end) {
                    parts[begin / piece] = measure_range(program.first + begin, program.first + end, linear.data(),
                                                         multipliers.data() + 2 * k, caps.data()[k]);
                });
                for (const auto& part : parts)
                    for (int m = 0; m < 5; ++m) totals[5 * k + m] += part[m];
            });
        }
        return to_numpy(std::move(totals));
    }

    void gram(int64_t which, In<int64_t> positions, Out<T> out) {
        Call call(threads_);
        const std::vector<Block*> blocks = live_blocks(programs_[which]);
        std::vector<Place> places;
        for (size_t k = 0; k < positions.size(); ++k) places.push_back(place_of(blocks, positions.data()[k]));
        gather_gram(store_, blocks, places, out.data(), out.shape(1));
    }

    void retire(In<int64_t> which) {
        if (!store_.caching) return;
        Call call(threads_);
        if (users_.empty())
            for (const Program& program : programs_) each_pair(program, [&](Block* a, Block* b) { ++users_[{a, b}]; });
        for (size_t k = 0; k < which.size(); ++k)
            each_pair(programs_[which.data()[k]], [&](Block* a, Block* b) {
                if (--users_[{a, b}] == 0) store_.drop(*a, *b);
            });
    }

    void narrow(In<int64_t> which, In<int64_t> bound) {
        Call call(threads_);
        for (size_t k = 0; k < which.size(); ++k) {
            Program& program = programs_[which.data()[k]];
            Narrowing next{};
            std::vector<int64_t> positions, points;
            double extremes[4];
            choose(program, bound.data()[k], program.size, positions, extremes, 0);
            for (int64_t position : positions) {
                next.variables.push_back(variable_at(program, position));
                next.gradient.push_back(live(program)[position]);
                points.push_back(points_.data()[next.variables.back()]);
            }
            if (program.narrow) next.before = std::move(program.narrow->before), store_.remove(program.narrow->block);
            program.narrow.reset();
            next.block = store_.add(std::move(points));
            program.narrow = std::move(next);
        }
    }

    void widen(In<int64_t> which) {
        Call call(threads_);
        std::vector<std::vector<Move>> moves(which.size());
        for (size_t k = 0; k < moves.size(); ++k) {
            Program& program = programs_[which.data()[k]];
            if (!program.narrow) continue;
            std::vector<std::pair<int64_t, double>> before(program.narrow->before.begin(), program.narrow->before.end());
            std::sort(before.begin(), before.end());
            for (const auto& [v, value] : before) {
                const double step = beta_.data()[v] - value;
                if (step != 0) moves[k].push_back({points_.data()[v], step});
                if (diagonal_) gradient_.data()[v] += diagonal_->data()[v] * step;
            }
            store_.remove(program.narrow->block);
            program.narrow.reset();
        }
        apply(which.data(), moves);
    }

    // For a ledger of one shard: adds weight × K[guest, ·] to the live gradients. The store must not be raw.
    void add_guests(In<int64_t> which, In<int64_t> offsets, In<int64_t> rows, In<double> weights, const Points& guests, int64_t first) {
        Call call(threads_);
        std::vector<std::vector<Move>> moves(which.size());
        for (size_t k = 0; k < moves.size(); ++k)
            for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at)
                moves[k].push_back({first + rows.data()[at], weights.data()[at]});
        apply(which.data(), moves, {&guests, first});
    }

    // The gradient of some live variables, which the array does not have while their program is narrowed.
    auto gradient_at(In<int64_t> which, In<int64_t> offsets, In<int64_t> variables) {
        std::vector<double> values(variables.size());
        for (size_t k = 0; k < which.size(); ++k) {
            Program& program = programs_[which.data()[k]];
            for (int64_t at = offsets.data()[k]; at < offsets.data()[k + 1]; ++at)
                values[at] = live(program)[position_of(program, variables.data()[at])];
        }
        return to_numpy(std::move(values));
    }

private:
    static constexpr int64_t most_whole = 4096;
    static constexpr int64_t piece = 1 << 16;  // variables that one task scans

    // Runs a light task for each of `count` programs.
    template <class Task>
    void over(int64_t count, Task task) const {
        parallel_ranges(count, 1 + 2048 * programs_.size() / (status_.size() + 1), [&](int64_t begin, int64_t end) {
            for (int64_t k = begin; k < end; ++k) task(k);
        });
    }

    template <class Visit>
    static void each_pair(const Program& program, Visit visit) {
        for (Block* a : program.blocks)
            for (Block* b : program.blocks) visit(a, b);
    }

    void mark(int64_t v) {
        const bool up = beta_.data()[v] < upper_.data()[v], down = beta_.data()[v] > lower_.data()[v];
        status_[v] = (status_[v] & ~is_free) | (status_[v] & negated ? down * can_rise + up * can_fall : up * can_rise + down * can_fall);
    }

    // A program's live variables have positions 0, 1, …: all of them, or the active ones if it is narrowed.
    double* live(Program& p) const { return p.narrow ? p.narrow->gradient.data() : gradient_.data() + p.first; }
    static std::vector<Block*> live_blocks(const Program& p) { return p.narrow ? std::vector<Block*>{p.narrow->block} : p.blocks; }
    static int64_t variable_at(const Program& p, int64_t position) { return p.narrow ? p.narrow->variables[position] : p.first + position; }
    static int64_t position_of(const Program& p, int64_t v) {
        if (!p.narrow) return v - p.first;
        const auto found = std::lower_bound(p.narrow->variables.begin(), p.narrow->variables.end(), v);
        if (found == p.narrow->variables.end() || *found != v) throw std::logic_error("a variable that was set aside cannot move");
        return found - p.narrow->variables.begin();
    }

    static Place place_of(const std::vector<Block*>& blocks, int64_t position) {
        Place place{0, position};
        while (place.column >= blocks[place.block]->size()) place.column -= blocks[place.block++]->size();
        return place;
    }

    std::array<double, 5> measure_range(int64_t begin, int64_t end, const double* linear, const double* multipliers, double cap) const {
        double objective = 0, norm = 0, gap = 0, span = 0, span_squared = 0;
        for (int64_t v = begin; v < end; ++v) {
            const uint8_t status = status_[v];
            const double beta = beta_.data()[v], gradient = gradient_.data()[v], b = multipliers[group_of(status)];
            const double pull = -gradient - (status & negated ? -b : b);
            const double lower = lower_.data()[v], upper = upper_.data()[v], bound = pull > 0 ? upper : lower;
            if (beta == 0 && bound == 0 && (status & is_free) != is_free) continue;
            const double d = diagonal_ ? diagonal_->data()[v] : 0;
            objective += beta * (gradient - linear[v]) / 2;
            norm += beta * (gradient + linear[v] - d * beta);
            const double step = d > 0 ? std::clamp(pull / d, lower - beta, upper - beta)
                                      : (std::isinf(bound) ? std::copysign(cap, bound) : bound) - beta;
            gap += step * (pull - d * step / 2);
            if ((status & is_free) != is_free) continue;
            const double width = std::isinf(upper - lower) ? std::abs(beta) : upper - lower;
            span += width, span_squared += width * width;
        }
        return {objective, norm, gap, span, span_squared};
    }

    int64_t choose(Program& program, int64_t bound, int64_t free, std::vector<int64_t>& positions, double extremes[4], int64_t sample) const {
        const int64_t size = program.narrow ? program.narrow->variables.size() : program.size;
        const double* gradient = live(program);
        if (!program.narrow && std::min(bound, free) >= size) return take_all(&status_[program.first], gradient, size, positions, extremes);
        std::vector<Survey> surveys(size / piece + 1, Survey(bound, free, std::min(1.0, double(sample) / size), ++program.surveys * 0x85EBCA6Bu >> 7));
        parallel_ranges(size, piece, [&](int64_t begin, int64_t end) {
            Survey& survey = surveys[begin / piece];
            const uint8_t* status = status_.data();
            if (program.narrow)
                for (int64_t at = begin; at < end; ++at) survey.offer(status[program.narrow->variables[at]], gradient[at], uint32_t(at));
            else
                for (int64_t at = begin, first = program.first; at < end; ++at) survey.offer(status[first + at], gradient[at], uint32_t(at));
        });
        for (size_t k = 1; k < surveys.size(); ++k) surveys[0].merge(surveys[k]);
        const int64_t room = surveys[0].make_room();
        int64_t n_free = surveys[0].finish(positions, extremes, size);
        program.newest.clear();
        if (room == 0) return n_free;

        // With part of the free variables left out, each round would undo the last. Keeping half of it prevents that.
        for (int64_t position : positions) program.newest.push_back(variable_at(program, position));
        std::vector<int64_t> kept;
        for (int64_t v : program.previous)
            if ((status_[v] & is_free) == is_free && !std::binary_search(program.newest.begin(), program.newest.end(), v))
                kept.push_back(position_of(program, v));
        const int64_t count = std::min<int64_t>(room, kept.size());
        for (int64_t k = 0; k < count; ++k) positions.push_back(kept[k * kept.size() / count]);
        std::inplace_merge(positions.begin(), positions.end() - count, positions.end());
        return n_free + count;
    }

    bool spans_whole(const Program& program, int64_t size) const {
        return !program.narrow && !through_weights_ && 3 * size >= 2 * program.size && program.size <= most_whole;
    }

    int64_t solve_one(Program& program, const int64_t* ids, int64_t size, Allowance allowance, T* memory,
                      std::optional<WorkingSet<T>>& set, double* beta) {
        // Variables that come along to get their scores are pinned.
        const bool whole = spans_whole(program, size);
        std::vector<Variable> variables(whole ? program.size : size);
        std::vector<int64_t> positions(variables.size());
        int64_t n_free = 0;
        for (int64_t k = 0, next = 0; k < int64_t(variables.size()); ++k) {
            const int64_t v = whole ? program.first + k : ids[k];
            const bool chosen = next < size && ids[next] == v;
            const double value = beta_.data()[v];
            positions[k] = position_of(program, v), next += chosen, n_free += (status_[v] & is_free) == is_free;
            variables[k] = {value, chosen ? lower_.data()[v] : value, chosen ? upper_.data()[v] : value,
                            live(program)[positions[k]], diagonal_ ? diagonal_->data()[v] : 0, status_[v]};
        }
        if (!set) {
            set.emplace(variables, sums_, memory);
            const int64_t count = variables.size();
            if (!store_.caching && (whole || 3 * n_free < count) && count > 2 * strip) {
                std::vector<int64_t> points;
                for (int64_t k : set->order) points.push_back(points_.data()[variable_at(program, positions[k])]);
                set->fill_on_demand(store_.tiles, std::move(points));
            } else {
                const std::vector<Block*> blocks = live_blocks(program);
                std::vector<Place> places;
                for (int64_t k : set->order) places.push_back(place_of(blocks, positions[k]));
                set->fill_all([&](T* K, int64_t stride) { gather_gram(store_, blocks, places, K, stride); });
            }
        }
        const int64_t steps = set->solve(variables, allowance);
        for (int64_t k = 0; k < size; ++k) beta[k] = variables[whole ? ids[k] - program.first : k].beta;
        if (whole) program.solved.assign(beta, beta + size), program.score_changes = set->score_changes(program.size);
        return steps;
    }

    void apply(const int64_t* which, const std::vector<std::vector<Move>>& moves, Guests guests = {}) {
        if (through_weights_) return parallel_for(moves.size(), [&](int64_t k) { apply_linear(programs_[which[k]], moves[k], guests); });
        std::vector<typename Store<T>::Request> requests;
        for (size_t k = 0; k < moves.size(); ++k) {
            double* out = live(programs_[which[k]]);
            for (Block* block : live_blocks(programs_[which[k]])) {
                requests.push_back({block, out, &moves[k]});
                out += block->size();
            }
        }
        store_.apply(requests, guests);
    }

    // With the linear kernel the moves add up to one vector, and the update is one pass over the data, in float64.
    void apply_linear(Program& program, const std::vector<Move>& moves, Guests guests) const {
        if (moves.empty()) return;
        const Points &points = store_.tiles.points, &source = guests.points ? *guests.points : points;
        const double* centre = store_.tiles.centre.empty() ? nullptr : store_.tiles.centre.data();
        std::vector<double> w(points.width), x(centre ? points.width : 0);
        for (const Move& move : moves) {
            if (!centre) {
                source.each(move.point - guests.first, [&](int64_t k, double value) { w[k] += move.weight * value; });
                continue;
            }
            std::fill(x.begin(), x.end(), 0.0);
            source.each(move.point - guests.first, [&](int64_t k, double value) { x[k] = value; });
            for (int64_t k = 0; k < points.width; ++k) w[k] += move.weight * (x[k] - centre[k]);
        }
        double* out = live(program);
        for (const Block* block : live_blocks(program)) {
            parallel_ranges(block->size(), 2048, [&](int64_t begin, int64_t end) {
                for (int64_t c = begin; c < end; ++c) out[c] += dot_with(points, block->points[c], centre, w.data());
            });
            out += block->size();
        }
    }

    Store<T>& store_;
    In<int64_t> points_;
    In<double> lower_, upper_;
    Maybe<double> diagonal_;
    Out<double> beta_, gradient_;
    std::vector<uint8_t> status_;
    std::vector<Program> programs_;
    std::map<std::pair<Block*, Block*>, int64_t> users_;  // unfinished programs that want one block's rows against another
    GramPool grams_;
    int sums_;
    int64_t gram_budget_;
    bool through_weights_;
    int threads_;
    bool uniform_ = false, shares_points_ = false;
};

// One working set whose Gram matrix comes from elsewhere. Changes `beta` in place, and returns the steps.
template <class T>
int64_t solve_given(In<T> gram, Out<double> beta, In<double> gradient, In<double> lower, In<double> upper, In<double> diagonal,
                    In<int8_t> group, In<int8_t> signs, int sums, double tolerance, int64_t most_steps, double seconds) {
    Call call(1);
    const int64_t size = beta.size(), padded = padded_size<T>(size);
    std::vector<Variable> variables;
    for (int64_t k = 0; k < size; ++k)
        variables.push_back({beta.data()[k], lower.data()[k], upper.data()[k], gradient.data()[k], diagonal.data()[k],
                             uint8_t((group.data()[k] ? second_group : 0) | (signs.data()[k] < 0 ? negated : 0))});
    Buffer memory;
    WorkingSet<T> set(variables, sums, memory.resize<T>(padded * gram_stride(padded)));
    set.fill_all([&](T* out, int64_t stride) {
        for (size_t i = 0; i < set.order.size(); ++i)
            for (size_t j = 0; j < set.order.size(); ++j) out[i * stride + j] = gram.data()[set.order[i] * size + set.order[j]];
    });
    const int64_t steps = set.solve(variables, {tolerance, most_steps, Allowance::after(seconds)});
    for (int64_t k = 0; k < size; ++k) beta.data()[k] = variables[k].beta;
    return steps;
}

template <class T>
void bind(nb::module_& m, const std::string& bits) {
    nb::class_<Store<T>>(m, ("Store" + bits).c_str())
        .def("__init__",
             [](Store<T>* self, const Tiles<T>& tiles, In<int64_t> points, In<int64_t> offsets, int64_t bytes, bool caching, bool raw,
                int threads) {
                 Call call(threads);
                 new (self) Store<T>(tiles, bytes, caching, raw);
                 for (size_t b = 0; b + 1 < offsets.size(); ++b)
                     self->shared.push_back(self->add({points.data() + offsets.data()[b], points.data() + offsets.data()[b + 1]}));
             },
             nb::keep_alive<1, 2>())
        .def("capacity", &Store<T>::capacity)
        .def_ro("computed", &Store<T>::computed);
    using Reals = In<double>;
    using Ids = In<int64_t>;
    using Codes = std::optional<In<int8_t>>;
    const auto any = nb::arg();
    nb::class_<Ledger<T>>(m, ("Ledger" + bits).c_str())
        .def(nb::init<Store<T>&, Ids, Ids, Reals, Reals, int, std::optional<Reals>, Codes, Codes, Out<double>, Out<double>, int64_t, bool, int>(),
             any, any, any, any, any, any, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().noconvert(),
             nb::arg().noconvert(), any, any, any, nb::keep_alive<1, 2>())
        .def("survey", &Ledger<T>::survey)
        .def("solve", &Ledger<T>::solve)
        .def("move", &Ledger<T>::move)
        .def("measure", &Ledger<T>::measure)
        .def("add_guests", &Ledger<T>::add_guests)
        .def("gradient_at", &Ledger<T>::gradient_at)
        .def("gram", &Ledger<T>::gram, any, any, nb::arg().noconvert())
        .def("retire", &Ledger<T>::retire)
        .def("narrow", &Ledger<T>::narrow)
        .def("widen", &Ledger<T>::widen);
    m.def(("solve_given" + bits).c_str(), &solve_given<T>);
}

const Bindings bindings([](nb::module_& m) {
    bind<float>(m, "32");
    bind<double>(m, "64");
});

}  // namespace
}  // namespace WM_LEVEL
