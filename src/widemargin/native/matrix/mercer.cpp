// Tests Mercer's condition on a Gram matrix. LAPACK's threads would take longer to start than a small fit does.
#include <algorithm>
#include <cmath>

#include "matrix/dense_cholesky.hpp"
#include "runtime/bindings.hpp"

namespace WM_LEVEL {
namespace {

// Whether K is symmetric, and whether it is positive semi-definite. Each value may be off by `rounding` times the largest.
nb::tuple test_mercer(In<double> K, double rounding) {
    require(K.ndim() == 2 && K.shape(0) == K.shape(1), "A Gram matrix must be square.");
    const int64_t count = K.shape(0);
    double largest = 0, asymmetry = 0;
    bool positive;
    {
        Call call(1);
        DenseCholesky factor;
        factor.reset(count);
        for (int64_t i = 0; i < count; ++i)
            for (int64_t j = i; j < count; ++j) {
                const double value = factor.at(i, j) = K.data()[i * count + j];
                largest = std::max(largest, std::abs(value));
                asymmetry = std::max(asymmetry, std::abs(value - K.data()[j * count + i]));
            }
        const double slack = (rounding * largest + 1e-300) * std::sqrt(count);
        for (int64_t i = 0; i < count; ++i) factor.at(i, i) += slack;
        positive = factor.factorise(0);
    }
    return nb::make_tuple(asymmetry <= 100 * (rounding * largest + 1e-300), positive);
}

const Bindings mercer_bindings([](nb::module_& m) { m.def("test_mercer", &test_mercer); });

}  // namespace
}  // namespace WM_LEVEL
