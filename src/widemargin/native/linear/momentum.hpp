// Momentum between the sweeps of dual coordinate descent.
//
// Where rows are nearly alike, each sweep moves their coefficients only a little further the same way. So before the next one,
// β and w = Xᵀβ go on by a share of their last move, which reads no rows. The sweeps then grow as √(C‖x‖²), and not as C‖x‖².
// The share is the cosine between the last two moves, which is small while those are mostly the noise of the random order.
#pragma once

#include <cmath>
#include <vector>

#include "linear/bundles.hpp"

namespace WM_LEVEL::linear {

// The squared length of a row, in a mean to which long rows count more, since they are the last to settle.
template <class NormOf> double slowest_norm(int64_t count, NormOf norm_of) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < count; ++i) {
        const double norm = norm_of(i);
        sum += norm;
        squares += norm * norm;
    }
    return squares / sum;
}

// Nesterov's momentum for a dual with this diagonal term, and rows of this squared length. More would overshoot.
inline double most_momentum(double diagonal, double norm) {
    const double root = std::sqrt(diagonal / (diagonal + norm));
    return (1 - root) / (1 + root);
}

// For `Size` functions, whose values lie side by side in `beta` and in `w`. The constant feature is left to the caller.
template <class T, int Size> class Momentum {
public:
    using Lanes = Bundle<T, Size>;

    Momentum(const Rows& rows, T* beta, T* w, Lanes most) : rows_(rows), beta_(beta), w_(w), most_(most) {
        for (int c = 0; c < Size; ++c) largest_ = std::max<double>(largest_, most.get(c));
        if (largest_ == 1) work_ = -passes_before_hinge_momentum * rows.count * (rows.mean_length + values_per_visit);
    }

    bool pays() const { return largest_ >= least_momentum; }

    // After `visits` more. settle(i, step) moves row i's coefficients, and takes back from w what their bounds do not allow.
    template <class Settle> void push(int64_t visits, Settle settle) {
        work_ += visits * (rows_.mean_length + values_per_visit);
        if (!pays() || work_ < rows_.count + rows_.width) return;
        work_ = 0;
        last_beta_.resize(Size * rows_.count);
        moves_.resize(Size * rows_.count);
        moving_.resize(rows_.count);
        last_w_.resize(Size * (rows_.width - 1));
        const Lanes shares = next_shares();
        T repeated[bundle_size];
        for (int c = 0; c < bundle_size; ++c) repeated[c] = shares.get(c % Size);
        each_stretch(last_w_.size(), [&](int64_t at, auto whole) {
            using Values = decltype(whole);
            Values w = Values::read(w_ + at);
            const Values last = Values::read(&last_w_[at]), share = Values::read(repeated);
            w.write(&last_w_[at]);
            WM_UNROLL for (int p = 0; p < Values::parts; ++p) w.part[p] += share.part[p] * (w.part[p] - last.part[p]);
            w.write(w_ + at);
        });
        if (!shares.any()) return;
        // The rows that move are listed first, since a branch on each would often be mispredicted.
        int64_t count = 0;
        for (int64_t i = 0; i < rows_.count; ++i) {
            moving_[count] = i;
            count += Lanes::read(&moves_[i * Size]).any();
        }
        for (int64_t k = 0; k < count; ++k) {
            Lanes step = Lanes::read(&moves_[moving_[k] * Size]);
            WM_UNROLL for (int p = 0; p < Lanes::parts; ++p) step.part[p] *= shares.part[p];
            settle(moving_[k], step);
        }
    }

private:
    using Stretch = Bundle<T, bundle_size>;

    // With less, the longer steps of `relaxed_step` save as many sweeps.
    static constexpr double least_momentum = 0.35;
    // Without a diagonal term, `repeat_steepest` leaves nothing to gain unless the sweeps go on for longer than this.
    static constexpr int64_t passes_before_hinge_momentum = 12;
    // A push goes through all of β and w, so it waits until the sweeps have read as many values.
    // Reaching a row takes as long as reading this many.
    static constexpr int64_t values_per_visit = 20;

    // Calls visit(at, values) along an array, where the type of `values` says how many to take.
    template <class Visit> static WM_INLINE void each_stretch(int64_t size, Visit visit) {
        int64_t at = 0;
        for (; at + bundle_size <= size; at += bundle_size) visit(at, Stretch{});
        for (; at < size; at += Size) visit(at, Lanes{});
    }

    // Also notes the move of β since the last push. The first has no earlier move, so its shares are zero.
    Lanes next_shares() {
        T products[bundle_size] = {}, squares[bundle_size] = {};
        each_stretch(moves_.size(), [&](int64_t at, auto whole) {
            using Values = decltype(whole);
            const Values beta = Values::read(beta_ + at), before = Values::read(&moves_[at]);
            Values move = beta, product = Values::read(products), square = Values::read(squares);
            move.add(-1, Values::read(&last_beta_[at]));
            WM_UNROLL for (int p = 0; p < Values::parts; ++p) {
                product.part[p] += move.part[p] * before.part[p];
                square.part[p] += move.part[p] * move.part[p];
            }
            product.write(products);
            square.write(squares);
            move.write(&moves_[at]);
            beta.write(&last_beta_[at]);
        });
        Lanes shares = {};
        for (int c = 0; c < Size; ++c) {
            double product = 0, square = 0;
            for (int k = c; k < bundle_size; k += Size) {
                product += products[k];
                square += squares[k];
            }
            const double cosine = product / (std::sqrt(square) * lengths_[c]);
            lengths_[c] = std::sqrt(square);
            if (cosine > 0) shares.set(c, std::min(T(cosine), most_.get(c)));
        }
        return shares;
    }

    const Rows& rows_;
    T *const beta_, *const w_;
    const Lanes most_;
    double largest_ = 0;
    int64_t work_ = 0;
    double lengths_[Size] = {};  // of the last moves
    std::vector<T> last_beta_, last_w_, moves_;
    std::vector<int64_t> moving_;
};

}  // namespace WM_LEVEL::linear
