// The softmax loss Σ C_i ln Σ_c exp(f_ic − f_{i,y_i}) and its gradient, in float32.
#include <cmath>
#include <numeric>

#include "linear/bundle_passes.hpp"
#include "tiles/kernel_function.hpp"

namespace WM_LEVEL::linear {
namespace {

using Scores = Bundle<float>;

// Replaces one point's scores by the loss's derivatives, and returns the loss.
WM_INLINE double differentiate(Scores* scores, int64_t classes, int64_t own, float cost) {
    const int64_t bundles = bundles_for(classes);
    Scores& with_own = scores[own / bundle_size];
    for (int64_t c = classes; c < bundles * bundle_size; ++c) scores[bundles - 1].set(c % bundle_size, -float(infinity));
    const float own_score = with_own.get(own % bundle_size);
    Vec<float> highest = scores[0].part[0], sums = {};
    for (int64_t b = 0; b < bundles; ++b)
        for (const auto& part : scores[b].part) highest = vmax(highest, part);
    const float top = max_of(highest);
    for (int64_t b = 0; b < bundles; ++b) {
        for (auto& part : scores[b].part) part = (part - top) * float(log2_of_e);
        two_to_the<float, Scores::parts>(scores[b].part);
    }
    // The own class is left out of the sum, which so keeps its digits where the rivals are improbable.
    const double own_odds = with_own.get(own % bundle_size);
    with_own.set(own % bundle_size, 0);
    for (int64_t b = 0; b < bundles; ++b)
        for (const auto& part : scores[b].part) sums += part;
    const double rivals = sum_of(sums), total = own_odds + rivals;
    for (int64_t b = 0; b < bundles; ++b)
        for (auto& part : scores[b].part) part *= float(cost / total);
    with_own.set(own % bundle_size, float(-cost * rivals / total));
    return cost * (std::log(total) + (top - own_score));
}

// `weights` and `gradient` have the shape (bundles, width, 16). Returns the loss.
double softmax_gradient(const Rows& rows, In<int64_t> labels, int64_t classes, In<double> costs, In<float> weights,
                        Out<float> gradient, int threads) {
    require(0 < classes && classes <= int64_t(weights.size()), "There is a wrong number of classes.");
    const int64_t n = rows.count, bundles = bundles_for(classes), width = rows.width;
    require_size(n, labels, costs);
    require_indices(labels, classes);
    require_size(bundles * width * bundle_size, weights, gradient);
    Call call(threads);
    Buffer aligned, memory;
    Scores *W = aligned.resize<Scores>(bundles * width), *slopes = memory.resize<Scores>(bundles * n);
    std::memcpy(W, weights.data(), weights.nbytes());
    std::vector<int64_t> all(n);
    std::iota(all.begin(), all.end(), 0);
    std::vector<double> losses(n);
    score_bundles(rows, all.data(), n, W, bundles, [&](int64_t i, Scores* scores) {
        losses[i] = differentiate(scores, classes, labels.data()[i], float(costs.data()[i]));
        for (int64_t b = 0; b < bundles; ++b) slopes[b * n + i] = scores[b];
    });
    combine_bundles<float>(
        rows, all.data(), n, bundles, [&](int64_t i, int64_t b) { return slopes[b * n + i]; },
        [&](int64_t b, const Scores* sums) {
            std::memcpy(gradient.data() + b * width * bundle_size, sums, width * sizeof *sums);
        });
    return std::accumulate(losses.begin(), losses.end(), 0.0);
}

const Bindings softmax_bindings([](nb::module_& m) { m.def("linear_softmax_gradient", softmax_gradient); });

}  // namespace
}  // namespace WM_LEVEL::linear
