// One pass of an online learner over points in a given order. It reports the step taken at each position.
//
// The state is `w`, for points that are rows of data. For points in a kernel's feature space it is their scores, and
// the rows are those of their Gram matrix: one loop serves both.
#include <cmath>
#include <vector>

#include "linear/rows.hpp"

namespace WM_LEVEL::linear {
namespace {

template <class Layout> struct GramRows : Layout {
    double dot(int64_t i, const double* scores, int64_t) const { return scores[i]; }
};

template <class Pass>
void run(const Rows& rows, bool gram, const In<int64_t>& order, const In<double>& signs, const Out<double>& state,
         const Out<double>& steps, Pass pass) {
    require_indices(order, rows.count);
    require_size(rows.count, signs);
    require_size(rows.width, state);
    require_size(order.size(), steps);
    require(!gram || (rows.width == rows.count + 1 && std::holds_alternative<DenseRows<double>>(rows.layout)),
            "A Gram matrix is square, dense and float64.");
    Call call(1);
    if (gram) pass(GramRows<DenseRows<double>>{std::get<DenseRows<double>>(rows.layout)});
    else std::visit(pass, rows.layout);
}

// On each mistake, adds the point with its sign.
void perceptron(const Rows& rows, bool gram, In<int64_t> order, In<double> signs, Out<double> state, Out<double> steps) {
    run(rows, gram, order, signs, state, steps, [&](const auto& X) {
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
    });
}

// Subgradient steps on the hinge, a batch at a time. solvers/online/subgradient.py states the rule and its symbols.
//
// `pulls` is each point's sign times its weight. A row of `schedule` is a batch's Λ before it, Λ after it and reach.
// `memory` is the scale s, the intercept and the two sums of squared gradients; w = s · state. A row of `trace` gets
// s and the intercept after each batch.
void subgradient(const Rows& rows, bool gram, In<int64_t> order, In<double> pulls, Out<double> state, Out<double> steps,
                 int64_t batch, In<double> norms, In<double> schedule, double intercept_reach, Out<double> memory,
                 Out<double> trace) {
    require(0 < batch && batch <= INT32_MAX, "The size of a batch is out of range.");
    const int64_t count = order.size(), batches = (count + batch - 1) / batch;
    require_size(rows.count, norms);
    require_size(3 * batches, schedule);
    require_size(4, memory);
    require_size(2 * batches, trace);
    run(rows, gram, order, pulls, state, steps, [&](const auto& X) {
        double &scale = memory.data()[0], &intercept = memory.data()[1];
        double &squares = memory.data()[2], &intercept_squares = memory.data()[3];
        std::vector<double> scratch(batch > 1 ? rows.width : 0);
        const int64_t grain = rows.grain(batch);
        for (int64_t b = 0, until_check = grain; b < batches; ++b) {
            if (--until_check == 0) {
                rows.check();
                until_check = grain;
            }
            const int64_t *i = order.data() + b * batch, size = std::min(batch, count - b * batch);
            const double* plan = schedule.data() + 3 * b;
            double *step = steps.data() + b * batch, total = 0;
            for (int64_t k = 0; k < size; ++k) {
                if (b * batch + k + 3 < count) X.prefetch(i[k + 3]);
                const int64_t next = i[b * batch + k + 1 < count ? k + 1 : k];
                const double pull = pulls.data()[i[k]], score = scale * X.dot(i[k], state.data(), next) + intercept;
                total += step[k] = (pull > 0 ? score : -score) < 1 ? pull : 0;
            }
            squares += batch > 1 ? combined_norm(X, i, step, size, scratch.data()) : total * total * norms.data()[*i];
            const double damping = plan[2] * std::sqrt(squares), rate = 1 / (plan[1] + damping);
            scale *= (plan[0] + damping) * rate;
            for (int64_t k = 0; k < size; ++k)
                if (step[k] != 0) X.add(i[k], step[k] *= rate / scale, state.data());
            intercept_squares += total * total;
            if (total != 0) intercept += intercept_reach * total / std::sqrt(intercept_squares);
            trace.data()[2 * b] = scale;
            trace.data()[2 * b + 1] = intercept;
        }
    });
}

const Bindings online_bindings([](nb::module_& m) {
    m.def("linear_perceptron", perceptron);
    m.def("linear_subgradient", subgradient, "rows"_a, "is_gram"_a, "order"_a, "pulls"_a, "state"_a, "steps"_a, "batch"_a,
          "norms"_a, "schedule"_a, "intercept_reach"_a, "memory"_a, "trace"_a);
});

}  // namespace
}  // namespace WM_LEVEL::linear
