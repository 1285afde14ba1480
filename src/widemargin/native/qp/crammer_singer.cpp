// The inner solver of Crammer and Singer's multiclass problem, on a working set with a dense Gram matrix:
//
//     minimise ½ Σ_c B_cᵀK B_c − Σ_i B_{y_i,i} + ½ Σ_i D_i B_{y_i,i}²   subject to  B ≤ upper, Σ_c B_ci = 0.
//
// Intercepts hold each class's sum at zero, by the method of multipliers: K gains a constant `rho`, and the intercept
// follows the sum. For a hard margin the linear term is ½ sigma (1 − Σ_i B_{y_i,i})² instead. Its minimiser has the
// same direction, and exists whether or not the classes can be separated.
#include "qp/cholesky.hpp"
#include "qp/subproblem.hpp"
#include "runtime/bindings.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

// Steps on nearby points undo part of each step, so over-relaxing saves a fifth of the steps.
constexpr double over_relaxation = 1.25;
// A sweep visits the points whose violation is this share of the worst.
constexpr double sweep_share = 0.6;

template <class T> struct CrammerSinger {
    int classes, size;
    const T* K;
    int64_t stride;
    const int64_t* label;
    const double *limit, *diagonal;  // of each point's own coefficient
    double *B, *scores;              // class by class; scores = K B
    double *intercept, *sums;        // one a class
    double rho, sigma, target;       // target: the margin asked for, which is 1 unless sigma > 0

    double room(int c, int i) const { return (c == label[i] ? limit[i] : 0) - B[c * size + i]; }
    double descent(int c, int i) const {
        const double own = c == label[i] ? target - diagonal[i] * B[c * size + i] : 0;
        return own - scores[c * size + i] - intercept[c] - rho * sums[c];
    }

    // A direction: in one point, one class's coefficient rises and another's falls.
    struct Swap {
        int point, up, down;
    };
    int own_part(Swap s) const { return (s.up == label[s.point]) - (s.down == label[s.point]); }
    double slope(Swap s) const { return descent(s.up, s.point) - descent(s.down, s.point); }
    double curvature(Swap a, Swap b) const {
        const int overlap = (a.up == b.up) - (a.up == b.down) - (a.down == b.up) + (a.down == b.down);
        return overlap * (K[a.point * stride + b.point] + rho) +
               own_part(a) * own_part(b) * (sigma + (a.point == b.point ? diagonal[a.point] : 0));
    }

    Swap steepest(int i) const {
        Swap s{i, -1, 0};
        double highest = -infinity, lowest = infinity;
        for (int c = 0; c < classes; ++c) {
            const double d = descent(c, i);
            if (d > highest && room(c, i) > 0) {
                highest = d;
                s.up = c;
            }
            if (d < lowest) {
                lowest = d;
                s.down = c;
            }
        }
        if (s.up < 0) s.up = s.down;
        return s;
    }

    // Changes one coefficient and all that depends on it, but for the scores. Returns the change.
    double shift(int c, int i, double by) {
        double& b = B[c * size + i];
        const double before = b, slack = 1e-15 * std::max(std::abs(b), std::abs(by));
        b = by > 0 && room(c, i) <= by + slack ? (c == label[i] ? limit[i] : 0) : b + by;
        if (c == label[i] && b < slack) b = 0;
        sums[c] += b - before;
        if (c == label[i]) target -= sigma * (b - before);
        return b - before;
    }

    void add_row(int i, double weight, double* out) const {
        const T* k = K + i * stride;
        int j = 0;
        for (const int count = size; j + lanes<double> <= count; j += lanes<double>)
            store(out + j, load(out + j) + weight * load_wide(k + j));
        for (; j < size; ++j) out[j] += weight * k[j];
    }

    void add_row_twice(int i, double a, double* first, double b, double* second) const {
        const T* k = K + i * stride;
        const int count = size;
        int j = 0;
        for (; j + lanes<double> <= count; j += lanes<double>) {
            const Vec<double> value = load_wide(k + j), u = load(first + j), v = load(second + j);
            store(first + j, u + a * value);
            store(second + j, v + b * value);
        }
        for (; j < count; ++j) {
            first[j] += a * k[j];
            second[j] += b * k[j];
        }
    }

    // Minimises over one point's coefficients.
    void relax(int i, double tolerance, std::vector<double>& change) {
        change.assign(classes, 0);
        const double own = K[i * stride + i];
        for (int turn = 0; turn < 2 * classes; ++turn) {
            const Swap s = steepest(i);
            if (!(slope(s) > tolerance)) break;
            const double length = std::min(over_relaxation * slope(s) / std::max(curvature(s, s), 1e-300), room(s.up, i));
            for (const auto& [c, by] : {std::pair{s.up, length}, {s.down, -length}}) {
                const double made = shift(c, i, by);
                change[c] += made;
                scores[c * size + i] += own * made;
            }
        }
        // Two classes to a pass, since most steps change two.
        int waiting = -1;
        for (int c = 0; c < classes; ++c) {
            if (change[c] == 0) continue;
            scores[c * size + i] -= own * change[c];
            if (waiting >= 0) add_row_twice(i, change[c], scores + c * size, change[waiting], scores + waiting * size);
            waiting = waiting < 0 ? c : -1;
        }
        if (waiting >= 0) add_row(i, change[waiting], scores + waiting * size);
    }

    // Each point's violation. Returns the largest.
    double violations(std::vector<double>& out) const {
        std::vector<double> lowest(size, infinity);
        out.assign(size, -infinity);
        double* __restrict high = out.data();
        double* __restrict low = lowest.data();
        for (int c = 0; c < classes; ++c) {
            const double offset = intercept[c] + rho * sums[c], *b = B + c * size, *score = scores + c * size, aim = target;
            int i = 0;
            for (; i + lanes<double> <= size; i += lanes<double>) {
                const auto own = load(label + i) == int64_t(c);
                const Vec<double> zero{}, d = (own ? aim - load(diagonal + i) * load(b + i) : zero) - load(score + i) - offset;
                store(high + i, vmax(load(b + i) < (own ? load(limit + i) : zero) ? d : splat(-infinity), load(high + i)));
                store(low + i, vmin(d, load(low + i)));
            }
            for (; i < size; ++i) {
                if (room(c, i) > 0) high[i] = std::max(high[i], descent(c, i));
                low[i] = std::min(low[i], descent(c, i));
            }
        }
        double worst = 0;
        for (int i = 0; i < size; ++i) worst = std::max(worst, high[i] -= low[i]);
        return worst;
    }

    // How far the next update would move the intercepts.
    double drift() const {
        double largest = 0;
        for (int c = 0; c < classes; ++c) largest = std::max(largest, rho * std::abs(sums[c]));
        return largest;
    }

    // Moves the intercepts once the coefficients have caught up with them. Returns whether all is within tolerance.
    bool update_intercepts(double violation, double tolerance, double most_drift) {
        if (!(violation > tolerance) && drift() <= most_drift) return true;
        if (violation <= std::max(drift() / 2, tolerance))
            for (int c = 0; c < classes; ++c) intercept[c] += rho * sums[c];
        return false;
    }
};

// Sweeps over the worst violators, one point at a time.
template <class T> int64_t sweeps(CrammerSinger<T>& p, const Allowance& allowance, double most_drift, bool& done) {
    std::vector<double> violation, change;
    std::vector<int> order;
    for (int64_t steps = 0;;) {
        const double worst = p.violations(violation);
        if ((done = p.update_intercepts(worst, allowance.tolerance, most_drift)) || steps >= allowance.steps) return steps;
        if (allowance.poll_late() && steps > 0) return steps;
        const double threshold = sweep_share * worst;
        order.clear();
        for (int i = 0; i < p.size; ++i)
            if (violation[i] > threshold) order.push_back(i);
        std::sort(order.begin(), order.end(), [&](int a, int b) { return violation[a] > violation[b]; });
        const int64_t before = steps;
        for (int i : order) {
            if (steps >= allowance.steps || !(p.slope(p.steepest(i)) > threshold)) continue;
            p.relax(i, 0.7 * threshold, change);
            if (++steps % 32 == 0) poll();
        }
        steps += steps == before;
    }
}

// The active-set method of newton.cpp, over swaps. A point's swaps in the basis share their `down` class.
template <class T> class CrammerSingerActiveSet {
    using Swap = typename CrammerSinger<T>::Swap;

public:
    explicit CrammerSingerActiveSet(CrammerSinger<T>& problem) : p_(problem) {}

    int64_t run(const Allowance& allowance, double most_drift, double work, bool& done) {
        std::vector<double> violation;
        int64_t steps = 0;
        for (bool at_minimum = true; steps < allowance.steps && work > 0; ++steps) {
            if ((steps % 16 == 15 || basis_.size() > 256) && allowance.poll_late()) break;
            if (at_minimum) {
                const double worst = p_.violations(violation);
                if ((done = p_.update_intercepts(worst, allowance.tolerance, most_drift))) break;
                if (worst > 0) admit(int(std::max_element(violation.begin(), violation.end()) - violation.begin()));
            }
            const double n = double(basis_.size());
            work -= (2 * n + 4 * p_.classes) * p_.size + 8 * n * n + 500;
            at_minimum = step();
        }
        return steps;
    }

private:
    void append(Swap swap) {
        if (swap.up == swap.down) return;
        for (const Swap& s : basis_)
            if (s.point == swap.point && s.up == swap.up) return;
        basis_.push_back(swap);
        std::vector<double> column;
        for (const Swap& s : basis_) column.push_back(p_.curvature(s, swap));
        column.back() = std::max(column.back(), 1e-300);
        factor_.append(std::move(column), 4 * std::numeric_limits<T>::epsilon());
    }

    void admit(int point) {
        const Swap best = p_.steepest(point);
        const auto known = std::find_if(basis_.begin(), basis_.end(), [&](const Swap& s) { return s.point == point; });
        if (known == basis_.end()) return append(best);
        // Of the two classes, the one that differs more from those already in.
        const Swap rise{point, best.up, known->down}, fall{point, best.down, known->down};
        append(p_.slope(rise) > -p_.slope(fall) ? rise : fall);
    }

    // Class c of this point has met its bound.
    void remove(int point, int c) {
        std::vector<int> others;
        for (int k = int(basis_.size()) - 1; k >= 0; --k) {
            const Swap s = basis_[k];
            if (s.point != point || (s.up != c && s.down != c)) continue;
            if (s.down == c) others.push_back(s.up);
            basis_.erase(basis_.begin() + k);
            factor_.erase(k);
        }
        for (int other : others) append({point, other, others[0]});
    }

    bool step() {
        const int n = int(basis_.size());
        std::vector<double> slopes;
        for (const Swap& s : basis_) slopes.push_back(p_.slope(s));
        std::vector<double> d = slopes;
        factor_.forward(d.data());
        factor_.backward(d.data());
        double largest = 0;
        for (double value : d) largest = std::max(largest, std::abs(value));
        if (!(largest > 0 && largest < infinity)) return true;
        for (double& value : d) value /= largest;

        double curvature = 0, diagonal_part = 0;
        direction_.resize(p_.classes * p_.size);
        for (int a = 0; a < n; ++a) {
            for (int b = 0; b < a; ++b) curvature += 2 * d[a] * d[b] * p_.curvature(basis_[a], basis_[b]);
            diagonal_part += d[a] * d[a] * p_.curvature(basis_[a], basis_[a]);
            at(basis_[a].up, basis_[a].point) += d[a];
            at(basis_[a].down, basis_[a].point) -= d[a];
        }
        double length = dot(slopes.data(), d.data(), n) /
                        std::max(curvature + diagonal_part, diagonal_part * std::numeric_limits<T>::epsilon());
        if (!(length > 0 && length < 1e300)) length = 0;
        int blocked = -1, blocked_class = 0;
        for (const Swap& s : basis_)
            for (int c : {s.up, s.down})
                if (const double by = at(c, s.point); by > 0 && p_.room(c, s.point) <= length * by) {
                    length = p_.room(c, s.point) / by;
                    blocked = s.point;
                    blocked_class = c;
                }
        for (const Swap& s : basis_)
            for (int c : {s.up, s.down})
                if (const double by = length * std::exchange(at(c, s.point), 0); by != 0)
                    p_.add_row(s.point, p_.shift(c, s.point, by), p_.scores + c * p_.size);
        if (blocked >= 0) remove(blocked, blocked_class);
        return blocked < 0;
    }

    double& at(int c, int point) { return direction_[c * p_.size + point]; }

    CrammerSinger<T>& p_;
    std::vector<Swap> basis_;
    std::vector<double> direction_;  // zero between steps
    Cholesky factor_;
};

// False if some point's own kernel value, or some pair's distance, shows that K is indefinite.
template <class T> bool convex(const CrammerSinger<T>& p) {
    for (int i = 0; i < p.size; ++i)
        for (int j = 0; j <= i; ++j) {
            const double a = p.K[i * p.stride + i], b = p.K[j * p.stride + j];
            if (a < 0 || std::abs(p.K[i * p.stride + j]) > 1.001 * (a + b) / 2) return false;
        }
    return true;
}

// Changes B, the scores, the intercepts and the sums in place, and returns the steps.
template <class T>
int64_t solve_crammer_singer(In<T> gram, In<int64_t> labels, In<double> limits, In<double> diagonal, Out<double> B,
                             Out<double> scores, Out<double> intercepts, Out<double> sums, double rho, double sigma,
                             double target, double tolerance, double most_drift, int64_t most_steps, double seconds) {
    const int64_t classes = sums.size(), size = labels.size();
    require(classes > 0 && classes * size <= INT32_MAX, "A Crammer-Singer working set has no classes, or too many coefficients.");
    require_matrix(gram, size, size);
    require_indices(labels, classes);
    require_size(size, limits, diagonal);
    require_size(classes * size, B, scores);
    require_size(classes, intercepts);
    Call call(1);
    CrammerSinger<T> p{int(classes),    int(size), gram.data(),   int64_t(gram.shape(1)), labels.data(), limits.data(),
                       diagonal.data(), B.data(),  scores.data(), intercepts.data(),      sums.data(),   rho,
                       sigma,           target};
    const auto deadline = Allowance::after(seconds);
    int64_t taken = 0, budget = 24 * p.size + 500;
    const auto left = [&] { return Allowance{tolerance, std::min(budget, most_steps - taken), deadline}; };
    bool done = false;
    for (int turn = 0; turn < 12 && !done && taken < most_steps && (turn == 0 || !left().late()); ++turn, budget *= 2) {
        taken += sweeps(p, left(), most_drift, done);
        if (!done && convex(p))
            taken += CrammerSingerActiveSet<T>(p).run(left(), most_drift, (turn ? 128.0 : 32.0) * budget * (p.size + 400), done);
    }
    for (int c = 0; c < p.classes; ++c) p.intercept[c] += rho * p.sums[c];
    return taken;
}

const Bindings crammer_singer_bindings([](nb::module_& m) {
    const auto bind = [&](const char* name, auto function) {
        m.def(name, function, "gram"_a, "labels"_a, "limits"_a, "diagonal"_a, "B"_a, "scores"_a, "intercepts"_a, "sums"_a,
              "rho"_a, "sigma"_a, "target"_a, "tolerance"_a, "most_drift"_a, "most_steps"_a, "seconds"_a);
    };
    bind("solve_crammer_singer32", &solve_crammer_singer<float>);
    bind("solve_crammer_singer64", &solve_crammer_singer<double>);
});

}  // namespace
}  // namespace WM_LEVEL
