"""Rows, labels and weights from Dask stay in step, and a fit may itself be a task."""

import numpy as np
import pytest

from widemargin import SVC, SVR, SVRCV, LinearSVR

pd = pytest.importorskip("pandas")
dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

pytestmark = pytest.mark.filterwarnings("ignore:.*edge")
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=600), "b": RNG.normal(size=600), "shop": np.arange(600) % 20})
# A quarter of the rows have a wrong target and no weight.
FRAME["weight"] = 1.0 * (RNG.random(600) < 0.75)
FRAME["y"] = np.where(FRAME.weight, FRAME.a - FRAME.b, 9)
FEATURES = ["a", "b"]


@pytest.fixture(params=["set_index", "shuffle"])
def shuffled(request):
    return getattr(dd.from_pandas(FRAME, npartitions=8), request.param)("shop")


@pytest.fixture
def client():
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(n_workers=1, threads_per_worker=1, silence_logs=50, **local) as client:
        yield client


def assert_learns(model, rows):
    model.fit(rows[FEATURES], rows.y, rows.weight)
    assert model.score(FRAME[FEATURES], FRAME.y, FRAME.weight) > 0.98
    assert model.score(rows[FEATURES], rows.y, rows.weight) > 0.98


@pytest.mark.parametrize(
    "model", [SVR(C=10), LinearSVR(), SVRCV(Cs=[10], gammas=[0.1], epsilons=[0.1], cv=2)]
)
def test_targets_and_weights_follow_their_rows_through_a_shuffle(shuffled, model):
    assert_learns(model, shuffled)


@pytest.mark.slow
def test_they_do_so_on_a_cluster(client, shuffled):
    assert_learns(SVR(C=10, distributed=True), shuffled)


def test_a_classifier_scores_frames():
    rows, model = dd.from_pandas(FRAME, npartitions=3), SVC().fit(FRAME[FEATURES], FRAME.a > FRAME.y)
    expected = model.score(FRAME[FEATURES], FRAME.a > FRAME.y)
    assert (
        model.score(rows[FEATURES], rows.a > rows.y)
        == model.score(rows[FEATURES], FRAME.a > FRAME.y)
        == expected
    )


@pytest.mark.parametrize(
    "taken", [lambda y: y.to_dask_array(), lambda y: y.compute()], ids=["array", "computed"]
)
def test_targets_from_another_run_of_the_shuffle_are_refused(shuffled, taken):
    with pytest.raises(ValueError, match="separate runs of a Dask shuffle"):
        SVR().fit(shuffled[FEATURES].to_dask_array(), taken(shuffled.y))
    rows = shuffled[shuffled.weight > 0].persist()
    model = SVR(C=10).fit(rows[FEATURES].to_dask_array(), taken(rows.y))
    assert model.score(FRAME[FEATURES].to_numpy(), FRAME.y, FRAME.weight) > 0.98


def test_fits_inside_a_task_do_not_wait_for_its_thread(client):
    X, y = FRAME[FEATURES].to_numpy(), FRAME.y.to_numpy()
    task = client.submit(lambda: [SVR(distributed=True, C=C, tol=1e-6).fit(X, y).predict(X) for C in (1, 2)])
    assert task.result(timeout=60)[1] == pytest.approx(SVR(C=2, tol=1e-6).fit(X, y).predict(X), abs=1e-3)
