// The order of coordinate descent: sweeps in random orders, over a set that shrinks to the items that still move.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "linear/rows.hpp"

namespace WM_LEVEL::linear {

// Shrinking sets aside points that are `shrink_distance` typical violations away from moving. It goes no further once
// nearly all visits move a point: the last to go are the likeliest to come back, at more cost than they saved.
constexpr double shrink_distance = 0.7, least_visits_per_move = 1.2;
// A review is a sweep over all points. It comes after `review_passes` passes' worth of visits, or when the violation falls
// to `review_fall` of the last review's, if that found new violators and this is over `last_stretch` times the tolerance.
constexpr double review_passes = 4, review_fall = 0.05, last_stretch = 10;
// Where the dual has no diagonal term, a few nearly equal rows keep trading their coefficients long after the rest have
// settled. So the items whose violation is over `steep_share` of the worst are swept again by themselves, if they are under
// `few_steep` of the set: until their violation has halved, or they have had as many visits as the set.
constexpr double steep_share = 0.25, few_steep = 0.25;
// An item is fetched from memory this many visits before its own, and its place in memory twice as many.
constexpr int64_t lookahead = 5;

// With squared slacks, longer steps than the exact ones need a quarter fewer sweeps. The diagonal term couples nothing, so it
// is no reason for them. Momentum does better without them. Returns the step for a unit of slope.
template <class T> WM_INLINE T relaxed_step(T diagonal, T norm, bool has_momentum) {
    const T inverse = 1 / (diagonal + norm);
    return has_momentum ? inverse : inverse * (1 + 0.4f * norm * inverse);
}

// A move costs as much as a visit. With squared slacks, those far smaller than the latest ones gain so little that the sweeps
// are no more for leaving them out.
class LatestViolations {
public:
    // Counts the violation among the latest.
    WM_INLINE bool dwarf(double violation) {
        typical_ += (violation - typical_) / averaged;
        return violation < least_move_share * typical_;
    }

private:
    static constexpr double least_move_share = 0.4, averaged = 32;
    double typical_ = 0;
};

// The passes' worth of visits that were made, and the largest violation in the last sweep over all points.
using Progress = std::pair<double, double>;

struct Schedule {
    double tolerance, passes;
    uint64_t seed;
    bool repeats_steepest = false;
};

// SplitMix64, which gives the same order on every platform.
struct Random {
    uint64_t state;
    int64_t below(int64_t bound) {
        uint64_t z = state += 0x9E3779B97F4A7C15;
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
        z ^= z >> 31;
        return bound >> 32 ? z % bound : ((z >> 32) * bound) >> 32;
    }

    template <class Items> void shuffle(Items& items, int64_t count) {
        for (int64_t k = count - 1; k > 0; --k) std::swap(items[k], items[below(k + 1)]);
    }
};

// `moved` has items that a sweep of `size` moved, with their violations. Returns the visits made.
template <class Visit>
int64_t repeat_steepest(std::vector<std::pair<int64_t, double>>& moved, int64_t size, double least, Random& random, Visit visit) {
    const int64_t count =
        std::remove_if(moved.begin(), moved.end(), [=](auto item) { return item.second < least; }) - moved.begin();
    int64_t visits = 0;
    for (double worst = count < few_steep * size ? infinity : 0; worst > least / 2 && visits + count <= size; visits += count) {
        random.shuffle(moved, count);
        worst = 0;
        for (int64_t k = 0; k < count; ++k) worst = std::max(worst, visit(moved[k].first, moved[k].first));
    }
    return visits;
}

// Sweeps in random orders. visit(i, next) optimises item i and returns how far it was from optimal, or, negated, how far
// it is from moving. prefetch(soon, later) is told of two items that are to come. Between two sweeps, push(visits) is
// told the length of the first.
template <class Visit, class Prefetch, class Finish, class Push = void (*)(int64_t)>
Progress sweep(
    const Rows& rows, int64_t count, int64_t grain, Schedule schedule, Visit visit, Prefetch prefetch, Finish finish_sweep,
    Push push = [](int64_t) {}) {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    Random random{schedule.seed};
    double passes = 0, reviewed_at = 0, overall = infinity, clearance = infinity, previous = 0, goal = 0;
    std::vector<char> active(count);
    std::vector<std::pair<int64_t, double>> steep;
    int64_t size = count, shuffled = count, until_check = grain;
    const auto checked_visit = [&](int64_t i, int64_t next) __attribute__((always_inline)) {
        if (--until_check == 0) {
            rows.check();
            until_check = grain;
        }
        return visit(i, next);
    };
    while (size > 0 && passes + double(size) / count <= schedule.passes) {
        random.shuffle(order, shuffled);
        double worst = 0, squares = 0;
        int64_t kept = 0, moved = 0;
        for (int64_t k = 0; k < size; ++k) {
            prefetch(order[std::min(k + lookahead, size - 1)], order[std::min(k + 2 * lookahead, size - 1)]);
            const double violation = checked_visit(order[k], order[std::min(k + 1, size - 1)]);
            const double excess = std::max(0.0, violation);
            worst = std::max(worst, excess);
            squares += excess * excess;
            moved += excess > 0;
            if (schedule.repeats_steepest && excess > steep_share * worst) steep.emplace_back(order[k], excess);
            order[kept] = order[k];
            kept += violation >= -clearance;
        }
        worst = std::max(worst, finish_sweep());
        passes += double(size) / count;
        if (size == count) {
            overall = worst;
            reviewed_at = passes;
            const bool found_new = worst > previous || shuffled == count;
            goal = found_new && review_fall * worst > last_stretch * schedule.tolerance ? review_fall * worst : 0;
        }
        if (overall <= schedule.tolerance) break;
        const double least = std::max(steep_share * worst, schedule.tolerance / 2);
        passes += double(repeat_steepest(steep, size, least, random, checked_visit)) / count;
        steep.clear();
        push(size);
        // The last sweep must be a review, so one is made as soon as the next violation looks like meeting the tolerance.
        const bool nearly_done = size < count && worst * worst <= schedule.tolerance * previous / 2;
        previous = worst;
        if (kept > least_visits_per_move * moved || !std::isfinite(clearance))
            clearance = std::min(worst, shrink_distance * std::sqrt(squares / std::max<int64_t>(moved, 1)));
        const bool review =
            nearly_done || worst <= std::max(schedule.tolerance, goal) || kept == 0 || passes - reviewed_at >= review_passes;
        size = review ? count : kept;
        shuffled = kept;
        if (!review) continue;
        // Few of the points that were set aside will move, so they are visited in the order of memory, which is faster.
        std::fill(active.begin(), active.end(), 0);
        for (int64_t k = 0; k < kept; ++k) active[order[k]] = 1;
        for (int64_t i = count - 1, k = count - 1; k >= kept; --i) {
            order[k] = i;
            k -= !active[i];
        }
    }
    rows.visits += int64_t(passes * count);
    return {passes, overall};
}

// Moves one weight to the minimum of slope · δ + ½ curvature · δ² + penalty · |weight + δ|, and tells move(δ) of it.
// Returns what a visit of `sweep` does.
template <class Move> WM_INLINE double soft_threshold(double& weight, double slope, double curvature, double penalty, Move move) {
    const double old = weight, pull = old * curvature - slope;
    const double violation = old == 0 ? std::abs(slope) - penalty : std::abs(slope + std::copysign(penalty, old));
    const double fresh = std::abs(pull) > penalty ? (pull - std::copysign(penalty, pull)) / curvature : 0;
    if (violation > 0 && std::isfinite(fresh)) move((weight = fresh) - old);
    return violation;
}

}  // namespace WM_LEVEL::linear
