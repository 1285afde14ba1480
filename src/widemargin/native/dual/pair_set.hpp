// A pair of small classes as one working set. A row is half copied from the class's own Gram matrix, and half computed.
//
// A solution needs only its support vectors' rows, and SMO left to itself would touch many more. So it moves just the
// variables that have rows, which gives every variable's gradient, and then the worst violators get theirs.
#pragma once

#include "cache/class_cache.hpp"
#include "dual/working_set.hpp"

namespace WM_LEVEL {

template <class T> class PairSet final : public WorkingSet<T> {
    using Base = WorkingSet<T>;
    using Class = typename ClassCache<T>::Class;
    using Kept = typename ClassCache<T>::Kept;
    using Base::p_, Base::signs_;

public:
    // `variables` are those of the first class and then of the second. Each class lies in one sum.
    PairSet(const std::vector<Variable>& variables, int sums, Space<T> memory, ClassCache<T>& cache, Class& first, Class& second,
            const Kept* kept)
        : Base(variables, sums, memory), cache_(cache) {
        const bool apart = group_of(variables.front().status) != group_of(variables.back().status);
        const int start = p_.begin[group_of(variables.front().status)];
        sides_[0] = {&first, start};
        sides_[1] = {&second, apart ? p_.begin[group_of(variables.back().status)] : start + first.size()};
        for (const Side& side : sides_)
            for (int i = 0; i < side.size(); ++i) p_.diagonal[side.first + i] = side.own->row(i)[i];
        this->adjust_diagonal();
        if (this->slack_ >= 0) this->install_row(this->slack_, new_row());
        if (kept && !kept->positions[0].empty()) {
            for (int s = 0; s < 2; ++s) restore(s, *kept);
            return;
        }
        for (int s = 0; s < 2; ++s)
            if (!complete() && int(sides_[s].own->likely.size()) == sides_[s].size()) add_likely(s);
        for (int s = 0; s < 2; ++s)
            if (!complete()) add_likely(s);
    }

    ~PairSet() override { cache_.computed += computed_; }

    // Tells the classes which of their points support the last solution.
    void count_support() const {
        for (const Side& side : sides_) {
            ++side.own->solutions;
            side.own->stale = true;
            for (int i = 0; i < side.size(); ++i)
                if (p_.alpha[side.first + i] != 0) ++side.own->uses[i];
        }
    }

    // Saves the values between the classes, for the next time that the pair is solved.
    void keep(Kept& kept) const {
        for (int s = 0; s < 2 && computed_ > 0; ++s) {
            const Side &side = sides_[s], &other = sides_[1 - s];
            const int count = s == 1 && complete() ? 0 : side.rows;
            kept.positions[s].clear();
            kept.values[s] = std::vector<T>();
            kept.values[s].reserve(int64_t(count) * other.size());
            for (int k = 0; k < side.size() && count > 0; ++k) {
                const T* row = p_.rows[side.first + k];
                if (!row) continue;
                kept.positions[s].push_back(k);
                const auto values =
                    kept.values[s].insert(kept.values[s].end(), row + other.first, row + other.first + other.size());
                remove_signs(side.first + k, other, &*values);
            }
        }
    }

private:
    // A class, its first slot, and how many of its rows there are.
    struct Side {
        Class* own = nullptr;
        int first = 0, rows = 0;

        int size() const { return own->size(); }
        double share(int64_t count) const { return double(count) / size(); }
    };

    // `values` are from installed rows, between a slot and a side. `install_row` will apply the signs again.
    void remove_signs(int slot, const Side& side, T* values) const {
        for (int k = 0; this->signed_ && k < side.size(); ++k) values[k] *= signs_[slot] * signs_[side.first + k];
    }

    // While rows are missing, each turn of SMO cuts the violation to this fraction. Less ranks the others badly.
    static constexpr double fraction = 1.0 / 64;

    bool complete() const { return sides_[0].rows == sides_[0].size() && sides_[1].rows == sides_[1].size(); }

    // Exchanges the true bounds with those under which a variable that has no row cannot move.
    void swap_bounds() {
        p_.lower.swap(lower_);
        p_.upper.swap(upper_);
    }

    int64_t descend(Allowance allowance) override {
        int64_t taken = 0;
        if (!complete()) {
            lower_ = p_.lower;
            upper_ = p_.upper;
            for (int i = 0; i < p_.size; ++i) {
                lower_[i] = p_.rows[i] ? lower_[i] : p_.alpha[i];
                upper_[i] = p_.rows[i] ? upper_[i] : p_.alpha[i];
            }
        }
        for (bool finished = false; !complete();) {
            const double violation = p_.violation();
            if (!(violation > allowance.tolerance)) return taken;
            if (!add_violators(allowance.tolerance) && finished) return taken;
            if (complete()) break;
            const double tolerance = std::max(allowance.tolerance, fraction * violation);
            swap_bounds();
            const int64_t steps = Base::descend({tolerance, allowance.steps - taken, allowance.deadline});
            swap_bounds();
            taken += steps;
            if (taken >= allowance.steps || allowance.late()) return taken;
            this->refresh();
            finished = tolerance == allowance.tolerance || steps == 0;
        }
        return taken + Base::descend({allowance.tolerance, allowance.steps - taken, allowance.deadline});
    }

    // Computes the rows of the variables that violate more than those with rows do, and says whether there were any.
    bool add_violators(double tolerance) {
        double least[2];
        violations_.resize(p_.size);
        for (int range = 0; range < p_.ranges; ++range) {
            swap_bounds();
            auto [highest, lowest] = p_.extremes(range);
            swap_bounds();
            least[range] = std::max(tolerance, highest - lowest) / 2;
            if (!std::isfinite(highest - lowest)) std::tie(highest, lowest) = p_.extremes(range);
            const Vec<double> none = splat(-infinity), multiplier = splat(highest / 2 + lowest / 2);
            for (int i = p_.begin[range]; i < p_.begin[range + 1]; i += lanes<double>) {
                const Vec<double> alpha = load(&p_.alpha[i]), pull = load(&p_.descent[i]) - multiplier;
                const Vec<double> violation =
                    vmax(alpha < load(&p_.upper[i]) ? pull : none, alpha > load(&p_.lower[i]) ? -pull : none);
                store(&violations_[i], load(&lower_[i]) == load(&upper_[i]) ? violation : none);
            }
        }
        std::vector<int> wanted[2];
        for (int s = 0; s < 2; ++s) wanted[s] = worst(sides_[s], least[p_.range_of(sides_[s].first)]);
        if (wanted[0].empty() && wanted[1].empty()) return false;
        // All the rows of one class give the other's by symmetry. That is worth it once it costs little more.
        const auto rest = [&](int s) { return sides_[s].share(sides_[s].size() - sides_[s].rows); };
        const int nearer = rest(1) < rest(0);
        if (2 * (sides_[0].share(wanted[0].size()) + sides_[1].share(wanted[1].size())) > rest(nearer)) {
            wanted[0].clear();
            wanted[1].clear();
            for (int i = 0; i < sides_[nearer].size(); ++i)
                if (!p_.rows[sides_[nearer].first + i]) wanted[nearer].push_back(i);
        }
        for (int s = 0; s < 2; ++s) {
            if (wanted[s].empty() || complete()) continue;
            add_rows(s, wanted[s], cache_.pack_rows(*sides_[s].own, wanted[s]));
            for (int k : wanted[s]) {
                lower_[sides_[s].first + k] = p_.lower[sides_[s].first + k];
                upper_[sides_[s].first + k] = p_.upper[sides_[s].first + k];
            }
        }
        return true;
    }

    // Positions without a row whose violation exceeds `least`. The next worst fill up the last batch.
    std::vector<int> worst(const Side& side, double least) {
        const double *violations = &violations_[side.first], *alpha = &p_.alpha[side.first];
        int64_t count = 0, support = 0;
        for (int k = 0, size = side.size(); k < size; ++k) {
            count += violations[k] > least;
            support += alpha[k] != 0;
        }
        if (count == 0) return {};
        ranked_.resize(side.size());
        int64_t candidates = 0;
        for (int k = 0, size = side.size(); k < size; ++k) {
            ranked_[candidates] = {-violations[k], k};
            candidates += violations[k] > (count < cache_.batch ? -infinity : least);
        }
        ranked_.resize(candidates);
        // A few new support vectors satisfy most violators, so the rows grow in step with the support.
        count = std::min(std::max<int64_t>(std::min(count, support * 2 / 3) / cache_.batch, 1) * cache_.batch, candidates);
        std::nth_element(ranked_.begin(), ranked_.begin() + count - 1, ranked_.end());
        std::vector<int> positions(count);
        for (int64_t k = 0; k < count; ++k) positions[k] = ranked_[k].second;
        return positions;
    }

    void restore(int s, const Kept& kept) {
        Side &side = sides_[s], &other = sides_[1 - s];
        const T* values = kept.values[s].data();
        for (int position : kept.positions[s]) {
            T* row = start_row(side, position);
            std::copy_n(std::exchange(values, values + other.size()), other.size(), row + other.first);
            this->install_row(side.first + position, row);
        }
        side.rows += int(kept.positions[s].size());
        if (side.rows == side.size()) mirror(side, other);
    }

    void add_likely(int s) { add_rows(s, sides_[s].own->likely, sides_[s].own->likely_rows); }

    void add_rows(int s, const std::vector<int>& positions, const std::vector<Pack<T>>& packs) {
        Side &side = sides_[s], &other = sides_[1 - s];
        const int64_t stride = this->stride_;
        T* const first_row = this->memory_;
        for (int position : positions) start_row(side, position);
        T* out = first_row + other.first;
        for (const Pack<T>& rows : packs) {
            poll();
            for (size_t c = 0; c < other.own->columns.size(); ++c) {
                const Pack<T>& columns = other.own->columns[c];
                cache_.tiles.sweep(
                    rows, columns, columns.size(), false, [](int) -> T* { return nullptr; },
                    [&](const T* const* values, int first, int count) {
                        for (int r = 0; r < rows.size(); ++r) std::copy_n(values[r], count, out + r * stride + c * chunk + first);
                    });
            }
            out += rows.size() * stride;
        }
        for (size_t r = 0; r < positions.size(); ++r) this->install_row(side.first + positions[r], first_row + r * stride);
        computed_ += positions.size() * other.size();
        side.rows += int(positions.size());
        if (side.rows == side.size()) mirror(side, other);
    }

    // Makes the missing rows of `to` from all those of `from`, a cache line of each at a time.
    void mirror(const Side& from, Side& to) {
        constexpr int line = 64 / sizeof(T);
        for (int k = 0; k < to.size();) {
            int slots[line], count = 0;
            T* rows[line];
            for (; k < to.size() && count < line; ++k)
                if (!p_.rows[to.first + k]) {
                    slots[count] = to.first + k;
                    rows[count++] = start_row(to, k);
                }
            for (int j = from.first; j < from.first + from.size(); ++j) {
                const T* source = p_.rows[j];
                for (int r = 0; r < count; ++r) rows[r][j] = source[slots[r]];
            }
            for (int r = 0; r < count; ++r) {
                remove_signs(slots[r], from, rows[r] + from.first);
                this->install_row(slots[r], rows[r]);
            }
        }
        to.rows = to.size();
    }

    // A row with its own class's values, and zeros for the padding.
    T* start_row(const Side& side, int position) {
        T* row = new_row();
        for (int range = 0; range < p_.ranges; ++range) std::fill_n(row + p_.begin[range + 1] - p_.unit, p_.unit, T(0));
        std::copy_n(side.own->row(position), side.size(), row + side.first);
        return row;
    }

    T* new_row() { return std::exchange(this->memory_, this->memory_ + this->stride_); }

    ClassCache<T>& cache_;
    Side sides_[2];
    std::vector<double> lower_, upper_;  // see `swap_bounds`
    std::vector<double> violations_;     // of the variables that have no row
    std::vector<std::pair<double, int>> ranked_;
    int64_t computed_ = 0;
};

}  // namespace WM_LEVEL
