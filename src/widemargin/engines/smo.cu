// Sequential minimal optimisation with second-order selection, on a batch of working sets: a thread block to each.
//
// A set has `size` seats. Its table has a row of that length for each field below, with the signs of the sums already
// folded into all but the Gram matrix. A vacant seat has sign 0 and cannot move.
enum Field { ALPHA, DESCENT, LOWER, UPPER, DIAGONAL, GROUP, SIGN, FIELDS };

// The number of threads is a power of two, up to this.
#define MOST_THREADS 512
// Stands in for infinity, for which run-time compilation has no header.
#define NEVER 1.7e308

// The largest `value` with its seat, the lowest seat among equals, and the smallest `least`.
struct Vote {
    double value, least;
    int seat;
};

__device__ Vote count_votes(Vote own) {
    __shared__ Vote votes[MOST_THREADS];
    const int thread = threadIdx.x;
    votes[thread] = own;
    __syncthreads();
    for (int reach = blockDim.x / 2; reach > 0; reach /= 2) {
        if (thread < reach) {
            const Vote other = votes[thread + reach];
            if (other.value > own.value || (other.value == own.value && other.seat < own.seat))
                own.value = other.value, own.seat = other.seat;
            own.least = fmin(own.least, other.least);
            votes[thread] = own;
        }
        __syncthreads();
    }
    own = votes[0];
    __syncthreads();
    return own;
}

// What rounding would leave just short of a bound lands on it, lest it count as a support vector.
__device__ double shifted(double alpha, double by, double bound) {
    return fabs(bound - alpha) <= fabs(by) + 1e-15 * fmax(fabs(alpha), fabs(by)) ? bound : alpha + by;
}

// `steps` holds the most steps for each set, and gets the steps taken. Every branch that leaves or restarts the loop
// depends only on values that all threads have, so all reach the same barriers.
template <class T>
__device__ void smo(const T* grams, double* tables, const double* tolerance, long long* steps, int size, int groups,
                    double epsilon) {
    const long long set = blockIdx.x, most = steps[set];
    const T* K = grams + set * size * size;
    double* table = tables + set * FIELDS * size;
    double *alpha = table + ALPHA * size, *descent = table + DESCENT * size, *diagonal = table + DIAGONAL * size;
    const double *lower = table + LOWER * size, *upper = table + UPPER * size, *sign = table + SIGN * size;
    const double* group = table + GROUP * size;
    const int first = threadIdx.x, stride = blockDim.x;

    // From here on, this is the diagonal of K + D.
    Vote scale = {0, 0, 0};
    for (int c = first; c < size; c += stride) {
        diagonal[c] += sign[c] * sign[c] * K[(long long)c * size + c];
        scale.value = fmax(scale.value, fabs(diagonal[c]));
    }
    const double flat = fmax(count_votes(scale).value * epsilon * epsilon, 1e-300);

    long long taken = 0;
    // The sums take turns, until each in a row has had nothing to do.
    for (int g = 0, idle = 0; taken < most && idle < groups; g = (g + 1) % groups) {
        Vote leader = {-NEVER, NEVER, size};
        for (int c = first; c < size; c += stride) {
            if (group[c] != g) continue;
            if (alpha[c] < upper[c] && descent[c] > leader.value) leader.value = descent[c], leader.seat = c;
            if (alpha[c] > lower[c]) leader.least = fmin(leader.least, descent[c]);
        }
        leader = count_votes(leader);
        const double violation = leader.value - leader.least;
        ++idle;
        if (!(violation > tolerance[set])) continue;

        // The partner is the variable whose fall, as i rises, lowers the objective most.
        const int i = leader.seat;
        const T* row_i = K + (long long)i * size;
        Vote partner = {0, 0, size};
        for (int c = first; c < size; c += stride) {
            if (group[c] != g || !(alpha[c] > lower[c]) || !(descent[c] < leader.value)) continue;
            const double slope = (leader.value - descent[c]) / violation;
            const double gain = slope * slope / fmax(diagonal[i] + diagonal[c] - 2 * sign[i] * sign[c] * row_i[c], flat);
            if (gain > partner.value) partner.value = gain, partner.seat = c;
        }
        const int j = count_votes(partner).seat;
        if (j == size) continue;

        const T* row_j = K + (long long)j * size;
        const double curvature = diagonal[i] + diagonal[j] - 2 * sign[i] * sign[j] * row_i[j];
        const double least_curvature = (fabs(diagonal[i]) + fabs(diagonal[j])) * epsilon + flat;
        const double room = fmin(upper[i] - alpha[i], alpha[j] - lower[j]);
        const double length = fmin((leader.value - descent[j]) / fmax(curvature, least_curvature), room);
        const double next_i = shifted(alpha[i], length, upper[i]), next_j = shifted(alpha[j], -length, lower[j]);
        const bool stuck = !(length < 1e300) || (next_i == alpha[i] && next_j == alpha[j]);
        // Everyone has read these seats before their owners write them.
        __syncthreads();
        if (stuck) continue;
        for (int c = first; c < size; c += stride) {
            const double from_i = c == i ? diagonal[i] : sign[i] * sign[c] * row_i[c];
            const double from_j = c == j ? diagonal[j] : sign[j] * sign[c] * row_j[c];
            descent[c] -= length * (from_i - from_j);
            if (c == i) alpha[c] = next_i;
            if (c == j) alpha[c] = next_j;
        }
        ++taken, idle = 0;
    }
    if (first == 0) steps[set] = taken;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
smo_float32(const float* grams, double* tables, const double* tolerance, long long* steps, int size, int groups) {
    smo(grams, tables, tolerance, steps, size, groups, 1.1920928955078125e-7);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
smo_float64(const double* grams, double* tables, const double* tolerance, long long* steps, int size, int groups) {
    smo(grams, tables, tolerance, steps, size, groups, 2.220446049250313e-16);
}
