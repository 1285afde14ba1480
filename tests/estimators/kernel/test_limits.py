"""Limits on steps and memory; Ctrl-C; threads and worker processes."""

import copy
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
from audit import audit
from numpy.testing import assert_allclose, assert_array_equal
from samples import clusters, sample_for, scores, waves
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.engines.cpu.engine import NativeState

FAMILY = [
    SVC(),
    SVC(kernel="linear"),
    SVC(multi_class="ovr", loss="squared_hinge", fit_intercept=False),
    SVC(multi_class="crammer_singer"),
    NuSVC(),
    SVR(),
    NuSVR(),
    OneClassSVM(),
]
family = pytest.mark.parametrize("model", FAMILY, ids=str)
linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, or Linux's memory counts")


@family
@pytest.mark.parametrize(
    ("limit", "n"),
    [({"max_iter": 0}, 90), ({"max_iter": 12}, 90), ({"max_iter": 12}, 900)],
    ids=str,
)
def test_a_fit_cut_short_gives_a_usable_model_and_an_honest_certificate(model, limit, n):
    X, y = sample_for(model, n)
    best = clone(model).set_params(tol=0.1).fit(X, y).certificate_
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = clone(model).set_params(tol=1e-4, **limit).fit(X, y)
    told, size = model.certificate_, np.abs(best.primal).max()
    assert not told.converged.all()
    assert model.fit_status_ == 1
    assert np.max(model.n_iter_) <= limit.get("max_iter", math.inf)
    assert np.isfinite(scores(model, X)).all()
    assert (told.dual <= best.primal + 1e-4 * size).all()
    assert (told.primal >= best.dual - 1e-4 * size).all()
    found = audit(model, X, y)
    assert found.infeasibility.max() < 1e-9
    assert_allclose(told.primal, found.primal, rtol=1e-4, atol=1e-4 * size)


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(0)
    return rng.standard_normal((200_000, 100), dtype=np.float32), rng.integers(3, size=200_000)


def interrupt(action, after=0.4):
    """Press Ctrl-C during ``action``. It must stop, and leave nothing at work.

    The limits are in processor time, which a busy machine does not stretch.
    """
    pressed = []

    def press():
        pressed.append(time.process_time())
        if os.name == "nt":  # where `kill` would end the process, and Ctrl-C arrives in a thread of its own
            signal.raise_signal(signal.SIGINT)
        else:
            os.kill(os.getpid(), signal.SIGINT)

    previous, timer = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Timer(after, press)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            action()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    time.sleep(0.1)
    assert time.process_time() - pressed[0] < 1.0  # half a second on each of two threads
    resting = time.process_time()
    time.sleep(0.1)
    assert time.process_time() - resting < 0.03


@pytest.mark.parametrize("model", [*FAMILY, SVC(C=math.inf), SVCCV(Cs=[1], gammas=[0.1], cv=2)], ids=str)
def test_ctrl_c_ends_a_fit_and_leaves_the_earlier_model(model, noise):
    X, y = sample_for(model)
    model = clone(model).set_params(n_jobs=2, cache_size=200)
    expected = scores(model.fit(X, y), X)
    interrupt(lambda: model.fit(*noise))
    assert_array_equal(scores(model, X), expected)


def test_ctrl_c_ends_a_prediction(noise):
    X, y = noise
    model = SVC(n_jobs=2).fit(X[:3000], y[:3000])
    expected = model.decision_function(X[:50])
    interrupt(lambda: [model.predict(X) for _ in range(100)], after=0.15)
    assert_array_equal(model.decision_function(X[:50]), expected)


def growth_in_megabytes(setup, action):
    """How far ``action`` raises the peak memory of a new interpreter."""
    script = f"""
        import warnings
        from pathlib import Path
        import numpy as np
        from scipy import sparse
        from widemargin import SVC
        def peak():
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        warnings.simplefilter("ignore")
        rng = np.random.default_rng(0)
        SVC().fit([[0], [1]], [0, 1]).predict([[0]])
        {setup}
        before = peak()
        {action}
        print(peak() - before)
    """
    return float(subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)]))


measured = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitiser holds freed memory"
)


@linux
@measured
@pytest.mark.parametrize("multi_class", ["ovo", "crammer_singer"])
@pytest.mark.slow
def test_cache_size_bounds_memory_over_all_threads(multi_class):
    # The whole Gram matrix would take 550 MB, and the data take 3.
    setup = "X, y = rng.standard_normal((12_000, 64), dtype=np.float32), rng.integers(4, size=12_000)"
    action = f"SVC(cache_size=60, n_jobs=4, max_iter=2500, multi_class={multi_class!r}).fit(X, y)"
    assert growth_in_megabytes(setup, action) < 60 + 40


@linux
@measured
@pytest.mark.slow
def test_float32_input_is_not_copied_to_float64():
    # The data take 100 MB. The core packs one copy of its own.
    setup = "X = rng.standard_normal((100_000, 262), dtype=np.float32); y = X[:, 0] > 0"
    assert growth_in_megabytes(setup, "SVC(cache_size=20, max_iter=50).fit(X, y)") < 180


@linux
@measured
@pytest.mark.slow
def test_memory_follows_the_stored_values_of_a_sparse_matrix():
    setup = "X = sparse.random_array((1000, 10**9), density=2e-8, rng=rng).tocsr(); y = np.arange(1000) % 3"
    action = "[SVC(kernel=kernel).fit(X, y).predict(X) for kernel in ('rbf', 'linear')]"
    assert growth_in_megabytes(setup, action) < 60


@measured
@pytest.mark.slow
def test_memory_is_flat_over_two_thousand_fits():
    X, y = clusters(30)
    models = [clone(model) for model in FAMILY if getattr(model, "multi_class", "") != "crammer_singer"]
    models = [*models * 3, SVC(multi_class="crammer_singer", fit_intercept=False)]

    def memory_after(fits):
        for k in range(fits):
            copy.copy(models[k % len(models)]).fit(X, y).predict(X)
        return psutil.Process().memory_info().rss

    # A leak shows in both halves, where the allocator may take a new arena in one.
    assert np.diff([memory_after(fits) for fits in (200, 1000, 1000)]).min() < 1 << 20


@pytest.mark.parametrize(
    ("model", "n", "d"),
    [
        (SVC(), 9000, 6),
        (SVC(cache_size=10), 7000, 60),
        (SVC(multi_class="ovr", loss="squared_hinge"), 6000, 6),
        (NuSVC(nu=0.05), 9000, 6),
        (SVR(epsilon=0.7), 6000, 3),
        (OneClassSVM(nu=0.03), 9000, 6),
    ],
    ids=str,
)
def test_the_number_of_threads_does_not_change_a_fit_that_shrinks(model, n, d, monkeypatch):
    shrunk, shrink = [], NativeState.shrink
    monkeypatch.setattr(NativeState, "shrink", lambda *arguments: shrunk.append(shrink(*arguments)))
    X, y = waves(n, d) if isinstance(model, SVR) else clusters(n, d, apart=2)
    one, three = (clone(model).set_params(n_jobs=threads).fit(X, y) for threads in (1, 3))
    assert shrunk
    for name in ("support_", "dual_coef_", "intercept_", "n_iter_"):
        assert_array_equal(getattr(one, name), getattr(three, name))


def fit_and_score(seed):
    X, y = clusters(700, 50, seed=seed)
    return SVC(n_jobs=2).fit(X, y).decision_function(X)


def test_concurrent_predictions_give_the_serial_results():
    X, y = clusters(900, 50)
    model, parts = SVC(n_jobs=2, probability=True).fit(X, y), [X[start::7] for start in range(40)]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(model.predict_proba, parts))
    for ours, part in zip(found, parts, strict=True):
        assert_array_equal(ours, model.predict_proba(part))


@pytest.mark.parametrize("backend", ["threading", "loky"])
@pytest.mark.slow
def test_fits_in_joblib_workers_give_the_serial_results(backend):
    problems = [clusters(700, 50, seed=seed) for seed in range(4)]
    models = joblib.Parallel(2, backend)(joblib.delayed(SVC().fit)(X, y) for X, y in problems)
    for model, (X, y) in zip(models, problems, strict=True):
        assert_array_equal(model.dual_coef_, SVC().fit(X, y).dual_coef_)


@linux
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_threads_are_alive_gives_the_serial_result():
    def child(sender):
        sender.send(fit_and_score(0))

    context = multiprocessing.get_context("fork")
    (receiver, sender), expected = context.Pipe(), fit_and_score(0)
    process = context.Process(target=child, args=(sender,), daemon=True)
    process.start()
    assert receiver.poll(60)
    assert_array_equal(receiver.recv(), expected)
    process.join()
