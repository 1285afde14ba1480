// A sweep: one pass over a QP's points in random order, a batch at a time.
//
// On noisy data most coefficients end at their bound. The steepest violators lie close together, so a working set of
// those swings the model, and the next swings it back. A random batch's violators instead settle at once, against the
// free variables, which are carried from batch to batch.
//
// The free variables move in every batch, so the gradient is not kept up to date. A batch learns the net change so far
// when its turn comes, and the rest at the end. A sweep thus costs about one kernel row for each variable that changes.
//
// Under a squared loss nearly every support vector is free, and they are too many to carry. But there a random batch can
// fit the smooth part of the error alone, and what is left is well conditioned. So each sweep cuts the error to a third.
#include <numeric>
#include <random>

#include "dual/blocks.hpp"
#include "tiles/kernel_sum.hpp"

namespace WM_LEVEL {
namespace {

// A batch is sized to bring this many violators, or as many as there are free variables.
constexpr int64_t least_violators = 2048;
// Its working set is solved to this fraction of its violation. More is undone by the next batch.
constexpr double batch_fraction = 0.2;
// With fewer free variables than this, half as many violators settle as well, and sooner with their Gram matrix.
constexpr size_t fewest_free_for_blocks = 512;
// A batch that stands alone has this many violators, and is solved further, since the next undoes little of it.
constexpr int64_t lone_violators = 2500;
constexpr double lone_fraction = 0.03;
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
        for (size_t k = 0; k < variables.size(); ++k) {
            start_.push_back(variables[k].beta);
            if ((variables[k].status & is_free) == is_free) add_to_set(int32_t(k), variables[k].gradient);
        }
        note_multipliers(extremes_of(variables, sums));
        drop_if_too_many();
    }

    int64_t run(std::vector<double>& score_changes) {
        int64_t steps = 0;
        const int64_t count = order_.size();
        double rate = violators_share();
        for (int64_t begin = 0, end; begin < count; begin = end) {
            const bool few = set_.size() < fewest_free_for_blocks;
            const int64_t with_carried = few ? least_violators / 2 : std::max<int64_t>(least_violators, set_.size());
            const double wanted = double(carries_ ? with_carried : lone_violators);
            const int64_t batches = std::max<int64_t>(std::llround((count - begin) * rate / wanted), 1);
            end = begin + (count - begin) / batches;
            if (steps >= allowance_.steps || !add_net_change(begin, end)) return steps;
            rate = double(add_violators(begin, end) + 1) / (end - begin);
            batches_.push_back({begin, end, {}});
            steps += solve(allowance_.steps - steps, few);
        }
        // Each batch has yet to learn its own moves and the later ones.
        std::fill(net_.begin(), net_.end(), 0.0);
        for (auto batch = batches_.rbegin(); batch != batches_.rend(); ++batch) {
            for (const auto& [position, step] : batch->moves) net_[position] += step;
            if (!add_net_change(batch->begin, batch->end)) return steps;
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
        for (int64_t point : points_) position_of_.push_back(position[point]);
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

    int64_t add_violators(int64_t begin, int64_t end) {
        const size_t before = set_.size();
        for (int32_t k = 0; k < int32_t(variables_.size()); ++k) {
            if (uint64_t(position_of_[k] - begin) >= uint64_t(end - begin) || carried_[k]) continue;
            const Variable& v = variables_[k];
            const double gradient = v.gradient + scores_[position_of_[k]] + v.diagonal * (v.beta - start_[k]);
            if (violates(v.status, gradient)) add_to_set(k, gradient);
        }
        return set_.size() - before;
    }

    // Solves the working set, and keeps only its free variables.
    int64_t solve(int64_t most_steps, bool few_carried) {
        if (set_.empty()) return 0;
        std::vector<int64_t> points;
        for (const Variable& v : set_) points.push_back(points_[v.place]);
        const double aim = (carries_ ? batch_fraction : lone_fraction) * extremes_of(set_, sums_).violation();
        const Allowance allowance{std::max(allowance_.tolerance, aim), most_steps, allowance_.deadline};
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

    void drop_if_too_many() {
        carries_ &= int64_t(set_.size()) < lone_violators || !(set_[0].diagonal > 0);
        if (carries_) return;
        for (const Variable& v : set_) carried_[v.place] = false;
        set_.clear();
    }

    // As `descend_by_blocks`.
    int64_t solve_with_gram(const std::vector<int64_t>& points, Allowance allowance) {
        ComputedSet set(tiles_, set_, points, sums_, gram_);
        const int64_t steps = set.solve(set_, allowance);
        const std::vector<double> changes = set.score_changes(set_.size());
        for (size_t k = 0; k < set_.size(); ++k) {
            Variable& v = set_[k];
            v.gradient += changes[k] + v.diagonal * (v.beta - variables_[v.place].beta);
            v.status = marked(v.status, v.beta, v.lower, v.upper);
        }
        return steps;
    }

    // Adds K × net to the scores of a batch. Returns false if time ran out.
    bool add_net_change(int64_t begin, int64_t end) {
        std::vector<int64_t> points;
        std::vector<double> weights;
        for (size_t position = 0; position < net_.size(); ++position)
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
    Buffer gram_;
    std::vector<char> carried_;  // whether each variable is in the working set
    std::vector<double> start_;
    std::vector<int64_t> order_, position_of_;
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
