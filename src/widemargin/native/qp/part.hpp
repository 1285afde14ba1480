// Shrinking inside SMO: some variables of a subproblem, as a subproblem of their own. Their rows are copied into the
// whole's spare memory, so that a step among them reads nothing else.
#pragma once

#include "qp/subproblem.hpp"

namespace WM_LEVEL {

template <class T> class Part : public Subproblem<T> {
    using Base = Subproblem<T>;

public:
    // `chosen` is in order, and `descent` is the whole's.
    Part(Subproblem<T>& whole, const std::vector<int>& chosen, const T* descent) : whole_(whole) {
        for (auto next = chosen.begin(); this->ranges < whole.ranges; this->begin[++this->ranges] = int(slots_.size())) {
            for (; next != chosen.end() && *next < whole.begin[this->ranges + 1]; ++next) slots_.push_back(*next);
            slots_.resize(round_up(std::max<int64_t>(slots_.size(), this->begin[this->ranges] + 1), Base::unit), -1);
        }
        const int size = this->size = int(slots_.size());
        this->alpha = this->lower = this->upper = this->descent = std::vector<double>(size);
        this->diagonal.resize(size);
        this->rows.resize(size);
        for (int k = 0; k < size; ++k) {
            const int i = std::exchange(slots_[k], std::max(slots_[k], 0));
            if (i < 0) continue;
            this->alpha[k] = whole.alpha[i];
            this->lower[k] = whole.lower[i];
            this->upper[k] = whole.upper[i];
            this->descent[k] = descent[i];
            this->diagonal[k] = whole.diagonal[i];
        }
        for (int k = 0; k < size; ++k)
            if (is_real(k) && whole.rows[slots_[k]]) copy_row(k);
        this->batch = whole.batch;
        this->supply = [this](const std::vector<int>& wanted) {
            std::vector<int> missing;
            for (int k : wanted) missing.push_back(slots_[k]);
            whole_.supply(missing);
            for (int k : wanted) copy_row(k);
        };
    }

    Part(const Part&) = delete;

    // The most slots that so many variables take.
    static int64_t padded(int64_t count) { return count + 2 * Base::unit; }

    // Copies the coefficients back to the whole, and brings its `descent` up to date.
    void write_back(T* descent) const {
        std::vector<std::pair<T, const T*>> terms;
        for (int k = 0; k < this->size; ++k) {
            double& alpha = whole_.alpha[slots_[k]];
            if (!is_real(k) || this->alpha[k] == alpha) continue;
            terms.emplace_back(T(alpha - this->alpha[k]), whole_.row(slots_[k]));
            alpha = this->alpha[k];
        }
        whole_.add_rows(std::move(terms), descent);
    }

private:
    bool is_real(int k) const { return this->lower[k] < this->upper[k]; }

    void copy_row(int k) {
        T* to = whole_.spare.first + int64_t(k) * this->size;
        const T* from = whole_.row(slots_[k]);
        const int* at = slots_.data();
        for (int c = 0, end = this->size; c < end; c += lanes<T>) {
            Vec<T> values{};
            WM_UNROLL for (int j = 0; j < lanes<T>; ++j) values[j] = from[at[c + j]];
            store(to + c, values);
        }
        this->rows[k] = to;
    }

    Subproblem<T>& whole_;
    std::vector<int> slots_;  // in the whole
};

}  // namespace WM_LEVEL
