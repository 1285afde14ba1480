// What all the pairs of a class have in common: its own Gram matrix, its points packed as columns, and its likeliest
// support vectors packed as rows. With these, a pair computes only kernel values between its two classes.
#pragma once

#include <atomic>
#include <numeric>

#include "cache/gather.hpp"

namespace WM_LEVEL {

template <class T> class ClassCache {
public:
    using Block = typename KernelCache<T>::Block;

    struct Class {
        const Block* block = nullptr;
        T* gram = nullptr;
        std::vector<Pack<T>> columns;
        // The positions whose rows every pair starts with, and those rows. The same points tend to support every pair.
        std::vector<int> likely;
        std::vector<Pack<T>> likely_rows;
        // In how many of the solutions that were counted each point was a support vector.
        std::vector<std::atomic<int32_t>> uses;
        std::atomic<int32_t> solutions{0};
        std::atomic<bool> stale{true};  // whether the likely rows are yet to be chosen, or chosen again

        int size() const { return int(block->size()); }
        const T* row(int i) const { return gram + i * round_up(size(), strip); }
    };

    // A pair's rows, kept for when it is solved again: for each class, some positions and their values against the other.
    struct Kept {
        std::vector<int> positions[2];
        std::vector<T> values[2];
        int64_t stage = 0;  // the last in which a group had them
    };

    // Beyond this size, a pair is sooner solved in several working sets.
    static constexpr int64_t largest_pair = 2500;

    const Tiles<T>& tiles;
    const int batch;  // rows are computed a multiple of this many at a time
    std::atomic<int64_t> computed{0};

    // The bytes that it takes for a cache's blocks.
    static int64_t bytes(const KernelCache<T>& cache) {
        int64_t total = 0;
        for (const Block* block : cache.shared)
            if (const int64_t size = block->size(); size < largest_pair)
                total += round_up(size, strip) * (size * sizeof(T) + 2 * cache.tiles.packed_bytes());
        return total;
    }

    explicit ClassCache(KernelCache<T>& cache) : tiles(cache.tiles), batch(batch_for(tiles.layout->row_group)), cache_(cache) {
        const auto entries = [](const Block* block) {
            return block->size() < largest_pair ? block->size() * round_up(block->size(), strip) : 0;
        };
        int64_t total = 0;
        for (const Block* block : cache.shared) total += entries(block);
        T* next = grams_.resize<T>(total);
        for (const Block* block : cache.shared) {
            classes_[block].block = block;
            classes_[block].gram = std::exchange(next, next + entries(block));
        }
    }

    // The kernel has changed, so the Gram matrices are out of date.
    void forget() {
        for (auto& [block, own] : classes_) {
            own.columns.clear();
            own.solutions = 0;
            own.stale = true;
        }
        started_ = 0;
        for (auto& [pair, rows] : kept_) rows = {};
    }

    Class& of(const Block* block) { return classes_.at(block); }

    // Makes whatever these classes still lack.
    void prepare(std::vector<Class*> wanted) {
        wanted.erase(std::remove_if(wanted.begin(), wanted.end(), [](Class* own) { return !own->stale.exchange(false); }),
                     wanted.end());
        parallel_for(wanted.size(), [&](int64_t k) {
            if (wanted[k]->columns.empty()) fill(*wanted[k]);
            choose_likely(*wanted[k]);
        });
    }

    // Pairs are solved in stages, each of which learns the likely rows from those before. Nothing changes within a stage,
    // so the order of its threads does not matter. Returns the size of the next, and whether its solutions are to be counted.
    std::pair<int64_t, bool> next_stage(int64_t waiting) {
        const int64_t classes = classes_.size();
        ++stage_;
        for (const int64_t end : {classes, 4 * classes})
            if (started_ < end) {
                const int64_t size = std::min(waiting, end - started_);
                started_ += size;
                return {size, true};
            }
        return {waiting, false};
    }

    // A pair's kept rows, or null. With `again`, it gets a place for them if there is room. Not for parallel use.
    Kept* kept(const Block* a, const Block* b, bool again) {
        // Folds that share no matrix run in parallel, so only the first gets the rows.
        if (const auto found = kept_.find({a, b}); found != kept_.end())
            return std::exchange(found->second.stage, stage_) == stage_ ? nullptr : &found->second;
        if (!again) return nullptr;
        if (room_ < 0) cache_.lend(room_ = cache_.room() / 2);
        if (kept_bytes_ + most_kept_bytes(a, b) > room_) return nullptr;
        kept_bytes_ += most_kept_bytes(a, b);
        Kept& rows = kept_[{a, b}];
        rows.stage = stage_;
        return &rows;
    }

    void drop(const Block* a, const Block* b) { kept_bytes_ -= kept_.erase({a, b}) * most_kept_bytes(a, b); }

    std::vector<Pack<T>> pack_rows(const Class& own, const std::vector<int>& positions) const {
        std::vector<int64_t> points;
        points.reserve(positions.size());
        for (int position : positions) points.push_back(own.block->points[position]);
        return tiles.pack_rows(points.data(), points.size());
    }

private:
    // With this share of support vectors on both sides, their rows take about as many values as the whole of one side.
    static constexpr double most_support = 0.35;

    // About ten rows, in whole groups. More would compute rows that no pair uses, and fewer would take more rounds.
    static int batch_for(int group) { return std::max((10 + group / 2) / group, 1) * group; }

    static int64_t most_kept_bytes(const Block* a, const Block* b) {
        return 2 * (a->size() + 1) * (b->size() + 1) * sizeof(T) + 2 * sizeof(Kept);
    }

    void fill(Class& own) {
        const int64_t* points = own.block->points.data();
        tiles.gram(points, own.size(), own.gram, round_up(own.size(), strip));
        own.uses = std::vector<std::atomic<int32_t>>(own.size());
        std::vector<Pack<T>> columns(own.block->chunks());
        for (int first = 0; first < own.size(); first += chunk)
            tiles.pack_columns(tiles.points, points, first, std::min(chunk, own.size() - first), columns[first / chunk]);
        own.columns = std::move(columns);
        computed += int64_t(own.size()) * (own.size() + 1) / 2;
    }

    void choose_likely(Class& own) const {
        const int size = own.size();
        const double support = std::accumulate(own.uses.begin(), own.uses.end(), 0.0) / std::max(own.solutions.load(), 1);
        const bool all = support + batch / 2 > most_support * size;
        if (all && int(own.likely.size()) == size) return;
        std::vector<int> positions(size);
        std::iota(positions.begin(), positions.end(), 0);
        if (!all) {
            std::stable_sort(positions.begin(), positions.end(), [&](int a, int b) { return own.uses[a] > own.uses[b]; });
            positions.resize(std::max(int(support) / batch, 1) * batch);
        }
        own.likely_rows = pack_rows(own, positions);
        own.likely = std::move(positions);
    }

    KernelCache<T>& cache_;
    Buffer grams_;
    std::map<std::pair<const Block*, const Block*>, Kept> kept_;
    int64_t room_ = -1, kept_bytes_ = 0;  // for kept rows; the room is taken from the cache when it is first wanted
    std::unordered_map<const Block*, Class> classes_;
    int64_t stage_ = 0;
    int64_t started_ = 0;  // pairs, in the stages that count
};

}  // namespace WM_LEVEL
