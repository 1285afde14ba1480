// Newton's equations. For the L2 penalty they are (I + Xᵀ diag(a) X) direction = target, with no 1 for a free intercept.
//
// Conjugate gradients get as long as a Cholesky factor would take. Once that has not been enough, every step is factorised.
// The Hessian and the preconditioner are sums over rows, so each step updates them by the rows whose a has changed.
#pragma once

#include <cmath>

#include "linear/passes.hpp"
#include "linear/sweeps.hpp"

namespace WM_LEVEL::linear {

class NewtonSystem {
public:
    NewtonSystem(const Rows& rows, bool free)
        : rows_(rows),
          width_(rows.width),
          last_(rows.width - 1),
          free_(free),
          constant_(std::visit([](const auto& X) { return X.constant; }, rows.layout)),
          held_(rows.count),
          curved_(rows.count),
          changed_(rows.count),
          sums_(2 * rows.width) {}

    // `typical` is the size of an a. Returns false where rounding or the conditioning calls for a more careful method.
    bool solve(const double* a, double typical, const std::vector<double>& target, double accuracy,
               std::vector<double>& direction) {
        curved_.select(rows_.count, [a](int64_t i) { return a[i]; });
        intercept_ridge_ = !free_ ? 1 : curved_.count ? 0 : constant_ * constant_ * typical;
        if (!has_hessian_) {
            const double affordable = width_ <= widest_factor ? factor_cost() / product_cost() : infinity;
            if (affordable >= fewest_steps) {
                update_sums(a, 1, [width = width_](const auto& X, int64_t i, double factor, double* sum) {
                    X.each(i, [&](int64_t j, double x) {
                        sum[j] += factor * x;
                        sum[width + j] += factor * x * x;
                    });
                });
                if (conjugate_gradients(target, accuracy, std::min(affordable, most_steps), direction)) return true;
                if (affordable == infinity) return false;
            }
        }
        update_hessian(a);
        direction = target;
        return solve_by_cholesky(direction);
    }

    // The step under the L1 penalty, which minimises −pulls · δ + ½ δᵀXᵀ diag(a) X δ + ‖w + δ‖₁, by coordinate descent.
    // Any cycles give a direction of descent, so it returns false only once several systems have missed their `tolerance`.
    bool solve_lasso(const double* a, std::vector<double> pulls, const double* w, double tolerance,
                     std::vector<double>& direction) {
        curved_.select(rows_.count, [a](int64_t i) { return a[i]; });
        update_hessian(a);
        for (int64_t j = 0; j < width_; ++j)
            for (int64_t k = 0; k < j; ++k) sums_[k * width_ + j] = sums_[j * width_ + k];
        std::vector<double> moved(w, w + width_);
        double worst = infinity;
        for (int64_t cycle = 0; worst > tolerance && cycle < std::min(most_cycles, most_cycle_work / (width_ * width_));
             ++cycle) {
            rows_.check();
            worst = 0;
            for (int64_t j = 0; j < width_; ++j) {
                const double* line = &sums_[j * width_];
                const auto move = [line, pull = pulls.data(), width = width_](double step) {
                    for (int64_t k = 0; k < width; ++k) pull[k] -= step * line[k];
                };
                worst = std::max(worst, soft_threshold(moved[j], -pulls[j], std::max(line[j], 0.0), j < last_ || !free_, move));
            }
        }
        for (int64_t j = 0; j < width_; ++j) direction[j] = moved[j] - w[j];
        return worst <= tolerance || ++unsolved_ <= most_unsolved;
    }

private:
    // The limits on coordinate descent: the cycles and multiply-adds for one system, and the systems left unsolved.
    static constexpr int64_t most_cycles = 5000, most_cycle_work = 100'000'000, most_unsolved = 5;
    // Wider Hessians are left to LAPACK.
    static constexpr int64_t widest_factor = 800;
    // Conjugate gradients are not tried for fewer steps than the first, nor run for more than the second.
    static constexpr double fewest_steps = 6, most_steps = 400;
    // The share of the Hessian's diagonal in the preconditioner. All of it would spread the eigenvalues near 1.
    static constexpr double diagonal_share = 0.2;
    // Cholesky has lost a direction to rounding if a pivot is this small a share of its diagonal entry.
    static constexpr double least_pivot = 1e-10;

    // Rough nanoseconds. After the first Hessian, only a part of the rows is added again.
    double entry_cost() const { return rows_.layout.index() < 2 ? 0.25 : 1.0; }
    double product_cost() const { return curved_.count * (15 + 1.5 * entry_cost() * rows_.mean_length) + 3.0 * width_ + 300; }
    double factor_cost() const {
        const double length = rows_.mean_length, width = width_;
        return curved_.count * length * (1 + entry_cost() * length / 4) + width * width * (5 + width / 25);
    }

    template <class Add> void update_sums(const double* a, int64_t outputs, Add add) {
        changed_.select(rows_.count, [a, held = held_.data()](int64_t i) { return a[i] - held[i]; });
        const bool afresh = changed_.count >= curved_.count;
        if (afresh) std::fill(sums_.begin(), sums_.end(), 0.0);
        (afresh ? curved_ : changed_).sum(rows_, outputs, sums_, add);
        std::copy_n(a, rows_.count, held_.begin());
    }

    void update_hessian(const double* a) {
        if (!has_hessian_) {
            has_hessian_ = true;
            sums_.assign(width_ * width_, 0.0);
            std::fill(held_.begin(), held_.end(), 0.0);
        }
        update_sums(a, rows_.mean_length / 2 + 1,
                    [](const auto& X, int64_t i, double factor, double* sum) { X.add_outer(i, factor, sum); });
    }

    // The preconditioner eliminates the intercept exactly, which centres the features, and takes the diagonal of the rest.
    bool conjugate_gradients(const std::vector<double>& target, double accuracy, double steps, std::vector<double>& solution) {
        for (auto* vector : {&means_, &inverse_, &conditioned_, &search_, &product_}) vector->resize(width_);
        const double *first = sums_.data(), *second = first + width_, corner = intercept_ridge_ + second[last_];
        for (int64_t j = 0; j < last_; ++j) {
            means_[j] = constant_ / corner * first[j];
            inverse_[j] = 1 / (1 + diagonal_share * std::abs(second[j] - means_[j] * constant_ * first[j]));
        }
        inverse_[last_] = 1 / (intercept_ridge_ + diagonal_share * second[last_]);
        residual_ = target;
        const auto precondition = [&] {
            const double shift = residual_[last_];
            for (int64_t j = 0; j < width_; ++j) conditioned_[j] = inverse_[j] * (residual_[j] - means_[j] * shift);
            conditioned_[last_] -= dot(means_.data(), conditioned_.data(), last_);
            return dot(residual_.data(), conditioned_.data(), width_);
        };
        std::fill(solution.begin(), solution.end(), 0.0);
        double size = precondition();
        const double goal = accuracy * accuracy * size;
        search_ = conditioned_;
        for (int step = 0; step < steps; ++step) {
            product_ = search_;
            product_[last_] *= intercept_ridge_;
            curved_.sum(rows_, 1, product_, [v = search_.data()](const auto& X, int64_t i, double factor, double* sum) {
                X.add(i, factor * X.dot(i, v, i), sum);
            });
            const double length = size / dot(search_.data(), product_.data(), width_), previous = size;
            if (!(0 < length && length < infinity)) return false;
            for (int64_t j = 0; j < width_; ++j) solution[j] += length * search_[j];
            for (int64_t j = 0; j < width_; ++j) residual_[j] -= length * product_[j];
            if ((size = precondition()) <= goal) return true;
            for (int64_t j = 0; j < width_; ++j) search_[j] = conditioned_[j] + size / previous * search_[j];
        }
        return false;
    }

    bool solve_by_cholesky(std::vector<double>& vector) {
        root_.resize(width_ * width_);
        inverse_.resize(width_);
        for (int64_t j = 0; j < width_; ++j) {
            const double* entries = &sums_[j * width_];
            double* row = &root_[j * width_];
            for (int64_t k = 0; k < j; ++k) row[k] = (entries[k] - dot(row, &root_[k * width_], k)) * inverse_[k];
            const double diagonal = entries[j] + (j < last_ ? 1 : intercept_ridge_), pivot = diagonal - dot(row, row, j);
            if (!(pivot > least_pivot * std::abs(diagonal))) return false;
            inverse_[j] = 1 / std::sqrt(pivot);
            vector[j] = (vector[j] - dot(row, vector.data(), j)) * inverse_[j];
        }
        for (int64_t j = last_; j >= 0; --j) {
            const double value = vector[j] *= inverse_[j];
            for (int64_t k = 0; k < j; ++k) vector[k] -= root_[j * width_ + k] * value;
        }
        return true;
    }

    const Rows& rows_;
    const int64_t width_, last_;
    const bool free_;
    const double constant_;
    double intercept_ridge_ = 1;
    int64_t unsolved_ = 0;
    bool has_hessian_ = false;
    std::vector<double> held_;  // the a that `sums_` was made with
    Chosen curved_, changed_;
    std::vector<double> sums_;  // the lower triangle of Xᵀ diag(a) X if `has_hessian_`, or else Σ a x and then Σ a x²
    std::vector<double> root_, means_, inverse_, residual_, conditioned_, search_, product_;
};

}  // namespace WM_LEVEL::linear
