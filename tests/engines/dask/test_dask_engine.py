"""The Dask engine, on real worker processes."""

import asyncio
import os
import signal
import time

import numpy as np
import pytest
from engine_cases import CASES, assert_same_model, blobs, curve, words
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import widemargin
from widemargin import SVC, SVR, NotSeparableError, OneClassSVM
from widemargin.engines.dask.cluster import ShardedPoints, _Lost

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def _two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def cluster():
    with _two_workers() as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def own_client():
    """On a cluster that the test may damage."""
    with _two_workers() as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def requests(monkeypatch):
    """Each request to the shards, as (points, method). The functions in ``hooks`` see it first."""

    class Log(list):
        hooks = ()

    log = Log()

    def spy(ask):
        def spying(points, method, *arguments):
            log.append((points, method))
            for hook in log.hooks:
                hook(points, method)
            return ask(points, method, *arguments)

        return spying

    for name in ("ask", "ask_each"):
        monkeypatch.setattr(ShardedPoints, name, spy(getattr(ShardedPoints, name)))
    return log


def _shards_left(client):
    for _ in range(200):
        if not (held := sum(client.run(lambda dask_worker: len(dask_worker.state.actors)).values())):
            break
        time.sleep(0.05)
    return held


@pytest.mark.parametrize("case", CASES)
def test_the_model_is_the_local_one(client, case):
    model, make = CASES[case]
    X, y = make()
    assert_same_model(clone(model).set_params(distributed=True).fit(X, y), X, y)


def test_shrinking_and_long_moves_reach_the_same_optimum(client, requests, monkeypatch):
    monkeypatch.setattr("widemargin.engines.dask.engine._ROWS_PER_MESSAGE", 300)
    X, y = blobs(20_000, 3, apart=3.5)
    model = SVC(distributed=True).fit(X, y)
    assert {"shrink", "unshrink"} <= {method for _, method in requests}
    assert_same_model(model, X, y)


@pytest.mark.slow
def test_a_dask_array_is_computed_on_the_workers_alone(client, requests):
    X, y = blobs(3000, 200, apart=8)
    weights, here = 1.0 + np.arange(3000) % 3, os.getpid()

    def only_on_workers(block):
        assert os.getpid() != here
        return block

    lazy = da.from_array(X.astype(np.float32), chunks=((700, 0, 1900, 400), 120)).map_blocks(
        only_on_workers, dtype="f4"
    )
    model = SVC(distributed=True).fit(lazy, da.from_array(y), sample_weight=da.from_array(weights))
    assert model.kernel_.gamma == pytest.approx(
        SVC().fit(X, y, sample_weight=weights).kernel_.gamma, rel=1e-5
    )
    assert_same_model(model, X.astype(np.float32), y, sample_weight=weights)


@pytest.mark.slow
def test_fingerprints_in_a_dask_array_are_not_widened_to_float64(client):
    import dask.array as da

    bits = np.random.default_rng(0).random((300, 64)) < 0.2
    y = bits[:, :8].sum(axis=1) > 1
    model = SVC(kernel="tanimoto", distributed=True).fit(da.from_array(bits, chunks=(100, -1)), y)
    assert model._current("support_vectors_").dtype == np.float32
    expected = SVC(kernel="tanimoto").fit(bits, y).decision_function(bits)
    np.testing.assert_allclose(model.decision_function(bits), expected, atol=5e-3)


def test_traffic_follows_the_support_vectors_and_not_the_rows(client, requests):
    def traffic(n):
        SVC(gamma=1e-3, C=10, distributed=True).fit(*blobs(n, 300, apart=12))
        return requests[-1][0].traffic

    assert traffic(10_000) < min(3 * traffic(1000), 10_000 * 300 * 8 / 3)


@pytest.mark.slow
def test_sparse_blocks_unknown_heights_and_data_frames(client):
    X, y = words(300)
    assert_same_model(
        SVC(distributed=True).fit(da.from_array(sparse.csr_matrix(X), (70, -1), asarray=False), y), X, y
    )
    X, y = blobs(300)
    lazy, kept = da.from_array(X, (70, -1)), X[:, 2] > -1
    model = SVC(distributed=True).fit(lazy[lazy[:, 2] > -1], y[kept])
    assert_same_model(model, X[kept], y[kept])
    assert (model.predict(lazy[lazy[:, 2] > -1]).compute() == model.predict(X[kept])).all()

    frames, pandas = (
        pytest.importorskip("dask.dataframe", exc_type=ImportError),
        pytest.importorskip("pandas"),
    )
    table = pandas.DataFrame(X, columns=list("abcdef"))
    model.fit(frames.from_pandas(table, npartitions=3), y)
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert (model.predict(frames.from_pandas(table, npartitions=2)).compute() == model.predict(table)).all()


def test_prediction_is_lazy_and_goes_block_by_block():
    X, y = blobs(90, classes=3)
    labels, seen = np.array(["a", "bb", "c"])[y], []
    lazy = da.from_array(X, ((40, 0, 50), 4)).map_blocks(lambda block: seen.append(1) or block, meta=X[:0])
    models = {
        SVC(probability=True).fit(
            X, labels
        ): "predict predict_proba predict_log_proba decision_function distance",
        SVC(kernel=lambda U, V: U @ V.T).fit(X, y > 0): "predict decision_function",
        SVR().fit(X, y): "predict",
        OneClassSVM().fit(X): "predict decision_function score_samples",
    }
    for model, methods in models.items():
        for method in (getattr(model, name) for name in methods.split()):
            seen.clear()
            result, expected = method(lazy), method(X)
            assert not seen
            assert (result.shape, result.dtype, result.chunks[0]) == (
                expected.shape,
                expected.dtype,
                (40, 0, 50),
            )
            found = result.compute(scheduler="threads")
            assert np.allclose(found, expected) if found.dtype.kind == "f" else (found == expected).all()
    model = next(iter(models))
    np.testing.assert_allclose(model.slack(lazy, labels), model.slack(X, labels), atol=1e-12)
    assert model.score(lazy, labels) == model.score(X, labels)
    with pytest.raises(ValueError, match="has 3 features"):
        model.predict(lazy[:, :3])


def test_a_model_predicts_on_the_cluster_and_without_it(cluster, tmp_path):
    X, t = curve(200)
    with distributed.Client(cluster, direct_to_workers=True):
        model = SVR(distributed=True).fit(X, t)
        expected = model.predict(da.from_array(X, (64, -1))).compute()
    widemargin.save(model, tmp_path / "model")
    np.testing.assert_allclose(widemargin.load(tmp_path / "model").predict(X), expected, atol=1e-12)
    with pytest.raises(RuntimeError, match="current Dask client, and there is none"):
        model.fit(X, t)


def test_a_fetch_may_outlast_the_wait_between_checks_on_the_workers(client, monkeypatch):
    async def slowly(*arguments):
        await asyncio.sleep(0.2)
        return await fetch(*arguments)

    fetch = client._gather_remote
    monkeypatch.setattr(client, "_gather_remote", slowly)
    monkeypatch.setattr("widemargin.engines.dask.cluster._SECONDS_BETWEEN_WORKER_CHECKS", 0.1)
    X, y = blobs(100)
    assert_same_model(SVC(distributed=True).fit(X, y), X, y)


def test_bad_input_is_refused_and_the_workers_are_left_clean(client):
    X, y = blobs(100)
    with pytest.raises(ValueError, match=r"distributed=True.*precomputed"):
        SVC(kernel="precomputed", distributed=True).fit(X @ X.T, y)
    with pytest.raises(ValueError, match="NaN"):
        SVC(distributed=True).fit(da.from_array(np.where(X[77, 2] == X, np.nan, X), (30, -1)), y)
    with pytest.raises(ValueError, match="2D"):
        SVC(distributed=True).fit(da.from_array(X[:, 0]), y)
    with pytest.raises(ValueError, match="overflow"):
        SVC(kernel="poly", gamma=1, distributed=True).fit(X * 1e100, y)
    with pytest.raises(NotSeparableError):
        SVC(kernel="linear", C=np.inf, distributed=True).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SVC(max_iter=5, distributed=True).fit(X, y)
    assert client.direct_to_workers is None
    assert _shards_left(client) == 0


@pytest.mark.parametrize(("moment", "lazy"), [(("move", 4), True), (("add_remote_rows", 1), False)])
@pytest.mark.slow
def test_a_killed_worker_does_not_lose_the_fit(own_client, requests, moment, lazy):
    client, (X, y) = own_client, blobs(20_000, 3, apart=3.5)
    victim = min(client.run(os.getpid).values())

    def kill(points, method):
        if (method, sum(method == earlier for _, earlier in requests)) == moment and points.deals == 1:
            os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))

    requests.hooks = [kill]
    model = SVC(distributed=True).fit(client.persist(da.from_array(X, (3000, -1)) + 0) if lazy else X, y)
    assert requests[-1][0].deals > 1
    assert (np.diff(model.history_[:, 2]) > -1e-3).all()  # it went on from where it was
    assert _shards_left(client) == 0
    assert_same_model(model, X, y)


def test_rows_that_come_back_in_another_order_end_the_fit(client, requests):
    X, y = blobs(600, 3)
    lazy = da.from_array(X, (200, -1)).map_blocks(lambda block: np.random.default_rng().permutation(block))

    def lose_the_shards(points, method):
        if method == "start" and points.deals == 1:
            raise _Lost

    requests.hooks = [lose_the_shards]
    with pytest.raises(RuntimeError, match="other rows of X"):
        SVC(distributed=True).fit(lazy, y)


def test_free_vectors_that_overfill_the_working_set_take_few_rounds(client):
    X = np.random.default_rng(2).standard_normal((1200, 60))
    y = X[:, 0] * X[:, 1] > 0
    model = SVC(C=100, cache_size=1, distributed=True).fit(X, y)
    assert len(model.support_) > 800
    assert len(model.history_) < 150
    assert_same_model(model, X, y)


@pytest.mark.parametrize("regression", [False, True])
def test_a_low_rank_fit_sends_sums_and_certifies_the_model_that_it_returns(
    client, requests, regression, monkeypatch
):
    # Each worker samples its own rows for the Hessian. Exact ones give both fits the same steps and basis.
    monkeypatch.setattr("widemargin.solvers.primal.low_rank.hessian._LEAST_SAMPLED_SHARE", 1.0)
    X = np.random.default_rng(0).normal(size=(30_000, 60)) * 0.8 ** np.arange(60)
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    model = widemargin.LowRankSVR(n_components=40) if regression else widemargin.LowRankSVC(n_components=40)
    y = y if regression else y > 0
    local = clone(model.set_params(random_state=0)).fit(X, y).certificate_
    spread = model.set_params(distributed=True).fit(da.from_array(X, chunks=(7000, 60)), y).certificate_
    assert spread.primal == pytest.approx(local.primal, rel=2e-3)
    beta = model.dual_coef_[0]
    loss = np.maximum(abs(model.predict(X) - y) - model.epsilon, 0) if regression else model.slack(X, y)
    objective = beta @ model.kernel_(model.support_vectors_) @ beta / 2 + loss.sum()
    assert spread.primal[0] == pytest.approx(objective, rel=1e-4)
    assert spread.converged.all()
    assert requests[-1][0].traffic < X.nbytes / 3


def test_a_low_rank_logistic_fit_on_a_cluster_is_the_local_one(client):
    X = np.random.default_rng(0).normal(size=(4000, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] > X[:, 2]
    local = widemargin.LowRankLogistic(n_components=40).fit(X, y)
    spread = clone(local).set_params(distributed=True).fit(da.from_array(X, chunks=(1000, 3)), y)
    assert spread.certificate_.converged.all()
    assert spread.certificate_.primal == pytest.approx(local.certificate_.primal, rel=0.02)


@pytest.mark.parametrize("kind", ["class", "category", "timestamp"])
def test_a_low_rank_basis_sees_every_workers_rows(client, kind):
    random, rare = np.random.default_rng(0), np.arange(12) * 997
    X, y = random.uniform(-1, 1, (12_000, 14)), random.random(12_000) < 0.5
    if kind == "class":
        X[:, 4:], y[:] = 0, False
        X[rare], y[rare] = 3 * np.sign(X[rare]), True
    elif kind == "category":
        X[:, 2:], y[rare] = 0, np.arange(12) % 2
        X[rare, np.arange(2, 14)] = 3
    else:
        y, X[:, 0] = X[:, 1] > 0, 1e9 + 1e4 * X[:, 0]
        X[rare, 1] = np.sign(X[rare, 1])
    kernel = "rbf" if kind == "class" else "linear"
    model = widemargin.LowRankSVC(kernel=kernel, n_components=150, C=5, distributed=True)
    model.fit(da.from_array(X, chunks=(5000, 14)), y)
    assert (model.predict(X[rare]) == y[rare]).all()


@pytest.mark.slow
def test_a_low_rank_fit_outlives_a_worker(own_client, requests):
    def kill_one(points, method):
        if [name for _, name in requests].count("call") == 10 and method == "call":
            os.kill(
                next(iter(own_client.run(os.getpid).values())), getattr(signal, "SIGKILL", signal.SIGTERM)
            )

    X, y = blobs()
    requests.hooks = [kill_one]
    model = widemargin.LowRankSVC(n_components=20, distributed=True).fit(X, y)
    assert requests[-1][0].deals > 1
    beta, proof = model.dual_coef_[0], model.certificate_
    objective = beta @ model.kernel_(model.support_vectors_) @ beta / 2 + model.slack(X, y).sum()
    assert proof.converged.all()
    assert proof.primal[0] == pytest.approx(objective, rel=1e-4)
    # The steps after the loss depend on when it is noticed, and they choose the rest of the basis.
    local = clone(model).set_params(distributed=False).fit(X, y)
    assert proof.primal == pytest.approx(local.certificate_.primal, rel=0.03)
