// Each class's total over its pairs, from the scores of one-against-one classification.
#include <algorithm>
#include <limits>

#include "runtime/bindings.hpp"

namespace WM_LEVEL {
namespace {

// What a pair gives its first class and its second, and how a class's terms are joined. As in LIBSVM, a score of zero
// votes for the second class.
struct Votes {
    using Total = int32_t;
    static constexpr Total none = 0;
    static Total first(double score) { return score > 0; }
    static Total second(double score) { return !(score > 0); }
    static Total join(Total a, Total b) { return a + b; }
};

struct SummedScores {
    using Total = double;
    static constexpr Total none = 0;
    static Total first(double score) { return score; }
    static Total second(double score) { return -score; }
    static Total join(Total a, Total b) { return a + b; }
};

struct WorstScores : SummedScores {
    static constexpr Total none = std::numeric_limits<double>::infinity();
    static Total join(Total a, Total b) { return std::min(a, b); }
};

// The scores of one point. The vector lanes run along a class's pairs.
template <class Term> void tally_point(const double* scores, int64_t classes, typename Term::Total* __restrict totals) {
    for (int64_t i = 0; i < classes; ++i) {
        typename Term::Total own = Term::none;
        for (int64_t j = i + 1; j < classes; ++j, ++scores) {
            own = Term::join(own, Term::first(*scores));
            totals[j] = Term::join(totals[j], Term::second(*scores));
        }
        totals[i] = Term::join(totals[i], own);
    }
}

// A row of scores for each pair. The lanes run along the points, and the terms are joined in the same order as above.
template <class Term>
void tally_points(const double* scores, int64_t classes, int64_t points, typename Term::Total* __restrict totals) {
    constexpr int64_t run = 512;  // so that a class's totals stay in the processor's cache
    for (int64_t begin = 0; begin < points; begin += run) {
        const int64_t count = std::min(run, points - begin);
        const double* pair = scores + begin;
        for (int64_t i = 0; i < classes; ++i) {
            typename Term::Total own[run], *first = totals + i * points + begin, *second = first;
            std::fill_n(own, count, Term::none);
            for (int64_t j = i + 1; j < classes; ++j, pair += points) {
                second += points;
                for (int64_t p = 0; p < count; ++p) {
                    own[p] = Term::join(own[p], Term::first(pair[p]));
                    second[p] = Term::join(second[p], Term::second(pair[p]));
                }
            }
            for (int64_t p = 0; p < count; ++p) first[p] = Term::join(first[p], own[p]);
        }
    }
}

// Fills `totals`, of shape (tables, classes, points), from `scores`, of shape (tables, pairs, points).
template <class Term> void tally(Out<typename Term::Total> totals, In<double> scores) {
    require(totals.ndim() == 3, "The totals must have three axes.");
    const int64_t tables = totals.shape(0), classes = totals.shape(1), points = totals.shape(2);
    const int64_t pairs = classes * (classes - 1) / 2;
    require_size(tables * pairs * points, scores);
    Call call(1);
    std::fill_n(totals.data(), totals.size(), Term::none);
    for (int64_t t = 0; t < tables; ++t) {
        const double* from = scores.data() + t * pairs * points;
        auto* to = totals.data() + t * classes * points;
        if (points == 1) {
            tally_point<Term>(from, classes, to);
        } else {
            tally_points<Term>(from, classes, points, to);
        }
    }
}

const Bindings votes_bindings([](nb::module_& m) {
    m.def("count_votes", &tally<Votes>);
    m.def("sum_scores", &tally<SummedScores>);
    m.def("find_worst_scores", &tally<WorstScores>);
});

}  // namespace
}  // namespace WM_LEVEL
