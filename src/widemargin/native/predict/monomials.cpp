// Expansions of a polynomial kernel, multiplied out, in float64. With few features they have fewer monomials than terms.
//
// With u = (√γ v, ±√|c|) and z = (√γ x, √|c|), the kernel is (u·z)^p. So Σ_i β_i k(v_i, x) has a monomial for each choice
// j₁ ≤ … ≤ j_p of z's entries. Its coefficient is Σ_i β_i u_ij₁ ⋯ u_ij_p, times the number of orders of that choice.
#include <cmath>

#include "runtime/simd.hpp"
#include "runtime/threads.hpp"
#include "tiles/points.hpp"

namespace WM_LEVEL {
namespace {

// One value for each of a batch of points. Eight vectors hide the latency of a sum.
struct Batch {
    static constexpr int vectors = 8, size = vectors * lanes<double>;
    Vec<double> parts[vectors];

    void set(int point, double value) { parts[point / lanes<double>][point % lanes<double>] = value; }
    double at(int point) const { return parts[point / lanes<double>][point % lanes<double>]; }
};

class Monomials {
public:
    // The weights are a CSR matrix with a row for each function, and a column for each point.
    Monomials(const Points& points, int degree, double gamma, double coef0, In<int64_t> starts, In<int64_t> columns,
              In<double> weights, int threads)
        : width_(points.width), degree_(degree), scale_(std::sqrt(gamma)), constant_(std::sqrt(std::abs(coef0))) {
        points.check();
        require_csr(starts, columns, weights, points.count);
        require(1 <= degree && degree <= 8, "The degree is out of range.");
        double monomials = 1;
        for (int k = 1; k <= degree; ++k) monomials = monomials * (width_ + k) / k;
        require(monomials <= 1 << 20, "There are too many monomials.");
        Call call(threads);
        coefficients_.resize(starts.size() - 1);
        parallel_for(coefficients_.size(), [&](int64_t f) {
            std::vector<Vec<double>> sums(size_t(monomials), Vec<double>{});
            std::vector<Batch> u;
            for (int64_t first = starts.data()[f], end = starts.data()[f + 1]; first < end; first += Batch::size) {
                poll();
                const int count = int(std::min<int64_t>(Batch::size, end - first));
                read(points, count, [&](int k) { return columns.data()[first + k]; }, std::copysign(constant_, coef0), u);
                Batch product{};
                for (int k = 0; k < count; ++k) product.set(k, weights.data()[first + k]);
                add_products(u, product, 1, 0, 0, sums.data());
            }
            for (const Vec<double>& sum : sums) coefficients_[f].push_back(sum_of(sum));
        });
    }

    // out[j, c] += f_j(queries[c]).
    void add_to(Out<double> out, const Points& queries, int threads) const {
        queries.check(width_);
        require_size(coefficients_.size() * queries.count, out);
        Call call(threads);
        parallel_ranges(queries.count, 8 * Batch::size, [&](int64_t begin, int64_t end) {
            std::vector<Batch> z;
            for (int64_t first = begin; first < end; first += Batch::size) {
                const int count = int(std::min<int64_t>(Batch::size, end - first));
                read(queries, count, [&](int k) { return first + k; }, constant_, z);
                for (size_t f = 0; f < coefficients_.size(); ++f) {
                    const double* coefficient = coefficients_[f].data();
                    const Batch scores = horner(z, 1, 0, coefficient);
                    for (int k = 0; k < count; ++k) out.data()[f * queries.count + first + k] += scores.at(k);
                }
            }
        });
    }

private:
    // The scaled features of the points `row(k)`, and then the constant.
    template <class Row> void read(const Points& points, int count, Row row, double constant, std::vector<Batch>& to) const {
        to.assign(width_ + 1, Batch{});
        for (int k = 0; k < count; ++k) {
            points.each(row(k), [&](int64_t j, double x) { to[j].set(k, scale_ * x); });
            to[width_].set(k, constant);
        }
    }

    // Adds to the sums of the monomials that go on from a `product` of `level − 1` factors, whose last `repeats` are of the
    // entry `first`. Returns the sum after those.
    Vec<double>* add_products(const std::vector<Batch>& u, const Batch& product, int level, int64_t first, int repeats,
                              Vec<double>* sum) const {
        for (int64_t j = first; j <= width_; ++j, repeats = 0) {
            // Multiplied over the levels, these give the number of orders.
            const double orders = repeats ? double(level) / (repeats + 1) : level;
            if (level == degree_) {
                Vec<double> total{};
                WM_UNROLL for (int v = 0; v < Batch::vectors; ++v) total += product.parts[v] * u[j].parts[v];
                *sum++ += orders * total;
            } else {
                Batch longer;
                WM_UNROLL for (int v = 0; v < Batch::vectors; ++v) longer.parts[v] = orders * product.parts[v] * u[j].parts[v];
                sum = add_products(u, longer, level + 1, j, repeats + 1, sum);
            }
        }
        return sum;
    }

    // The same monomials' sum, without their first factors. Leaves `coefficient` after theirs.
    Batch horner(const std::vector<Batch>& z, int level, int64_t first, const double*& coefficient) const {
        Batch sum{};
        if (level == degree_) {
            for (int64_t j = first; j <= width_; ++j, ++coefficient)
                WM_UNROLL for (int v = 0; v < Batch::vectors; ++v) sum.parts[v] += *coefficient * z[j].parts[v];
            return sum;
        }
        for (int64_t j = first; j <= width_; ++j) {
            const Batch rest = horner(z, level + 1, j, coefficient);
            WM_UNROLL for (int v = 0; v < Batch::vectors; ++v) sum.parts[v] += rest.parts[v] * z[j].parts[v];
        }
        return sum;
    }

    int64_t width_;
    int degree_;
    double scale_, constant_;
    std::vector<std::vector<double>> coefficients_;  // of each function
};

const Bindings monomials_bindings([](nb::module_& m) {
    nb::class_<Monomials>(m, "Monomials")
        .def(nb::init<const Points&, int, double, double, In<int64_t>, In<int64_t>, In<double>, int>())
        .def("add_to", &Monomials::add_to);
});

}  // namespace
}  // namespace WM_LEVEL
