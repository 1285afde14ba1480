// Block coordinate descent over neighbourhoods.
//
// The directions in which SMO is slow are local: neighbouring coefficients that trade mass and hardly change the
// function. A block is a violator with its nearest neighbours, so it holds such directions whole, and its Gram matrix
// fits the processor's cache, where a step is some twenty times cheaper. Blocks around distant violators barely
// interact, so several are solved at once. The gradient then gets their net change, from recomputed kernel rows.
#include "dual/blocks.hpp"

#include "tiles/kernel_sum.hpp"

namespace WM_LEVEL {
namespace {

// More blocks at once than one for so many variables would overlap, and undo one another. Two are worth that, for two
// cores, and more so if the second would be idle.
constexpr int variables_a_block = 2500, fewest_for_two_blocks = 2400, fewest_for_an_idle_core = 1000, most_blocks = 16;
// A larger block needs fewer kernel rows in all, and has costlier steps. It takes a sixth of the variables that it can choose from.
constexpr int smallest_block = 256, largest_block = 512, choice = 6;
// A block is solved to this fraction of its violation, in at most so many steps for each variable.
constexpr double block_fraction = 0.03;
constexpr int block_steps = 8;
// A cosine under this says nothing of nearness, and such variables are ranked by their violations alone.
constexpr float far = 1e-3f;
// Columns that one task updates, unless the layout multiplies more at once.
constexpr int least_task_columns = 256;
// Blocks that overshoot together by more than this factor are cut back. Short of 2, the objective still falls.
constexpr double most_overshoot = 1.5;

class BlockDescent {
public:
    BlockDescent(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
                 bool alone)
        : tiles_(tiles),
          variables_(variables),
          points_(points),
          sums_(sums),
          size_(int(variables.size())),
          blocks_(std::clamp(size_ / variables_a_block, size_ < (alone ? fewest_for_an_idle_core : fewest_for_two_blocks) ? 1 : 2,
                             most_blocks)),
          block_size_(std::clamp(size_ / int(blocks_.size()) / choice, smallest_block, largest_block)),
          task_columns_(std::max(least_task_columns, tiles.layout->tile_columns)),
          columns_((size_ + task_columns_ - 1) / task_columns_),
          extremes_(columns_.size()),
          change_(size_),
          descent_(size_),
          status_(size_),
          violation_(round_up(size_, strip)),
          nearness_(violation_.size()),
          owner_(violation_.size()),
          dealt_(violation_.size()),
          row_(violation_.size()),
          inverse_lengths_(row_.size()) {
        each_task([&](int task, int begin, int end) {
            tiles.pack_columns(tiles.points, points.data(), begin, end - begin, columns_[task]);
            tiles.function.apply(OwnPairs<float>{columns_[task].norms.data()}, int(round_up(end - begin, strip)), &row_[begin]);
            for (int k = begin; k < end; ++k) inverse_lengths_[k] = row_[k] > 0 ? 1 / std::sqrt(row_[k]) : 0;
            for (int k = begin; k < end; ++k) dealt_[k] = k % most_blocks % int(blocks_.size());
            take_change(task, begin, end, 0);
        });
    }

    int64_t run(const Allowance& allowance) {
        int64_t steps = 0;
        for (int turn = 0; steps < allowance.steps && (turn == 0 || !allowance.late()); ++turn) {
            Extremes ends;
            if (sums_ == 0) ends.offer(is_free, 0);
            for (const Extremes& part : extremes_) ends.merge(part);
            if (!(ends.violation() > allowance.tolerance)) break;
            choose_leaders(ends, turn);
            const int64_t count = blocks_.size(), left = allowance.steps - steps;
            parallel_for(count, [&](int64_t b) {
                const int64_t share = std::min<int64_t>(block_steps * block_size_, left / count + (b < left % count));
                solve(int(b), {allowance.tolerance / 2, share, allowance.deadline});
            });
            const int64_t before = steps;
            for (const Block& block : blocks_) steps += block.steps;
            if (steps == before) break;
            update();
        }
        return steps;
    }

private:
    struct Block {
        std::vector<Variable> members;  // with their new β; `place` is their position here
        std::vector<int32_t> candidates, merits;
        KernelSum<float> change;
        Buffer gram;
        int64_t steps = 0;
    };

    template <class Task> void each_task(Task task) {
        parallel_ranges(size_, task_columns_,
                        [&](int64_t begin, int64_t end) { task(int(begin / task_columns_), int(begin), int(end)); });
    }

    // Adds a share of the change to the gradient, and notes what the choice of blocks reads.
    void take_change(int task, int begin, int end, double share) {
        Extremes ends;
        for (int k = begin; k < end; ++k) {
            Variable& v = variables_[k];
            v.gradient += share * change_[k];
            ends.offer(v.status, v.gradient);
            descent_[k] = descent_of(v.status, v.gradient);
            status_[k] = v.status;
        }
        extremes_[task] = ends;
    }

    // Each leader is the worst violator that is far from the leaders before it. A variable goes to its nearest leader.
    void choose_leaders(const Extremes& ends, int turn) {
        const double middle[] = {ends.middle(0), ends.middle(1)}, scale = 2 / ends.violation();
        const double* descent = descent_.data();
        const int32_t* status = status_.data();
        float* violation = violation_.data();
        const int size = size_;
        // As a share of the worst. It is negative for a variable at a bound that is pulled against that bound.
        for (int k = 0; k < size; ++k) {
            const float pull = float((descent[k] - (status[k] & second_group ? middle[1] : middle[0])) * scale);
            violation[k] = std::max(status[k] & can_rise ? pull : -1.0f, status[k] & can_fall ? -pull : -1.0f);
        }
        // The first block has the most violating pair, which makes the method converge.
        const int g = ends.violation(1) > ends.violation(0);
        const auto find = [&](int freedom, double value) {
            const auto has_it = [&](const Extremes& part) {
                return (freedom == can_rise ? part.highest : part.lowest)[g] == value;
            };
            int k =
                std::min(int(std::find_if(extremes_.begin(), extremes_.end(), has_it) - extremes_.begin()) * task_columns_, size);
            while (k < size && !(descent[k] == value && status[k] & freedom && group_of(uint8_t(status[k])) == g)) ++k;
            return k;
        };
        pair_[0] = find(can_rise, ends.highest[g]);
        pair_[1] = find(can_fall, ends.lowest[g]);
        // Without a sum, one end of the pair may be the multiplier itself.
        for (int side = 0; side < 2; ++side)
            if (pair_[side] == size) pair_[side] = pair_[!side];
        std::fill(nearness_.begin(), nearness_.end(), 0.0f);
        for (int b = 0; b < int(blocks_.size()); ++b) claim_neighbours(b, b == 0 ? pair_[turn % 2] : next_leader());
        for (int k : pair_) {
            owner_[k] = 0;
            violation_[k] = std::numeric_limits<float>::infinity();
        }
    }

    int next_leader() const {
        const auto scores = [&](int k) { return load(&violation_[k]) * (1 - load(&nearness_[k])); };
        Vec<float> best{};
        for (int k = 0; k < size_; k += lanes<float>) best = vmax(scores(k), best);
        const float most = max_of(best);
        for (int k = 0; k < size_ && most > 0; k += lanes<float>)
            if (const auto found = scores(k) == most; any_of(found)) return k + first_lane(found);
        return 0;
    }

    void claim_neighbours(int b, int leader) {
        const std::vector<Pack<float>> rows = tiles_.pack_rows(&points_[leader], 1);
        float *row = row_.data(), *nearness = nearness_.data();
        for (size_t task = 0; task < columns_.size(); ++task)
            tiles_.sweep(
                rows[0], columns_[task], columns_[task].size(), false, [&](int) { return row + task * task_columns_; },
                [](const float* const*, int, int) {});
        int32_t *owner = owner_.data(), *dealt = dealt_.data();
        const float *inverse_lengths = inverse_lengths_.data(), scale = inverse_lengths[leader];
        for (int k = 0; k < size_; k += lanes<float>) {
            const Vec<float> cosine = vmax(load(row + k) * scale * load(inverse_lengths + k), Vec<float>{});
            const Vec<float> value = cosine + (load(dealt + k) == b ? splat(2 * far) : splat(far)), known = load(nearness + k);
            store(owner + k, value > known ? splat(b) : load(owner + k));
            store(nearness + k, vmax(value, known));
        }
    }

    // The leader's nearest neighbours that can move, with some preference for the worse violators.
    void choose_members(int b) {
        Block& block = blocks_[b];
        block.candidates.resize(size_ + 1);
        block.merits.resize(size_ + 1);
        int32_t *candidates = block.candidates.data(), *merits = block.merits.data();
        const int32_t* owner = owner_.data();
        const float* violation = violation_.data();
        int count = 0;
        for (int k = 0, size = size_; k < size; ++k) {
            candidates[count] = k;
            count += (owner[k] == b) & (violation[k] >= 0);
        }
        for (int c = 0; c < count; ++c) {
            // Positive floats have the order of their bits.
            const float merit = nearness_[candidates[c]] * (violation[candidates[c]] + 1);
            std::memcpy(merits + c, &merit, sizeof merit);
        }
        // The least merit that is taken comes a bit at a time, by counting, which has no branch to mispredict.
        const auto count_above = [=](int32_t level) {
            int above = 0;
            for (int c = 0; c < count; ++c) above += merits[c] > level;
            return above;
        };
        int32_t least = 0;
        for (int32_t bit = 1 << 30; bit; bit /= 2) least |= count_above((least | bit) - 1) >= block_size_ ? bit : 0;
        int taken = 0;
        for (int c = 0, ties = block_size_ - count_above(least); c < count; ++c) {
            candidates[taken] = candidates[c];
            taken += (merits[c] > least) | (merits[c] == least && ties-- > 0);
        }
        block.members.resize(taken);
        for (int m = 0; m < taken; ++m) {
            block.members[m] = variables_[candidates[m]];
            block.members[m].place = candidates[m];
        }
    }

    void solve(int b, Allowance allowance) {
        choose_members(b);
        Block& block = blocks_[b];
        block.steps = 0;
        block.change = {};
        const double violation = extremes_of(block.members, sums_).violation();
        if (!(violation > allowance.tolerance) || allowance.steps == 0) return;
        allowance.tolerance = std::max(allowance.tolerance, block_fraction * violation);
        const int64_t padded = padded_size<float>(block_size_), room = padded * gram_stride(padded);
        WorkingSet<float> set(block.members, sums_, {block.gram.resize<float>(room), 0});
        std::vector<int64_t> points;
        points.reserve(set.order.size());
        for (int64_t m : set.order) points.push_back(points_[block.members[m].place]);
        set.fill_all([&](float* K, int64_t stride) { tiles_.gram(points.data(), int(points.size()), K, stride); });
        block.steps = set.solve(block.members, allowance);
        std::vector<double> weights;
        weights.reserve(points.size());
        points.clear();
        for (const Variable& member : block.members)
            if (const double step = member.beta - variables_[member.place].beta) {
                points.push_back(points_[member.place]);
                weights.push_back(step);
            }
        block.change = KernelSum<float>(tiles_, points.data(), weights.data(), points.size());
    }

    // Gives the variables their new values, and the gradient the blocks' net change.
    void update() {
        each_task([&](int task, int begin, int end) {
            std::fill(&change_[begin], &change_[end - 1] + 1, 0.0);
            for (const Block& block : blocks_) block.change.add_to(columns_[task], &change_[begin]);
        });
        double slope = 0, curvature = 0;
        for (const Block& block : blocks_)
            for (const Variable& member : block.members) {
                const double step = member.beta - variables_[member.place].beta;
                change_[member.place] += member.diagonal * step;
                slope -= step * member.gradient;
                curvature += step * change_[member.place];
            }
        const double share = curvature > most_overshoot * slope && slope > 0 ? slope / curvature : 1;
        for (const Block& block : blocks_)
            for (const Variable& member : block.members) {
                Variable& v = variables_[member.place];
                v.beta = share == 1 ? member.beta : std::clamp(v.beta + share * (member.beta - v.beta), v.lower, v.upper);
                v.status = marked(v.status, v.beta, v.lower, v.upper);
            }
        each_task([&](int task, int begin, int end) { take_change(task, begin, end, share); });
    }

    const Tiles<float>& tiles_;
    std::vector<Variable>& variables_;
    const std::vector<int64_t>& points_;
    const int sums_, size_;
    std::vector<Block> blocks_;
    const int block_size_, task_columns_;
    std::vector<Pack<float>> columns_;
    std::vector<Extremes> extremes_;  // of each task's columns
    std::vector<double> change_;      // of the gradient
    // What the choice of blocks reads, in arrays that its loops can take a vector at a time.
    std::vector<double> descent_;
    std::vector<int32_t> status_;
    std::vector<float> violation_, nearness_;  // the latter is the cosine with the nearest leader, in feature space
    std::vector<int32_t> owner_;               // that leader's block
    std::vector<int32_t> dealt_;               // the block of a variable that is far from every leader
    std::vector<float> row_, inverse_lengths_;
    int pair_[2] = {};  // the most violating pair
};

}  // namespace

int64_t descend_by_blocks(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points,
                          int sums, Allowance allowance, bool alone) {
    return BlockDescent(tiles, variables, points, sums, alone).run(allowance);
}

}  // namespace WM_LEVEL
