// The coefficients and gradients of a batch of programs. The files ledger_*.cpp work on it, and engines/base.py says
// what each of their functions means.
#pragma once

#include <map>

#include "gather.hpp"
#include "survey.hpp"

namespace WM_LEVEL {

using Ids = In<int64_t>;

template <class T>
using Block = typename Store<T>::Block;

// A narrowed program keeps the gradient of its active variables alone, against a block of its own. The level below, or
// the ledger's array, keeps the gradient as it was at the narrowing.
template <class T>
struct Narrowing {
    Block<T>* block;
    std::vector<int64_t> variables;
    std::vector<double> gradient;
    std::unordered_map<int64_t, double> before;  // β at the narrowing, of the variables that have moved since
};

// Its *live* variables have positions 0, 1, …: all of them, or the active ones if it is narrowed.
template <class T>
struct Program {
    int64_t first, size;
    std::vector<Block<T>*> blocks;
    std::vector<Narrowing<T>> levels;
    uint32_t surveys = 0;
    int64_t named = 0;  // the last check that saw it
    // A solve that saw every variable knows how the scores change, if its answer is what `move` is given.
    std::vector<double> solved, score_changes;

    bool narrowed() const { return !levels.empty(); }
    uint32_t next_salt() { return ++surveys * 0x85EBCA6Bu >> 7; }
    int64_t live_size() const { return narrowed() ? levels.back().variables.size() : size; }
    std::vector<Block<T>*> live_blocks() const { return narrowed() ? std::vector<Block<T>*>{levels.back().block} : blocks; }
    int64_t variable_at(int64_t position) const { return narrowed() ? levels.back().variables[position] : first + position; }
    int64_t position_of(int64_t v) const {
        if (!narrowed()) return v - first;
        const std::vector<int64_t>& active = levels.back().variables;
        const auto found = std::lower_bound(active.begin(), active.end(), v);
        if (found == active.end() || *found != v) throw std::logic_error("a variable that was set aside cannot move");
        return found - active.begin();
    }
};

template <class T>
struct Ledger {
    static constexpr int64_t piece = 1 << 14;  // variables that one task scans

    Store<T>& store;
    const int64_t* points;
    const double *lower, *upper, *diagonal;  // the last may be null
    double *beta, *gradient;
    int sums;
    bool through_weights;
    int64_t gram_budget;
    int threads;
    std::vector<uint8_t> status{};
    std::vector<Program<T>> programs{};
    bool teams = false;  // whether programs on the same points can share one Gram matrix, and should
    GramPool grams{};
    std::map<std::pair<Block<T>*, Block<T>*>, int64_t> users{};  // unfinished programs that want one block's rows against another

    int64_t checks = 0;

    ~Ledger() {
        for (Program<T>& program : programs)
            for (const Narrowing<T>& level : program.levels) store.remove(level.block);
    }

    // `which` names programs, each at most once, and every other array has an entry for each.
    template <class... Arrays>
    void require_programs(const Ids& which, const Arrays&... arrays) {
        require_indices(which, programs.size()), require_size(which.size(), arrays...), ++checks;
        for (size_t k = 0; k < which.size(); ++k) require(std::exchange(programs[which.data()[k]].named, checks) != checks, "A program is named twice.");
    }

    // For each of those programs, `variables` has some of its own, in ascending order and end to end.
    void require_sets(const Ids& which, const Ids& offsets, const Ids& variables) {
        require_programs(which), require_offsets(offsets, which.size(), variables.size());
        for (size_t k = 0; k < which.size(); ++k) {
            const Program<T>& program = programs[which.data()[k]];
            const int64_t *v = variables.data() + offsets.data()[k], count = offsets.data()[k + 1] - offsets.data()[k], ends[] = {0, count};
            require(count == 0 || (program.first <= v[0] && v[count - 1] < program.first + program.size && csr_in_order(v, ends, 1)),
                    "A working set's variables must be its program's, in ascending order.");
        }
    }

    double* live(Program<T>& program) const { return program.narrowed() ? program.levels.back().gradient.data() : gradient + program.first; }
    double diagonal_at(int64_t v) const { return diagonal ? diagonal[v] : 0; }

    // Brings a variable's status up to date with its β.
    void mark(int64_t v) {
        const bool up = beta[v] < upper[v], down = beta[v] > lower[v];
        status[v] = (status[v] & ~is_free) | (status[v] & negated ? down * can_rise + up * can_fall : up * can_rise + down * can_fall);
    }

    // Runs a light task for each of `count` programs.
    template <class Task>
    void over(int64_t count, Task task) const {
        parallel_ranges(count, 1 + 2048 * programs.size() / (status.size() + 1), [&](int64_t begin, int64_t end) {
            for (int64_t k = begin; k < end; ++k) task(k);
        });
    }
};

// Adds each list of moves to the live gradient of its program. With `keep`, new kernel rows enter the cache.
template <class T>
void apply(Ledger<T>& ledger, const int64_t* which, const std::vector<std::vector<Move>>& moves, Guests guests, bool keep);

}  // namespace WM_LEVEL
