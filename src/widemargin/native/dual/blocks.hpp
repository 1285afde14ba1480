// Inner solvers for exponential kernels in float32, where a value costs less to compute than to fetch. They hold no
// Gram matrix of the whole working set, so it may have any size, and they use every core.
#pragma once

#include "dual/working_set.hpp"

namespace WM_LEVEL {

// Block coordinate descent. Updates each variable's β, gradient and status, and returns the steps. `points` has the
// point of each variable.
int64_t descend_by_blocks(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points,
                          int sums, Allowance allowance);

// One pass over the variables in random order, for a QP with many more violators than a working set takes. Updates
// each β, and returns the steps. `score_changes` gets K Δβ for each variable, or stays empty if time ran out.
int64_t sweep(const Tiles<float>& tiles, std::vector<Variable>& variables, const std::vector<int64_t>& points, int sums,
              Allowance allowance, uint32_t seed, std::vector<double>& score_changes);

}  // namespace WM_LEVEL
