// Inner solvers for positive kernels in float32, where a value costs less to compute than to fetch. They hold no
// Gram matrix of the whole working set, so it may have any size, and they use every core.
#pragma once

#include "dual/working_set.hpp"

namespace WM_LEVEL {

// A working set whose kernel rows are computed on demand, in a buffer with as much again to spare.
class ComputedSet : public WorkingSet<float> {
public:
    static bool fits(const Tiles<float>& tiles, int64_t count, int64_t bytes) {
        return room(count) * int64_t(sizeof(float)) <= bytes && padded_size<float>(count) <= tiles.rows_at_once();
    }

    ComputedSet(const Tiles<float>& tiles, const std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
                Buffer& memory)
        : WorkingSet(variables, sums, {memory.resize<float>(room(variables.size())), room(variables.size())}) {
        std::vector<int64_t> slots = order;
        for (int64_t& k : slots) k = points[k];
        fill_on_demand(tiles, std::move(slots));
    }

private:
    static int64_t room(int64_t count) { return 2 * padded_size<float>(count) * gram_stride(padded_size<float>(count)); }
};

// Block coordinate descent. Updates each variable's β, gradient and status, and returns the steps. `points` has the
// point of each variable. It runs `alone` unless the other cores have work of their own meanwhile.
int64_t descend_by_blocks(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points,
                          int sums, Allowance allowance, bool alone);

// One pass over the variables in random order, for a QP with many more violators than a working set takes. Updates
// each β, and returns the steps. `score_changes` gets K Δβ for each variable, or stays empty if time ran out.
// Batches may use so many bytes of `memory` for their Gram matrices.
int64_t sweep(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
              Allowance allowance, int64_t memory, uint32_t seed, std::vector<double>& score_changes);

}  // namespace WM_LEVEL
