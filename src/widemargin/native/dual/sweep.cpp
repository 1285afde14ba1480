// A sweep: one pass over a QP's points in random order, a batch at a time.
//
// On noisy data most coefficients end at their bound. The steepest violators lie close together, so a working set of
// those swings the model, and the next swings it back. A random batch's violators instead settle at once, against the
// free variables, which are carried from batch to batch.
//
// The free variables move in every batch, so the gradient is not kept up to date. A batch learns the net change so far
// when its turn comes, and the rest at the end. A sweep thus costs about one kernel row for each variable that changes.
// Most changes are *final*: their variable is in one working set only, so its row is packed once for all the batches.
// The inner solver can use few cores, so meanwhile the others tell batches of the changes that it cannot alter.
//
// Under a squared loss nearly every support vector is free, and they are too many to carry. But there a random batch can
// fit the smooth part of the error alone, and what is left is well conditioned. So each sweep cuts the error by a
// constant factor.
#include "dual/blocks.hpp"
#include "tiles/kernel_sum.hpp"

namespace WM_LEVEL {
namespace {

// A batch is sized to bring this many violators, or as many as there are free variables.
constexpr int64_t least_violators = 2048;
// Its working set is solved to this fraction of its violation. More is undone by the next batch.
constexpr double batch_fraction = 0.3;
// With fewer free variables than this, half as many violators settle as well, and sooner with their Gram matrix.
constexpr size_t fewest_free_for_blocks = 512;
// A batch that stands alone has this many violators.
constexpr int64_t lone_violators = 2500;
// It is solved to the same fraction of its violation as the sweep's tolerance is of the whole's, but no further than this.
constexpr double least_lone_fraction = 0.03;
// Its diagonal is lowered by this multiple of that fraction, up to a limit. The objective falls as long as that is under a half.
constexpr double relaxation_per_fraction = 1.3, most_relaxation = 0.39;
// Of a larger diagonal, only this many typical kernel values count.
constexpr double most_relaxation_in_values = 3;
// A batch's points are packed anew whenever it learns of moves, so after its turn it waits for this many.
constexpr int64_t fewest_moves_to_learn = 1500;
// Wider tasks have less overhead, and narrower ones let a small batch use several cores.
constexpr int64_t narrowest_task = 128, widest_task = 256, tasks_a_batch = 8;

class Sweep {
public:
    Sweep(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
          Allowance allowance, int64_t memory, uint32_t seed)
        : tiles_(tiles),
          variables_(variables),
          points_(points),
          sums_(sums),
          allowance_(allowance),
          memory_(memory),
          carried_(variables.size()),
          start_(variables.size()),
          position_of_(variables.size()),
          next_variable_(variables.size()) {
        shuffle_points(seed);
        scores_.resize(order_.size());
        net_.resize(order_.size());
        last_batch_.resize(order_.size());
        for (size_t k = 0; k < variables.size(); ++k) {
            start_[k] = variables[k].beta;
            if ((variables[k].status & is_free) == is_free) add_to_set(int32_t(k), variables[k].gradient);
        }
        const Extremes ends = extremes_of(variables, sums);
        lone_fraction_ = std::max(least_lone_fraction, allowance.tolerance / ends.violation());
        note_multipliers(ends);
        drop_if_too_many();
    }

    int64_t run(std::vector<double>& score_changes) {
        int64_t steps = 0;
        const int64_t count = order_.size();
        std::vector<int64_t> unsettled;
        batches_.push_back({0, batch_end(0, violators_share(), set_.size())});
        for (bool last = false; !last; ++solved_) {
            const size_t carried = set_.size();
            if (steps >= allowance_.steps || !learn(batches_[solved_], unsettled)) return steps;
            const int64_t begin = batches_[solved_].begin, end = batches_[solved_].end;
            add_violators(begin, end);
            unsettled = positions_of_set();
            last = end == count;
            if (!last) batches_.push_back({end, batch_end(end, double(set_.size() - carried + 1) / (end - begin), carried)});
            // The first task solves, the second teaches the next batch, and the others teach the earlier ones.
            const int64_t final_moves = final_moves_;
            parallel_for(solved_ + (last && solved_ == 0 ? 1 : 2), [&](int64_t task) {
                if (task == 0) steps += solve(allowance_.steps - steps, carried);
                else if (task == 1 && !last) learn(batches_.back(), settled_positions());
                else if (task > 1 && final_moves - batches_[task - 2].known_moves >= fewest_moves_to_learn)
                    learn(batches_[task - 2], {});
            });
        }
        // Each batch has yet to learn its own moves and the later ones.
        std::fill(net_.begin(), net_.end(), 0.0);
        for (auto batch = batches_.rbegin(); batch != batches_.rend(); ++batch) {
            for (const auto& [position, step] : batch->moves) net_[position] += step;
            if (!learn(*batch, visited_)) return steps;
        }
        score_changes.resize(position_of_.size());
        for (size_t k = 0; k < position_of_.size(); ++k) score_changes[k] = scores_[position_of_[k]];
        return steps;
    }

private:
    struct Batch {
        int64_t begin, end;                               // in the order of the points
        std::vector<std::pair<int64_t, double>> moves{};  // but for the final ones, by position
        KernelSum<float> final_change{};
        int64_t final_moves = 0;
        // It has learnt the final changes of so many batches, which had so many moves.
        size_t known = 0;
        int64_t known_moves = 0;
    };

    // Variables on one point, as regression has, share a position in the order, and so their kernel values.
    void shuffle_points(uint32_t seed) {
        std::vector<int64_t> position(tiles_.points.count, -1);
        order_.reserve(points_.size());
        for (int64_t point : points_)
            if (std::exchange(position[point], 0) < 0) order_.push_back(point);
        // By hand, since std::shuffle differs between libraries.
        uint64_t random = seed;
        for (size_t k = order_.size(); k > 1; --k) {
            random = random * 6364136223846793005u + 1442695040888963407u;  // Knuth's linear congruential generator
            std::swap(order_[k - 1], order_[(random >> 32) * k >> 32]);
        }
        for (size_t k = 0; k < order_.size(); ++k) position[order_[k]] = k;
        first_variable_.assign(order_.size(), -1);
        for (size_t k = 0; k < points_.size(); ++k) {
            position_of_[k] = position[points_[k]];
            next_variable_[k] = std::exchange(first_variable_[position_of_[k]], int32_t(k));
        }
    }

    // Of the batch from `begin` on, if there are so many violators for each point, and so many variables are carried.
    int64_t batch_end(int64_t begin, double rate, size_t carried) const {
        const int64_t left = order_.size() - begin;
        const int64_t with_carried =
            carried < fewest_free_for_blocks ? least_violators / 2 : std::max<int64_t>(least_violators, carried);
        const double wanted = double(carries_ ? with_carried : lone_violators);
        return begin + left / std::max<int64_t>(std::llround(left * rate / wanted), 1);
    }

    // Each comes once, and is noted as visited by the last batch.
    std::vector<int64_t> positions_of_set() {
        std::vector<int64_t> positions;
        for (const Variable& v : set_) {
            const int64_t position = position_of_[v.place];
            const size_t earlier = std::exchange(last_batch_[position], solved_ + 1);
            if (earlier == 0) visited_.push_back(position);
            if (earlier <= solved_) positions.push_back(position);
        }
        return positions;
    }

    std::vector<int64_t> settled_positions() const {
        std::vector<int64_t> positions;
        for (int64_t position : visited_)
            if (last_batch_[position] <= solved_) positions.push_back(position);
        return positions;
    }

    // The mean descent of each sum's free variables, or else the middle of its violation.
    void note_multipliers(const Extremes& ends) {
        double total[2] = {}, count[2] = {};
        for (const Variable& v : set_) {
            total[group_of(v.status)] += descent_of(v.status, v.gradient);
            ++count[group_of(v.status)];
        }
        for (int g = 0; g < 2; ++g) multipliers_[g] = sums_ == 0 ? 0 : count[g] ? total[g] / count[g] : ends.middle(g);
    }

    bool violates(uint8_t status, double gradient) const {
        const double pull = descent_of(status, gradient) - multipliers_[group_of(status)];
        return status & (pull > 0 ? can_rise : can_fall);
    }

    double violators_share() const {
        int64_t violators = 0;
        for (size_t k = 0; k < variables_.size(); ++k)
            violators += !carried_[k] && violates(variables_[k].status, variables_[k].gradient);
        return double(violators) / order_.size();
    }

    void add_to_set(int32_t k, double gradient) {
        Variable& v = set_.emplace_back(variables_[k]);
        v.gradient = gradient;
        v.place = k;
        carried_[k] = true;
    }

    void add_violators(int64_t begin, int64_t end) {
        for (int64_t position = begin; position < end; ++position)
            for (int32_t k = first_variable_[position]; k >= 0; k = next_variable_[k]) {
                const Variable& v = variables_[k];
                const double gradient = v.gradient + scores_[position] + v.diagonal * (v.beta - start_[k]);
                if (!carried_[k] && violates(v.status, gradient)) add_to_set(k, gradient);
            }
    }

    // Solves the working set, whose first variables were `carried`, and keeps only its free variables.
    int64_t solve(int64_t most_steps, size_t carried) {
        if (set_.empty()) return 0;
        std::vector<int64_t> points;
        for (const Variable& v : set_) points.push_back(points_[v.place]);
        if (!carries_) over_relax(points);
        const double violation = extremes_of(set_, sums_).violation();
        const double aim = carries_ ? std::max(allowance_.tolerance, batch_fraction * violation) : lone_fraction_ * violation;
        const Allowance allowance{aim, most_steps, allowance_.deadline};
        const bool small = carried < fewest_free_for_blocks && set_.size() <= 2 * lone_violators &&
                           ComputedSet::fits(tiles_, set_.size(), memory_);
        const int64_t steps =
            small ? solve_with_gram(points, allowance) : descend_by_blocks(tiles_, set_, points, sums_, allowance, false);
        const Extremes ends = extremes_of(set_, sums_);
        take_moves(carried);
        set_.erase(std::remove_if(set_.begin(), set_.end(), [&](const Variable& v) { return !carried_[v.place]; }), set_.end());
        note_multipliers(ends);
        drop_if_too_many();
        return steps;
    }

    // Gives the variables their values from the working set, and notes the moves in its batch.
    void take_moves(size_t carried) {
        Batch& batch = batches_[solved_];
        std::vector<int64_t> points;
        std::vector<double> weights;
        const bool has_room = final_moves_ + int64_t(set_.size()) <= tiles_.rows_at_once();
        for (size_t k = 0; k < set_.size(); ++k) {
            const Variable& solved = set_[k];
            Variable& v = variables_[solved.place];
            const double step = solved.beta - std::exchange(v.beta, solved.beta);
            v.status = solved.status;
            carried_[solved.place] = carries_ && (v.status & is_free) == is_free;
            if (step == 0) continue;
            if (has_room && k >= carried && !carried_[solved.place]) {
                points.push_back(points_[solved.place]);
                weights.push_back(step);
            } else {
                batch.moves.emplace_back(position_of_[solved.place], step);
                net_[position_of_[solved.place]] += step;
            }
        }
        batch.final_change = KernelSum<float>(tiles_, points.data(), weights.data(), points.size());
        final_moves_ += batch.final_moves = points.size();
    }

    // A lone batch takes too short steps: it stops early, and does not know that its neighbours in other batches will make way.
    // A lower diagonal lengthens them. Distant points make no way, so the typical kernel value limits that.
    void over_relax(const std::vector<int64_t>& points) {
        constexpr int sample = 16;
        alignas(64) float gram[sample * strip];
        const int count = int(std::min<size_t>(sample, points.size()));
        tiles_.gram(points.data(), count, gram, strip);
        double typical = 0;
        for (int i = 1; i < count; ++i)
            for (int j = 0; j < i; ++j) typical += std::abs(gram[i * strip + j]) / (count * (count - 1) / 2);
        const double share = std::min(relaxation_per_fraction * lone_fraction_, most_relaxation);
        for (Variable& v : set_) v.diagonal -= share * std::min(v.diagonal, most_relaxation_in_values * typical);
    }

    void drop_if_too_many() {
        carries_ &= int64_t(set_.size()) < lone_violators || !(set_[0].diagonal > 0);
        if (carries_) return;
        for (const Variable& v : set_) carried_[v.place] = false;
        set_.clear();
    }

    // As `descend_by_blocks`, but a batch that stands alone has no more use for its gradient.
    int64_t solve_with_gram(const std::vector<int64_t>& points, Allowance allowance) {
        ComputedSet set(tiles_, set_, points, sums_, gram_);
        const int64_t steps = set.solve(set_, allowance);
        const std::vector<double> changes = carries_ ? set.score_changes(set_.size()) : std::vector<double>();
        for (size_t k = 0; k < set_.size(); ++k) {
            Variable& v = set_[k];
            if (carries_) v.gradient += changes[k] + v.diagonal * (v.beta - variables_[v.place].beta);
            v.status = marked(v.status, v.beta, v.lower, v.upper);
        }
        return steps;
    }

    // Adds to a batch's scores the final changes that it lacks, and K × net over these positions. Returns false if time ran out.
    bool learn(Batch& batch, const std::vector<int64_t>& positions) {
        std::vector<int64_t> points;
        std::vector<double> weights;
        for (int64_t position : positions)
            if (net_[position] != 0) {
                points.push_back(order_[position]);
                weights.push_back(net_[position]);
            }
        const int64_t count = points.size(), at_once = tiles_.rows_at_once(), size = batch.end - batch.begin;
        const int64_t width = std::clamp(size / tasks_a_batch / strip * strip, narrowest_task, widest_task);
        for (int64_t first = 0; first < count || batch.known < solved_; first += at_once) {
            const KernelSum<float> change(tiles_, points.data() + first, weights.data() + first,
                                          std::min(at_once, count - first));
            parallel_ranges(size, std::max<int64_t>(width, tiles_.layout->tile_columns), [&](int64_t from, int64_t to) {
                if (allowance_.late()) return;
                Pack<float>& columns = scratch<Pack<float>>();
                tiles_.pack_columns(tiles_.points, order_.data(), batch.begin + from, int(to - from), columns);
                change.add_to(columns, &scores_[batch.begin + from]);
                for (size_t b = batch.known; b < solved_; ++b)
                    batches_[b].final_change.add_to(columns, &scores_[batch.begin + from]);
            });
            for (; batch.known < solved_; ++batch.known) batch.known_moves += batches_[batch.known].final_moves;
        }
        // With no time at all, the first batch still gives a model.
        return solved_ == 0 || !allowance_.late();
    }

    const Tiles<float>& tiles_;
    std::vector<Variable>& variables_;  // their gradients stay as they were at the start
    const std::vector<int64_t>& points_;
    const int sums_;
    const Allowance allowance_;
    const int64_t memory_;
    bool carries_ = true;  // whether free variables go on to the next batch
    double lone_fraction_;
    Buffer gram_;
    std::vector<char> carried_;  // whether each variable is in the working set
    std::vector<double> start_;
    std::vector<int64_t> order_, position_of_;
    std::vector<int32_t> first_variable_, next_variable_;  // a linked list of each position's variables
    std::vector<int64_t> visited_;                         // the positions that have been in a working set
    std::vector<size_t> last_batch_;                       // by position: the last that had it there, counting from 1
    std::vector<double> scores_, net_;  // by position: the changes of score that it has learnt, and its change of β
    std::vector<Variable> set_;
    std::vector<Batch> batches_;
    size_t solved_ = 0;        // of those batches
    int64_t final_moves_ = 0;  // that they made
    double multipliers_[2] = {};
};

}  // namespace

int64_t sweep(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
              Allowance allowance, int64_t memory, uint32_t seed, std::vector<double>& score_changes) {
    return Sweep(tiles, variables, points, sums, allowance, memory, seed).run(score_changes);
}

}  // namespace WM_LEVEL
