"""The native engine, under every instruction set, is held to the NumPy engine."""

import numpy as np
import pytest
from audit import assert_certified, dense
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.engines import make_engine
from widemargin.engines.array.engine import ArrayEngine
from widemargin.engines.array.values import FunctionValues
from widemargin.engines.cpu.engine import NativeEngine
from widemargin.engines.qps import Blocks, Segments
from widemargin.kernels import Gaussian, Linear, Polynomial, Sigmoid
from widemargin.solvers.formulations.margins import HardMargin, NuMargin, SoftMargin

# Features, their density, the most whole steps in a value (if any), the storage, and their layout.
DATA = {
    "one feature": (1, 1.0, 0, np.asarray, "sparse"),
    "few features": (7, 1.0, 0, np.float32, "sparse"),
    "too many for lists": (21, 1.0, 0, np.float32, "dense"),
    "dense": (67, 1.0, 0, np.asarray, "dense"),
    "dense in CSR": (45, 0.8, 0, sparse.csr_array, "dense"),
    "mostly zero": (131, 0.15, 0, np.float32, "sparse"),
    "sparse": (131, 0.15, 0, sparse.csr_array, "sparse"),
    "scattered": (700, 0.012, 0, sparse.csr_array, "scattered"),
    "integer": (67, 1.0, 20, np.float32, "dense"),
    "sparse integer": (131, 0.15, 20, sparse.csr_array, "sparse"),
    "small integer": (131, 0.15, 3, np.float32, "sparse"),
}
KERNELS = {
    "linear": Linear(),
    "polynomial": Polynomial(5, 0.4, 1.0),
    "Gaussian": Gaussian(0.7),
    "sigmoid": Sigmoid(0.8, -0.3),
    "combined": Gaussian(0.3) * Polynomial(2) + 0.5 * Linear() + 1,
}


def points(name, n, seed=0):
    """Rows of about unit length, with three classes that overlap."""
    d, density, whole, form, _ = DATA[name]
    rng = np.random.default_rng(seed)
    X = rng.integers(-whole, whole + 1, (n, d)) / (0.6 * whole) if whole else rng.standard_normal((n, d))
    X *= (rng.random((n, d)) < density) / np.sqrt(d * density)
    score = X @ np.sin(np.arange(1, d + 1)) + 0.3 * rng.standard_normal(n)
    return form(X), np.digitize(score, [-0.3, 0.3])


def engines(X, kernel, float32, cache_size=100):
    native = make_engine(X, kernel, tol=1e-2 * float32, cache_size=cache_size, n_jobs=2)
    assert isinstance(native, NativeEngine)
    assert native.float32 == float32 or kernel == Linear()
    return native, ArrayEngine(FunctionValues(X, kernel), 1 << 26)


def assert_close(found, expected, float32):
    assert_allclose(found, expected, rtol=0, atol=(2e-5 if float32 else 1e-12) * np.abs(expected).max())


precisions = pytest.mark.parametrize("float32", [True, False], ids=["float32", "float64"])


@pytest.mark.parametrize("data", DATA)
def test_the_data_here_reach_every_layout(data):
    layout = engines(points(data, 203)[0], Gaussian(), True)[0]._tiles.layout
    assert (layout.kind, layout.step > 0) == (DATA[data][4], DATA[data][2] > 0)
    assert (layout.encoding == "short_sums") == (data == "small integer")


@precisions
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("data", DATA)
def test_kernel_values_and_their_sums(level, data, kernel, float32):
    X, rng = points(data, 203)[0], np.random.default_rng(1)
    native, reference = engines(X, KERNELS[kernel], float32)
    for size in (1, 37, 203):
        chosen, rows = rng.permutation(203)[:size], rng.integers(203, size=50)
        assert_close(native.gram(chosen), reference.gram(chosen), float32)
        coefficients = rng.standard_normal((3, size)) * (rng.random((3, size)) < 0.7)
        for arguments in ((chosen, coefficients), (chosen, sparse.csr_array(coefficients), rows)):
            assert_close(native.product(*arguments), reference.product(*arguments), float32)
        assert_close(
            native.product(chosen, coefficients, exact=True), reference.product(chosen, coefficients), False
        )

    found, expected, queries = (
        native.expansion(coefficients),
        reference.expansion(coefficients),
        points(data, 71, 2)[0],
    )
    # The last are off any integer grid, and then beyond its range.
    for given in (
        queries,
        dense(queries),
        sparse.csr_array(queries),
        queries[:1],
        queries * 1.001,
        queries * 3,
    ):
        assert_close(found(given), expected(given), float32)


@precisions
@pytest.mark.parametrize("kernel", ["Gaussian", "combined"])
@pytest.mark.parametrize("data", DATA)
def test_the_product_with_the_whole_matrix_is_the_same_on_any_threads(level, data, kernel, float32):
    X, coefficients = points(data, 701)[0], np.random.default_rng(1).standard_normal((3, 701))
    native, reference = engines(X, KERNELS[kernel], float32)
    found = native.gram_product()(coefficients)
    assert_close(found, reference.gram_product()(coefficients), float32)
    native.threads = 1
    assert_array_equal(native.gram_product()(coefficients), found)


@precisions
@pytest.mark.parametrize("room", [1 << 21, 1 << 23, 1 << 30])
def test_kept_values_give_the_product_of_recomputed_ones(level, room, float32):
    rng = np.random.default_rng(1)
    X, (first, second) = rng.standard_normal((1901, 5)), rng.standard_normal((2, 2, 1901))
    native, reference = engines(X, KERNELS["Gaussian"], float32)
    product = native.gram_product(room)
    assert_close(product(first), reference.gram_product()(first), float32)
    assert_array_equal(product(second), native.gram_product()(second))


@precisions
@pytest.mark.parametrize("room", [1 << 21, 1 << 30])
@pytest.mark.parametrize("kernel", ["Gaussian", "combined"])
def test_coarse_values_err_by_half_a_step_and_without_bias(level, kernel, room, float32):
    X = np.random.default_rng(1).standard_normal((1901, 5))
    native, reference = engines(X, KERNELS[kernel], float32)
    K, product, rows = reference.gram(np.arange(1901)), native.gram_product(room, True), [0, 77, 640, 1900]
    probes = np.vstack([np.eye(1901)[rows], np.ones(1901)])
    assert_close(product(probes), probes @ K, float32)
    errors = (found := product(probes)) - probes @ K
    step = np.abs(K).max() / 32767
    assert 0 < np.abs(errors[:-1]).max() < 0.6 * step
    assert np.abs(errors[-1]).max() < 2 * step * np.sqrt(1901)
    native.threads = 1
    assert_array_equal(product(probes), found)


@precisions
@pytest.mark.parametrize("density", [1.0, 0.15], ids=["dense", "sparse"])
def test_wide_points_packed_in_batches_give_the_same_digits(level, density, float32):
    rng, chosen = np.random.default_rng(0), np.arange(650)
    X = rng.standard_normal((650, 1200)) * (rng.random((650, 1200)) < density) / np.sqrt(1200 * density)
    (small, reference), large = engines(X, Gaussian(), float32, 1), engines(X, Gaussian(), float32, 1000)[0]
    K, coefficients = reference.gram(chosen), rng.standard_normal((2, 650))
    assert_close(small.gram(chosen), K, float32)
    assert_array_equal(small.gram(chosen), large.gram(chosen))
    assert_close(small.product(chosen, coefficients), coefficients @ K, float32)
    assert_array_equal(small.product(chosen, coefficients), large.product(chosen, coefficients))


@pytest.mark.parametrize("cache_size", [1, 12])
def test_a_start_whose_rows_are_packed_in_batches_reaches_the_optimum(level, cache_size):
    X = np.random.default_rng(0).standard_normal((1200, 1500), dtype=np.float32)
    one, three = (OneClassSVM(cache_size=cache_size, n_jobs=n_jobs).fit(X) for n_jobs in (1, 3))
    assert_certified(one, X, None)
    assert_array_equal(one.dual_coef_, three.dual_coef_)


def test_queries_too_long_for_short_sums_are_not_wrapped_around(level):
    X = points("small integer", 203)[0]
    native, reference = engines(X, Polynomial(1), True)
    weights = np.eye(len(X))
    assert_close(native.expansion(weights)(X * 500), reference.expansion(weights)(X * 500), True)


@precisions
@pytest.mark.parametrize("spread", [1, 1 << 28], ids=["shrink", "hashed"])
def test_text_with_common_and_rare_words_in_long_and_empty_rows(level, spread, float32):
    rng = np.random.default_rng(0)
    lengths = rng.choice([0, 0.3, 1, 12], 700, p=[0.02, 0.5, 0.45, 0.03])
    X = rng.random((700, 3000)) * (rng.random((700, 3000)) < lengths[:, None] * 4 / np.arange(1, 3001)) / 4
    text = sparse.csr_array(X)
    parts = text.data, text.indices.astype(np.int64) * spread, text.indptr.astype(np.int64)
    native = make_engine(sparse.csr_array(parts, (700, 3000 * spread)), Polynomial(1), tol=1e-2 * float32)
    assert (native._tiles.layout.kind, native.float32) == ("scattered", float32)
    assert_close(native.gram(np.arange(700)), X @ X.T, float32)
    assert_close(native.product(np.arange(700), np.eye(700)), X @ X.T, float32)


@precisions
def test_the_exponential_is_right_over_its_whole_range(level, float32):
    X = np.r_[0, np.geomspace(1e-4, 3, 300)][:, None]
    native = engines(X, Gaussian(1.0), float32)[0]
    queries = np.r_[np.linspace(0, 12, 500), 30, 1e4][:, None]
    found = native.expansion(np.eye(1, len(X)))(queries)[0]
    assert_allclose(found, np.exp(-(queries[:, 0] ** 2)), rtol=1e-4 if float32 else 1e-12, atol=1e-20)


MARGINS = {
    "hinge": SoftMargin(2.0),
    "squared, no intercept": SoftMargin(2.0, squared=True, intercept=False),
    "hard": HardMargin(),
    "nu": NuMargin(0.4),
}


@precisions
@pytest.mark.parametrize("cache_size", [0.3, 100])
@pytest.mark.parametrize(
    ("margin", "data", "kernel"),
    [(margin, "dense", "Gaussian") for margin in MARGINS]
    + [
        ("hinge", data, kernel)
        for data in [*list(DATA)[1::2], "scattered"]
        for kernel in ("linear", "polynomial")
    ],
)
def test_states_agree_round_by_round(level, margin, data, kernel, cache_size, float32):
    X, labels = points(data, 450)
    blocks = Blocks(np.argsort(labels, kind="stable"), np.r_[0, np.bincount(labels).cumsum()])
    segments, rng = Segments.of(blocks, np.array([[0, 1], [0, 2], [1, 2]])), np.random.default_rng(0)
    y = np.where(labels[segments.points] == segments.spread(segments.members[:, 0]), 1.0, -1.0)
    qps = MARGINS[margin].qps(segments, y, rng.integers(0, 3, len(y)) * 1.0)
    # Noise in the first gradient leaves no ties to be broken by rounding.
    start = rng.standard_normal(len(y))
    pair = engines(X, KERNELS[kernel], float32, cache_size)
    native, reference = (engine.open(qps, np.zeros(len(y)), start.copy()) for engine in pair)
    which, quota = np.arange(3), np.full(3, 3)
    for _ in range(6):
        reference.gradient()[:] = native.gradient()
        found, expected = native.select(which, quota, quota), reference.select(which, quota, quota)
        assert_array_equal(found.sets.variables, expected.sets.variables)
        for ours, theirs in zip(found[1:], expected[1:], strict=True):
            assert_allclose(ours, theirs, atol=1e-12)
        sets = found.sets
        beta = (y[sets.variables] * rng.uniform(-1, 5, len(sets.variables))).clip(
            qps.lower[sets.variables], qps.upper[sets.variables]
        )
        assert_close(native.move(sets, beta), reference.move(sets, beta), float32)
        assert_close(native.gradient(), reference.gradient(), float32)
    arguments = which, rng.standard_normal((3, 2)) * (np.arange(2) < qps.sums), np.ones(3)
    for ours, theirs in zip(native.measure(*arguments), reference.measure(*arguments), strict=True):
        assert_close(ours, theirs, float32)


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(
    "options",
    [{}, {"cache_size": 1}, {"cache_size": 1, "shrinking": False}, {"cache_size": 2, "tol": 1e-6}],
    ids=["roomy", "cramped", "cramped without shrinking", "float64"],
)
def test_fits_are_certified_whatever_the_layout_and_the_cache(level, data, options):
    X, y = points(data, 1100)
    assert_certified(SVC(gamma=0.7, **options).fit(X, y > 0), X, y > 0)


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(multi_class="ovr"),
        SVC(multi_class="crammer_singer"),
        NuSVC(),
        SVR(),
        NuSVR(),
        OneClassSVM(),
    ],
    ids=str,
)
@pytest.mark.parametrize("data", ["few features", "dense"])
def test_both_engines_give_one_model_with_a_small_cache(model, data):
    (X, y), kernel, primals = points(data, 700), Gaussian(0.7), []
    for given in (kernel, kernel.__call__):
        model.set_params(kernel=given, cache_size=2).fit(X, y)
        primals.append(assert_certified(model, X, y).primal)
    assert_allclose(*primals, rtol=5e-3)


@pytest.mark.parametrize("model", [SVC(C=10), SVR(epsilon=0.8), NuSVC(nu=0.3), OneClassSVM(nu=0.05)], ids=str)
def test_shrinking_does_not_change_the_optimum_of_a_long_problem(level, model):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (16_000 if not isinstance(model, NuSVC) else 4000, 3)).astype(np.float32)
    y = 2.0 * (np.linalg.norm(X, axis=1) > 0.95)
    fast = assert_certified(model.set_params(shrinking=True).fit(X, y), X, y)
    assert_allclose(model.set_params(shrinking=False).fit(X, y).certificate_.dual, fast.dual, rtol=1e-3)


@pytest.mark.parametrize("data", ["few features", "dense", "sparse integer", "scattered"])
@pytest.mark.parametrize(
    "model",
    [SVC(), SVC(cache_size=2), SVC(kernel="linear"), SVC(multi_class="crammer_singer"), SVR()],
    ids=str,
)
def test_the_thread_count_does_not_change_the_model(data, model):
    X, y = points(data, 900)
    results = [
        (dense(model.set_params(n_jobs=n_jobs).fit(X, y).dual_coef_), model.intercept_, model.predict(X))
        for n_jobs in (1, 3)
    ]
    for one, three in zip(*results, strict=True):
        assert_array_equal(one, three)


def test_an_instruction_set_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("WIDEMARGIN_SIMD", "mmx")
    with pytest.raises(ValueError, match=r"WIDEMARGIN_SIMD=mmx.*Choose from"):
        SVC().fit([[0], [1]], [0, 1])
