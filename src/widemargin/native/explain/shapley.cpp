// The Shapley values of kernel values that are products over columns. explanations/products.py has the mathematics.
//
// The vector lanes run along the support vectors, so nothing is summed across lanes.
#include <algorithm>
#include <vector>

#include "runtime/bindings.hpp"
#include "tiles/kernel_function.hpp"

namespace WM_LEVEL {
namespace {

struct ProductGames {
    using V = Vec<double>;
    static constexpr int width = lanes<double>;
    // So many products side by side hide the latency of a multiplication, and still fit in the registers.
    static constexpr int nodes_at_once = 4;
    static constexpr double log2_e = 1.44269504088896340736;

    const double *points, *rates, *weights, *rules;
    const int64_t* starts;
    int64_t n_points, n_rows, n_features, n_columns, n_rates, most_nodes;
    Additive additive;
    double tolerance;

    struct Memory {
        std::vector<V> vector, distances, factors, products, sums;
    };

    V distance(double x, V v) const {
        const V difference = v - x;
        if (additive == Additive::dot) return difference * difference;
        if (additive == Additive::intersection) return vmax(difference, -difference);
        return difference * (difference / ((v + std::numeric_limits<double>::min()) + x));
    }

    // Adds `weight` × (a_j − c_j) × Π_{l≠j} (c_l + t (a_l − c_l)) to each sum, over N nodes t with their own weights.
    template <int N> void add_nodes(const V* a, const V* c, const double* rule, V weight, V* before, V* sums) const {
        const int64_t count = n_columns;
        V t[N], product[N];
        WM_UNROLL for (int n = 0; n < N; ++n) t[n] = splat(rule[2 * n]), product[n] = weight * rule[2 * n + 1];
        for (int64_t j = 0; j < count; ++j) {
            const V low = c[j], step = a[j] - low;
            WM_UNROLL for (int n = 0; n < N; ++n) before[j * N + n] = product[n], product[n] *= low + t[n] * step;
        }
        WM_UNROLL for (int n = 0; n < N; ++n) product[n] = splat(1.0);
        for (int64_t j = count - 1; j >= 0; --j) {
            const V low = c[j], step = a[j] - low;
            V others = before[j * N] * product[0];
            WM_UNROLL for (int n = 1; n < N; ++n) others += before[j * N + n] * product[n];
            WM_UNROLL for (int n = 0; n < N; ++n) product[n] *= low + t[n] * step;
            sums[j] += step * others;
        }
    }

    // On −1 ≤ s ≤ 1 the product is near exp(λs − qs²/2) times its middle value, and never above `error`. Each node then
    // multiplies Gauss's error by about (λ² + (2n − 1) q) / (8n (2n − 1)).
    int64_t nodes_needed(V error, V lambda_squared, V q) const {
        int64_t n = 0;
        while (n < most_nodes && any_of(~(error <= tolerance))) {
            const double odd = double(2 * ++n - 1);
            error *= (lambda_squared + odd * q) * (0.125 / (double(n) * odd));
        }
        return n;
    }

    // Adds the values of one row against one background row, for every term of the mixture.
    void add_pair(Memory& memory, int64_t stride, int64_t row, int64_t other) const {
        const V *own = &memory.distances[row * n_columns], *far = &memory.distances[other * n_columns];
        V nearest = memory.distances[stride - 1], total{}, squares{};
        for (int64_t j = 0; j < n_columns; ++j) {
            const V change = own[j] - far[j];
            nearest += vmin(own[j], far[j]), total += change, squares += change * change;
        }
        for (int64_t m = 0; m < n_rates; ++m) {
            V largest[1] = {nearest * (-log2_e * rates[m])};
            two_to_the<double>(largest);
            const double scale = rates[m] * rates[m] / 4;
            const int64_t nodes = nodes_needed(weights[m] * largest[0], scale * total * total, scale * squares);
            const V *factors = &memory.factors[m * stride], weight = weights[m] * factors[stride - 1];
            const double* rule = rules + nodes * (nodes - 1);
            for (int64_t left = nodes; left > 0;) {
                constexpr decltype(&ProductGames::add_nodes<1>) by_count[nodes_at_once] = {
                    &ProductGames::add_nodes<1>, &ProductGames::add_nodes<2>, &ProductGames::add_nodes<3>,
                    &ProductGames::add_nodes<4>};
                // Five nodes go as three and two, since a lone product would wait on its own multiplications.
                const int64_t count = left == nodes_at_once + 1 ? 3 : std::min<int64_t>(left, nodes_at_once);
                (this->*by_count[count - 1])(factors + row * n_columns, factors + other * n_columns, rule, weight,
                                             memory.products.data(), &memory.sums[row * n_columns]);
                rule += 2 * count, left -= count;
            }
        }
    }

    // Fills `out` for up to `width` support vectors. The last lanes of a short run repeat its last vector.
    void solve(const double* vectors, const double* rest, int64_t count, double* out) const {
        auto& memory = scratch<Memory>();
        // Each point's distance in each column, then padding, and last the distance in the features that are left out.
        const int64_t stride = (n_points * n_columns / 4 + 1) * 4, size = n_rows * n_columns;
        memory.vector.resize(n_features), memory.factors.resize(n_rates * stride);
        memory.products.resize(nodes_at_once * n_columns);
        memory.distances.assign(stride, V{}), memory.sums.assign(size, V{});
        for (int lane = 0; lane < width; ++lane) {
            const int64_t i = std::min<int64_t>(lane, count - 1);
            for (int64_t f = 0; f < n_features; ++f) memory.vector[f][lane] = vectors[i * n_features + f];
            memory.distances[stride - 1][lane] = rest[i];
        }
        for (int64_t p = 0; p < n_points; ++p)
            for (int64_t j = 0; j < n_columns; ++j)
                for (int64_t f = starts[j]; f < starts[j + 1]; ++f)
                    memory.distances[p * n_columns + j] += distance(points[p * n_features + f], memory.vector[f]);
        for (int64_t m = 0; m < n_rates; ++m)
            for (int64_t k = 0; k < stride; k += 4) {
                V powers[4];
                WM_UNROLL for (int v = 0; v < 4; ++v) powers[v] = memory.distances[k + v] * (-log2_e * rates[m]);
                two_to_the<double>(powers);
                std::copy_n(powers, 4, &memory.factors[m * stride + k]);
            }
        for (int64_t row = 0; row < n_rows; ++row, poll())
            for (int64_t other = n_rows; other < n_points; ++other) add_pair(memory, stride, row, other);
        for (int64_t lane = 0; lane < count; ++lane)
            for (int64_t k = 0; k < size; ++k) out[lane * size + k] = memory.sums[k][lane];
    }
};

// Fills `out`, of shape (vectors, rows, columns), with the Shapley values of Σ_m weights[m] exp(−rates[m] × distance),
// summed over the background. `points` has the rows and then the background. Column j has the features from starts[j] on,
// and `rest` is each vector's distance in any others. `rules` has the nodes of Gauss's rules of 1, 2, 3 … nodes on [0, 1],
// each beside its weight.
void shapley_of_products(In<double> points, In<double> vectors, In<double> rest, In<int64_t> starts, int additive,
                         In<double> rates, In<double> weights, In<double> rules, int64_t most_nodes, double tolerance,
                         Out<double> out, int threads) {
    require(points.ndim() == 2 && out.ndim() == 3 && out.shape(1) <= points.shape(0), "A matrix has the wrong shape.");
    require(0 <= additive && additive < additive_count, "There is no such additive kernel.");
    const int64_t n_vectors = out.shape(0), n_rows = out.shape(1), n_columns = out.shape(2), n_features = points.shape(1);
    require(0 <= most_nodes && most_nodes <= n_columns, "There are too many nodes.");
    require_size(n_vectors * n_features, vectors);
    require_size(n_vectors, rest);
    require_size(rates.size(), weights);
    require_size(most_nodes * (most_nodes + 1), rules);
    require_offsets(starts, n_columns, n_features);
    const ProductGames games{
        points.data(), rates.data(), weights.data(), rules.data(),          starts.data(), int64_t(points.shape(0)),
        n_rows,        n_features,   n_columns,      int64_t(rates.size()), most_nodes,    Additive(additive),
        tolerance};
    Call call(threads);
    parallel_ranges(n_vectors, ProductGames::width, [&](int64_t begin, int64_t end) {
        games.solve(vectors.data() + begin * n_features, rest.data() + begin, end - begin,
                    out.data() + begin * n_rows * n_columns);
    });
}

const Bindings shapley_bindings([](nb::module_& m) {
    m.def("shapley_of_products", &shapley_of_products, "points"_a, "vectors"_a, "rest"_a, "starts"_a, "additive"_a, "rates"_a,
          "weights"_a, "rules"_a, "most_nodes"_a, "tolerance"_a, "out"_a, "threads"_a);
});

}  // namespace
}  // namespace WM_LEVEL
