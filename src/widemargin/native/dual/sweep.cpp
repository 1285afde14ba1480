// A sweep: one pass over a QP's points in random order, a batch at a time.
//
// On noisy data most coefficients end at their bound. The steepest violators lie close together, so a working set of
// those swings the model, and the next swings it back. A random batch's violators instead settle at once, against the
// free variables, which are carried from batch to batch.
//
// The free variables move in every batch, so the gradient is not kept up to date. A batch learns the net change so far
// when its turn comes, and the rest at the end. A sweep thus costs about one kernel row for each variable that changes.
// The inner solver can use few cores, so meanwhile the others tell the next batch of the changes that it cannot alter.
//
// Under a squared loss nearly every support vector is free, and they are too many to carry. But there a random batch can
// fit the smooth part of the error alone, and what is left is well conditioned. So each sweep cuts the error by a
// constant factor.
#include <random>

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
// It is solved to the same fraction of its violation as the sweep's tolerance is of the whole's, within these limits.
constexpr double least_lone_fraction = 0.03, most_lone_fraction = 0.3;
// Its diagonal is lowered by this multiple of that fraction. The objective falls as long as their product is under a half.
constexpr double relaxation_per_fraction = 1.3;
// Of a larger diagonal, only this many typical kernel values count.
constexpr double most_relaxation_in_values = 3;
constexpr int task_columns = 128;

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
          carried_(variables.size()) {
        shuffle_points(seed);
        scores_.resize(order_.size());
        net_.resize(order_.size());
        last_batch_.resize(order_.size());
        for (size_t k = 0; k < variables.size(); ++k) {
            start_.push_back(variables[k].beta);
            if ((variables[k].status & is_free) == is_free) add_to_set(int32_t(k), variables[k].gradient);
        }
        const Extremes ends = extremes_of(variables, sums);
        lone_fraction_ = std::clamp(allowance.tolerance / ends.violation(), least_lone_fraction, most_lone_fraction);
        note_multipliers(ends);
        drop_if_too_many();
    }

    int64_t run(std::vector<double>& score_changes) {
        int64_t steps = 0;
        const int64_t count = order_.size();
        std::vector<int64_t> unsettled;
        for (int64_t begin = 0, end = batch_end(0, violators_share(), set_.size()); begin < count;) {
            const size_t carried = set_.size();
            if (steps >= allowance_.steps || !add_net_change(unsettled, begin, end)) return steps;
            add_violators(begin, end);
            const int64_t next_end = batch_end(end, double(set_.size() - carried + 1) / (end - begin), carried);
            batches_.push_back({begin, end, {}});
            unsettled = positions_of_set();
            parallel_for(end < count ? 2 : 1, [&](int64_t task) {
                if (task == 0) steps += solve(allowance_.steps - steps, carried < fewest_free_for_blocks);
                else add_net_change(settled_positions(), end, next_end);
            });
            begin = std::exchange(end, next_end);
        }
        // Each batch has yet to learn its own moves and the later ones.
        std::fill(net_.begin(), net_.end(), 0.0);
        for (auto batch = batches_.rbegin(); batch != batches_.rend(); ++batch) {
            for (const auto& [position, step] : batch->moves) net_[position] += step;
            if (!add_net_change(visited_, batch->begin, batch->end)) return steps;
        }
        for (int64_t position : position_of_) score_changes.push_back(scores_[position]);
        return steps;
    }

private:
    struct Batch {
        int64_t begin, end;  // in the order of the points
        std::vector<std::pair<int64_t, double>> moves;
    };

    // Variables on one point, as regression has, share a position in the order, and so their kernel values.
    void shuffle_points(uint32_t seed) {
        std::vector<int64_t> position(tiles_.points.count, -1);
        for (int64_t point : points_)
            if (std::exchange(position[point], 0) < 0) order_.push_back(point);
        // By hand, since std::shuffle differs between libraries.
        std::mt19937_64 random(seed);
        for (size_t k = order_.size(); k > 1; --k) std::swap(order_[k - 1], order_[random() % k]);
        for (size_t k = 0; k < order_.size(); ++k) position[order_[k]] = k;
        first_variable_.assign(order_.size(), -1);
        for (int64_t point : points_) {
            next_variable_.push_back(std::exchange(first_variable_[position[point]], int32_t(position_of_.size())));
            position_of_.push_back(position[point]);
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
            const size_t earlier = std::exchange(last_batch_[position], batches_.size());
            if (earlier == 0) visited_.push_back(position);
            if (earlier < batches_.size()) positions.push_back(position);
        }
        return positions;
    }

    std::vector<int64_t> settled_positions() const {
        std::vector<int64_t> positions;
        for (int64_t position : visited_)
            if (last_batch_[position] < batches_.size()) positions.push_back(position);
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

    // Solves the working set, and keeps only its free variables.
    int64_t solve(int64_t most_steps, bool few_carried) {
        if (set_.empty()) return 0;
        std::vector<int64_t> points;
        for (const Variable& v : set_) points.push_back(points_[v.place]);
        if (!carries_) over_relax(points);
        const double violation = extremes_of(set_, sums_).violation();
        const double aim = carries_ ? std::max(allowance_.tolerance, batch_fraction * violation) : lone_fraction_ * violation;
        const Allowance allowance{aim, most_steps, allowance_.deadline};
        const bool small = few_carried && set_.size() <= 2 * lone_violators && ComputedSet::fits(tiles_, set_.size(), memory_);
        const int64_t steps =
            small ? solve_with_gram(points, allowance) : descend_by_blocks(tiles_, set_, points, sums_, allowance);
        const Extremes ends = extremes_of(set_, sums_);
        for (const Variable& solved : set_) {
            Variable& v = variables_[solved.place];
            if (const double step = solved.beta - v.beta) {
                batches_.back().moves.emplace_back(position_of_[solved.place], step);
                net_[position_of_[solved.place]] += step;
            }
            v.beta = solved.beta;
            v.status = solved.status;
            carried_[solved.place] = (v.status & is_free) == is_free;
        }
        set_.erase(std::remove_if(set_.begin(), set_.end(), [&](const Variable& v) { return !carried_[v.place]; }), set_.end());
        note_multipliers(ends);
        drop_if_too_many();
        return steps;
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
        const double share = relaxation_per_fraction * lone_fraction_;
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

    // Adds K × net, over these positions, to the scores of a batch. Returns false if time ran out.
    bool add_net_change(const std::vector<int64_t>& positions, int64_t begin, int64_t end) {
        std::vector<int64_t> points;
        std::vector<double> weights;
        for (int64_t position : positions)
            if (net_[position] != 0) {
                points.push_back(order_[position]);
                weights.push_back(net_[position]);
            }
        const int64_t count = points.size(), at_once = tiles_.rows_at_once();
        for (int64_t first = 0; first < count; first += at_once) {
            const KernelSum<float> change(tiles_, &points[first], &weights[first], std::min(at_once, count - first));
            parallel_ranges(end - begin, std::max(task_columns, tiles_.layout->tile_columns), [&](int64_t from, int64_t to) {
                if (allowance_.late()) return;
                Pack<float>& columns = scratch<Pack<float>>();
                tiles_.pack_columns(tiles_.points, order_.data(), begin + from, int(to - from), columns);
                change.add_to(columns, &scores_[begin + from]);
            });
        }
        // With no time at all, the first batch still gives a model.
        return batches_.empty() || !allowance_.late();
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
    double multipliers_[2] = {};
};

}  // namespace

int64_t sweep(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
              Allowance allowance, int64_t memory, uint32_t seed, std::vector<double>& score_changes) {
    return Sweep(tiles, variables, points, sums, allowance, memory, seed).run(score_changes);
}

}  // namespace WM_LEVEL
