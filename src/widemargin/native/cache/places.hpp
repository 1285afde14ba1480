// Reads the same scattered entries from one cached row after another.
#pragma once

#include "tiles/layout.hpp"

namespace WM_LEVEL {

// Where a point is: which of some blocks, and which column of it.
struct Place {
    int32_t block;
    int64_t column;
};

class PlaceList {
public:
    PlaceList(const Place* places, int64_t count) {
        for (int64_t j = 0; j < count; ++j) {
            const int64_t page = places[j].column / chunk;
            if (runs_.empty() || runs_.back().block != places[j].block || runs_.back().page != page)
                runs_.push_back({places[j].block, page, 0});
            runs_.back().end = j + 1;
            offsets_.push_back(int32_t(places[j].column % chunk));
        }
    }

    // out[j] = a point's value at place j. `own` has its row against each block, and `next` those that are to be read next.
    template <class Row, class T> void gather(const Row* const* own, const Row* const* next, T* out) const {
        constexpr int line = 64 / sizeof(T);
        const int32_t* offsets = offsets_.data();
        int64_t j = 0;
        for (const Run& run : runs_) {
            const T *page = own[run.block]->pages[run.page], *ahead = next[run.block]->pages[run.page];
            // With more places than the page has cache lines, most of the lines are needed.
            if (run.end - j > chunk / line)
                for (int c = 0; c < chunk; c += line) __builtin_prefetch(ahead + c, 0, 2);
            else
                for (int64_t k = j; k < run.end; ++k) __builtin_prefetch(ahead + offsets[k], 0, 2);
            _Pragma("GCC unroll 4") for (const int64_t end = run.end; j < end; ++j) out[j] = page[offsets[j]];
        }
    }

private:
    // Places on one page.
    struct Run {
        int64_t block, page, end;
    };
    std::vector<Run> runs_;
    std::vector<int32_t> offsets_;
};

}  // namespace WM_LEVEL
