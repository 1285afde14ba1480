// A table's cells of text to numbers, many columns at a time.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string_view>

#include "portable/decimal.hpp"
#include "runtime/checks.hpp"
#include "runtime/exiting.hpp"

namespace nb = nanobind;

namespace {

// What a column's cells show. io/tables/grid.py describes each bit.
enum Sign : std::uint8_t { POINT = 1, COMMA = 2, PROOF = 4, GAP = 8, WORDS = 16 };

template <class T, std::size_t dimensions = 1> using Array = nb::ndarray<T, nb::ndim<dimensions>, nb::c_contig, nb::device::cpu>;

// Whether a number has a point where no separator of thousands could stand, as 2.5 has and 1.250 has not.
bool proves_mark(std::string_view number) {
    number.remove_prefix(number[0] == '-' || number[0] == '+');
    const std::size_t at = number.find('.');
    if (at == number.npos) return false;
    return at < 1 || at > 3 || number[0] == '0' || number.size() != at + 4 || number.find_first_of("eE") != number.npos;
}

// Without white space at its ends, which includes the no-break spaces of cells that were pasted from the web.
std::string_view trimmed(std::string_view cell) {
    constexpr std::string_view spaces[] = {" ", "\t", "\n", "\xc2\xa0"};
    for (std::size_t size = 0; size != cell.size();) {
        size = cell.size();
        for (const std::string_view space : spaces) {
            while (cell.substr(0, space.size()) == space) cell.remove_prefix(space.size());
            while (cell.size() >= space.size() && cell.substr(cell.size() - space.size()) == space)
                cell.remove_suffix(space.size());
        }
    }
    return cell;
}

// Returns the column's signs. It stops at the first cell that is neither a finite number nor a gap.
int read_column(std::string_view text, const std::int64_t* offsets, std::int64_t rows, const std::vector<std::string>& gaps,
                double* values) {
    int signs = (text.find('.') != text.npos ? POINT : 0) | (text.find(',') != text.npos ? COMMA : 0);
    std::string with_points(signs == COMMA ? text : "");
    std::replace(with_points.begin(), with_points.end(), ',', '.');
    const char* const first = signs == COMMA ? with_points.data() : text.data();
    for (std::int64_t row = 0; row < rows; ++row) {
        std::string_view cell(first + (offsets[row] - offsets[0]), std::size_t(offsets[row + 1] - offsets[row]));
        if (!cell.empty() && (std::int8_t(cell.front()) <= ' ' || std::int8_t(cell.back()) <= ' ')) cell = trimmed(cell);
        const char* const end = cell.data() + cell.size();
        double value = NAN;
        if (!cell.empty() && read_number<true>(cell.data(), value, end) == end && std::isfinite(value)) {
            if (signs & (POINT | COMMA) && !(signs & PROOF) && proves_mark(cell)) signs |= PROOF;
        } else if (!cell.empty()) {
            if (!std::count(gaps.begin(), gaps.end(), text.substr(std::size_t(cell.data() - first), cell.size())))
                return signs | WORDS;
            signs |= GAP;
            value = NAN;
        }
        values[row] = value;
    }
    return signs;
}

// The offsets that cut a column's content into cells, and that content.
using Column = std::pair<Array<const std::int64_t>, Array<const std::uint8_t>>;

// Each column fills one row of `values`. The result is the signs of each.
std::vector<int> parse_cells(const std::vector<Column>& columns, const std::vector<std::string>& gaps, Array<double, 2> values) {
    const auto rows = std::int64_t(values.shape(1));
    require(values.shape(0) == columns.size(), "A matrix has the wrong shape.");
    const std::unique_ptr<void, void (*)(void*)> unlocked(PyEval_SaveThread(), retake_gil);
    std::vector<int> signs;
    for (const auto& [offsets, content] : columns) {
        require((std::uintptr_t(offsets.data()) | std::uintptr_t(values.data())) % 8 == 0, "An array is not aligned in memory.");
        require_size(rows + 1, offsets);
        const std::int64_t* const starts = offsets.data();
        require(starts[0] >= 0 && std::is_sorted(starts, starts + rows + 1) && has_size(content, starts[rows]),
                "Offsets must ascend to the content's end.");
        const std::string_view text(reinterpret_cast<const char*>(content.data()) + starts[0],
                                    std::size_t(starts[rows] - starts[0]));
        signs.push_back(read_column(text, starts, rows, gaps, values.data() + signs.size() * rows));
    }
    return signs;
}

}  // namespace

void bind_table_cells(nb::module_& m) {
    // A converted copy of `values` would take the results with it.
    m.def("parse_cells", &parse_cells, nb::arg(), nb::arg(), nb::arg().noconvert());
}
