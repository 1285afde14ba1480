#include "tiles/points.hpp"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "runtime/simd.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

constexpr int wide = lanes<double>;

// Rows for one task: about 64,000 values.
int64_t grain(const Points& points) { return 1 + 65536 * points.count / (points.stored() + points.count + 1); }

// Whether every value is a whole multiple of `step`, to float32's rounding, from `least` to `greatest` times it, and every
// squared norm of those multiples is under `most`.
bool on_grid(const Points& points, double step, float least, float greatest, float most, int threads) {
    points.check();
    Call call(threads);
    std::atomic<bool> holds{true};
    const float inverse = float(1 / step), rounder = 12582912.0f;
    parallel_ranges(points.count, grain(points), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end && holds; ++row) {
            const int64_t size = points.stored(row);
            Vec<float> norm{};
            Vec<int32_t> good = ~Vec<int32_t>{};
            const auto check = [&](auto* x, int count) __attribute__((always_inline)) {
                float part[lanes<float>] = {};
                for (int k = 0; k < count; ++k) part[k] = float(x[k]);
                const Vec<float> scaled = load(part) * inverse, magnitude = vmax(scaled, -scaled);
                const Vec<float> miss = magnitude - ((magnitude + rounder) - rounder);
                good &= (vmax(miss, -miss) <= magnitude * 2.5e-7f) & (scaled > least - 0.5f) & (scaled < greatest + 0.5f);
                norm += scaled * scaled;
            };
            points.with_values(row, [&](auto* x) {
                int64_t k = 0;
                for (; k + lanes<float> <= size; k += lanes<float>) check(x + k, lanes<float>);
                check(x + k, int(size - k));
            });
            if (sum_of(good) != -lanes<float> || !(sum_of(norm) < most)) holds = false;
        }
    });
    return holds;
}

// ‖x − centre‖² for each row.
auto squared_norms(const Points& points, std::optional<In<double>> centre, int threads) {
    points.check();
    require_size(points.width, centre);
    std::vector<double> norms(points.count);
    {
        Call call(threads);
        const double* c = centre ? centre->data() : nullptr;
        parallel_ranges(points.count, grain(points), [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) {
                const int64_t size = points.stored(row);
                double total = 0;
                if (c && points.sparse) {
                    int64_t next = 0;
                    points.each(row, [&](int64_t column, double x) {
                        for (; next < column; ++next) total += c[next] * c[next];
                        total += (x - c[next]) * (x - c[next]);
                        ++next;
                    });
                    for (; next < points.width; ++next) total += c[next] * c[next];
                } else {
                    points.with_values(row, [&](auto* x) {
                        Vec<double> sum{};
                        int64_t k = 0;
                        for (; k + wide <= size; k += wide) {
                            const Vec<double> v = c ? load_wide(x + k) - load(c + k) : load_wide(x + k);
                            sum += v * v;
                        }
                        for (total = sum_of(sum); k < size; ++k) total += std::pow(x[k] - (c ? c[k] : 0.0), 2);
                    });
                }
                norms[row] = total;
            }
        });
    }
    return to_numpy(std::move(norms));
}

// Σ x for each row.
auto row_sums(const Points& points, int threads) {
    points.check();
    std::vector<double> sums(points.count);
    {
        Call call(threads);
        const std::vector<double> ones(points.width, 1);
        parallel_ranges(points.count, grain(points), [&](int64_t begin, int64_t end) {
            for (int64_t row = begin; row < end; ++row) sums[row] = dot_with(points, row, nullptr, ones.data());
        });
    }
    return to_numpy(std::move(sums));
}

// Whether all values are finite, and a sparse matrix's indices are in range and strictly in order.
bool is_sound(const Points& points, int threads) {
    if (!points.canonical || points.stored() != int64_t(points.values.size())) return false;
    Call call(threads);
    std::atomic<bool> holds{true};
    parallel_ranges(points.count, grain(points), [&](int64_t begin, int64_t end) {
        const int64_t size = points.sparse ? points.start(end) - points.start(begin) : (end - begin) * points.width;
        points.with_values(begin, [&](auto* x) {
            int32_t infinite = 0;
            for (int64_t k = 0; k < size; ++k) infinite |= !(x[k] - x[k] == 0);
            if (infinite) holds = false;
        });
    });
    return holds;
}

using AnyArray = Points::AnyArray;

// Whether an array is of the wider of two types. It must be of one of them.
template <class Narrow, class Wide> bool is_wide(const AnyArray& array, size_t dimensions) {
    if (array.dtype() != nb::dtype<Narrow>() && array.dtype() != nb::dtype<Wide>())
        throw nb::type_error("Points must be float32 or float64, with indices of int32 or int64.");
    require(array.ndim() == dimensions, "Points must come as a matrix, one to a row.");
    require(uintptr_t(array.data()) % array.itemsize() == 0, "Points must be aligned in memory.");
    return array.dtype() == nb::dtype<Wide>();
}

void open_dense(Points* self, AnyArray values) {
    const bool uint8 = values.dtype() == nb::dtype<uint8_t>() && values.ndim() == 2;
    const bool float64 = !uint8 && is_wide<float, double>(values, 2);
    new (self) Points{int64_t(values.shape(0)), int64_t(values.shape(1)), values, {}, {}, false, float64, false, true, uint8};
}

void open_sparse(Points* self, AnyArray values, AnyArray columns, AnyArray starts, int64_t width) {
    const bool float64 = is_wide<float, double>(values, 1), long_indices = is_wide<int32_t, int64_t>(starts, 1);
    if (is_wide<int32_t, int64_t>(columns, 1) != long_indices) throw nb::type_error("CSR indices must be of one type.");
    const int64_t count = int64_t(starts.size()) - 1, room = std::min(values.size(), columns.size());
    const auto is_canonical = [&](auto index) {
        const auto *column = static_cast<const decltype(index)*>(columns.data()),
                   *start = static_cast<const decltype(index)*>(starts.data());
        return csr_in_range(column, start, count, width, room) && csr_in_order(column, start, count);
    };
    const bool canonical = long_indices ? is_canonical(int64_t()) : is_canonical(int32_t());
    new (self) Points{count, width, values, columns, starts, true, float64, long_indices, canonical};
}

const Bindings points_bindings([](nb::module_& m) {
    const auto kept = nb::arg().noconvert();
    nb::class_<Points>(m, "Points")
        .def("__init__", &open_dense, kept)
        .def("__init__", &open_sparse, kept, kept, kept, nb::arg())
        .def("on_grid", &on_grid)
        .def("is_sound", &is_sound)
        .def("sums", &row_sums)
        .def("squared_norms", &squared_norms, nb::arg("centre").none(), nb::arg("threads"));
});

}  // namespace

double exact_distance(const Points& first, int64_t u, const Points& second, int64_t v) {
    const int64_t m = first.stored(u), n = second.stored(v);
    return first.with_values(u, [&](auto* x) {
        return second.with_values(v, [&](auto* y) {
            double total = 0;
            int64_t i = 0, j = 0;
            if (!first.sparse && !second.sparse) {
                Vec<double> sum{};
                for (; i + wide <= m; i += wide) {
                    const Vec<double> difference = load_wide(x + i) - load_wide(y + i);
                    sum += difference * difference;
                }
                total = sum_of(sum);
                j = i;
            }
            while (i < m || j < n) {
                const int64_t a = i < m ? first.column(u, i) : INT64_MAX, b = j < n ? second.column(v, j) : INT64_MAX;
                const double difference = (a <= b ? double(x[i++]) : 0.0) - (b <= a ? double(y[j++]) : 0.0);
                total += difference * difference;
            }
            return total;
        });
    });
}

double dot_with(const Points& points, int64_t row, const double* centre, const double* w) {
    double total = 0;
    if (points.sparse) {
        int64_t next = 0;
        if (!centre) {
            points.each(row, [&](int64_t column, double x) { total += x * w[column]; });
            return total;
        }
        points.each(row, [&](int64_t column, double x) {
            for (; next < column; ++next) total -= centre[next] * w[next];
            total += (x - centre[next]) * w[next];
            ++next;
        });
        for (; next < points.width; ++next) total -= centre[next] * w[next];
        return total;
    }
    return points.with_values(row, [&](auto* x) {
        const auto at = [&](int64_t k) { return centre ? load_wide(x + k) - load(centre + k) : load_wide(x + k); };
        Vec<double> even{}, odd{};
        int64_t k = 0;
        for (; k + 2 * wide <= points.width; k += 2 * wide) {
            even += at(k) * load(w + k);
            odd += at(k + wide) * load(w + k + wide);
        }
        for (total = sum_of(even + odd); k < points.width; ++k) total += (x[k] - (centre ? centre[k] : 0.0)) * w[k];
        return total;
    });
}

}  // namespace WM_LEVEL
