// Newton's equations. For the L2 penalty they are (I + Xᵀ diag(a) X) direction = target, with no 1 for a free intercept.
//
// Conjugate gradients get as long as a Cholesky factor would take. Once that has not been enough, every step has its Hessian.
// The Hessian and the preconditioner are sums over rows, so each step updates them by the rows whose a has changed.
#pragma once

#include <cmath>

#include "linear/passes.hpp"
#include "linear/sweeps.hpp"
#include "matrix/dense_cholesky.hpp"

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
                if (solve_on_rows(target, accuracy, std::min(affordable, most_steps), direction)) return true;
                if (affordable == infinity) return false;
            }
        }
        update_hessian(a);
        if (has_factor_ && reuses_factors_ && (reuses_factors_ = solve_by_old_factor(target, direction))) return true;
        if (!(has_factor_ = factorise())) return false;
        direction = target;
        factor_.solve(direction.data());
        return true;
    }

    // Every a is about to be multiplied by this, which then changes no row's part in the sums.
    void rescale(double ratio) {
        for (double& a : held_) a *= ratio;
        for (double& sum : sums_) sum *= ratio;
        has_factor_ = false;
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
    // An earlier step's factor preconditions the Hessian. A new one costs a step of that for every so many weights.
    static constexpr int64_t weights_per_step = 32;
    // Those steps read no rows, so they go on to this share of the residual, which saves Newton steps.
    static constexpr double old_factor_accuracy = 0.005;

    // Rough nanoseconds. After the first Hessian, only a part of the rows is added again.
    double entry_cost() const { return rows_.layout.index() < 2 ? 0.25 : 1.0; }
    double product_cost() const { return curved_.count * (15 + 1.5 * entry_cost() * rows_.mean_length) + 3.0 * width_ + 300; }
    double factor_cost() const {
        const double length = rows_.mean_length, width = width_;
        return curved_.count * length * (1 + entry_cost() * length / 4) + width * width * (3 + width / 70);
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
    bool solve_on_rows(const std::vector<double>& target, double accuracy, double steps, std::vector<double>& solution) {
        means_.resize(width_);
        inverse_.resize(width_);
        const double *first = sums_.data(), *second = first + width_, corner = intercept_ridge_ + second[last_];
        for (int64_t j = 0; j < last_; ++j) {
            means_[j] = constant_ / corner * first[j];
            inverse_[j] = 1 / (1 + diagonal_share * std::abs(second[j] - means_[j] * constant_ * first[j]));
        }
        inverse_[last_] = 1 / (intercept_ridge_ + diagonal_share * second[last_]);
        const auto precondition = [&] {
            const double shift = residual_[last_];
            for (int64_t j = 0; j < width_; ++j) conditioned_[j] = inverse_[j] * (residual_[j] - means_[j] * shift);
            conditioned_[last_] -= dot(means_.data(), conditioned_.data(), last_);
        };
        const auto add_product = [&] {
            curved_.sum(rows_, 1, product_, [v = search_.data()](const auto& X, int64_t i, double factor, double* sum) {
                X.add(i, factor * X.dot(i, v, i), sum);
            });
        };
        return conjugate_gradients(add_product, precondition, target, accuracy, steps, solution);
    }

    bool solve_by_old_factor(const std::vector<double>& target, std::vector<double>& solution) {
        const auto precondition = [&] { factor_.solve((conditioned_ = residual_).data()); };
        const auto add_product = [&] {
            double* product = product_.data();
            for (int64_t j = 0; j < width_; ++j) {
                const double *line = &sums_[j * width_], value = search_[j];
                for (int64_t k = 0; k < j; ++k) product[k] += value * line[k];
                product[j] += dot(line, search_.data(), j + 1);
            }
        };
        return conjugate_gradients(add_product, precondition, target, old_factor_accuracy, width_ / weights_per_step, solution);
    }

    // add_product() adds Xᵀ diag(a) X `search_` to `product_`, and precondition() makes `conditioned_` of `residual_`.
    template <class AddProduct, class Precondition>
    bool conjugate_gradients(AddProduct add_product, Precondition precondition, const std::vector<double>& target,
                             double accuracy, double steps, std::vector<double>& solution) {
        residual_ = target;
        conditioned_.resize(width_);
        const auto measure = [&] {
            precondition();
            return dot(residual_.data(), conditioned_.data(), width_);
        };
        std::fill(solution.begin(), solution.end(), 0.0);
        double size = measure();
        const double goal = accuracy * accuracy * size;
        search_ = conditioned_;
        for (int step = 0; step < steps; ++step) {
            product_ = search_;
            product_[last_] *= intercept_ridge_;
            add_product();
            const double length = size / dot(search_.data(), product_.data(), width_), previous = size;
            if (!(0 < length && length < infinity)) return false;
            for (int64_t j = 0; j < width_; ++j) solution[j] += length * search_[j];
            for (int64_t j = 0; j < width_; ++j) residual_[j] -= length * product_[j];
            if ((size = measure()) <= goal) return true;
            for (int64_t j = 0; j < width_; ++j) search_[j] = conditioned_[j] + size / previous * search_[j];
        }
        return false;
    }

    bool factorise() {
        factor_.reset(width_);
        // The triangle is transposed a cache line's worth of columns at a time.
        constexpr int64_t band = 8;
        for (int64_t first = 0; first < width_; first += band)
            for (int64_t end = std::min(first + band, width_), k = 0; k < end; ++k)
                for (int64_t j = std::max(first, k); j < end; ++j) factor_.at(k, j) = sums_[j * width_ + k];
        for (int64_t j = 0; j < width_; ++j) factor_.at(j, j) += j < last_ ? 1 : intercept_ridge_;
        return factor_.factorise(least_pivot);
    }

    const Rows& rows_;
    const int64_t width_, last_;
    const bool free_;
    const double constant_;
    double intercept_ridge_ = 1;
    int64_t unsolved_ = 0;
    bool has_hessian_ = false, has_factor_ = false;
    bool reuses_factors_ = width_ / weights_per_step >= fewest_steps;  // until that has once taken too long
    DenseCholesky factor_;
    std::vector<double> held_;  // the a that `sums_` was made with
    Chosen curved_, changed_;
    std::vector<double> sums_;  // the lower triangle of Xᵀ diag(a) X if `has_hessian_`, or else Σ a x and then Σ a x²
    std::vector<double> means_, inverse_, residual_, conditioned_, search_, product_;
};

}  // namespace WM_LEVEL::linear
