// An active-set method, whose progress does not depend on the condition of K as SMO's does.
//
// It keeps a basis of variables and takes Newton steps on them. One that meets a bound leaves; at the basis's minimum
// the worst violator enters. Adding a multiple of each sum's square to K changes nothing on the feasible set, and makes
// the basis's matrix positive definite, so the basis never grows much past the rank of K.
#include "qp/cholesky.hpp"
#include "qp/subproblem.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

template <class T> class ActiveSet {
public:
    explicit ActiveSet(Subproblem<T>& problem) : p_(problem), inside_(p_.size), change_(p_.size) {
        std::vector<double> diagonal;
        for (int i = 0; i < p_.size; ++i)
            if (p_.lower[i] < p_.upper[i] && p_.diagonal[i] != 0) diagonal.push_back(std::abs(p_.diagonal[i]));
        if (diagonal.empty()) return;
        std::nth_element(diagonal.begin(), diagonal.begin() + diagonal.size() / 2, diagonal.end());
        penalty_ = diagonal[diagonal.size() / 2];
    }

    // Starts the basis with the free variables, but for those that would make its matrix nearly singular.
    void admit_free() {
        constexpr double least_pivot = 1e-4;
        for (int i = 0; i < p_.size; ++i) {
            if (!p_.can_rise(i) || !p_.can_fall(i)) continue;
            enter(i);
            if (!(factor_.last_pivot() > least_pivot * std::sqrt(std::abs(p_.diagonal[i]) + penalty_)))
                leave(int(basis_.size()) - 1);
        }
    }

    int64_t run(const Allowance& allowance, double stint, double least_gain, double& work) {
        // So many steps in a row without moving mean that rounding has made the method cycle.
        constexpr int most_idle = 50;
        int64_t steps = 0;
        bool at_minimum = basis_.empty();
        double review = work - stint;
        for (int idle = 0; steps < allowance.steps && work > 0 && idle < most_idle; ++steps) {
            if (work < review) {
                if (!(std::exchange(gain_, 0) > least_gain)) break;
                review -= stint;
            }
            if ((steps % 16 == 15 || basis_.size() > 256) && allowance.poll_late()) break;
            if (at_minimum && !(p_.violation() > allowance.tolerance)) break;
            if (at_minimum && !admit(allowance.tolerance)) idle += most_idle / 4;
            const double n = double(basis_.size());
            work -= (n + 16) * p_.size + 4 * n * n;
            bool moved = false;
            at_minimum = step(moved);
            if (!moved) ++idle;
            else if (fresh_) idle = 0;
            fresh_ = !at_minimum;
        }
        return steps;
    }

private:
    // The mean descent of each range's basic variables: at the basis's minimum, the multiplier of its sum.
    void levels(double level[2], int count[2]) const {
        level[0] = level[1] = count[0] = count[1] = 0;
        for (int i : basis_) {
            level[p_.range_of(i)] += p_.descent[i];
            ++count[p_.range_of(i)];
        }
        for (int range = 0; range < 2; ++range) level[range] /= std::max(count[range], 1);
    }

    bool admit(double tolerance) {
        double level[2], worst = tolerance / 4;
        int count[2], chosen = -1;
        levels(level, count);
        for (int range = 0; range < p_.ranges; ++range) {
            if (count[range] == 0) level[range] = p_.extremes(range).second;
            for (int i = p_.begin[range]; i < p_.begin[range + 1]; ++i) {
                const double pull = p_.descent[i] - level[range];
                if (std::abs(pull) > worst && !inside_[i] && p_.room(i, pull) > 0) {
                    worst = std::abs(pull);
                    chosen = i;
                }
            }
        }
        if (chosen < 0) return false;
        enter(chosen);
        return fresh_ = true;
    }

    void enter(int chosen) {
        if (!p_.rows[chosen]) p_.supply({chosen});
        basis_.push_back(chosen);
        inside_[chosen] = true;
        std::vector<double> column;
        column.reserve(basis_.size());
        for (int i : basis_) column.push_back(p_.row(chosen)[i] + (p_.range_of(i) == p_.range_of(chosen) ? penalty_ : 0));
        factor_.append(std::move(column), 4 * std::numeric_limits<T>::epsilon());
    }

    void leave(int position) {
        inside_[basis_[position]] = false;
        basis_.erase(basis_.begin() + position);
        factor_.erase(position);
    }

    // The Newton direction on the basis, with its sums zero.
    std::vector<double> direction(const std::vector<double>& residual, const int count[2]) const {
        const int n = int(basis_.size());
        std::vector<double> d = residual, normals[2];
        const auto remove = [&](std::vector<double>& from, const std::vector<double>& normal) {
            if (normal.empty()) return;
            const double share = dot(from.data(), normal.data(), n) / dot(normal.data(), normal.data(), n);
            for (int k = 0; k < n; ++k) from[k] -= share * normal[k];
        };
        factor_.forward(d.data());
        for (int range = 0; range < p_.ranges; ++range) {
            if (count[range] == 0) continue;
            for (int i : basis_) normals[range].push_back(p_.range_of(i) == range);
            factor_.forward(normals[range].data());
            if (range == 1) remove(normals[1], normals[0]);
            remove(d, normals[range]);
        }
        factor_.backward(d.data());
        // The largest entry of each range absorbs what rounding left of its sum.
        for (int range = 0; range < p_.ranges; ++range) {
            int largest = -1;
            double others = 0;
            for (int k = 0; k < n; ++k)
                if (p_.range_of(basis_[k]) == range && (largest < 0 || std::abs(d[k]) > std::abs(d[largest]))) largest = k;
            for (int k = 0; k < n; ++k)
                if (p_.range_of(basis_[k]) == range && k != largest) others += d[k];
            if (largest >= 0) d[largest] = -others;
        }
        return d;
    }

    // Returns whether it reached the minimum along its direction, rather than a bound.
    bool step(bool& moved) {
        const int n = int(basis_.size());
        double level[2], largest = 0;
        int count[2];
        levels(level, count);
        std::vector<double> residual;
        for (int i : basis_) residual.push_back(p_.descent[i] - level[p_.range_of(i)]);
        std::vector<double> d = direction(residual, count);
        for (double value : d) largest = std::max(largest, std::abs(value));
        if (!(largest > 0 && largest < infinity)) return true;
        for (double& value : d) value /= largest;
        const double slope = dot(residual.data(), d.data(), n);
        if (!(slope > 0)) return true;

        std::fill(change_.begin(), change_.end(), 0.0);
        double curvature = 0, diagonal_part = 0;
        std::vector<std::pair<double, const T*>> terms;
        for (int k = 0; k < n; ++k) terms.emplace_back(d[k], p_.row(basis_[k]));
        p_.add_rows(std::move(terms), change_.data());
        for (int k = 0; k < n; ++k) {
            curvature += d[k] * change_[basis_[k]];
            diagonal_part += d[k] * d[k] * std::abs(p_.diagonal[basis_[k]]);
        }
        // A curvature below its own rounding error must not allow a longer step than that error would.
        double length = slope / std::max(curvature, diagonal_part * std::numeric_limits<T>::epsilon());
        int blocked = -1;
        for (int k = 0; k < n; ++k) {
            const double reach = p_.room(basis_[k], d[k]) / std::abs(d[k]);
            if (reach <= length) {
                length = reach;
                blocked = k;
            }
        }
        if (!(length < 1e300)) return true;
        moved = length > 0;
        gain_ += length * (slope - length * std::max(curvature, 0.0) / 2);
        for (int k = 0; k < n && moved; ++k)
            if (d[k] != 0) p_.shift(basis_[k], length * d[k]);
        for (int i = 0; i < p_.size; ++i) p_.descent[i] -= length * change_[i];
        if (blocked < 0) return true;
        leave(blocked);
        return false;
    }

    Subproblem<T>& p_;
    std::vector<int> basis_;
    std::vector<char> inside_;
    std::vector<double> change_;
    Cholesky factor_;
    double penalty_ = 1, gain_ = 0;
    bool fresh_ = true;  // whether the basis changed since the last step
};

}  // namespace

template <class T> int64_t newton(Subproblem<T>& problem, Allowance allowance, double stint, double least_gain, double& work) {
    return ActiveSet<T>(problem).run(allowance, stint, least_gain, work);
}

template <class T> bool suits_newton(const Subproblem<T>& problem, double work, bool thorough) {
    constexpr int smallest_sample = 96;
    constexpr double least_squared_pivot = 1e-5;
    std::vector<int> free, taken;
    for (int i = 0; i < problem.size; ++i)
        if (problem.can_rise(i) && problem.can_fall(i) && problem.rows[i]) free.push_back(i);
    const double n = double(free.size());
    if (n * n * (problem.size / 2.0 + 4 * n / 3) < work) return true;  // as `ActiveSet::run` counts it
    // The rank is low if a quarter of a sample's pivots are small, since a few could come of equal points.
    const int sample = std::max(smallest_sample, thorough ? int(n) / 4 : 0), most_small_pivots = sample / 4;
    Cholesky factor;
    for (int k = 0; k < sample && int(free.size()) >= sample; ++k) {
        const int next = taken.emplace_back(free[k * free.size() / sample]);
        std::vector<double> column;
        for (int i : taken) column.push_back(problem.row(next)[i]);
        factor.append(std::move(column), 0);
        if (std::pow(factor.last_pivot(), 2) > least_squared_pivot * std::abs(problem.diagonal[next])) continue;
        taken.pop_back();
        factor.erase(factor.size() - 1);
        if (k - factor.size() >= most_small_pivots) return true;
    }
    return false;
}

int64_t polish(Subproblem<double>& problem, Allowance allowance, double work) {
    ActiveSet<double> method(problem);
    method.admit_free();
    return method.run(allowance, work, 0, work);
}

template bool suits_newton(const Subproblem<float>&, double, bool);
template bool suits_newton(const Subproblem<double>&, double, bool);
template int64_t newton(Subproblem<float>&, Allowance, double, double, double&);
template int64_t newton(Subproblem<double>&, Allowance, double, double, double&);

}  // namespace WM_LEVEL
