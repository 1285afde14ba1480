// Dot products between two sets of points, tile by tile.
//
// The few points (support vectors, or those that moved) are the *rows*: their values are broadcast. The many are the
// *columns*, one to a vector lane. A layout says how each side is packed, and multiplies the packs.
#pragma once

#include <memory>
#include <vector>

#include "runtime/buffer.hpp"
#include "tiles/additive.hpp"
#include "tiles/points.hpp"

namespace WM_LEVEL {

constexpr int strip = 64;   // tiles and their buffers are a multiple of this wide
constexpr int chunk = 512;  // the most columns in a pack: one task, and one page of a cached row

template <class T> struct Pack {
    const Points* source = nullptr;
    std::vector<int64_t> ids;
    std::vector<T> norms;  // squared; for columns, padded with zeros to a whole strip
    Buffer data;
    std::vector<int64_t> starts;           // for the layout's own use
    std::vector<int32_t> biases;           // likewise
    std::vector<float> steps, first_sums;  // of each point, for a layout that rounds them
    std::vector<Pack> parts;               // for a layout that is made of others

    int size() const { return int(ids.size()); }
};

class KernelFunction;

template <class T> class Layout {
public:
    virtual ~Layout() = default;
    int tile_rows = 0, tile_columns = 0;
    int row_group = 4;  // rows are multiplied this many at a time, so fewer save no time
    int64_t words = 0;  // the multiplications of a value, if the layout has `take_columns`

    // Each fills in a pack whose `source` and `ids` are set, and whose `norms` have their size.
    virtual void pack_rows(Pack<T>& rows) const = 0;
    virtual void pack_columns(Pack<T>& columns) const = 0;
    // Fills in `taken.data` from the columns of another pack at these positions.
    virtual void take_columns(const Pack<T>& /*columns*/, const std::vector<int>& /*positions*/, Pack<T>& /*taken*/) const {}
    // Roughly the bytes of one packed column.
    virtual int64_t column_bytes(const Points& points) const = 0;

    // tile[r * tile_columns + c] = rows[r] · columns[first + c], for c < width and perhaps to the end of the tile.
    virtual void multiply(const Pack<T>& rows, const Pack<T>& columns, int first, int width, T* tile) const = 0;

    // out[c] += Σ_r weights[r] × k(rows[r], columns[c]). Returns false, and adds nothing, unless the layout can
    // do that without storing the dot products.
    virtual bool add_values(const Pack<T>& /*rows*/, const T* /*weights*/, const Pack<T>& /*columns*/, const KernelFunction&,
                            double* /*out*/) const {
        return false;
    }
};

// How values are multiplied. All but `real` are for float32 tiles. The next three are exact, for points that are whole
// multiples of a step: as 16-bit integers; the same with rows as lists and dot products that fit 16 bits too; or from 0 to 255.
// The last is for dense rows of real numbers, and gives products that serve only for distances: see `PairedReals`.
enum class Encoding { real, int16, short_sums, uint8, paired };

// Columns are dense panels. Rows are dense too, or lists of their nonzeros. `centre` (which may be empty) is
// subtracted from every point.
template <class T>
std::unique_ptr<Layout<T>> panel_layout(int64_t width, bool sparse_rows, std::vector<double> centre, double step,
                                        Encoding encoding);

// Dense panels of the centred features, rounded at random to 8 or 16 bits.
std::unique_ptr<Layout<float>> rounded_layout(int64_t width, std::vector<double> centre, int bits, uint64_t seed);

// Dense panels of the centred features times their `scales`, without those whose scale is zero.
template <class T> std::unique_ptr<Layout<T>> scaled_layout(int64_t width, const double* scales, std::vector<double> centre);

// For points whose values are all zero or `step`. Rows are lists of nonzeros, and columns take a bit for each feature.
std::unique_ptr<Layout<float>> bit_layout(const Points& points, double step);

// Rows are lists of nonzeros, and columns an index by feature. For wide, very sparse data.
template <class T> std::unique_ptr<Layout<T>> scattered_layout(Additive additive);

// As `panel_layout`, for the intersection or χ² sum in place of the dot product. The χ² sum always has sparse rows.
template <class T>
std::unique_ptr<Layout<T>> additive_layout(Additive additive, int64_t width, bool sparse_rows, std::vector<double> centre);

}  // namespace WM_LEVEL
