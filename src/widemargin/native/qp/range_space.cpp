// A range-space method, which finishes a badly conditioned QP with about one Cholesky factor, however many bounds change.
//
// The factor is that of the basis: the free variables, and those that come to violate. No variable ever leaves it. One
// that would pass a bound gets a constraint instead, as each sum has, and coordinate descent finds the constraints'
// multipliers from their small matrix A K⁻¹ Aᵀ. Both sets only grow, so the method cannot cycle.
//
// The factor has a small ridge, and may be float32. So each step is a proximal one, from a residual in float64, and the
// next corrects it. Bounds hold only roughly until the last step. Variables are scaled to give K a diagonal of ones.
#include <optional>

#include "qp/panel_cholesky.hpp"
#include "qp/subproblem.hpp"

namespace WM_LEVEL {
namespace {

// A step gains a digit or so. If this many were not enough, the ridge is in the way.
constexpr int most_newton_steps = 16;
// Each step's bounds are met to this share of the error before it.
constexpr double bound_accuracy = 0.03;
// Coordinate descent is slow on the multipliers of near neighbours. Over-relaxing helps, and the next step does the rest.
constexpr double multiplier_relaxation = 1.5;
constexpr int most_multiplier_sweeps = 100;
// If the basis grows by more than the first share, or more than the second need constraints, the start was too far.
constexpr double most_basis_growth = 0.3, most_constrained_share = 0.5;
// If more than this share of the pivots are little but the ridge, K has a low rank, and `newton` suits it better.
constexpr double most_singular_share = 0.125;

template <class T> class RangeSpace {
    static constexpr int height = Panel<T>::height, none = -1;

public:
    RangeSpace(Subproblem<T>& problem, Allowance allowance)
        : p_(problem), allowance_(allowance), memory_(problem.spare), inside_(p_.size), start_(p_.alpha) {}

    // Returns the steps, or zero if it had to leave the problem as it was.
    int64_t run(double most_violators_share) {
        const std::vector<double> first_descent = p_.descent;
        int steps = 0;
        bool sound = begin(most_violators_share);
        for (double error = p_.violation() / 2; sound && steps < std::min<int64_t>(most_newton_steps, allowance_.steps);
             ++steps) {
            sound = admit_violators() && step(std::max(bound_accuracy * error, allowance_.tolerance / 8) / length_);
            if (sound) error = worst_error();
            if (!(error > allowance_.tolerance / 2)) break;
        }
        if (sound && make_feasible()) {
            double gain = 0;
            for (int i = 0; i < p_.size; ++i) gain += (p_.alpha[i] - start_[i]) * (p_.descent[i] + first_descent[i]);
            if (gain > 0) return std::max(steps, 1);
        }
        p_.alpha = start_;
        p_.descent = first_descent;
        return 0;
    }

private:
    struct Member {
        int slot = none;   // padding has none
        double scale = 0;  // α changes by this times the scaled step
        int constraint = none;
    };
    // The first constraints are the sums, and padding has no member either.
    struct Constraint {
        int member = none;
        double multiplier = 0;
    };

    T* take(int64_t count) {
        if (count > memory_.size) return nullptr;
        memory_.size -= count;
        return std::exchange(memory_.first, memory_.first + count);
    }

    double room(int i) const { return std::min(p_.room(i, 1), p_.room(i, -1)); }

    // Lists the free variables. Those nearest a bound go last, where a constraint costs least.
    bool begin(double most_violators_share) {
        double count[2] = {}, diagonals = 0;
        constraints_.resize(p_.ranges);
        for (int i = 0; i < p_.size; ++i) {
            if (!p_.can_rise(i) || !p_.can_fall(i)) continue;
            entering_.push_back(i);
            inside_[i] = true;
            constraints_[p_.range_of(i)].multiplier += p_.descent[i];
            ++count[p_.range_of(i)];
            diagonals += p_.diagonal[i];
        }
        std::stable_sort(entering_.begin(), entering_.end(), [&](int a, int b) { return room(a) > room(b); });
        const double free = double(entering_.size());
        length_ = std::sqrt(diagonals / free);
        for (int range = 0; range < p_.ranges; ++range) constraints_[range].multiplier /= count[range] * length_;
        // The ridge must cover what rounding does to the eigenvalues. A larger one is safer, if it leaves no residual.
        double largest = 0;
        for (int i : entering_) largest = std::max(largest, std::abs(p_.alpha[i]) * p_.diagonal[i]);
        ridge_ =
            std::max(2 * std::numeric_limits<T>::epsilon() * std::sqrt(free), std::min(allowance_.tolerance / largest, 1e-6));
        most_members_ = int(round_up(int64_t(free * (1 + most_basis_growth)), height)) + 4 * height;
        most_constraints_ = int(round_up(int64_t(free * most_constrained_share), height)) + 2 * height;
        coupling_ = take(int64_t(most_constraints_) * most_constraints_);
        if (!coupling_ || count[0] == 0 || count[p_.ranges - 1] == 0 || !(length_ > 0)) return false;
        factor_.emplace(ridge_ / 2);
        list_violators();
        return double(entering_.size()) <= (1 + most_violators_share) * free;
    }

    // How hard a variable is pulled upwards, if only its sum holds it.
    double pull(int i) const { return p_.descent[i] - constraints_[p_.range_of(i)].multiplier * length_; }
    double violation(int i) const { return p_.room(i, pull(i)) > 0 ? std::abs(pull(i)) : 0; }
    // The same for a member, which its constraint holds too. It is scaled.
    double residual(const Member& m) const {
        if (m.slot == none) return 0;
        return pull(m.slot) * m.scale - (m.constraint == none ? 0 : constraints_[m.constraint].multiplier);
    }
    // Where a member belongs: on the bound that holds it, or else within both.
    double feasible_value(const Member& m) const {
        const double held = m.constraint == none ? 0 : constraints_[m.constraint].multiplier;
        const double lower = p_.lower[m.slot], upper = p_.upper[m.slot];
        return held > 0 ? upper : held < 0 ? lower : std::clamp(p_.alpha[m.slot], lower, upper);
    }
    double excess_of_sum(int range) const {
        double excess = 0;
        for (int i = p_.begin[range]; i < p_.begin[range + 1]; ++i) excess += p_.alpha[i] - start_[i];
        return excess;
    }

    // About the largest violation that `make_feasible` would leave.
    double worst_error() const {
        double worst = 0, squares = 0;
        for (int i = 0; i < p_.size; ++i)
            if (!inside_[i]) worst = std::max(worst, violation(i));
        for (const Member& m : basis_) {
            if (m.slot == none) continue;
            worst = std::max(worst, std::abs(residual(m)) / m.scale);
            squares += std::pow((feasible_value(m) - p_.alpha[m.slot]) / m.scale, 2);
        }
        for (int range = 0; range < p_.ranges; ++range) squares += std::pow(excess_of_sum(range) * length_, 2);
        return worst + std::sqrt(squares) * length_;
    }

    void list_violators() {
        for (int i = 0; i < p_.size; ++i) {
            if (inside_[i] || !(violation(i) > allowance_.tolerance / 4)) continue;
            entering_.push_back(i);
            inside_[i] = true;
        }
    }

    bool admit_violators() {
        list_violators();
        const int known = int(basis_.size()), size = int(round_up(known + entering_.size(), height));
        if (size == known) return true;
        if (size > most_members_) return false;
        std::vector<Panel<T>> panels;
        for (int top = known; top < size; top += height)
            if (!panels.emplace_back(Panel<T>{take((top + height) * height), 0}).values) return false;
        std::vector<int> missing;
        for (int i : std::exchange(entering_, {})) {
            basis_.push_back({i, 1 / (p_.diagonal[i] > 0 ? std::sqrt(double(p_.diagonal[i])) : length_)});
            if (!p_.rows[i]) missing.push_back(i);
        }
        if (!missing.empty()) p_.supply(missing);
        basis_.resize(size);
        const auto fill = [&](const Panel<T>& panel, int top) { fill_matrix(panel, top); };
        if (!factor_->append(panels, fill, [&] { return allowance_.late(); })) return false;
        if (factor_->pivots_under(3 * ridge_) > most_singular_share * size) return false;
        couple(int(solved_.size()), known);
        return true;
    }

    void fill_matrix(const Panel<T>& panel, int top) const {
        const T* rows[height];
        T scales[height];
        for (int r = 0; r < height; ++r) {
            const Member& m = basis_[top + r];
            rows[r] = m.slot == none ? p_.diagonal.data() : p_.row(m.slot);
            scales[r] = T(m.scale);
        }
        for (int k = 0; k < top + height; ++k) {
            T* column = panel.column(k);
            const int slot = std::max(basis_[k].slot, 0);
            const T scale = T(basis_[k].scale);
            for (int r = 0; r < height; ++r) column[r] = rows[r][slot] * scales[r] * scale;
        }
        for (int r = 0; r < height; ++r) panel.column(top + r)[r] += T(basis_[top + r].slot == none ? 1 : ridge_);
    }

    // Gives constraints to the worse half of the members that `step` takes past a bound, which may bring back the others.
    // Returns how many there are, or `none` if they are too many.
    int constrain(const std::vector<T>& step, double accuracy) {
        std::vector<std::pair<double, int>> ranked;
        int count = 0;
        for (int k = 0; k < int(basis_.size()); ++k) {
            const Member& m = basis_[k];
            if (m.slot == none || m.constraint != none) continue;
            if (!std::isfinite(step[k])) return none;
            ranked.emplace_back(std::min(p_.room(m.slot, 1) / m.scale - step[k], p_.room(m.slot, -1) / m.scale + step[k]), k);
            count += ranked.back().first < -accuracy;
        }
        const int known = int(solved_.size()), first = int(constraints_.size());
        if (count == 0 && known > 0) return 0;
        const int size = int(round_up(first + std::min(count, std::max(4 * height, count / 2)), height));
        if (size > most_constraints_) return none;
        count = std::min(size - first, int(ranked.size()));
        std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end());
        std::sort(ranked.begin(), ranked.begin() + count, [](auto a, auto b) { return a.second < b.second; });
        for (int k = 0; k < count; ++k) {
            basis_[ranked[k].second].constraint = first + k;
            constraints_.push_back({ranked[k].second});
        }
        constraints_.resize(size);
        for (int top = known * height; top < size; top += height) {
            const int begin = std::max(constraints_[top].member, 0) / height * height;
            if (!solved_.emplace_back(Panel<T>{take((most_members_ - begin) * height), begin}).values) return none;
        }
        couple(known, int(basis_.size()));
        return size - known * height;
    }

    // Brings L⁻¹Aᵀ and A K⁻¹ Aᵀ up to date. They had so many `panels` of constraints, and so many `columns` of the basis.
    void couple(int panels, int columns) {
        const int size = int(basis_.size()), first = columns == size ? panels : 0, count = int(solved_.size()) - first;
        parallel_for(
            count,
            [&](int64_t task) {
                const int a = first + int(task);
                const Panel<T>& panel = solved_[a];
                const int begin = a < panels ? columns : panel.first;
                std::fill(panel.column(begin), panel.column(size), T(0));
                for (int r = 0; r < height; ++r)
                    if (const int k = constraints_[a * height + r].member; k >= begin) panel.column(k)[r] = 1;
                for (int k = begin; k < size && a == 0; ++k)
                    if (basis_[k].slot != none) panel.column(k)[p_.range_of(basis_[k].slot)] = T(basis_[k].scale * length_);
                factor_->solve_rows(panel, begin, size);
            },
            factor_->threads());
        parallel_for(
            count,
            [&](int64_t task) {
                const int a = first + count - 1 - int(task);
                for (int b = 0; b <= a; ++b) {
                    T tile[height * height] = {};
                    solved_[a].subtract_product(solved_[b], a < panels ? columns : 0, size, tile);
                    for (int c = 0; c < height; ++c)
                        for (int r = b == a ? c : 0; r < height; ++r) {
                            T& entry = coupling(b * height + c)[a * height + r];
                            coupling(a * height + r)[b * height + c] = entry = (a < panels ? entry : 0) - tile[c * height + r];
                        }
                }
            },
            factor_->threads());
    }
    T* coupling(int j) const { return coupling_ + int64_t(j) * most_constraints_; }

    // Changes the multipliers until the step L⁻ᵀy keeps to the constraints, and changes `y` with them.
    bool find_multipliers(std::vector<T>& y, double accuracy) {
        const int count = int(solved_.size()) * height, size = int(y.size());
        std::vector<T> values(count), changes(count);
        std::vector<double> lower(count, -infinity), upper(count, infinity), before(count), inverse(count);
        for (int j = 0; j < count; ++j) {
            if (j % height == 0) solved_[j / height].add_times(y.data(), size, &values[j]);
            before[j] = constraints_[j].multiplier;
            inverse[j] = coupling(j)[j] > 0 ? multiplier_relaxation / double(coupling(j)[j]) : 0;
            if (j < p_.ranges) lower[j] = upper[j] = -excess_of_sum(j) * length_;
            if (constraints_[j].member == none) continue;
            const Member& m = basis_[constraints_[j].member];
            lower[j] = -p_.room(m.slot, -1) / m.scale;
            upper[j] = p_.room(m.slot, 1) / m.scale;
        }
        for (int sweep = 0, moves = count; moves > 0 && sweep < most_multiplier_sweeps; ++sweep) {
            if (allowance_.poll_late()) return false;
            moves = 0;
            for (int j = 0; j < count; ++j) {
                double& multiplier = constraints_[j].multiplier;
                const double above = multiplier + (values[j] - upper[j]) * inverse[j],
                             below = multiplier + (values[j] - lower[j]) * inverse[j];
                const double next = above > 0 ? above : below < 0 ? below : 0;
                const T change = T(next - multiplier), *row = coupling(j);
                if (!(std::abs(change) > accuracy * inverse[j]) && (next != 0 || multiplier == 0)) continue;
                multiplier = next;
                ++moves;
                for (int c = 0; c < count; c += lanes<T>) store(&values[c], load(&values[c]) - change * load(row + c));
            }
        }
        for (int j = 0; j < count; ++j) changes[j] = T(constraints_[j].multiplier - before[j]);
        for (int j = 0; j < count; j += height) solved_[j / height].subtract_from(y.data(), size, &changes[j]);
        return true;
    }

    // Moves to the minimum over the basis. Its bounds hold to within `accuracy`, in the norm of all their errors.
    bool step(double accuracy) {
        std::vector<T> y, step;
        for (const Member& m : basis_) y.push_back(T(residual(m)));
        factor_->forward(y.data());
        for (int added = 1; added > 0;) {
            const double each = accuracy / std::sqrt(constraints_.size());
            if (!find_multipliers(y, each)) return false;
            factor_->backward((step = y).data());
            if ((added = constrain(step, each)) == none) return false;
        }
        const std::vector<double> before = p_.alpha;
        for (size_t k = 0; k < basis_.size(); ++k)
            if (basis_[k].slot != none) p_.alpha[basis_[k].slot] += step[k] * basis_[k].scale;
        p_.add_change(before, -1, p_.descent.data());
        return true;
    }

    // Puts the members within their bounds. A short one with much room takes up what that adds to a sum.
    bool make_feasible() {
        const std::vector<double> before = p_.alpha;
        for (const Member& m : basis_)
            if (m.slot != none) p_.alpha[m.slot] = feasible_value(m);
        for (int range = 0; range < p_.ranges; ++range) {
            const double excess = excess_of_sum(range);
            const auto ease = [&](int i) { return room(i) / std::max<double>(p_.diagonal[i], length_ * length_); };
            int roomiest = p_.begin[range];
            for (int i = roomiest; i < p_.begin[range + 1]; ++i) roomiest = ease(i) > ease(roomiest) ? i : roomiest;
            if (!(room(roomiest) > std::abs(excess))) return false;
            p_.alpha[roomiest] -= excess;
        }
        p_.add_change(before, -1, p_.descent.data());
        return true;
    }

    Subproblem<T>& p_;
    const Allowance allowance_;
    Space<T> memory_;
    std::vector<char> inside_;  // whether each slot is in the basis
    const std::vector<double> start_;
    double length_ = 0, ridge_ = 0;  // the first is a typical point's
    std::vector<int> entering_;
    std::vector<Member> basis_;
    std::optional<PanelCholesky<T>> factor_;
    std::vector<Constraint> constraints_;
    std::vector<Panel<T>> solved_;  // each constraint's row of A L⁻ᵀ
    T* coupling_ = nullptr;         // A K⁻¹ Aᵀ
    int most_members_ = 0, most_constraints_ = 0;
};

}  // namespace

template <class T> int64_t range_space(Subproblem<T>& problem, Allowance allowance, double most_violators_share) {
    return RangeSpace<T>(problem, allowance).run(most_violators_share);
}

template int64_t range_space(Subproblem<float>&, Allowance, double);
template int64_t range_space(Subproblem<double>&, Allowance, double);

}  // namespace WM_LEVEL
