// Working set selection: finds the worst violators of the optimality conditions, in one pass over the gradient.
//
// A variable's *descent* is its negated gradient times its sign in its sum: −y∇f in LIBSVM's terms.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

namespace WM_LEVEL {

// One byte a variable says all that selection needs, besides its gradient. "Rise" refers to its term in its sum.
enum Status : uint8_t { can_rise = 1, can_fall = 2, is_free = 3, second_group = 4, negated = 8 };

inline int group_of(uint8_t status) { return (status & second_group) != 0; }
inline double descent_of(uint8_t status, double gradient) { return status & negated ? gradient : -gradient; }

// The status, with the ways in which a variable at this value can move.
inline uint8_t marked(uint8_t status, double beta, double lower, double upper) {
    const bool up = beta < upper, down = lower < beta;
    return (status & ~is_free) | (status & negated ? down * can_rise + up * can_fall : up * can_rise + down * can_fall);
}

// For each group, the largest descent among variables that can rise, and the smallest among those that can fall.
struct Extremes {
    static constexpr double never = std::numeric_limits<double>::infinity();
    double highest[2] = {-never, -never}, lowest[2] = {never, never};

    void offer(uint8_t status, double gradient) {
        const double descent = descent_of(status, gradient);
        const int g = group_of(status);
        // A single branch, which is seldom taken and so well predicted.
        const bool higher = (descent > highest[g]) & bool(status & can_rise),
                   lower = (descent < lowest[g]) & bool(status & can_fall);
        if (higher | lower) {
            highest[g] = higher ? descent : highest[g];
            lowest[g] = lower ? descent : lowest[g];
        }
    }

    void merge(const Extremes& other) {
        for (int g = 0; g < 2; ++g) {
            highest[g] = std::max(highest[g], other.highest[g]);
            lowest[g] = std::min(lowest[g], other.lowest[g]);
        }
    }

    double violation(int g) const { return highest[g] - lowest[g]; }
    double violation() const { return std::max(violation(0), violation(1)); }
    // An estimate of a sum's multiplier. Where one end is missing, the other stands in.
    double middle(int g) const {
        return std::isfinite(violation(g)) ? highest[g] / 2 + lowest[g] / 2 : std::isfinite(highest[g]) ? highest[g] : lowest[g];
    }
};

// The `capacity` variables with the largest keys. A hash breaks ties, so that the choice among equals, as in the
// first round, is spread over data that may be sorted.
class Largest {
public:
    struct Entry {
        double key;
        uint32_t hash, position;
        bool operator<(const Entry& other) const { return key != other.key ? key > other.key : hash > other.hash; }
    };
    std::vector<Entry> entries;
    size_t capacity = 1;
    Entry last{-std::numeric_limits<double>::infinity(), 0, 0};

    static Entry entry_of(double key, uint32_t position) { return {key, position * 2654435761u, position}; }
    bool admits(double key, uint32_t position) const { return key >= last.key && !(last < entry_of(key, position)); }

    void offer(double key, uint32_t position) {
        if (!admits(key, position)) return;
        entries.push_back(entry_of(key, position));
        if (entries.size() >= 2 * capacity + 32) trim();
    }

    void trim() {
        if (entries.size() <= capacity) return;
        std::nth_element(entries.begin(), entries.begin() + capacity - 1, entries.end());
        entries.resize(capacity);
        last = entries.back();
    }
};

// What `Selection` gives when there is room for every variable.
inline int64_t take_all(const uint8_t* status, const double* gradient, int64_t size, std::vector<int64_t>& positions,
                        double extremes[4]) {
    Extremes ends;
    int64_t free = 0;
    size_t count = 0;
    positions.resize(size);
    for (int64_t at = 0; at < size; ++at) {
        ends.offer(status[at], gradient[at]);
        free += (status[at] & is_free) == is_free;
        positions[count] = at;
        count += (status[at] & is_free) != 0;
    }
    positions.resize(count);
    for (int g = 0; g < 2; ++g) {
        extremes[2 * g] = ends.highest[g];
        extremes[2 * g + 1] = ends.lowest[g];
    }
    return free;
}

class Selection {
public:
    // Keeps `bound` of the variables at a bound and `free` of the others, for each side of each group.
    //
    // The steepest alone are a biased sample: a few of them swing the model far enough to satisfy the rest, and the
    // next round swings it back. So a share `sampled` of all variables comes too, drawn by `salt`, to steady it.
    Selection(int64_t bound, int64_t free, double sampled, uint32_t salt) : below_(uint32_t(sampled * UINT32_MAX)), salt_(salt) {
        for (auto& group : lists_)
            for (auto& side : group) {
                side[0].capacity = std::max<int64_t>(bound, 1);
                side[1].capacity = std::max<int64_t>(free, 1);
            }
    }

    void offer(uint8_t status, double gradient, uint32_t position) {
        const double descent = descent_of(status, gradient);
        auto& group = lists_[group_of(status)];
        const int freedom = status & is_free;
        if (freedom == is_free) {
            group[0][1].offer(descent, position);
            group[1][1].offer(-descent, position);
        } else if (freedom) {
            group[freedom - 1][0].offer(descent * (3 - 2 * freedom), position);
            if (drawn(position)) sample_.push_back(position);
        }
    }

    void trim() {
        for (int k = 0; k < 8; ++k) lists_[k / 4][k / 2 % 2][k % 2].trim();
    }

    // Whether a variable is free, is drawn, or is as steep as the last at a bound that has been kept.
    bool admits(uint8_t status, double gradient, uint32_t position) const {
        const int freedom = status & is_free;
        if (freedom == is_free || freedom == 0) return freedom;
        return lists_[group_of(status)][freedom - 1][0].admits(descent_of(status, gradient) * (3 - 2 * freedom), position) ||
               drawn(position);
    }

    void merge(const Selection& other) {
        sample_.insert(sample_.end(), other.sample_.begin(), other.sample_.end());
        for (int k = 0; k < 8; ++k)
            for (const auto& entry : other.lists_[k / 4][k / 2 % 2][k % 2].entries)
                lists_[k / 4][k / 2 % 2][k % 2].offer(entry.key, entry.position);
    }

    // The chosen positions, in order. For each group, extremes[·] gets the largest descent that can rise and the
    // smallest that can fall. Returns how many of the chosen are free.
    int64_t finish(std::vector<int64_t>& positions, double extremes[4], int64_t size) {
        std::vector<uint64_t> chosen((size + 63) / 64);
        int64_t free = 0;
        for (int k = 0; k < 4; ++k) {
            double best = -std::numeric_limits<double>::infinity();
            for (int kind = 0; kind < 2; ++kind) {
                Largest& list = lists_[k / 2][k % 2][kind];
                list.trim();
                for (const auto& entry : list.entries) {
                    const uint64_t bit = uint64_t(1) << entry.position % 64;
                    free += kind && !(chosen[entry.position / 64] & bit);
                    chosen[entry.position / 64] |= bit;
                    best = std::max(best, entry.key);
                }
            }
            extremes[k] = k % 2 ? -best : best;
        }
        for (uint32_t position : sample_) chosen[position / 64] |= uint64_t(1) << position % 64;
        for (size_t word = 0; word < chosen.size(); ++word)
            for (uint64_t bits = chosen[word]; bits; bits &= bits - 1) positions.push_back(64 * word + __builtin_ctzll(bits));
        return free;
    }

private:
    bool drawn(uint32_t position) const { return (position + salt_) * 2654435761u < below_; }

    uint32_t below_, salt_;
    std::vector<uint32_t> sample_;
    Largest lists_[2][2][2];  // by group, by side (rise, fall), and by kind (at a bound, free)
};

}  // namespace WM_LEVEL
