// Turns a working set into a `Subproblem`, solves it, and reads the coefficients back.
#pragma once

#include "gather.hpp"
#include "subproblem.hpp"
#include "survey.hpp"

namespace WM_LEVEL {

struct Variable {
    double beta, lower, upper, gradient, diagonal;
    uint8_t status;
};

// The most slots that a working set of this size takes, with its padding.
template <class T>
int64_t padded_size(int64_t size) {
    return round_up(size + 1, Subproblem<T>::unit) + Subproblem<T>::unit;
}

// `fill(order, K, stride)` writes the Gram matrix of variables[order[0]], variables[order[1]], …
template <class T, class Fill>
int64_t solve_working_set(const std::vector<Variable>& variables, int sums, Allowance allowance, T* K, Fill fill, double* beta) {
    Subproblem<T> p;
    std::vector<int64_t> order;
    std::vector<char> real;
    int spare = -1;  // stands in for the missing sum
    p.ranges = std::max(sums, 1);
    for (int range = 0; range < p.ranges; ++range) {
        for (size_t k = 0; k < variables.size(); ++k)
            if (group_of(variables[k].status) == range) order.push_back(k);
        real.resize(order.size(), true);
        if (sums == 0) spare = int(order.size());
        const int64_t least = std::max<int64_t>(order.size() + (sums == 0), p.begin[range] + 1);
        order.resize(round_up(least, p.unit), order.empty() ? 0 : order.back());
        real.resize(order.size(), false);
        p.begin[range + 1] = int(order.size());
    }
    p.size = int(order.size()), p.K = K, p.stride = gram_stride(p.size);
    fill(order, K, p.stride);

    std::vector<T> signs(p.size, 1);
    p.alpha = p.lower = p.upper = p.descent = std::vector<double>(p.size);
    for (int i = 0; i < p.size; ++i) {
        if (!real[i]) continue;
        const Variable& v = variables[order[i]];
        const bool flip = v.status & negated;
        signs[i] = flip ? -1 : 1;
        p.alpha[i] = signs[i] * v.beta, p.descent[i] = -signs[i] * v.gradient;
        p.lower[i] = flip ? -v.upper : v.lower, p.upper[i] = flip ? -v.lower : v.upper;
        K[i * p.stride + i] += T(v.diagonal);
    }
    if (std::count(signs.begin(), signs.end(), T(-1)))
        for (int i = 0; i < p.size; ++i)
            for (int j = 0; j < p.size; ++j) K[i * p.stride + j] *= signs[i] * signs[j];
    if (spare >= 0) {
        p.lower[spare] = -infinity, p.upper[spare] = infinity;
        for (int i = 0; i < p.size; ++i) K[i * p.stride + spare] = K[spare * p.stride + i] = 0;
    }

    const int64_t steps = minimise(p, allowance);
    for (int i = 0; i < p.size; ++i)
        if (real[i]) beta[order[i]] = signs[i] * p.alpha[i];
    return steps;
}

}  // namespace WM_LEVEL
