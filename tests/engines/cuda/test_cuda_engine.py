"""The CUDA engine: on a GPU if there is one, and otherwise on a stand-in that runs its code on the CPU."""

import pickle
import shutil
import subprocess
import sys

import cupy_on_cpu
import numpy as np
import pytest
from engine_cases import CASES, assert_same_model, blobs, random_qps, words
from kernel_cases import NON_NEGATIVE, SIMILARITIES, counts, reference
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin
from widemargin import SVC
from widemargin.engines import make_engine
from widemargin.engines.cuda import device as cuda
from widemargin.kernels import Gaussian


def _stand_in(monkeypatch):
    if not shutil.which(cupy_on_cpu.COMPILER[0]) or sys.platform != "linux":
        pytest.skip("the stand-in for CuPy needs Linux and a C++ compiler")
    for name, module in cupy_on_cpu.modules().items():
        monkeypatch.setitem(sys.modules, name, module)


@pytest.fixture
def cupy(monkeypatch):
    try:
        cuda.current_device()
    except cuda.NoDeviceError:
        _stand_in(monkeypatch)
    return sys.modules["cupy"]


@pytest.fixture
def meter(monkeypatch):
    _stand_in(monkeypatch)
    meter = cupy_on_cpu.meter
    meter.operations = meter.downloaded = meter.uploaded = meter.limit = 0
    meter.peak = meter.held
    return meter


@pytest.mark.parametrize("case", CASES)
def test_the_model_is_the_native_engines(cupy, case):
    model, make = CASES[case]
    X, y = make()
    assert_same_model(clone(model).set_params(device="cuda").fit(X, y), X, y)


@pytest.mark.parametrize(
    ("C", "options"), [(1, {}), (1e6, {}), (5, {"fit_intercept": False, "loss": "squared_hinge"})]
)
def test_it_reaches_a_general_solvers_optimum(cupy, C, options):
    pytest.importorskip("clarabel")
    from oracles import binary_optimum, features

    X, y = blobs(150, 2)
    certificate = SVC(C=C, gamma=0.5, device="cuda", **options).fit(X, y).certificate_
    optimum = binary_optimum(
        features(Gaussian(0.5)(X)), 2 * y - 1, C, squared=bool(options), intercept=not options
    )
    assert (
        certificate.dual[0] <= optimum * (1 + 1e-5) <= certificate.primal[0] * (1 + 2e-5) <= optimum * 1.006
    )


@pytest.mark.parametrize("cache_size", [0.002, 10])
@pytest.mark.parametrize("sums", [0, 1, 2])
def test_each_step_of_a_round_agrees_with_the_numpy_engines(cupy, monkeypatch, sums, cache_size):
    monkeypatch.setattr("widemargin.engines.cuda.state._NEAR_VIOLATION_SHARE", np.inf)
    monkeypatch.setattr("widemargin.engines.cuda.inner_solver._STEPS_PER_LAUNCH", 7)
    random, (X, _), kernel = np.random.default_rng(sums), blobs(90), Gaussian(0.2)
    qps = random_qps(random, sums)
    device, host = (
        engine.open(qps, np.zeros_like(qps.linear), -qps.linear)
        for engine in (
            make_engine(X, kernel, cache_size=cache_size, device="cuda"),
            make_engine(kernel(X), "precomputed"),
        )
    )
    for which in map(np.array, ([0, 1, 2, 3], [1, 3], [0, 2], [2], [0, 1, 2, 3])):
        quotas = random.integers(1, 6, (2, len(which)))
        ours, theirs = device.select(which, *quotas), host.select(which, *quotas)
        assert ours.sets.variables.tolist() == theirs.sets.variables.tolist()
        for mine, other in zip(ours[1:], theirs[1:], strict=True):
            np.testing.assert_allclose(mine, other, atol=1e-6)
        limits = np.full(len(which), 1e-9), np.full(len(which), 10_000), 100.0
        beta = device.solve(ours.sets, *limits)[0]
        np.testing.assert_allclose(beta, host.solve(ours.sets, *limits)[0], atol=1e-5)
        beta = (beta + device.beta[ours.sets.variables]) / 2  # at the minimum, free variables would tie
        np.testing.assert_allclose(device.move(ours.sets, beta), host.move(ours.sets, beta), atol=1e-9)
        arguments = which, random.normal(size=(len(which), 2)), np.ones(len(which))
        np.testing.assert_allclose(device.measure(*arguments), host.measure(*arguments), atol=1e-9)
    np.testing.assert_allclose(device.gradient(), host.gradient(), atol=1e-12)


@pytest.mark.slow
def test_noisy_classes_enter_the_working_set_in_few_rounds(cupy, monkeypatch):
    X, y = blobs(12_000, 3, apart=0.8)
    drawn = SVC(device="cuda").fit(X, y)
    monkeypatch.setattr("widemargin.engines.cuda.state._STEEPEST_SHARE", 1.0)
    steepest = SVC(device="cuda").fit(X, y)
    assert drawn.certificate_.dual == pytest.approx(steepest.certificate_.dual, rel=1e-5)
    assert len(drawn.history_) < 0.8 * len(steepest.history_)


def test_two_fits_give_the_same_digits(cupy):
    X, y = blobs(3000, classes=3, apart=3)
    first, second = (SVC(device="cuda").fit(X, y) for _ in range(2))
    np.testing.assert_array_equal(first.dual_coef_, second.dual_coef_)


def test_the_device_solves_working_sets_without_the_host(cupy, monkeypatch):
    monkeypatch.setattr("widemargin.engines.subproblems.HostSolver.__call__", None)
    for case in ("binary", "nu regression", "no intercept", "squared hinge"):
        model, make = CASES[case]
        assert clone(model).set_params(device="cuda").fit(*make()).certificate_.converged.all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_cupy_input_gives_the_model_of_numpy_input(cupy, dtype):
    X, y = blobs(300, classes=3)
    X, weights = (4 * X).astype(dtype), np.arange(300) % 3 + 0.0 + (np.arange(300) % 2)
    model = SVC(device="cuda").fit(cupy.asarray(X), y, sample_weight=weights)
    assert model.kernel_.gamma == pytest.approx(SVC().fit(X, y, sample_weight=weights).kernel_.gamma)
    assert_same_model(model, X, y, sample_weight=weights)
    for device in ("cuda", "cpu"):
        model.set_params(device=device)
        np.testing.assert_allclose(
            model.decision_function(cupy.asarray(X)), model.decision_function(X), atol=1e-9
        )


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_sparse_models_score_any_input_with_features_that_training_lacked(cupy, kernel):
    X, y = words(200)
    queries = sparse.random_array((50, X.shape[1]), density=0.01, rng=1, format="csr")
    on_device = sys.modules["cupyx.scipy.sparse"].csr_matrix
    model = SVC(kernel=kernel, gamma=0.1, device="cuda").fit(on_device(X), y)
    expected = model.set_params(device="cpu").decision_function(queries)
    model.set_params(device="cuda")
    for given in (queries, queries.toarray(), cupy.asarray(queries.toarray()), on_device(queries)):
        np.testing.assert_allclose(model.decision_function(given), expected, atol=1e-9)


def test_bad_cupy_input_is_refused(cupy):
    X, y = blobs(50)
    model = SVC(device="cuda").fit(X, y)
    with pytest.raises(ValueError, match="has 5 features"):
        model.predict(cupy.asarray(X[:, :5]))
    with pytest.raises(ValueError, match="2D"):
        model.predict(cupy.asarray(X[0]))
    X[7, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(cupy.asarray(X), y)


def test_limits_and_warm_starts_hold(cupy):
    X, y = blobs()
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(device="cuda", max_iter=25, warm_start=True).fit(X, y)
    assert model.n_iter_.tolist() == [25]
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert len(SVC(device="cuda", max_time=0).fit(*blobs(3000)).support_)
    assert_same_model(model.set_params(max_iter=-1).fit(X, y), X, y)


def test_float32_is_used_only_where_products_keep_its_digits(cupy, monkeypatch):
    X, _ = blobs()
    assert make_engine(X, Gaussian(0.1), tol=1e-3, device="cuda").float32
    assert not make_engine(X, Gaussian(0.1), tol=1e-9, device="cuda").float32
    _stand_in(monkeypatch)
    rounded = cupy_on_cpu._on_device(lambda a, b: a.astype(np.float16).astype(a.dtype) @ b)
    monkeypatch.setattr(cupy_on_cpu.ndarray, "__matmul__", rounded)
    assert not make_engine(X, Gaussian(0.1), tol=1e-3, device="cuda").float32


def test_operations_grow_with_the_classes_and_not_with_their_pairs(meter):
    def operations(classes):
        meter.operations = 0
        model = SVC(device="cuda").fit(*blobs(10 * classes, 30, classes))
        return meter.operations / len(model.history_)

    assert operations(30) < 4 * operations(5)  # 435 pairs against 10


def test_data_and_kernel_values_stay_on_the_device_within_the_budget(meter):
    X, y = blobs(4000, 200, apart=6)
    X = sys.modules["cupy"].asarray(X)
    start, meter.uploaded = meter.held, 0
    model = SVC(device="cuda", gamma=0.002, cache_size=2).fit(X, y)
    variables, n_support = 8 * len(y), len(model.support_)
    assert n_support * len(y) * 4 > 2 << 20
    assert meter.peak - start < (2 << 20) + 30 * variables + 8 * X.size  # the centred points
    assert meter.downloaded < 8 * 200 * (n_support + 63) + len(model.history_) * variables


@pytest.mark.parametrize("cache_size", ["auto", 1e6])
def test_the_cache_fits_under_the_limit_of_cupys_pool(meter, cache_size):
    meter.limit = meter.held + (6 << 20)
    SVC(device="cuda", cache_size=cache_size).fit(*blobs(3000, apart=4))  # the whole matrix is 36 MB
    assert meter.peak <= meter.limit


def test_a_gpu_without_cublas_is_refused_before_the_fit(monkeypatch):
    def missing(a, b):
        raise ImportError("libcublas.so.12: cannot open shared object file")

    _stand_in(monkeypatch)
    monkeypatch.setattr(cupy_on_cpu.ndarray, "__matmul__", missing)
    with pytest.raises(RuntimeError, match=r"cannot multiply.*libcublas.*cuda13"):
        SVC(device="cuda").fit(*blobs(20))


def test_a_model_predicts_where_there_is_no_gpu_and_says_so(cupy, monkeypatch, tmp_path):
    X, y = blobs(100)
    model = SVC(device="cuda").fit(X, y)
    expected, pickled = model.decision_function(X), pickle.dumps(model)
    widemargin.save(model, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "cupy", None)
    for loaded in (pickle.loads(pickled), widemargin.load(tmp_path / "model")):
        with pytest.warns(UserWarning, match="Predicting on the CPU"):
            np.testing.assert_allclose(loaded.decision_function(X), expected, atol=1e-9)


def test_fitting_without_cupy_or_without_a_gpu_is_an_error(monkeypatch):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    for name, module in cupy_on_cpu.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    sys.modules["cupy"].cuda.runtime.getDeviceCount = no_driver
    with pytest.raises(RuntimeError, match=r"needs an NVIDIA GPU.*InsufficientDriver"):
        SVC(device="cuda").fit(*blobs(20))
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="cuda12"):
        SVC(device="cuda").fit(*blobs(20))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "precomputed"}, "precomputed"),
        ({"kernel": np.dot}, "a function"),
        ({"distributed": True}, "combined"),
    ],
)
def test_what_the_device_cannot_do_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=f"cuda.*{message}"):
        SVC(device="cuda", **options).fit(np.eye(4), [0, 1, 0, 1])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(("real", "architecture"), [("float", "sm_90"), ("double", "sm_75")])
@pytest.mark.slow
def test_the_device_code_compiles_without_warnings(tmp_path, real, architecture):
    (tmp_path / "all.cu").write_text(cuda.device_source(), encoding="utf-8")
    options = "--ptx", "--std=c++17", f"-DREAL={real}", f"-arch={architecture}", "-Werror", "all-warnings"
    subprocess.run(["nvcc", *options, "all.cu"], cwd=tmp_path, check=True)
    assert ".entry smo" in (tmp_path / "all.ptx").read_text()


@pytest.mark.parametrize("name", SIMILARITIES)
@pytest.mark.parametrize(("d", "density", "form"), [(35, 0.5, np.asarray), (300, 0.02, sparse.csr_array)])
@pytest.mark.parametrize("tol", [0.0, 1e-2])
def test_the_kernels_for_fingerprints_and_histograms(cupy, name, d, density, form, tol):
    X, new = (form(counts(n, d, density, seed=n)[0]) for n in (45, 34))
    engine, K = make_engine(X, SIMILARITIES[name][0], device="cuda", tol=tol), reference(name, X, new)
    close = {"rtol": 0, "atol": (3e-6 if tol else 1e-13) * reference(name, X).max()}
    np.testing.assert_allclose(engine.gram(np.arange(45)), reference(name, X), **close)
    np.testing.assert_allclose(engine.expansion(np.eye(45))(new), K, **close)
    if name in NON_NEGATIVE:
        with pytest.raises(ValueError, match="Negative values"):
            engine.expansion(np.eye(45))(-new)
        with pytest.raises(ValueError, match="Negative values"):
            make_engine(-X, SIMILARITIES[name][0], device="cuda")


@pytest.mark.parametrize("kind", ["LowRankSVC", "LowRankSVR"])
def test_a_low_rank_fit_finds_the_hosts_optimum(cupy, kind):
    X = np.random.default_rng(0).normal(size=(700, 4))
    y, model = np.sign(X[:, 0] * X[:, 1]), getattr(widemargin, kind)(n_components=16)
    host = clone(model).fit(X, y).certificate_
    found = model.set_params(device="cuda").fit(cupy.asarray(X), y).certificate_
    assert found.converged.all()
    assert max(host.dual, found.dual) <= min(host.primal, found.primal)
