// The loops over pixels: affine resampling, and pooled histograms of gradient direction.
//
// An image's darkest value is its background, and continues beyond its edges.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "runtime/bindings.hpp"
#include "runtime/threads.hpp"

namespace WM_LEVEL {
namespace {

// About a tenth of a millisecond of work.
constexpr int64_t pixels_a_task = 1 << 15;

template <class T> void require_images(const In<T>& images) {
    require(images.ndim() == 3 && images.shape(1) > 0 && images.shape(2) > 0,
            "Images come as a stack, and have at least one pixel.");
}

// One image at a time, inside a border of its background: one pixel wide above and left, two below and right.
class PaddedImage {
public:
    PaddedImage(int64_t height, int64_t width)
        : stride(width + 3), height_(height), width_(width), pixels_((height + 3) * stride) {}

    // Returns the darkest and the brightest value.
    template <class T> std::pair<double, double> load(const T* image) {
        const auto [darkest, brightest] = std::minmax_element(image, image + height_ * width_);
        std::fill(pixels_.begin(), pixels_.end(), *darkest);
        for (int64_t row = 0; row < height_; ++row) std::copy_n(image + row * width_, width_, at(row, 0));
        return {*darkest, *brightest};
    }

    double* at(int64_t row, int64_t column) { return &pixels_[(row + 1) * stride + column + 1]; }

    // Bilinear, in a form that is exact at whole positions.
    double sample(double row, double column) {
        row = std::min(std::max(0.0, row + 1), height_ + 1.0);
        column = std::min(std::max(0.0, column + 1), width_ + 1.0);
        const auto top = static_cast<int64_t>(row), left = static_cast<int64_t>(column);
        const double down = row - top, right = column - left, *p = &pixels_[top * stride + left];
        const double upper = p[0] + right * (p[1] - p[0]), lower = p[stride] + right * (p[stride + 1] - p[stride]);
        return upper + down * (lower - upper);
    }

    const int64_t stride;

private:
    int64_t height_, width_;
    std::vector<double> pixels_;
};

// Row i of `maps` is a 2 × 3 matrix that takes (row, column, 1) of the result to a position in image i.
template <class T> void warp(In<T> images, In<double> maps, Out<T> out, int threads) {
    require_images(images);
    const int64_t count = images.shape(0), height = images.shape(1), width = images.shape(2);
    require_size(6 * count, maps);
    require_size(images.size(), out);
    Call call(threads);
    parallel_ranges(count, 1 + pixels_a_task / (height * width), [&](int64_t begin, int64_t end) {
        PaddedImage image(height, width);
        for (int64_t i = begin; i < end; ++i) {
            image.load(images.data() + i * height * width);
            const double* m = maps.data() + 6 * i;
            T* to = out.data() + i * height * width;
            for (int64_t row = 0; row < height; ++row) {
                if (row % 64 == 63) poll();
                const double y = m[0] * row + m[2], x = m[3] * row + m[5];
                for (int64_t column = 0; column < width; ++column)
                    *to++ = static_cast<T>(image.sample(y + m[1] * column, x + m[4] * column));
            }
        }
    });
}

void add_scaled(double* __restrict to, double scale, const double* __restrict from, int64_t count) {
    for (int64_t k = 0; k < count; ++k) to[k] += scale * from[k];
}

// out[i, cell row, direction, cell column]: the square root of that bin's share of image i's pooled gradient.
// `down` (height × cell rows) and `across` (width × cell columns) are each pixel's weights in the cells.
template <class T>
void gradient_histograms(In<T> images, In<double> down, In<double> across, int directions, Out<T> out, int threads) {
    require_images(images);
    const int64_t count = images.shape(0), height = images.shape(1), width = images.shape(2);
    require_matrix(down, height, 1);
    require_matrix(across, width, 1);
    const int64_t cell_rows = down.shape(1), cell_columns = across.shape(1);
    // In floating point, where the product cannot wrap around.
    require(directions > 0 && double(count) * cell_rows * directions * cell_columns == double(out.size()),
            "The histograms have the wrong shape.");
    const int64_t band = directions * cell_columns, bins = cell_rows * band;
    const double bins_a_radian = directions / (2 * std::acos(-1.0));
    Call call(threads);
    parallel_ranges(count, 1 + pixels_a_task / (height * width), [&](int64_t begin, int64_t end) {
        PaddedImage image(height, width);
        std::vector<double> line(band), pooled(bins);
        for (int64_t i = begin; i < end; ++i) {
            // The result does not depend on contrast. Dividing it out keeps the squares below in range.
            const auto [darkest, brightest] = image.load(images.data() + i * height * width);
            const double scale = 1 / (brightest - darkest);
            std::fill(pooled.begin(), pooled.end(), 0.0);
            for (int64_t row = 0; row < height; ++row) {
                if (row % 64 == 63) poll();
                std::fill(line.begin(), line.end(), 0.0);
                for (int64_t column = 0; column < width; ++column) {
                    const double *p = image.at(row, column), *above = p - image.stride, *below = p + image.stride;
                    const double falling = below[1] - above[-1], rising = above[1] - below[-1];
                    const double dx = scale * (falling + rising + 2 * (p[1] - p[-1]));  // Sobel's operator
                    const double dy = scale * (falling - rising + 2 * (below[0] - above[0]));
                    const double squared = dx * dx + dy * dy;
                    if (!(squared > 0 && squared < HUGE_VAL)) continue;
                    const float angle = std::atan2(static_cast<float>(dy), static_cast<float>(dx));
                    const double position = angle * bins_a_radian + (angle < 0 ? directions : 0);
                    const int64_t first = std::min<int64_t>(static_cast<int64_t>(position), directions - 1);
                    const int64_t second = first + 1 < directions ? first + 1 : 0;
                    const double length = std::sqrt(squared), share = position - first;
                    const double* weights = across.data() + column * cell_columns;
                    add_scaled(&line[first * cell_columns], length * (1 - share), weights, cell_columns);
                    add_scaled(&line[second * cell_columns], length * share, weights, cell_columns);
                }
                for (int64_t cell = 0; cell < cell_rows; ++cell)
                    add_scaled(&pooled[cell * band], down.data()[row * cell_rows + cell], line.data(), band);
            }
            double total = 0;
            for (double bin : pooled) total += bin;
            const double inverse = total > DBL_MIN ? 1 / total : 0;
            for (int64_t k = 0; k < bins; ++k) out.data()[i * bins + k] = static_cast<T>(std::sqrt(pooled[k] * inverse));
        }
    });
}

template <class T> void bind_images(nb::module_& m) {
    const auto any = nb::arg();
    const auto images = nb::arg().noconvert();
    m.def("warp", &warp<T>, images, any, any, any);
    m.def("gradient_histograms", &gradient_histograms<T>, images, any, any, any, any, any);
}

const Bindings images_bindings([](nb::module_& m) {
    bind_images<float>(m);
    bind_images<double>(m);
});

}  // namespace
}  // namespace WM_LEVEL
