// One pass from LIBSVM's text to the arrays of a CSR matrix, and back.
//
// Python ends every `bytes` object with a zero byte. No loop of the parser steps over one, so that only the loops over
// lines, comments and bad words need to compare with the end.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "portable/decimal.hpp"
#include "runtime/checks.hpp"

namespace nb = nanobind;

namespace {

constexpr std::int64_t largest_index = 2147483646;
// As a count of labels: a row has any number of whole ones, joined by commas.
constexpr std::int64_t label_lists = -1;
constexpr std::int64_t lines_between_signal_checks = 4096;

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\v' || c == '\f'; }
bool ends_row(char c) { return c == '\n' || c == '\r' || c == '#'; }

// Reads a word such as printf's %a writes, if it is one. One that overflows is infinite.
[[gnu::noinline]] bool read_hexadecimal(const char* begin, const char* end, double& value) {
    const char* const p = begin + (*begin == '-' || *begin == '+');
    if (p[0] != '0' || (p[1] != 'x' && p[1] != 'X')) return false;
    const nb::object number = nb::steal(PyObject_CallMethod(reinterpret_cast<PyObject*>(&PyFloat_Type), "fromhex", "N",
                                                            PyUnicode_DecodeASCII(begin, end - begin, nullptr)));
    const bool well_formed = number || PyErr_ExceptionMatches(PyExc_OverflowError);
    PyErr_Clear();
    value = number ? PyFloat_AsDouble(number.ptr()) : HUGE_VAL;
    return well_formed;
}

// Counting in bytes, a block at a time, vectorises several times better than std::count.
std::size_t count_colons(const char* p, const char* end) {
    constexpr int block = 240;
    std::size_t total = 0;
    for (; end - p >= block; p += block) {
        std::uint8_t count = 0;
        for (int i = 0; i < block; ++i) count += p[i] == ':';
        total += count;
    }
    return total + std::size_t(std::count(p, end, ':'));
}

template <class T> nb::ndarray<nb::numpy, T> to_numpy(std::vector<T>& values) {
    auto* owned = new std::vector<T>(std::move(values));
    nb::capsule owner(owned, [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
    owned->reserve(1);  // an empty array still needs an address
    return nb::ndarray<nb::numpy, T>(owned->data(), {owned->size()}, owner);
}

// What is wrong, by a name that Python turns into a sentence, and the starts of the first and last words that show it.
struct Fault {
    const char* kind;
    const char* word;
    const char* last = word;
};

class Parser {
public:
    Parser(const char* begin, const char* end, std::int64_t n_labels, std::int64_t first_line)
        : line(first_line), p_(begin), end_(end), n_labels_(n_labels) {}

    void read_all() {
        const auto most_entries = count_colons(p_, end_);
        values.reserve(most_entries);
        indices.reserve(most_entries);
        for (; p_ < end_; ++line) {
            if (line % lines_between_signal_checks == 0 && PyErr_CheckSignals()) throw nb::python_error();
            if (next_word()) read_row();
            while (p_ < end_ && *p_ != '\n' && *p_ != '\r') ++p_;
            if (p_ < end_) p_ += p_[0] == '\r' && p_[1] == '\n' ? 2 : 1;
        }
    }

    const char* end_of_word(const char* p) const {
        while (!ends_word(p)) ++p;
        return p;
    }

    std::vector<double> labels, values;
    std::vector<std::int32_t> indices;
    std::vector<std::int64_t> offsets{0}, lines, label_rows;
    std::int64_t line, width = 0;

private:
    bool ends_word(const char* p) const { return is_blank(*p) || ends_row(*p) || p == end_; }

    bool has_colon(const char* word) const {
        const char* const end = end_of_word(word);
        return std::find(word, end, ':') != end;
    }

    // Moves to the row's next word, if it has one.
    bool next_word() {
        const char* p = p_;
        while (is_blank(*p)) ++p;
        p_ = p;
        return !ends_row(*p) && p != end_;
    }

    // Reads the number that runs from `p` to the end of its word. A format such as %d:%8.4f puts blanks before it.
    [[gnu::always_inline]] double finish_word(const char* p, const char* kind) {
        double value = 0;
        const char* end = read_number(p, value);
        if (!end || !ends_word(end)) {
            while (is_blank(*p)) ++p;
            end = end_of_word(p);
            if (read_number(p, value) != end && !read_hexadecimal(p, end, value)) throw Fault{kind, p_, p == end ? p_ : p};
        }
        if (!std::isfinite(value)) throw Fault{"finite", p_, p};
        p_ = end;
        return value;
    }

    // The first row decides whether a data file has labels.
    void read_labels() {
        if (n_labels_ == 1 && labels.empty() && has_colon(p_)) return;
        if (labels.empty() && !lines.empty()) throw Fault{"labelled", p_};
        for (std::int64_t i = 0; i < n_labels_; ++i) {
            if (!next_word()) throw Fault{"short", p_};
            labels.push_back(finish_word(p_, has_colon(p_) ? "unlabelled" : "label"));
        }
    }

    void read_label_list() {
        const char* const first = p_;
        for (bool more = !has_colon(p_); more;) {
            double label = 0;
            const char* const end = read_number(p_, label);
            // A leading zero, as in 1,05, shows a decimal comma.
            const bool padded = p_ != first && p_[0] == '0' && is_digit(p_[1]);
            if (!end || !(*end == ',' || ends_word(end)) || padded || label != std::floor(label) ||
                std::fabs(label) > largest_index)
                throw Fault{"list", first, p_};
            labels.push_back(label);
            label_rows.push_back(std::int64_t(lines.size()));
            p_ = end + (*end == ',');
            more = *end == ',' && (!ends_word(p_) || (next_word() && !has_colon(p_)));
        }
    }

    void read_row() {
        if (n_labels_ > 0) read_labels();
        if (n_labels_ == label_lists) read_label_list();
        if (next_word() && std::strncmp(p_, "qid:", 4) == 0) finish_word(p_ + 4, "value");
        std::int64_t previous = -1;
        while (next_word()) {
            const char *const digits = p_ + (*p_ == '+'), *p = digits;
            std::int64_t index = 0;
            for (; is_digit(*p) && index <= largest_index; ++p) index = 10 * index + (*p - '0');
            if (*p != ':' || p == digits || index > largest_index) throw Fault{has_colon(p_) ? "index" : "pair", p_};
            if (index <= previous) throw Fault{index == previous ? "repeat" : "order", p_};
            values.push_back(finish_word(p + 1, "value"));
            indices.push_back(std::int32_t(index));
            previous = index;
        }
        width = std::max(width, previous + 1);
        offsets.push_back(std::int64_t(values.size()));
        lines.push_back(line);
    }

    const char* p_;
    const char* const end_;
    const std::int64_t n_labels_;
};

nb::tuple parse_libsvm(const nb::bytes& text, std::size_t start, std::int64_t n_labels, std::int64_t first_line) {
    const char* const begin = text.c_str();
    Parser parser(begin + std::min(start, text.size()), begin + text.size(), n_labels, first_line);
    try {
        parser.read_all();
    } catch (const Fault& fault) {
        const char* const end = parser.end_of_word(fault.last);
        return nb::make_tuple(fault.kind, nb::make_tuple(parser.line, fault.word - begin, end - begin));
    } catch (const std::bad_alloc&) {
        PyErr_Format(PyExc_MemoryError, "Out of memory at line %lld of LIBSVM text. Its rows take 12 bytes a value.",
                     static_cast<long long>(parser.line));
        throw nb::python_error();
    }
    return nb::make_tuple(
        nb::none(), nb::make_tuple(to_numpy(parser.labels), to_numpy(parser.values), to_numpy(parser.indices),
                                   to_numpy(parser.offsets), to_numpy(parser.lines), to_numpy(parser.label_rows), parser.width));
}

template <class T, std::size_t dimensions = 1>
using In = nb::ndarray<const T, nb::ndim<dimensions>, nb::c_contig, nb::device::cpu>;

// As printf's %g with so many digits, whatever the locale. With 0, the shortest text that reads back exactly.
void append_number(std::string& text, double value, int digits) {
#if defined(__cpp_lib_to_chars)
    char buffer[32];
    char* const last = buffer + sizeof buffer;
    text.append(buffer, digits ? std::to_chars(buffer, last, value, std::chars_format::general, digits).ptr
                               : std::to_chars(buffer, last, value, std::chars_format::general).ptr);
#else
    char* const buffer = PyOS_double_to_string(value, digits ? 'g' : 'r', digits, 0, nullptr);
    if (!buffer) throw nb::python_error();
    text += buffer;
    PyMem_Free(buffer);
#endif
}

nb::bytes format_libsvm(In<double, 2> labels, In<double> values, In<std::int64_t> indices, In<std::int64_t> offsets, int digits) {
    for (const void* data : std::initializer_list<const void*>{labels.data(), values.data(), indices.data(), offsets.data()})
        require(std::uintptr_t(data) % 8 == 0, "An array is not aligned in memory.");
    require_offsets(offsets, labels.shape(0), values.size());
    require_size(values.size(), indices);
    require(0 <= digits && digits <= 17, "A double has at most 17 significant digits.");
    std::string text;
    for (std::size_t row = 0; row < labels.shape(0); ++row) {
        for (std::size_t i = 0; i < labels.shape(1); ++i) {
            append_number(text, labels(row, i), 17);
            text += ' ';
        }
        for (std::int64_t at = offsets(row); at < offsets(row + 1); ++at) {
            text += std::to_string(indices(at));
            text += ':';
            append_number(text, values(at), digits);
            text += ' ';
        }
        text += '\n';
    }
    return nb::bytes(text.data(), text.size());
}

}  // namespace

void bind_libsvm_text(nb::module_& m) {
    m.def("parse_libsvm", &parse_libsvm);
    m.def("format_libsvm", &format_libsvm);
}
