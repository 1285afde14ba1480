"""Native calls under signal handlers, deadlines and the interpreter's exit, and on any state of the heap."""

import math
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import blobs, clusters

from widemargin import SVC, LinearSVC, native
from widemargin.engines import make_engine
from widemargin.engines.design import Design
from widemargin.kernels import Gaussian

timers = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")


@contextmanager
def on_every_poll(action):
    """Runs ``action`` in a signal handler nearly every time that the main thread looks for signals."""

    def handler(*_):
        action()
        signal.setitimer(signal.ITIMER_REAL, 0.01)

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@timers
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("task", ["predict", "fit"])
@pytest.mark.slow
def test_a_signal_handler_may_fit_and_predict_during_a_call(task, n_jobs):
    X, y = blobs(6000, 60)
    y = np.random.default_rng(0).permutation(y)
    model, design = SVC(n_jobs=n_jobs).fit(X[:4000], y[:4000]), Design(X)

    def outer():
        if task == "predict":
            return model.decision_function(np.tile(X, (8, 1)))
        return SVC(n_jobs=n_jobs, cache_size=2).fit(X, y).dual_coef_

    def inner():
        design.rows.check()
        small = SVC(n_jobs=n_jobs, cache_size=0.1).fit(X[:700], y[:700])
        return np.r_[model.decision_function(X[::10]), small.intercept_]

    expected, found = (outer(), inner()), []
    with on_every_poll(lambda: len(found) < 6 and found.append(inner())):
        assert_array_equal(outer(), expected[0])
    assert found
    for each in found:
        assert_array_equal(each, expected[1])


def test_a_deadline_ends_a_long_call_and_spares_a_short_one():
    engine, points = make_engine(blobs(200_000, 20)[0], Gaussian()), np.arange(200_000)
    native.core().set_deadline(-1)
    try:
        assert engine.gram(points[:1]) == pytest.approx(1)
        with pytest.raises(TimeoutError):
            engine.product(points, np.ones((1, len(points))))
    finally:
        native.core().set_deadline(math.inf)


@pytest.mark.slow
def test_the_interpreter_exits_while_daemon_threads_read_fit_and_predict():
    script = """
        import os, threading, time, warnings
        import numpy as np
        from widemargin import SVC, LinearSVC, LogisticClassifier, Perceptron, native
        warnings.simplefilter("ignore")
        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((20_000, 50)), rng.integers(2, size=20_000)
        model = SVC().fit(X[:1000], y[:1000])
        tasks = [lambda: model.predict(X), lambda: model.predict(X[:1])] + [
            lambda learner=learner: learner().fit(X, y)
            for learner in (SVC, LinearSVC, LogisticClassifier, Perceptron)
        ]
        cells = [(np.arange(100_001), np.full(100_000, ord("1"), np.uint8))]
        tasks.append(lambda: native.portable().parse_cells(cells, [], np.empty((1, 100_000))))
        def repeat(task):
            while True:
                task()
        for task in tasks:
            threading.Thread(target=repeat, args=[task], daemon=True).start()
        time.sleep(0.5)

        # While the interpreter exits, `sleep` fails on Windows, and so does waiting for a lock in 3.15.
        class Slow:
            def __del__(self, now=time.monotonic, release_gil=os.stat):
                end = now() + 0.5
                while now() < end:
                    release_gil(".")  # every thread now asks for the GIL while the interpreter is exiting
        import sys
        sys.modules["slow"] = Slow()
    """
    result = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("d", [4, 5])
def test_equal_inputs_give_equal_digits_wherever_the_heap_puts_them(level, d):
    """A compiler may choose between a vector loop and a scalar one by how near two arrays lie."""
    (X, y), rng, held = clusters(40, d, 2), np.random.default_rng(0), []
    grams, weights = set(), set()
    for turn in range(1000):
        held += [np.empty(size) for size in rng.integers(1, 700, 5)]
        del held[20 : rng.integers(20, 30)]
        grams.add(make_engine(X, Gaussian(0.1)).gram(np.arange(40)).tobytes())
        if turn % 20 == 0:
            weights.add(LinearSVC().fit(X, y).coef_.tobytes())
    assert len(grams) == len(weights) == 1
