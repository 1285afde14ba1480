// Working set selection, a thread block to each QP.
//
// Each sum has four lists: the variables that can only rise and those that can only fall, steepest first, and the free
// ones from either end. A radix selection finds, for all lists at once, the key below which each has its quota.
//
// The steepest violators lie close together: a few of them swing the model far enough to satisfy the rest, and the next
// round swings it back. So where violators overfill a quota, part of it goes to violators drawn at random.
typedef unsigned long long Key;

enum Task { FIRST, SIZE, BOUND_QUOTA, FREE_QUOTA, DRAWN, TASK_FIELDS };
enum List { RISING, FALLING, FREE_TOP, FREE_BOTTOM, LISTS_A_SUM, LISTS = 2 * LISTS_A_SUM };
// For each sum.
enum Summary { HIGHEST, LOWEST, FREE_DESCENT, FREE_COUNT, SUMMARY_FIELDS };

// No two variables share a hash, so no two keys tie.
__device__ unsigned hash_of(Index v, Index salt) { return unsigned(v) * 2654435761u + unsigned(salt); }

// Flags the chosen variables in `chosen`, which starts as zeros. A variable at a bound is left out if it is further
// than `reach` times the violation from violating, unless the quota covers its whole QP.
extern "C" __global__ void __launch_bounds__(1024)
    select_working_sets(const double* table, Index stride, const signed char* codes, const Index* tasks, Index sums, double reach,
                        Index salt, bool* chosen, double* summaries) {
    __shared__ unsigned counts[LISTS][256];
    __shared__ Key prefix[LISTS], limit[LISTS];
    __shared__ Index wanted[LISTS];
    const Index* task = tasks + Index(blockIdx.x) * TASK_FIELDS;
    double* summary = summaries + Index(blockIdx.x) * 2 * SUMMARY_FIELDS;

    const auto each_variable = [&](auto visit) {
        for (Index v = task[FIRST] + threadIdx.x; v < task[FIRST] + task[SIZE]; v += blockDim.x) {
            const int status =
                status_of(codes[v], table[BETA * stride + v], table[LOWER * stride + v], table[UPPER * stride + v]);
            const double descent = -sign_of(status) * table[GRADIENT * stride + v];
            if (status & FREE && descent == descent) visit(v, sum_of(status), status & FREE, descent);
        }
    };

    double highest[2] = {-INFINITE, -INFINITE}, lowest[2] = {INFINITE, INFINITE};
    each_variable([&](Index, int sum, int freedom, double descent) {
        if (freedom & CAN_RISE) highest[sum] = fmax(highest[sum], descent);
        if (freedom & CAN_FALL) lowest[sum] = fmin(lowest[sum], descent);
    });
    for (int sum = 0; sum < 2; ++sum) {
        highest[sum] = block_reduce(highest[sum], Max()), lowest[sum] = -block_reduce(-lowest[sum], Max());
        if (threadIdx.x == 0)
            summary[sum * SUMMARY_FIELDS + HIGHEST] = highest[sum], summary[sum * SUMMARY_FIELDS + LOWEST] = lowest[sum];
    }
    // Without a sum the multiplier is zero, as if a free variable had that descent.
    const double top[2] = {sums ? highest[0] : fmax(highest[0], 0.0), highest[1]};
    const double bottom[2] = {sums ? lowest[0] : fmin(lowest[0], 0.0), lowest[1]};
    const double violation = fmax(top[0] - bottom[0], top[1] - bottom[1]);
    const bool violated = violation > 1e-300 && violation < INFINITE;
    const double scale = violated ? 1 / violation : 1,
                 slack = violated && task[BOUND_QUOTA] < task[SIZE] ? reach * violation : INFINITE;

    // The share of each list's violators that is drawn. A violator is on the wrong side of its sum's multiplier.
    double free_descent[2] = {}, free_count[2] = {}, multiplier[2], drawn[2][2] = {};
    each_variable([&](Index, int sum, int freedom, double descent) {
        if (freedom == FREE) free_descent[sum] += descent, ++free_count[sum];
    });
    for (int sum = 0; sum < 2; ++sum) {
        const double total = block_reduce(free_descent[sum], Add()), count = block_reduce(free_count[sum], Add());
        multiplier[sum] = !sums ? 0 : count ? total / count : top[sum] / 2 + bottom[sum] / 2;
        free_descent[sum] = free_count[sum] = 0;
    }
    const auto violates = [&](int sum, int freedom, double descent) {
        return freedom == CAN_RISE ? descent > multiplier[sum] : freedom == CAN_FALL && descent < multiplier[sum];
    };
    each_variable(
        [&](Index, int sum, int freedom, double descent) { drawn[sum][freedom == CAN_FALL] += violates(sum, freedom, descent); });
    for (int k = 0; k < 4; ++k) {
        const double violators = block_reduce(drawn[k / 2][k % 2], Add());
        drawn[k / 2][k % 2] = violators > task[BOUND_QUOTA] ? task[DRAWN] / violators : 0;
    }

    // A key is the distance from the list's extreme, in float32, and then a hash, which spreads a choice among equals.
    // Variables that are drawn come right after the extreme.
    const auto each_key = [&](Index v, int sum, int freedom, double descent, auto visit) {
        const bool is_drawn =
            violates(sum, freedom, descent) && hash_of(v, salt) < 4294967296.0 * drawn[sum][freedom == CAN_FALL];
        const auto key = [&](double distance) {
            const unsigned steepness = distance == 0 ? 0 : is_drawn ? 1 : 2 + __float_as_uint(float(distance * scale));
            return Key(steepness) << 32 | hash_of(v, 0);
        };
        if (freedom == CAN_RISE ? descent < bottom[sum] - slack : freedom == CAN_FALL && descent > top[sum] + slack) return;
        if (freedom & CAN_RISE) visit(sum * LISTS_A_SUM + (freedom == FREE ? FREE_TOP : RISING), key(highest[sum] - descent));
        if (freedom & CAN_FALL) visit(sum * LISTS_A_SUM + (freedom == FREE ? FREE_BOTTOM : FALLING), key(descent - lowest[sum]));
    };

    for (unsigned list = threadIdx.x; list < LISTS; list += blockDim.x) {
        const Index quota = task[list % LISTS_A_SUM < FREE_TOP ? BOUND_QUOTA : FREE_QUOTA];
        prefix[list] = 0, limit[list] = ~Key(0), wanted[list] = quota < task[SIZE] ? quota : 0;
    }
    for (int shift = 56; shift >= 0; shift -= 8) {
        for (unsigned k = threadIdx.x; k < LISTS * 256; k += blockDim.x) counts[k / 256][k % 256] = 0;
        __syncthreads();
        Index still_wanted = 0;
        for (int list = 0; list < LISTS; ++list) still_wanted += wanted[list];
        if (!still_wanted) break;
        each_variable([&](Index v, int sum, int freedom, double descent) {
            each_key(v, sum, freedom, descent, [&](int list, Key key) {
                if (wanted[list] && key >> shift >> 8 == prefix[list]) atomicAdd(&counts[list][key >> shift & 255], 1u);
            });
        });
        __syncthreads();
        for (unsigned list = threadIdx.x; list < LISTS; list += blockDim.x) {
            Index left = wanted[list];
            if (!left) continue;
            int digit = 0;
            while (digit < 256 && counts[list][digit] <= left) left -= counts[list][digit++];
            if (digit < 256) prefix[list] = prefix[list] << 8 | digit, limit[list] = prefix[list] << shift;
            wanted[list] = digit < 256 ? left : 0;
        }
        __syncthreads();
    }

    each_variable([&](Index v, int sum, int freedom, double descent) {
        bool taken = false;
        each_key(v, sum, freedom, descent, [&](int list, Key key) { taken |= key < limit[list]; });
        chosen[v] = taken;
        if (taken && freedom == FREE) free_descent[sum] += descent, ++free_count[sum];
    });
    for (int sum = 0; sum < 2; ++sum) {
        const double total = block_reduce(free_descent[sum], Add()), count = block_reduce(free_count[sum], Add());
        if (threadIdx.x == 0)
            summary[sum * SUMMARY_FIELDS + FREE_DESCENT] = total, summary[sum * SUMMARY_FIELDS + FREE_COUNT] = count;
    }
}
