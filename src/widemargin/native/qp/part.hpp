// Some variables of a subproblem, as a subproblem of their own. Their rows are copied side by side into the whole's
// spare memory, so that a step among them reads nothing else.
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
        this->diagonal.resize(size), this->rows.resize(size);
        for (int k = 0; k < size; ++k) {
            const int i = std::exchange(slots_[k], std::max(slots_[k], 0));
            if (i < 0) continue;
            this->alpha[k] = whole.alpha[i], this->lower[k] = whole.lower[i], this->upper[k] = whole.upper[i];
            this->descent[k] = descent[i], this->diagonal[k] = whole.diagonal[i];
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

    // Hands the coefficients back to the whole, and brings its `descent` up to date.
    void hand_back(T* descent) const {
        std::vector<std::pair<T, const T*>> terms;
        for (int k = 0; k < this->size; ++k) {
            double& alpha = whole_.alpha[slots_[k]];
            if (!is_real(k) || this->alpha[k] == alpha) continue;
            terms.emplace_back(T(this->alpha[k] - alpha), whole_.row(slots_[k]));
            alpha = this->alpha[k];
        }
        terms.resize(round_up(terms.size(), 4), {0, whole_.diagonal.data()});
        for (size_t t = 0; t < terms.size(); t += 4) {
            const auto a = terms[t], b = terms[t + 1], c = terms[t + 2], d = terms[t + 3];
            for (int k = 0, end = whole_.size; k < end; k += lanes<T>)
                store(descent + k, load(descent + k) - ((a.first * load(a.second + k) + b.first * load(b.second + k)) +
                                                        (c.first * load(c.second + k) + d.first * load(d.second + k))));
        }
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
