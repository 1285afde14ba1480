// Blocks of points, packed as columns, and the kernel rows that have been computed against them.
//
// The cache is keyed by point and block, not by QP. So a point's values against its own class serve all its
// pairs, and folds, one-against-all problems and values of C share everything.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "cache/places.hpp"
#include "tiles/tiles.hpp"

namespace WM_LEVEL {

// The change in one point's coefficient.
struct Move {
    int64_t point;
    double weight;
};

// Points of other shards. Row r is cached under the number `first + r`, which no local point has.
struct RemoteRows {
    const Points* points;
    int64_t first;
};

template <class T> class ClassCache;

template <class T> class KernelCache {
public:
    struct Row {
        std::vector<T*> pages;  // one for each chunk of the block
        int64_t made, used;     // the call of `apply` that computed it, and the last that wanted it
    };
    struct Block {
        std::vector<int64_t> points;
        std::vector<Pack<T>> packs;  // empty unless they are being kept
        int64_t used = 0;            // the last call of `apply` that wanted them
        std::unordered_map<int64_t, Row> rows;

        int64_t size() const { return points.size(); }
        int64_t chunks() const { return (size() + chunk - 1) / chunk; }
        const Row* find(int64_t point) const {
            const auto found = rows.find(point);
            return found == rows.end() ? nullptr : &found->second;
        }
    };
    // out[c] += Σ weight × K[point, block[c]]
    struct Request {
        Block* block;
        double* out;
        const std::vector<Move>* moves;
    };

    const Tiles<T>& tiles;
    const bool caching;
    // Whether rows hold dot products, which stay valid when gamma changes. `norms` then has every point's squared norm.
    const bool keeps_dots;
    std::vector<T> norms;
    std::vector<Block*> shared;              // the blocks that QPs name by number, as opposed to those of active sets
    std::atomic<int64_t> computed{0};        // kernel values so far, by which tests count work
    std::shared_ptr<ClassCache<T>> classes;  // made for the first pairs of many small classes

    WM_NOINLINE KernelCache(const Tiles<T>& tiles, int64_t blocks, int64_t bytes, bool caching, bool keeps_dots)
        : tiles(tiles), caching(caching), keeps_dots(keeps_dots), pack_room_(bytes) {
        if (caching) {
            const int64_t all = (tiles.points.count + strip * blocks) * tiles.layout->column_bytes(tiles.points);
            pack_room_ = 2 * all <= bytes ? all : bytes / 4;
        }
        spare_ = bytes - pack_room_;
        if (!keeps_dots) return;
        norms.resize(tiles.points.count);
        parallel_ranges(norms.size(), tiles.columns_at_once(), [&](int64_t begin, int64_t end) {
            Pack<T> pack;
            tiles.pack_columns(tiles.points, nullptr, begin, int(end - begin), pack);
            std::copy_n(pack.norms.data(), end - begin, &norms[begin]);
        });
    }

    KernelCache(const KernelCache&) = delete;

    Block* add(std::vector<int64_t> points) {
        Block& block = blocks_.emplace_back();
        block.points = std::move(points);
        return &block;
    }

    WM_NOINLINE void remove(Block* block) {
        unpack(*block);
        for (auto& [point, row] : block->rows) free_.insert(free_.end(), row.pages.begin(), row.pages.end());
        blocks_.remove_if([&](const Block& b) { return &b == block; });
    }

    // Frees the rows of one block's points against another. Pages that are reused cost no page faults.
    WM_NOINLINE void drop(const Block& points, Block& against) {
        for (size_t k = 0; k < points.points.size() && !against.rows.empty(); ++k)
            if (const auto row = against.rows.extract(points.points[k]))
                free_.insert(free_.end(), row.mapped().pages.begin(), row.mapped().pages.end());
    }

    bool has_rows() const { return pages_ > int64_t(free_.size()); }

    // Bytes that rows may take.
    int64_t capacity() const { return caching ? spare_ + pages_ * page_bytes : 0; }

    // The bytes of the budget that are not yet in use.
    int64_t room() const { return caching ? spare_ : pack_room_; }

    // Gives up some of them for good.
    void lend(int64_t bytes) { (caching ? spare_ : pack_room_) -= bytes; }

    // Carries out the requests. With `remote_rows`, every move is of a remote point. With `keep`, new rows enter the cache.
    WM_NOINLINE void apply(const std::vector<Request>& requests, RemoteRows remote_rows, bool keep) {
        ++clock_;
        std::vector<Job> jobs;
        std::unordered_map<Block*, size_t> job_of;
        for (const Request& request : requests) {
            if (request.moves->empty() || request.block->size() == 0) continue;
            const auto [at, is_new] = job_of.try_emplace(request.block, jobs.size());
            if (is_new) jobs.emplace_back().block = request.block;
            jobs[at->second].outputs.push_back(request.out);
            jobs[at->second].moves.push_back(request.moves);
        }
        parallel_for(jobs.size(), [&](int64_t j) { plan(jobs[j]); });
        if (keep) keep_packs(jobs);
        if (caching && keep) {
            make_room(jobs);
            find_homes(jobs);
        }
        // At most `most` rows are packed at once. Past `enough` of them, running more blocks together gains nothing.
        const int64_t most = tiles.rows_at_once(), enough = (24 << 20) / tiles.packed_bytes();
        std::vector<Batch> batches;
        int64_t rows = 0;
        for (Job& job : jobs)
            for (int64_t first = 0, size = job.missing.size(); first == 0 || first < size; first += most) {
                const int64_t count = std::min(most, size - first);
                // A job's batch after its first follows a full one, so no two that write one output run together.
                if (rows + count > most || rows > enough) {
                    run(std::exchange(batches, {}), remote_rows);
                    rows = 0;
                }
                batches.push_back({&job, first, count});
                rows += count;
            }
        run(std::move(batches), remote_rows);
    }

private:
    static constexpr int64_t page_bytes = chunk * sizeof(T);
    static constexpr int read_rows = 16;  // cached rows summed at once: they stay in the first cache for each output

    // All that is asked of one block.
    struct Job {
        Block* block = nullptr;
        std::vector<double*> outputs;
        std::vector<const std::vector<Move>*> moves;
        std::vector<int64_t> cached, missing;  // points
        std::vector<const Row*> found, kept;   // the rows of `cached`, and of as many of `missing` as fit
        Plan<T> read, compute;
        // If cached rows may give some of the missing ones' values: the blocks that `missing` lie in, and where each lies.
        std::vector<const Block*> homes;
        std::vector<Place> places;
    };
    // Some of a job's missing rows, which are packed together. A job's first batch also reads its cached rows.
    struct Batch {
        Job* job;
        int64_t first, count;
        std::vector<Pack<T>> packs{};
        std::vector<PlaceList> places{};  // of each pack's points, if the job has `homes`
    };

    int64_t pack_bytes(const Block& block) const {
        return round_up(block.size(), strip) * tiles.layout->column_bytes(tiles.points);
    }

    void unpack(Block& block) {
        if (!block.packs.empty()) pack_room_ += pack_bytes(block);
        block.packs.clear();
    }

    // Room for the jobs' packs comes from the blocks least recently used. Blocks that get none use temporary packs.
    void keep_packs(const std::vector<Job>& jobs) {
        int64_t wanted = 0;
        for (const Job& job : jobs) {
            job.block->used = clock_;
            wanted += job.block->packs.empty() * pack_bytes(*job.block);
        }
        if (wanted > pack_room_) {
            std::vector<Block*> idle;
            for (Block& block : blocks_)
                if (!block.packs.empty() && block.used < clock_) idle.push_back(&block);
            std::stable_sort(idle.begin(), idle.end(), [](Block* a, Block* b) { return a->used < b->used; });
            for (size_t k = 0; k < idle.size() && wanted > pack_room_; ++k) unpack(*idle[k]);
        }
        for (const Job& job : jobs)
            if (Block& block = *job.block; block.packs.empty() && pack_bytes(block) <= pack_room_) {
                block.packs.resize(block.chunks());
                pack_room_ -= pack_bytes(block);
            }
    }

    // Sorts a job's points into cached and missing, and regroups the terms of each kind by tile.
    void plan(Job& job) {
        size_t total = 0, slots = 16;
        for (const auto* moves : job.moves) total += moves->size();
        while (slots < 2 * total) slots *= 2;
        // Each point's place: its index in `cached`, or the complement of its index in `missing`.
        std::vector<std::pair<int64_t, int64_t>> table(slots, {-1, 0});
        std::vector<int64_t> places;
        for (const auto* moves : job.moves) {
            for (const Move& move : *moves) {
                size_t at = (move.point * 0x9E3779B97F4A7C15ull) >> 32;
                while (table[at &= slots - 1].first >= 0 && table[at].first != move.point) ++at;
                if (table[at].first < 0) {
                    const auto row = job.block->rows.find(move.point);
                    if (row == job.block->rows.end()) {
                        table[at] = {move.point, ~int64_t(job.missing.size())};
                        job.missing.push_back(move.point);
                    } else {
                        table[at] = {move.point, job.cached.size()};
                        job.cached.push_back(move.point);
                        job.found.push_back(&row->second);
                        row->second.used = clock_;
                    }
                }
                places.push_back(table[at].second);
            }
        }
        job.read = Plan<T>(job.cached.size(), read_rows);
        job.compute = Plan<T>(job.missing.size(), tiles.layout->tile_rows);
        const int64_t* place = places.data();
        for (size_t output = 0; output < job.moves.size(); ++output)
            for (const Move& move : *job.moves[output]) {
                const int64_t at = *place++;
                (at >= 0 ? job.read : job.compute).add(int32_t(output), at >= 0 ? at : ~at, move.weight);
            }
    }

    // Gives pages to the missing rows, from the budget or from the rows least recently used. What still does not fit
    // is used once and dropped.
    void make_room(std::vector<Job>& jobs) {
        int64_t wanted = 0;
        for (const Job& job : jobs) wanted += job.missing.size() * job.block->chunks();
        if (const int64_t lacking = wanted - int64_t(free_.size()); lacking > 0) {
            const int64_t pages =
                std::min(round_up(std::max(lacking, pages_ / 8), lacking < 256 ? 1 : 1024), spare_ / page_bytes);
            if (T* slab = new_slab(pages)) {
                // At the bottom of the stack, so that pages which have already faulted in are used first.
                free_.insert(free_.begin(), pages, nullptr);
                for (int64_t page = 0; page < pages; ++page) free_[pages - 1 - page] = slab + page * chunk;
                pages_ += pages;
                spare_ -= pages * page_bytes;
            }
        }
        if (wanted > int64_t(free_.size())) evict(wanted);
        for (Job& job : jobs) {
            const size_t chunks = job.block->chunks(), count = std::min(job.missing.size(), free_.size() / chunks);
            for (size_t r = 0; r < count; ++r) {
                Row& row = job.block->rows[job.missing[r]] = Row{std::vector<T*>(chunks), clock_, clock_};
                // A task's pages are neighbours in memory.
                for (size_t c = 0; c < chunks; ++c) row.pages[c] = free_[free_.size() - 1 - (c * count + r)];
                job.kept.push_back(&row);
            }
            free_.resize(free_.size() - count * chunks);
        }
    }

    // K is symmetric, so a column that has cached rows of its own already has its values with the new rows. Copying such a value
    // takes as long as moving three computed ones to their places. Taking a column out of its pack costs as much as multiplying
    // it by 16 rows.
    bool mirroring_pays(int64_t rows, int64_t known, int64_t unknown) const {
        // The words that are multiplied in the time of one move. Copies wait for memory, which wider vectors do not speed up.
        constexpr double words_per_move = vector_bytes == 64 ? 12.5 * lanes<T> : 40;
        const double value = tiles.layout->words / words_per_move;
        return known * (value - 3) > unknown * (1 + 16 * value / rows);
    }

    void find_homes(std::vector<Job>& jobs) const {
        // With fewer rows, looking each column up in the cache costs more than its values.
        constexpr size_t fewest_rows = 96;
        std::unordered_map<int64_t, Place> place_of;
        std::vector<Job*> chosen;
        for (Job& job : jobs) {
            const int64_t rows = job.missing.size(), earlier = job.block->rows.size() - job.kept.size();
            const bool stored = job.kept.size() == job.missing.size() && !keeps_dots && !job.block->packs.empty();
            if (!stored || job.kept.size() < fewest_rows || tiles.columns_at_once() < chunk) continue;
            if (!mirroring_pays(rows, earlier, std::max<int64_t>(job.block->size() - earlier, 0))) continue;
            chosen.push_back(&job);
            for (int64_t point : job.missing) place_of[point] = {-1, 0};
        }
        for (size_t j = 0; j < jobs.size() && !chosen.empty(); ++j)
            for (int64_t column = 0; column < jobs[j].block->size(); ++column)
                if (const auto found = place_of.find(jobs[j].block->points[column]); found != place_of.end())
                    found->second = {int32_t(j), column};
        for (Job* job : chosen)
            for (int64_t point : job->missing) {
                const Place place = place_of[point];
                if (place.block < 0) {  // a point of another shard
                    job->homes.clear();
                    break;
                }
                const Block* block = jobs[place.block].block;
                const size_t home = std::find(job->homes.begin(), job->homes.end(), block) - job->homes.begin();
                if (home == job->homes.size()) job->homes.push_back(block);
                job->places.push_back({int32_t(home), place.column});
            }
    }

    // Null if the system refuses. The cache then stays at the size that it has.
    T* new_slab(int64_t pages) {
        try {
            return pages > 0 ? slabs_.emplace_back().template resize<T>(pages * chunk) : nullptr;
        } catch (const std::bad_alloc&) {
            spare_ = 0;
            return nullptr;
        }
    }

    void evict(int64_t wanted) {
        struct Victim {
            int64_t used, order, point;
            Block* block;
        };
        std::vector<Victim> victims;
        int64_t order = 0;
        for (Block& block : blocks_) {
            for (auto& [point, row] : block.rows)
                if (row.used < clock_) victims.push_back({row.used, order, point, &block});
            ++order;
        }
        std::sort(victims.begin(), victims.end(), [](const Victim& a, const Victim& b) {
            return std::tie(a.used, a.order, a.point) < std::tie(b.used, b.order, b.point);
        });
        for (const Victim& victim : victims) {
            if (int64_t(free_.size()) >= wanted) break;
            const auto row = victim.block->rows.extract(victim.point);
            free_.insert(free_.end(), row.mapped().pages.begin(), row.mapped().pages.end());
        }
    }

    void run(std::vector<Batch> batches, RemoteRows remote_rows) {
        parallel_for(batches.size(), [&](int64_t b) {
            const auto first = batches[b].job->missing.begin() + batches[b].first;
            std::vector<int64_t> ids(first, first + batches[b].count);
            for (int64_t& id : ids) id -= remote_rows.first;
            batches[b].packs = tiles.pack_rows(ids.data(), ids.size(), remote_rows.points);
            const Job& job = *batches[b].job;
            for (size_t t = 0; t < batches[b].packs.size() && !job.homes.empty(); ++t)
                batches[b].places.emplace_back(&job.places[batches[b].first + t * tiles.layout->tile_rows],
                                               batches[b].packs[t].size());
        });
        std::vector<std::pair<const Batch*, int64_t>> tasks;
        for (const Batch& batch : batches) {
            for (int64_t c = 0; c < batch.job->block->chunks(); ++c) tasks.emplace_back(&batch, c);
            computed += batch.count * batch.job->block->size();
        }
        parallel_for(tasks.size(), [&](int64_t t) {
            const auto [batch, c] = tasks[t];
            const int width = int(std::min<int64_t>(chunk, batch->job->block->size() - c * chunk));
            if (batch->first == 0 && !batch->job->cached.empty()) read(*batch->job, c, width);
            if (batch->count > 0) compute(*batch, c, width);
        });
    }

    void read(const Job& job, int64_t c, int width) const {
        std::vector<const T*> values;
        for (const Row* row : job.found) values.push_back(row->pages[c]);
        values.resize(values.size() + read_rows, values.back());
        if (!keeps_dots) {
            for (size_t t = 0; t < job.read.tiles.size(); ++t)
                Plan<T>::accumulate(job.read.tiles[t], &values[t * read_rows], width, job.outputs.data(), c * chunk, read_rows);
            return;
        }
        T column_norms[chunk] = {};
        alignas(64) T finished[read_rows][chunk];
        const T* rows[read_rows];
        for (int k = 0; k < width; ++k) column_norms[k] = norms[job.block->points[c * chunk + k]];
        for (size_t t = 0; t < job.read.tiles.size(); ++t) {
            for (size_t r = 0, at = t * read_rows; r < read_rows && at < job.cached.size(); ++r, ++at) {
                for (int k = 0; k < width; k += 64 / sizeof(T)) __builtin_prefetch(values[at + 2] + k, 0, 2);
                tiles.finish(values[at], norms[job.cached[at]], column_norms, width, finished[r]);
                rows[r] = finished[r];
            }
            Plan<T>::accumulate(job.read.tiles[t], rows, width, job.outputs.data(), c * chunk);
        }
    }

    void compute(const Batch& batch, int64_t c, int width) {
        Block& block = *batch.job->block;
        if (!block.packs.empty()) {
            if (!block.packs[c].source) tiles.pack_columns(tiles.points, block.points.data(), c * chunk, width, block.packs[c]);
            if (batch.job->homes.empty() || !mirror(batch, c)) compute(batch, block.packs[c], c, 0);
            return;
        }
        Pack<T>& temporary = scratch<Pack<T>>();
        for (int offset = 0, step = tiles.columns_at_once(); offset < width; offset += step) {
            tiles.pack_columns(tiles.points, block.points.data(), c * chunk + offset, std::min(step, width - offset), temporary);
            compute(batch, temporary, c, offset);
        }
    }

    // `columns` are those of chunk c, from `offset` on.
    void compute(const Batch& batch, const Pack<T>& columns, int64_t c, int offset) const {
        const Job& job = *batch.job;
        const int64_t tile_rows = tiles.layout->tile_rows, start = c * chunk + offset;
        const auto* terms = &job.compute.tiles[batch.first / tile_rows];
        if (job.kept.empty()) return tiles.product(batch.packs, terms, columns, job.outputs.data(), start);
        T* pages[Tiles<T>::most_rows];
        for (size_t t = 0; t < batch.packs.size(); ++t) {
            if (t % 8 == 7 || tiles.points.width > 1024) poll();
            for (size_t r = 0, at = batch.first + t * tile_rows; r < batch.packs[t].ids.size(); ++r, ++at)
                pages[r] = at < job.kept.size() ? job.kept[at]->pages[c] + offset : nullptr;
            tiles.sweep(
                batch.packs[t], columns, columns.size(), keeps_dots, [&](int r) { return pages[r]; },
                [&](const T* const* values, int first, int count) {
                    Plan<T>::accumulate(terms[t], values, count, job.outputs.data(), start + first);
                });
        }
    }

    // The same for a whole chunk, in which the columns that have cached rows give their values. False if too few do.
    bool mirror(const Batch& batch, int64_t c) {
        const Job& job = *batch.job;
        const Pack<T>& columns = job.block->packs[c];
        const size_t homes = job.homes.size();
        std::vector<int> known, unknown;
        std::vector<const Row*> sources;  // for each known column, its row against each home
        for (int k = 0; k < columns.size(); ++k) {
            for (const Block* home : job.homes) {
                const Row* row = home->find(columns.ids[k]);
                if (!row || row->made == clock_) break;
                sources.push_back(row);
            }
            (sources.size() == (known.size() + 1) * homes ? known : unknown).push_back(k);
            sources.resize(known.size() * homes);
        }
        if (!mirroring_pays(batch.count, known.size(), unknown.size())) return false;
        computed -= batch.count * known.size();
        Pack<T>& others = scratch<Pack<T>>();
        tiles.take_columns(columns, unknown, others);
        // The padding keeps a row's entries in different sets of the CPU's cache.
        const int64_t tile_rows = tiles.layout->tile_rows, stride = tile_rows + 16;
        T* copied = scratch<Buffer>().template resize<T>(known.size() * stride);
        T* pages[Tiles<T>::most_rows];
        for (size_t t = 0; t < batch.packs.size(); ++t) {
            poll();
            const Pack<T>& rows = batch.packs[t];
            for (size_t k = 0; k < known.size(); ++k)
                batch.places[t].gather(&sources[k * homes], &sources[std::min(k + 2, known.size() - 1) * homes],
                                       copied + k * stride);
            for (int r = 0; r < rows.size(); ++r) {
                T* page = pages[r] = job.kept[batch.first + t * tile_rows + r]->pages[c];
                const T* next = job.kept[batch.first + t * tile_rows + std::min(r + 2, rows.size() - 1)]->pages[c];
                for (int k = 0; k < chunk; k += 64 / sizeof(T)) __builtin_prefetch(next + k, 1);
                for (size_t k = 0; k < known.size(); ++k) page[known[k]] = copied[k * stride + r];
                std::fill(page + columns.size(), page + round_up(columns.size(), strip), T(0));
            }
            tiles.sweep(
                rows, others, others.size(), false, [](int) -> T* { return nullptr; },
                [&](const T* const* values, int first, int count) {
                    const int* at = &unknown[first];
                    for (int r = 0; r < rows.size(); ++r)
                        for (int k = 0; k < count; ++k) pages[r][at[k]] = values[r][k];
                });
            Plan<T>::accumulate(job.compute.tiles[batch.first / tile_rows + t], pages, columns.size(), job.outputs.data(),
                                c * chunk);
        }
        return true;
    }

    std::list<Block> blocks_;
    std::vector<Buffer> slabs_;
    std::vector<T*> free_;
    int64_t pack_room_, spare_ = 0, pages_ = 0, clock_ = 0;
};

// Compiled once, in kernel_cache.cpp. Other files skip the members that are marked WM_NOINLINE.
extern template class KernelCache<float>;
extern template class KernelCache<double>;

}  // namespace WM_LEVEL
