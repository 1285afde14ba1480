// The coefficients and gradients of a batch of QPs. The other files in this folder implement the methods of
// `DualState` in engines/base.py on it.
#pragma once

#include <map>

#include "cache/class_cache.hpp"
#include "dual/selection.hpp"

namespace WM_LEVEL {

using Ids = In<int64_t>;

template <class T> using Block = typename KernelCache<T>::Block;

// A shrunk QP updates the gradient of its active variables alone, whose points form a block of their own. The previous
// active set, or the dual state's array, keeps the gradient as it was at the shrinking.
template <class T> struct ActiveSet {
    Block<T>* block;
    std::vector<int64_t> variables;
    std::vector<double> gradient;
    std::vector<double> before;  // β at the shrinking

    int64_t position_of(int64_t v) const {
        // A binary search without branches, since they would be unpredictable.
        size_t at = 0;
        for (size_t left = variables.size(); left > 1; left -= left / 2) at += (variables[at + left / 2] <= v) * (left / 2);
        if (variables.empty() || variables[at] != v) throw std::logic_error("a variable that was set aside cannot move");
        return at;
    }
};

// One QP of the batch. Its *live* variables have positions 0, 1, …: all of them, or the active ones if it is shrunk.
template <class T> struct QP {
    int64_t first, size;
    std::vector<Block<T>*> blocks;
    std::vector<ActiveSet<T>> levels;  // one for each shrinking, each inside the one before
    uint32_t selections = 0;
    int64_t named = 0;  // the last `require_qps` that named it, to catch repeats
    // A solve of the whole QP leaves its result and K Δβ here. `move` uses them if it is given that same result.
    std::vector<double> solved, score_changes;
    typename ClassCache<T>::Kept* kept = nullptr;  // during a solve: its rows from an earlier one, if it is a pair

    bool shrunk() const { return !levels.empty(); }
    uint32_t next_salt() { return ++selections * 0x85EBCA6Bu >> 7; }
    int64_t live_size() const { return shrunk() ? levels.back().variables.size() : size; }
    std::vector<Block<T>*> live_blocks() const { return shrunk() ? std::vector<Block<T>*>{levels.back().block} : blocks; }
    int64_t variable_at(int64_t position) const { return shrunk() ? levels.back().variables[position] : first + position; }
    int64_t position_of(int64_t v) const { return shrunk() ? levels.back().position_of(v) : v - first; }
};

template <class T> struct DualState {
    static constexpr int64_t piece = 1 << 14;  // variables that one task scans

    KernelCache<T>& cache;
    const int64_t* points;
    const double *lower, *upper, *diagonal;  // the last may be null
    double *beta, *gradient;
    int sums;
    bool through_weights;
    int64_t gram_budget;
    int threads;
    std::vector<uint8_t> status{};
    std::vector<QP<T>> qps{};
    bool shares_grams = false;  // whether QPs on the same points can share one Gram matrix, and should
    GramPool grams{};
    ClassCache<T>* classes = nullptr;  // the cache's, if the QPs are pairs of many small classes
    bool again = false;                // whether those will be solved again
    // If a solve of a whole QP should go on until its gap is under a share of its primal: that share, and the linear term.
    double gap_share = 0;
    const double* linear = nullptr;
    std::map<std::pair<Block<T>*, Block<T>*>, int64_t> users{};  // unfinished QPs that want one block's rows against another

    int64_t checks = 0;

    ~DualState() {
        for (QP<T>& qp : qps)
            for (const ActiveSet<T>& level : qp.levels) cache.remove(level.block);
    }

    // `which` names QPs, each at most once, and every other array has an entry for each.
    template <class... Arrays> void require_qps(const Ids& which, const Arrays&... arrays) {
        require_indices(which, qps.size());
        require_size(which.size(), arrays...);
        ++checks;
        for (size_t k = 0; k < which.size(); ++k)
            require(std::exchange(qps[which.data()[k]].named, checks) != checks, "A QP is named twice.");
    }

    // For each of those QPs, `variables` has some of its own, in ascending order and end to end.
    void require_sets(const Ids& which, const Ids& offsets, const Ids& variables) {
        require_qps(which);
        require_offsets(offsets, which.size(), variables.size());
        for (size_t k = 0; k < which.size(); ++k) {
            const QP<T>& qp = qps[which.data()[k]];
            const int64_t *v = variables.data() + offsets.data()[k], count = offsets.data()[k + 1] - offsets.data()[k],
                          ends[] = {0, count};
            require(count == 0 || (qp.first <= v[0] && v[count - 1] < qp.first + qp.size && csr_in_order(v, ends, 1)),
                    "A working set's variables must be its QP's, in ascending order.");
        }
    }

    double* live(QP<T>& qp) const { return qp.shrunk() ? qp.levels.back().gradient.data() : gradient + qp.first; }
    double diagonal_at(int64_t v) const { return diagonal ? diagonal[v] : 0; }

    // Brings a variable's status up to date with its β.
    void mark(int64_t v) { status[v] = marked(status[v], beta[v], lower[v], upper[v]); }

    // Runs a light task for each of `count` QPs.
    template <class Task> void over(int64_t count, Task task) const {
        parallel_ranges(count, 1 + 2048 * qps.size() / (status.size() + 1), [&](int64_t begin, int64_t end) {
            for (int64_t k = begin; k < end; ++k) task(k);
        });
    }
};

// Adds each list of moves to the live gradient of its QP. With `keep`, new kernel rows enter the cache.
template <class T>
void apply(DualState<T>& state, const int64_t* which, const std::vector<std::vector<Move>>& moves, RemoteRows remote_rows,
           bool keep);

}  // namespace WM_LEVEL
