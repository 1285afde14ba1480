// The passes of the online learners. A single pass takes its points in a given order, and reports the step at each position.
//
// The state is `w`, for points that are rows of data. For points in a kernel's feature space it is their scores, and
// the rows are those of their Gram matrix: one loop serves both.
#include <nanobind/stl/tuple.h>

#include <cmath>
#include <vector>

#include "linear/passes.hpp"
#include "linear/sweeps.hpp"

namespace WM_LEVEL::linear {
namespace {

// The first fields of NumPy's bitgen_t, which a BitGenerator's capsule holds.
struct Bits {
    void* state;
    uint64_t (*next_uint64)(void*);
    uint32_t (*next_uint32)(void*);
};

const Bits* bits_of(nb::handle capsule) {
    if (capsule.is_none()) return nullptr;
    if (const void* bits = PyCapsule_GetPointer(capsule.ptr(), "BitGenerator")) return static_cast<const Bits*>(bits);
    throw nb::python_error();
}

// Without `bits`, points come in their own order. With them it is the order of NumPy's Generator.permutation, but sooner:
// a draw that is too large is rejected without a branch.
void fill_order(int64_t* order, int64_t count, const Bits* bits) {
    std::iota(order, order + count, 0);
    int64_t last = count - 1, mask = UINT32_MAX;
    while (bits && last > 0) {
        while (last <= mask / 2) mask /= 2;
        const int64_t drawn = bits->next_uint32(bits->state) & mask;
        std::swap(order[last], order[std::min(drawn, last)]);
        last -= drawn <= last;
    }
}

// Each row of `out` gets the order of one pass.
void orders(nb::handle random, Out<int64_t> out) {
    require(out.ndim() == 2, "A matrix has the wrong shape.");
    const Bits* bits = bits_of(random);
    Call call(1);
    for (size_t row = 0; row < out.shape(0); ++row) fill_order(out.data() + row * out.shape(1), out.shape(1), bits);
}

template <class Layout> struct GramRows : Layout {
    double dot(int64_t i, const double* scores, int64_t) const { return scores[i]; }
};

GramRows<DenseRows<double>> gram_rows(const Rows& rows) { return {std::get<DenseRows<double>>(rows.layout)}; }

void require_pass(const Rows& rows, bool gram, const In<int64_t>& order, const In<double>& signs, const Out<double>& state,
                  const Out<double>& steps) {
    require_indices(order, rows.count);
    require_size(rows.count, signs);
    require_size(rows.width, state);
    require_size(order.size(), steps);
    require(!gram || (rows.width == rows.count + 1 && std::holds_alternative<DenseRows<double>>(rows.layout)),
            "A Gram matrix is square, dense and float64.");
}

// On each mistake, adds the point with its sign.
void perceptron(const Rows& rows, bool gram, In<int64_t> order, In<double> signs, Out<double> state, Out<double> steps) {
    require_pass(rows, gram, order, signs, state, steps);
    Call call(1);
    const auto pass = [&](const auto X) {
        const int64_t *i = order.data(), count = order.size(), grain = rows.grain();
        for (int64_t t = 0, until_check = grain; t < count; ++t) {
            if (--until_check == 0) {
                rows.check();
                until_check = grain;
            }
            if (t + 3 < count) X.prefetch(i[t + 3]);
            const double sign = signs.data()[i[t]];
            const bool right = sign * X.dot(i[t], state.data(), i[std::min(t + 1, count - 1)]) > 0;
            steps.data()[t] = right ? 0 : sign;
            if (!right) X.add(i[t], sign, state.data());
        }
    };
    if (gram) pass(gram_rows(rows));
    else std::visit(pass, rows.layout);
}

// Subgradient steps on the hinge, a batch at a time. solvers/online/subgradient.py states the rule and its symbols.

// A first step gives its point this score. Later ones shrink, so it starts well beyond the margin of 1.
constexpr double first_step = 16;

// What all problems share of a batch: Λ before it, Λ after it, the AdaGrad term's scale, and its iterate's share of the average.
struct Plan {
    double before, after, reach, share;
};
// The visits so far, the distinct points, C Λ, and the sum of those points' squared lengths.
using Counters = std::tuple<int64_t, int64_t, double, double>;
// One problem's scale s, where w = s · state; its intercept; and Σ‖g‖² for the weights and for the intercept.
struct Scalars {
    double scale, intercept, squares, intercept_squares;
};

int64_t batches_of(int64_t count, int64_t batch) {
    require(0 < batch && batch <= INT32_MAX, "The size of a batch is out of range.");
    return (count + batch - 1) / batch;
}

// Plans a pass and counts it. Returns the share of the average that the earlier passes keep.
double plan_pass(const double* norms, const int64_t* order, int64_t count, int64_t batch, double C, bool unseen,
                 Counters& counters, Plan* plan) {
    auto [visits, seen, penalty, norm_sum] = counters;
    // The iterates up to visit t share t³ of the average, which favours the later ones.
    const auto share_up_to = [unit = 1.0 / (visits + count)](int64_t t) { return (t * unit) * (t * unit) * (t * unit); };
    const double kept = share_up_to(visits);
    double total = kept, reach = 0, each = 0, before = penalty / C;
    for (int64_t first = 0; first < count; first += batch) {
        const int64_t size = std::min(batch, count - first);
        for (int64_t k = 0; unseen && k < size; ++k, ++seen) norm_sum += norms[order[first + k]];
        if (unseen || first == 0) {
            each = 1.0 / seen;
            reach = std::sqrt(norm_sum * each) / first_step;
        }
        const double after = (penalty += size * each) / C, later_total = share_up_to(visits += size);
        *plan++ = {before, after, reach, later_total - total};
        before = after;
        total = later_total;
    }
    counters = {visits, seen, penalty, norm_sum};
    return kept;
}

std::tuple<Counters, double> subgradient_plan(In<double> norms, In<int64_t> order, int64_t batch, double C, bool unseen,
                                              Counters counters, Out<double> plan) {
    require_indices(order, norms.size());
    require_size(4 * batches_of(order.size(), batch), plan);
    const double kept =
        plan_pass(norms.data(), order.data(), order.size(), batch, C, unseen, counters, reinterpret_cast<Plan*>(plan.data()));
    return {counters, kept};
}

// What a pass needs, whichever the problem.
struct Pass {
    const Rows& rows;
    const int64_t* order;
    int64_t count, batch;
    const double* norms;
    const Plan* plans;
    double intercept_reach;

    // `pulls` is each point's sign times its weight. stepped(position, step) is told of each point that violated its margin, and
    // finished(batch, scalars) of the end of each batch.
    template <class Layout, class Stepped, class Finished>
    Scalars take(const Layout X, const double* pulls, double* state, Scalars now, Stepped stepped, Finished finished) const {
        std::vector<double> scratch(batch > 1 ? rows.width : 0), violators(batch);
        const int64_t grain = rows.grain(batch);
        double root = std::sqrt(now.squares);
        const auto pull_if_violated = [&](int64_t t) __attribute__((always_inline)) {
            if (t + 3 < count) X.prefetch(order[t + 3]);
            const double pull = pulls[order[t]], product = X.dot(order[t], state, order[std::min(t + 1, count - 1)]);
            return std::copysign(1.0, pull) * (now.scale * product + now.intercept) < 1 ? pull : 0;
        };
        // Returns what multiplies the gradient in the state.
        const auto advance = [&](const Plan& plan, double total, double squared_gradient) __attribute__((always_inline)) {
            if (squared_gradient != 0) root = std::sqrt(now.squares += squared_gradient);
            if (total != 0) now.intercept += intercept_reach * total / std::sqrt(now.intercept_squares += total * total);
            const double damping = plan.reach * root, rate = 1 / (plan.after + damping);
            now.scale *= (plan.before + damping) * rate;
            return rate / now.scale;
        };
        const auto move = [&](int64_t t, double step) __attribute__((always_inline)) {
            X.add(order[t], step, state);
            stepped(t, step);
        };
        for (int64_t b = 0, until_check = grain; b * batch < count; ++b) {
            if (--until_check == 0) {
                rows.check();
                until_check = grain;
            }
            if (batch > 1) {
                const int64_t first = b * batch, size = std::min(batch, count - first);
                double total = 0;
                for (int64_t k = 0; k < size; ++k) total += violators[k] = pull_if_violated(first + k);
                const double rate =
                    advance(plans[b], total, combined_norm(X, order + first, violators.data(), size, scratch.data()));
                for (int64_t k = 0; k < size; ++k)
                    if (violators[k] != 0) move(first + k, violators[k] * rate);
            } else if (pull_if_violated(b) != 0) {
                // The pull is read again, so that the roots and quotients need not wait for the product.
                const double pull = pulls[order[b]];
                move(b, pull * advance(plans[b], pull, pull * pull * norms[order[b]]));
            } else {
                advance(plans[b], 0, 0);
            }
            finished(b, now);
        }
        return now;
    }
};

// One problem's pass over some points of a kernel. `memory` is its `Scalars`, and a row of `trace` gets their first two after
// each batch.
void subgradient_on_gram(const Rows& rows, In<int64_t> order, In<double> pulls, Out<double> state, Out<double> steps,
                         int64_t batch, In<double> norms, In<double> plan, double intercept_reach, Out<double> memory,
                         Out<double> trace) {
    const int64_t count = order.size(), batches = batches_of(count, batch);
    require_pass(rows, true, order, pulls, state, steps);
    require_size(rows.count, norms);
    require_size(4 * batches, plan);
    require_size(4, memory);
    require_size(2 * batches, trace);
    Call call(1);
    const Pass pass{rows, order.data(), count, batch, norms.data(), reinterpret_cast<const Plan*>(plan.data()), intercept_reach};
    Scalars& scalars = *reinterpret_cast<Scalars*>(memory.data());
    std::fill_n(steps.data(), count, 0.0);
    scalars = pass.take(
        gram_rows(rows), pulls.data(), state.data(), scalars, [&](int64_t t, double step) { steps.data()[t] = step; },
        [&](int64_t b, const Scalars& now) {
            trace.data()[2 * b] = now.scale;
            trace.data()[2 * b + 1] = now.intercept;
        });
}

// Several problems on rows of data, each with a row of these arrays. `frequencies` say how often each point has violated its
// margin, averaged like the weights.
struct Learners {
    const Rows& rows;
    int64_t count;
    const double* pulls;
    double *weights, *average, *average_intercepts, *frequencies;
    Scalars* scalars;

    // An iterate is its scale times the state. So the average gains the last state times the sum of the scales' shares, less each
    // step times the part of that sum which came before it.
    void take_pass(const Pass& pass, double kept, int64_t c) const {
        double *w = weights + c * rows.width, *mean = average + c * rows.width, *often = frequencies + c * rows.count;
        double scales = 0, intercept = kept * average_intercepts[c];
        for (int64_t j = 0; j < rows.width; ++j) mean[j] *= kept;
        for (int64_t i = 0; i < rows.count; ++i) often[i] *= kept;
        const Scalars last = std::visit(
            [&](const auto X) {
                const auto stepped = [&](int64_t t, double step) __attribute__((always_inline)) {
                    X.add(pass.order[t], -scales * step, mean);
                    often[pass.order[t]] += 1 - kept;
                };
                return pass.take(X, pulls + c * rows.count, w, scalars[c], stepped, [&](int64_t b, const Scalars& now) {
                    scales += pass.plans[b].share * now.scale;
                    intercept += pass.plans[b].share * now.intercept;
                });
            },
            rows.layout);
        for (int64_t j = 0; j < rows.width; ++j) {
            mean[j] += scales * w[j];
            w[j] *= last.scale;
        }
        average_intercepts[c] = intercept;
        scalars[c] = {1, last.intercept, last.squares, last.intercept_squares};
    }

    // The objectives of the averages. `all` lists the rows, and `work` has room for a number for each row and problem.
    void primals(double C, const int64_t* all, double* work, double* out) const {
        score_rows(rows, all, rows.count, average, count, work);
        for (int64_t c = 0; c < count; ++c) {
            const double *pull = pulls + c * rows.count, *mean = average + c * rows.width;
            double loss = 0;
            for (int64_t i = 0; i < rows.count; ++i) {
                const double excess = std::abs(pull[i]) - pull[i] * (work[i * count + c] + average_intercepts[c]);
                loss += excess + std::abs(excess);  // twice its positive part, without a branch
            }
            out[c] = (dot(mean, mean, rows.width) + C * loss) / 2;
        }
    }

    // Raises `best` to the dual objectives of C · pulls · frequencies, whose heavier side is shrunk if they must be `balanced`.
    void raise_duals(double C, bool balanced, const int64_t* all, double* work, double* best) const {
        std::vector<double> values(count), sums(count * rows.width);
        for (int64_t c = 0; c < count; ++c) {
            const double *pull = pulls + c * rows.count, *often = frequencies + c * rows.count;
            double sides[2] = {}, factors[2];
            for (int64_t i = 0; i < rows.count; ++i) sides[pull[i] > 0] += std::abs(pull[i]) * often[i];
            for (int s = 0; s < 2; ++s) factors[s] = balanced && sides[s] > sides[1 - s] ? C * sides[1 - s] / sides[s] : C;
            for (int64_t i = 0; i < rows.count; ++i) work[i * count + c] = factors[pull[i] > 0] * pull[i] * often[i];
            values[c] = factors[0] * sides[0] + factors[1] * sides[1];
        }
        combine_rows(rows, all, rows.count, work, count, false, sums.data());
        for (int64_t c = 0; c < count; ++c)
            best[c] = std::max(best[c], values[c] - dot(&sums[c * rows.width], &sums[c * rows.width], rows.width) / 2);
    }
};

// Passes over rows of data, from pass number `first`, until the gaps are within `tol` or `objectives` is full. It gets the summed
// objective after each pass but the last, which the caller measures. The `duals` are raised once `next_dual` passes have been
// made, which then grows by the factor `dual_spacing`. Returns the counters, the passes made and `next_dual`.
std::tuple<Counters, int64_t, double> subgradient_on_rows(const Rows& rows, In<double> norms, In<double> pulls, int64_t batch,
                                                          double C, double intercept_reach, nb::handle random, int64_t first,
                                                          Counters counters, Out<double> weights, Out<double> average,
                                                          Out<double> average_intercepts, Out<double> memory,
                                                          Out<double> frequencies, double tol, double next_dual,
                                                          double dual_spacing, Out<double> duals, Out<double> objectives,
                                                          int threads) {
    const int64_t n = rows.count, count = duals.size(), most = objectives.size();
    require(n > 0 && count > 0 && most > 0, "There are no rows, problems or passes.");
    require_size(n, norms);
    require_size(count * n, pulls, frequencies);
    require_size(count * rows.width, weights, average);
    require_size(count, average_intercepts);
    require_size(4 * count, memory);
    std::vector<Plan> plans(batches_of(n, batch));
    const Bits* bits = bits_of(random);
    Call call(threads);
    std::vector<int64_t> order(n), all(most > 1 ? n : 0);
    std::iota(all.begin(), all.end(), 0);
    std::vector<double> work(count * all.size()), primals(count);
    const Pass pass{rows, order.data(), n, batch, norms.data(), plans.data(), intercept_reach};
    const Learners learners{rows,
                            count,
                            pulls.data(),
                            weights.data(),
                            average.data(),
                            average_intercepts.data(),
                            frequencies.data(),
                            reinterpret_cast<Scalars*>(memory.data())};
    int64_t made = 0;
    for (bool narrow = false; !narrow;) {
        fill_order(order.data(), n, bits);
        const double kept = plan_pass(norms.data(), order.data(), n, batch, C, first + made == 0, counters, plans.data());
        parallel_ranges(count, 1 + rows.grain() / n, [&](int64_t begin, int64_t end) {
            for (int64_t c = begin; c < end; ++c) learners.take_pass(pass, kept, c);
        });
        if (++made == most) break;
        learners.primals(C, all.data(), work.data(), primals.data());
        objectives.data()[made - 1] = std::accumulate(primals.begin(), primals.end(), 0.0);
        if (first + made >= next_dual) {
            next_dual = (first + made) * dual_spacing;
            learners.raise_duals(C, intercept_reach != 0, all.data(), work.data(), duals.data());
        }
        narrow = std::equal(primals.begin(), primals.end(), duals.data(),
                            [tol](double primal, double dual) { return primal < infinity && primal - dual <= tol * primal; });
    }
    return {counters, made, next_dual};
}

const Bindings online_bindings([](nb::module_& m) {
    m.def("linear_orders", orders, "random"_a.none(), "out"_a);
    m.def("linear_perceptron", perceptron);
    m.def("linear_subgradient_plan", subgradient_plan);
    m.def("linear_subgradient_on_gram", subgradient_on_gram, "rows"_a, "order"_a, "pulls"_a, "state"_a, "steps"_a, "batch"_a,
          "norms"_a, "plan"_a, "intercept_reach"_a, "memory"_a, "trace"_a);
    m.def("linear_subgradient_on_rows", subgradient_on_rows, "rows"_a, "norms"_a, "pulls"_a, "batch"_a, "C"_a,
          "intercept_reach"_a, "random"_a.none(), "first"_a, "counters"_a, "weights"_a, "average"_a, "average_intercepts"_a,
          "memory"_a, "frequencies"_a, "tol"_a, "next_dual"_a, "dual_spacing"_a, "duals"_a, "objectives"_a, "threads"_a);
});

}  // namespace
}  // namespace WM_LEVEL::linear
