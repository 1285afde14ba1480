// The sums that make a certificate, a thread block to each QP. engines/optimality.py states them in NumPy.

// `spans` has each QP's first variable and size, `multipliers` two numbers for each, and `out` five.
extern "C" __global__ void __launch_bounds__(512)
    measure(const double* table, Index stride, const signed char* codes, const double* linear, const double* diagonal,
            const Index* spans, const double* multipliers, const double* caps, double* out) {
    const Index qp = blockIdx.x, first = spans[2 * qp], end = first + spans[2 * qp + 1];
    double sums[5] = {};
    for (Index v = first + threadIdx.x; v < end; v += blockDim.x) {
        const double beta = table[BETA * stride + v], gradient = table[GRADIENT * stride + v];
        const double lower = table[LOWER * stride + v], upper = table[UPPER * stride + v], D = diagonal ? diagonal[v] : 0;
        const double pull = -gradient - sign_of(codes[v]) * multipliers[2 * qp + sum_of(codes[v])];
        const double bound = pull > 0 ? upper : lower;
        const double step = D > 0 ? fmin(fmax(pull / D, lower - beta), upper - beta)
                                  : (fabs(bound) < INFINITE ? bound : copysign(caps[qp], bound)) - beta;
        const double width = lower < beta && beta < upper ? (upper - lower < INFINITE ? upper - lower : fabs(beta)) : 0;
        sums[0] += beta * (gradient - linear[v]) / 2;
        sums[1] += beta * (gradient + linear[v] - D * beta);
        sums[2] += step * (pull - D * step / 2);
        sums[3] += width;
        sums[4] += width * width;
    }
    for (int k = 0; k < 5; ++k) {
        const double total = block_reduce(sums[k], Add());
        if (threadIdx.x == 0) out[5 * qp + k] = total;
    }
}
