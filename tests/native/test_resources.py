import os
import subprocess
import sys
import textwrap

import psutil
import pytest
from samples import blobs
from threadpoolctl import threadpool_limits

from widemargin import SVC
from widemargin.native import resources
from widemargin.native.resources import MEGABYTE

CONTAINERS = {
    "version 2": ("0::/", ".", "memory.max", "anon", "shmem"),
    "version 2, throttled": ("0::/", ".", "memory.high", "anon", "shmem"),
    "version 2, limit above the job": ("0::/batch/job", "batch", "memory.max", "anon", "shmem"),
    "version 1": (
        "5:cpu:/a\n4:memory:/docker/a",
        "memory",
        "memory.limit_in_bytes",
        "total_rss",
        "total_shmem",
    ),
}


@pytest.fixture(params=CONTAINERS)
def limit_file(request, tmp_path, monkeypatch):
    """A mock container that has used 100 MB of its 500: 30 in its processes and 70 as shared memory."""
    membership, folder, name, own, shared = CONTAINERS[request.param]
    (tmp_path / "membership").write_text(membership + "\n")
    (tmp_path / folder).mkdir(exist_ok=True)
    use = f"file {300 * MEGABYTE}\n{own} {30 * MEGABYTE}\n{shared} {70 * MEGABYTE}\n"
    (tmp_path / folder / "memory.stat").write_text(use)
    (tmp_path / folder / "memory.max").write_text("max\n")
    (tmp_path / folder / name).write_text(f"{500 * MEGABYTE}\n")
    monkeypatch.setattr(resources, "_CGROUP", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    return tmp_path / folder / name


def test_the_cache_stays_inside_a_containers_limit(limit_file):
    assert resources.available_memory() == 400 * MEGABYTE
    assert resources.cache_bytes("auto") == 100 * MEGABYTE
    assert resources.cache_bytes(150) == 150 * MEGABYTE
    assert resources.cache_bytes(2000) < 400 * MEGABYTE


@pytest.mark.parametrize(("threads", "megabytes"), [("1", 12.5), ("4", 50), ("16", 100), (None, 12.5)])
def test_the_workers_of_a_pool_share_half_of_the_memory(limit_file, monkeypatch, threads, megabytes):
    monkeypatch.setattr("multiprocessing.parent_process", object)
    monkeypatch.setattr(resources, "_cores", lambda _: 16)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if threads:
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert resources.cache_bytes("auto") == megabytes * MEGABYTE


def test_a_container_without_a_limit_has_the_machines_memory(limit_file):
    limit_file.write_text("max\n")
    assert resources.available_memory() > 400 * MEGABYTE


@pytest.mark.parametrize("multi_class", ["ovo", "ovr", "crammer_singer"])
def test_too_many_classes_are_refused_with_the_size_that_they_need(limit_file, multi_class):
    with pytest.raises(
        MemoryError, match=r"10,000 classes on 30,000 rows needs [\d,]+ MB, and 400 MB are free"
    ):
        SVC(multi_class=multi_class).fit(blobs(30_000)[0], list(range(10_000)) * 3)


@pytest.mark.parametrize(
    ("n_jobs", "variable", "expected"),
    [
        (None, "", 8),
        (None, "2", 2),
        (None, "3,1", 3),
        (None, "99", 8),
        (None, "x", 8),
        (5, "2", 5),
        (-2, "2", 7),
    ],
)
def test_thread_counts(monkeypatch, n_jobs, variable, expected):
    monkeypatch.setattr(resources, "_cores", lambda process: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert resources.thread_count(n_jobs) == expected


@pytest.mark.parametrize("n_jobs", [None, -1, 5])
def test_threadpoolctl_caps_the_thread_count_until_it_is_left(monkeypatch, n_jobs):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(resources, "_cores", lambda process: 4)
    before = resources.thread_count(n_jobs)
    with threadpool_limits(2):
        with threadpool_limits(1):
            assert resources.thread_count(n_jobs) == 1
        assert resources.thread_count(n_jobs) == min(before, 2)
    with threadpool_limits(1, user_api="blas"):
        assert resources.thread_count(n_jobs) == before


@pytest.mark.parametrize("limit", [4, 6])
def test_a_limit_of_all_the_cores_or_more_holds_until_it_is_left(monkeypatch, limit):
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    with threadpool_limits(limit):
        with threadpool_limits(1):
            assert resources.thread_count(9) == 1
        assert resources.thread_count(9) == limit
    assert resources.thread_count(9) == 9


def output_of(script):
    """The words that a new interpreter prints."""
    start = "import warnings, numpy as np, psutil, widemargin; warnings.simplefilter('ignore')\n"
    return subprocess.check_output([sys.executable, "-c", start + textwrap.dedent(script)], text=True).split()


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs Linux and two cores")
@pytest.mark.slow
def test_no_estimator_starts_a_thread_under_threadpoolctls_limit():
    script = """
        import time
        from threadpoolctl import threadpool_limits
        rng = np.random.default_rng(0)
        X = rng.standard_normal((2000, 150))
        y = X[:, :3].argmax(axis=1)
        early = widemargin.SVC(n_jobs=2).fit(X, y)
        early.predict(X)
        names = "SVC NuSVC SVR NuSVR OneClassSVM LinearSVC LinearSVR LogisticClassifier Perceptron SGDSVC"
        models = [getattr(widemargin, name)() for name in [*names.split(), "LeastSquaresClassifier"]]
        models += [widemargin.SVCCV(Cs=[1], gammas=[0.01], cv=2), widemargin.SVC(n_jobs=2)]

        def elsewhere():
            return time.process_time() - time.thread_time()

        with threadpool_limits(1):
            time.sleep(0.5)
            before = elsewhere()
            for model in models:
                model.fit(X, y).predict(X)
            early.predict(X)
            print((elsewhere() - before) / time.thread_time())
    """
    assert float(*output_of(script)) < 0.002


@pytest.mark.slow
def test_the_limit_covers_a_first_use_and_does_not_stay_with_the_model():
    script = """
        import os
        from threadpoolctl import threadpool_limits
        os.cpu_count, X = lambda: 4, np.arange(20.0)[:, None]
        with threadpool_limits(1):
            from widemargin.engines.cpu import engine, tiles
            count = engine.thread_count
            engine.thread_count = tiles.thread_count = lambda n: print(count(n)) or count(n)
            model = widemargin.SVC(n_jobs=3).fit(X, X[:, 0] > 3)
            model.predict(X)
        model.predict(X)
    """
    *limited, after = output_of(script)
    assert (set(limited), after) == ({"1"}, "3")


measured = pytest.mark.skipif(
    sys.platform != "linux" or "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="uses Linux's memory counts, which the sanitiser swells",
)


@measured
@pytest.mark.parametrize(("limit", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
@pytest.mark.slow
def test_a_fit_stays_under_ulimit_and_what_cannot_is_a_clear_error(limit, use):
    script = f"""
        import resource
        from widemargin.engines import make_engine
        from widemargin.kernels import Gaussian
        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((9000, 60)), rng.integers(2, size=9000)
        widemargin.SVC().fit(X[:50], y[:50]).predict(X[:50])
        most = psutil.Process().memory_info().{use} + (150 << 20)
        resource.setrlimit(resource.{limit}, (most, most))
        if resource.getrlimit(resource.{limit})[0] != most:
            print("ignored")
            raise SystemExit
        for options in {{}}, {{"cache_size": 4000, "n_jobs": 16}}:
            print(widemargin.SVC(**options).fit(X, y).certificate_.converged.all())
        copies = np.zeros(1_000_000, np.int64)
        engine = make_engine(X, Gaussian())
        try:
            engine._tiles.expansion(copies, (np.zeros(1, np.int64), copies[:0], X[0, :0]), 1, keep=True)
        except MemoryError as error:
            print(error)
    """
    if (output := " ".join(output_of(script))) == "ignored":
        pytest.skip("this system ignores limits on memory, as qemu-user does")
    assert output.startswith("True True Out of memory. Use a smaller cache_size")


@measured
@pytest.mark.slow
def test_cache_size_holds_on_wide_data_from_the_start_to_the_certificate():
    # The data take 46 MB, as would the packed rows of all of them.
    script = """
        from pathlib import Path
        from widemargin.engines.cpu.engine import NativeEngine

        def megabytes(name):
            return int(Path("/proc/self/status").read_text().split(name)[1].split()[0]) / 1024

        def solver_is_done(engine):
            print(megabytes("VmHWM:") - before)

        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((3000, 4000), dtype=np.float32), rng.integers(2, size=3000)
        widemargin.{model}.fit(X[:700, :50], y[:700])
        NativeEngine.forget, before = solver_is_done, megabytes("VmHWM:")
        widemargin.{model}.set_params(cache_size=10, n_jobs=2).fit(X, y)
    """
    for model in "OneClassSVM()", "NuSVC(kernel='linear', max_iter=300)", "SVR(max_iter=1000, tol=1e-7)":
        assert float(*output_of(script.format(model=model))) < 10 + 8


@pytest.mark.skipif(os.name != "nt", reason="other systems promise more memory than they have")
def test_windows_gives_no_more_than_it_can_commit(monkeypatch):
    memory = psutil.virtual_memory()._replace(available=1 << 50)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert 64 * MEGABYTE < resources.available_memory() < memory.available
