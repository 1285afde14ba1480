// Sequential minimal optimisation with second-order selection, on a batch of working sets: a thread block to each.
//
// A step waits for two rows of the Gram matrix and three barriers, and does little else. So each thread keeps the
// descents of its slots in registers, and only the thread that owns the partner touches the coefficients.

// Slots that a thread holds, at most: enough for MOST_WORKING_SET_SIZE in engines/strategy.py.
#ifndef SLOTS_A_THREAD
#define SLOTS_A_THREAD 8
#endif
#define FOR_EACH_SLOT(k, c)                                                                                            \
    _Pragma("unroll") for (int k = 0, c = threadIdx.x; k < SLOTS_A_THREAD; ++k, c += blockDim.x) if (c >= size) break; \
    else

struct Best {
    T value;
    int slot;
};

__device__ Best warp_best(Best own) {
    const T value = warp_reduce(own.value, Max());
    return {value, __shfl_sync(ALL_LANES, own.slot, __ffs(__ballot_sync(ALL_LANES, own.value == value)) - 1)};
}

// A gain only ranks the partners, so it needs few digits.
__device__ float quotient(float a, float b) { return __fdividef(a, b); }
__device__ double quotient(double a, double b) { return a / b; }

// What rounding would leave just short of a bound lands on it, lest it count as a support vector.
__device__ double shifted(double beta, double by, double bound) {
    return fabs(bound - beta) <= fabs(by) + 1e-15 * fmax(fabs(beta), fabs(by)) ? bound : beta + by;
}

// `grams` holds s_i s_j (K + D)_ij for each set of `size` slots. The table's coefficients and gradients are brought up
// to date, so another launch can go on from them. `steps` holds the most steps for each set, and gets the steps taken.
// Every branch that leaves or restarts the loop depends only on values that all threads share.
extern "C" __global__ void __launch_bounds__(640)
    smo(const T* __restrict__ grams, double* table, Index stride, const signed char* codes, const double* tolerances,
        Index* steps, Index slots, Index sums) {
    __shared__ Best leaders[2][32], partners[32];
    __shared__ T least_by_warp[2][32], step_length;
    __shared__ int new_status[2];
    const int size = int(slots), warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, warps = blockDim.x / WARP;
    const Index first = Index(blockIdx.x) * size, most = steps[blockIdx.x];
    const T *K = grams + first * size, never = T(INFINITE), tolerance = T(tolerances[blockIdx.x]);
    const T epsilon = sizeof(T) == 4 ? T(1.1920928955078125e-7) : T(2.220446049250313e-16);
    double *beta = table + BETA * stride + first, *gradient = table + GRADIENT * stride + first;
    const double *lower = table + LOWER * stride + first, *upper = table + UPPER * stride + first;

    T descent[SLOTS_A_THREAD], diagonal[SLOTS_A_THREAD], row_i[SLOTS_A_THREAD], row_j[SLOTS_A_THREAD];
    int status[SLOTS_A_THREAD];
    double largest = 0, middle[2];
    FOR_EACH_SLOT(k, c) {
        status[k] = status_of(codes[first + c], beta[c], lower[c], upper[c]);
        diagonal[k] = K[Index(c) * size + c];
        largest = fmax(largest, fabs(double(diagonal[k])));
    }
    const T flat = T(fmax(block_reduce(largest, Max()) * epsilon * epsilon, sizeof(T) == 4 ? 1e-37 : 1e-300));
    // Only differences between descents matter, so the digits go to those.
    for (int sum = 0; sum < 2; ++sum) {
        double highest = -INFINITE, lowest = INFINITE;
        FOR_EACH_SLOT(k, c) {
            if (sum_of(status[k]) != sum) continue;
            if (status[k] & CAN_RISE) highest = fmax(highest, -sign_of(status[k]) * gradient[c]);
            if (status[k] & CAN_FALL) lowest = fmin(lowest, -sign_of(status[k]) * gradient[c]);
        }
        highest = block_reduce(highest, Max()), lowest = -block_reduce(-lowest, Max());
        middle[sum] = fabs(highest - lowest) < INFINITE ? highest / 2 + lowest / 2 : 0;
    }
    FOR_EACH_SLOT(k, c) descent[k] = T(-sign_of(status[k]) * gradient[c] - (sum_of(status[k]) ? middle[1] : middle[0]));

    Index taken = 0;
    // The sums take turns, until each in a row has had nothing to do. A turn may end after one barrier, so
    // consecutive turns exchange their leaders through different arrays.
    for (int turn = 0, idle = 0; taken < most && idle < sums; turn ^= 1) {
        const int sum = sums == 2 && turn ? SECOND_SUM : 0;
        Best leader = {-never, 0};
        T least = never;
        FOR_EACH_SLOT(k, c) {
            if ((status[k] & (SECOND_SUM | CAN_RISE)) == (sum | CAN_RISE) && descent[k] > leader.value) leader = {descent[k], c};
            if ((status[k] & (SECOND_SUM | CAN_FALL)) == (sum | CAN_FALL) && descent[k] < least) least = descent[k];
        }
        leader = warp_best(leader), least = -warp_reduce(-least, Max());
        if (lane == 0) leaders[turn][warp] = leader, least_by_warp[turn][warp] = least;
        __syncthreads();
        leader = warp_best(lane < warps ? leaders[turn][lane] : Best{-never, 0});
        const T violation = leader.value + warp_reduce(lane < warps ? -least_by_warp[turn][lane] : -never, Max());
        ++idle;
        if (!(violation > tolerance)) continue;

        // The partner is the variable whose fall, as i rises, lowers the objective most.
        const int i = leader.slot;
        const T diagonal_i = K[Index(i) * size + i], scale = quotient(T(1), violation);
        FOR_EACH_SLOT(k, c) row_i[k] = K[Index(i) * size + c];
        Best own = {0, -1};
        T own_slope = 0, own_diagonal = 0, own_value = 0;
        FOR_EACH_SLOT(k, c) {
            const T slope = leader.value - descent[k], scaled = slope * scale;
            const T gain = quotient(scaled * scaled, Max()(diagonal_i + diagonal[k] - 2 * row_i[k], flat));
            if ((status[k] & (SECOND_SUM | CAN_FALL)) == (sum | CAN_FALL) && slope > 0 && gain > own.value)
                own = {gain, c}, own_slope = slope, own_diagonal = diagonal[k], own_value = row_i[k];
        }
        const Best partner = warp_best(own);
        if (lane == 0) partners[warp] = partner;
        __syncthreads();
        const int j = warp_best(lane < warps ? partners[lane] : Best{0, -1}).slot;
        if (j < 0) continue;

        FOR_EACH_SLOT(k, c) row_j[k] = K[Index(j) * size + c];
        if (own.slot == j) {
            const int code_i = codes[first + i], code_j = codes[first + j];
            const double beta_i = beta[i], lower_i = lower[i], upper_i = upper[i], beta_j = beta[j], lower_j = lower[j],
                         upper_j = upper[j];
            const double bound_i = code_i & NEGATED ? lower_i : upper_i, bound_j = code_j & NEGATED ? upper_j : lower_j;
            const T least_curvature = (fabs(diagonal_i) + fabs(own_diagonal)) * epsilon + flat;
            const T free_step = own_slope / Max()(diagonal_i + own_diagonal - 2 * own_value, least_curvature);
            const double length = fmin(double(free_step), fmin(fabs(bound_i - beta_i), fabs(bound_j - beta_j)));
            const double next_i = shifted(beta_i, sign_of(code_i) * length, bound_i),
                         next_j = shifted(beta_j, -sign_of(code_j) * length, bound_j);
            const bool stuck = !(length < 1e140) || (next_i == beta_i && next_j == beta_j);
            if (!stuck) beta[i] = next_i, beta[j] = next_j;
            step_length = stuck ? T(-1) : T(length);
            new_status[0] = status_of(code_i, next_i, lower_i, upper_i),
            new_status[1] = status_of(code_j, next_j, lower_j, upper_j);
        }
        __syncthreads();
        const T length = step_length;
        if (length < 0) continue;
        const int status_i = new_status[0], status_j = new_status[1];
        FOR_EACH_SLOT(k, c) {
            descent[k] -= length * (row_i[k] - row_j[k]);
            status[k] = c == i ? status_i : c == j ? status_j : status[k];
        }
        ++taken, idle = 0;
    }
    FOR_EACH_SLOT(k, c) gradient[c] = -sign_of(status[k]) * (descent[k] + (sum_of(status[k]) ? middle[1] : middle[0]));
    if (threadIdx.x == 0) steps[blockIdx.x] = taken;
}
