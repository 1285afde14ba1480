"""A warm fit on changed rows ends where a cold one does, with a true certificate, for less work."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, QuantileSVR, native
from widemargin.engines.cpu.engine import NativeState
from widemargin.fitting import warm_start
from widemargin.kernels import Gaussian
from widemargin.solvers.formulations import resuming

RESUMABLE = [
    SVC(),
    SVC(gamma=0.3, loss="squared_hinge"),
    SVC(multi_class="ovr", fit_intercept=False),
    SVC(kernel="poly", gamma=0.2, coef0=1, class_weight="balanced"),
    SVR(),
    QuantileSVR(quantile=0.8, gamma=0.3),
]
OTHERS = [SVC(kernel="linear"), SVC(multi_class="crammer_singer"), NuSVC(), NuSVR(), OneClassSVM()]


@pytest.fixture(autouse=True)
def small_fits_keep_scores(monkeypatch, tiny_fits_start_warm):
    monkeypatch.setattr(warm_start, "_LEAST_WORK_PER_KEPT_SCORE", 0)


@pytest.fixture
def moves(monkeypatch):
    """How many variables each update of the gradient has moved. Each costs a kernel row."""
    counts, move = [], NativeState.move

    def counted(state, sets, beta):
        counts.append(np.count_nonzero(state.beta[sets.variables] != beta))
        return move(state, sets, beta)

    monkeypatch.setattr(NativeState, "move", counted)
    return counts


def data_for(model, n, k=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 4)) * (random.random((n, 4)) < 0.8)
    y = np.sin(X[:, 0]) + X[:, 1] + 0.5 * random.normal(size=n)
    return X, (y.argsort().argsort() * k // n if is_classifier(model) else y)


def warm(model, **changes):
    return clone(model).set_params(warm_start=True, **changes)


def scores(model, X):
    if hasattr(model, "decision_function_shape") and getattr(model, "multi_class", "ovo") == "ovo":
        model = copy.copy(model).set_params(decision_function_shape="ovo")
    return getattr(model, "decision_function", model.predict)(X)


def assert_as_cold(model, X, y, weights=None):
    cold = clone(model).set_params(warm_start=False).fit(X, y, weights)
    assert model.certificate_.converged.all()
    assert model.kernel_ == cold.kernel_
    assert_allclose(model.certificate_.primal, cold.certificate_.primal, rtol=10 * model.tol)
    assert_allclose(scores(model, X), scores(cold, X), atol=100 * model.tol)


def assert_certificate_is_true(model, X, y):
    """For two classes, from the model's attributes and scikit-learn's kernel."""
    beta, signs = model.dual_coef_[0], 2 * y - 1
    sums = rbf_kernel(X, model.support_vectors_, gamma=model.kernel_.gamma) @ beta
    margins, norm, alpha = signs * (sums + model.intercept_), beta @ sums[model.support_], np.zeros(len(y))
    alpha[model.support_] = beta * signs[model.support_]
    assert_allclose(model.certificate_.primal, norm / 2 + model.C * (1 - margins).clip(0).sum(), rtol=2e-5)
    assert_allclose(model.certificate_.dual, alpha.sum() - norm / 2, rtol=2e-5)
    assert alpha.min() >= 0
    assert alpha.max() <= model.C
    assert abs(beta.sum()) < 1e-9
    assert margins[alpha < model.C].min() > 1 - model.tol
    assert margins[alpha > 0].max() < 1 + model.tol


@pytest.mark.parametrize(("model", "k"), [*((each, 4) for each in RESUMABLE + OTHERS), (SVC(), 2)], ids=str)
def test_every_change_in_a_series_ends_at_the_cold_optimum(model, k):
    (X, y), random = data_for(model, 300, k, seed=k), np.random.default_rng(k)
    rows, weights = np.arange(270), np.ones(300)
    model = warm(model, tol=1e-6).fit(X[rows], y[rows])
    for change in ["remove", "add", "relabel", "copy", "shuffle", "weigh", "sparse", "C", "pickle", "remove"]:
        support = rows[model.support_[:: len(model.support_) // 3]]
        if change == "remove":
            rows = rows[~np.isin(rows, support)]
        elif change in ("add", "copy"):
            rows = np.r_[np.arange(270, 280) if change == "add" else support, rows]
        elif change == "relabel":
            y[support] = (y[support] + 1) % k
        elif change == "shuffle":
            rows = random.permutation(rows)
        elif change == "weigh":
            weights[support[:3]] = 0, 0.3, 2
        elif change == "sparse":
            X = sparse.csr_array(X)
        elif change == "C" and hasattr(model, "C"):
            model.set_params(C=0.6)
        elif change == "pickle":
            model = pickle.loads(pickle.dumps(model))
        assert_as_cold(model.fit(X[rows], y[rows], weights[rows]), X[rows], y[rows], weights[rows])


@pytest.mark.parametrize(("gamma", "copies"), [("scale", 0), ("scale", 1200), (0.25, 1200)])
@pytest.mark.slow
def test_the_certificate_stays_true_over_many_updates(gamma, copies):
    X, y = data_for(SVC(), 4400, 2)
    y[::7] ^= 1
    X[:copies], y[:copies] = X[2000 : 2000 + copies], y[2000 : 2000 + copies]
    X[4300::20] *= 4  # these move gamma by far more than tol
    model = SVC(gamma=gamma, warm_start=True).fit(X[:4300], y[:4300])
    for first in [1, 2, 3, 40]:
        X_now, y_now = X[first : 4300 + first], y[first : 4300 + first]
        assert_certificate_is_true(model.fit(X_now, y_now), X_now, y_now)


@pytest.mark.parametrize("model", [SVC(), SVC(gamma=0.25, fit_intercept=False), SVR(epsilon=0.5)], ids=str)
def test_a_long_problem_is_first_solved_near_its_margin(model, monkeypatch):
    (X, y), sizes, minimise = data_for(model, 8400, 2), [], resuming.minimise
    model = warm(model).fit(X[:-20], y[:-20])
    monkeypatch.setattr(
        resuming, "minimise", lambda qps, *rest: sizes.append(len(qps.linear)) or minimise(qps, *rest)
    )
    kept = np.arange(8400) != model.support_[0]
    assert_as_cold(model.fit(X[kept], y[kept]), X[kept], y[kept])
    assert sizes[0] < sizes[1] / 4
    if model.gamma == "scale" and is_classifier(model):
        assert_certificate_is_true(model, X[kept], y[kept])
    with pytest.warns(ConvergenceWarning):
        assert model.set_params(max_iter=5).fit(X, y).n_iter_ == 5


def test_no_support_vector_keeps_the_score_of_another_gamma():
    X, y = data_for(SVC(), 4000, 2)
    y[::4] ^= 1
    model = SVC(gamma=0.25, warm_start=True).fit(X, y).set_params(gamma=0.25001).fit(X, y)
    errors = vars(model)["dual_coef_"].memory[1].scores.errors[0]
    assert errors.any()
    assert not errors[model.support_].any()


def test_equal_keys_pair_up_in_order():
    wanted, keys = np.random.default_rng(0).integers(-400, 400, (2, 1500)) << 20
    left, expected = list(enumerate(keys)), []
    for key in wanted:
        place = next((at for at, (_, other) in enumerate(left) if other == key), None)
        expected.append(-1 if place is None else left.pop(place)[0])
    assert native.core().paired_keys(wanted, keys).tolist() == expected


@pytest.mark.parametrize("model", RESUMABLE, ids=str)
def test_rows_are_known_in_any_order_and_form(model, moves):
    X, y = data_for(model, 600)
    X[:50] = X[50:100] = X[:50].astype(np.float32)
    X = X.astype(np.float32)
    model, order = warm(model).fit(X, y), np.random.default_rng(0).permutation(600)
    moves.clear()
    model.fit(sparse.csr_array(X[order], dtype=np.float64), y[order])
    assert np.sum(model.n_iter_) == 0
    assert sum(moves) <= 3


@pytest.mark.parametrize("case", ["probability", "a class without weight", "two targets", "wild", "max_time"])
def test_updates_work_with_the_steps_around_the_solver(case):
    model = (
        SVR() if case in ("two targets", "wild") else SVC(probability=case == "probability", random_state=0)
    )
    (X, y), weights = data_for(model, 300, 4), np.ones(300)
    if case == "two targets":
        y = np.c_[y, X[:, 2]]
    elif case == "wild":
        y[50::50] = 1e9
    elif case == "a class without weight":
        weights[y == 1] = 0
    model = warm(model, tol=1e-6, max_time=1000 if case == "max_time" else None)
    for rows in slice(290), slice(3, 300), slice(300):
        assert_as_cold(model.fit(X[rows], y[rows], weights[rows]), X[rows], y[rows], weights[rows])


def test_a_stored_model_knows_its_support_vectors(tmp_path):
    X, y = data_for(SVC(), 600)
    widemargin.save(SVC(warm_start=True).fit(X, y), tmp_path / "model.wm")
    assert widemargin.load(tmp_path / "model.wm").fit(X[::-1], y[::-1]).n_iter_.sum() == 0


def test_only_the_pairs_of_a_changed_class_are_solved():
    X, y = data_for(SVC(), 1200, 4)
    model = SVC(gamma=0.3, warm_start=True).fit(X, y)
    kept = np.arange(1200) != model.support_[np.abs(model.dual_coef_[0, : model.n_support_[0]]).argmax()]
    steps = model.fit(X[kept], y[kept]).n_iter_
    assert steps[0] > 0
    assert not steps[3:].any()


@pytest.mark.parametrize("change", ["removed", "relabelled", "weight", "copy", "C", "tol", "intercept"])
def test_pairs_that_are_skipped_keep_true_certificates_and_scores(change, monkeypatch):
    (X, y), weights = data_for(SVC(), 600, 5), np.ones(600)
    model = SVC(gamma=0.3, tol=1e-2 if change == "tol" else 1e-6, warm_start=True).fit(X, y)
    row, solved, minimise = model.support_[0], [], resuming.minimise
    monkeypatch.setattr(resuming, "minimise", lambda *a: solved.append(len(a[0].segments)) or minimise(*a))
    rows = np.r_[0:600, row] if change == "copy" else np.arange(600)
    if change == "relabelled":
        y[row] = 1
    elif change == "weight":
        weights[row] = 0.5
    elif change != "copy":
        rows = np.delete(rows, row)
    if change == "intercept":
        model.intercept_[:] += 1
    model.set_params(C=1.5 if change == "C" else 1, tol=1e-6)
    for _ in range(2):  # the second fit starts from the scores that the first passed on
        rows = np.random.default_rng(0).permutation(rows)
        given = X[rows], y[rows], weights[rows]
        cold = clone(model.fit(*given)).fit(*given)
        assert_allclose(scores(model, X), scores(cold, X), atol=1e-4)
        assert_allclose(model.certificate_.primal, cold.certificate_.primal, rtol=1e-5)
        assert_allclose(model.history_[-1, 2], cold.history_[-1, 2], rtol=1e-5)
        rows = np.delete(rows, model.support_[-1])
    if change != "intercept":
        assert solved[0] == {"relabelled": 7, "C": 10, "tol": 10}.get(change, 4)


def test_a_skipped_pair_does_not_give_a_light_row_the_coefficient_of_its_copy():
    X, y = data_for(SVC(), 300, 4)
    X, y, weights = np.r_[X, X], np.r_[y, y], np.repeat([0.4, 1], 300)
    model = SVC(gamma=0.3, warm_start=True).fit(X, y, weights).fit(X[1:], y[1:], weights[1:])
    assert (np.abs(model.dual_coef_) <= weights[1:][model.support_]).all()


def test_an_update_of_some_pairs_can_run_out_of_time():
    X, y = data_for(SVC(), 900, 6)
    model = SVC(gamma=0.3, warm_start=True).fit(X, y)
    before, kept = model.score(X, y), np.arange(900) != model.support_[0]
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_time=1e-9).fit(X[kept], y[kept])
    assert model.score(X, y) > before - 0.1


def test_an_update_computes_few_kernel_rows(moves):
    X, y = data_for(SVC(), 6000, 2)
    model = SVC(warm_start=True).fit(X, y)
    kept = np.arange(6000) != model.support_[0]
    moves.clear()
    model.fit(X[kept], y[kept])
    assert sum(moves) < len(model.support_) / 4


@pytest.mark.parametrize("model", [SVC(), SVR()], ids=str)
def test_a_removed_row_leaves_no_trace_and_nothing_more_is_stored(model, tmp_path):
    X, y = data_for(model, 400)
    model = warm(model).fit(X, y)
    secret, kept = X[row := model.support_[X[model.support_].all(axis=1)][0]], np.arange(400) != row
    assert secret.tobytes() in pickle.dumps(model)
    model.fit(X[kept], y[kept])
    assert not any(value.tobytes() in pickle.dumps(model) for value in secret)
    assert_as_cold(model, X[kept], y[kept])
    cold = clone(model).set_params(warm_start=False).fit(X[kept], y[kept])
    assert vars(model).keys() == vars(cold).keys()
    for name, each in ("warm", model), ("cold", cold):
        widemargin.save(each, tmp_path / name)
    assert (tmp_path / "warm").stat().st_size < 1.05 * (tmp_path / "cold").stat().st_size
    assert len(pickle.dumps(model)) < 1.05 * len(pickle.dumps(cold))


@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_", "the rows"])
def test_an_edit_does_not_mislead_the_next_fit(name):
    X, y = data_for(SVC(), 400, 2)
    model = SVC(gamma=0.3, warm_start=True).fit(X, y)
    getattr(model, name, X)[:20] *= 0.5
    assert_certificate_is_true(model.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("rows", "changes"),
    [(slice(900), {}), (slice(300, 700), {}), (slice(400), {"gamma": 1}), (slice(400), {"C": 30})],
)
def test_a_far_start_gives_way_to_a_cold_fit(rows, changes):
    X, y = data_for(SVC(), 900)
    model = SVC(gamma=0.3, warm_start=True).fit(X[:400], y[:400]).set_params(**changes).fit(X[rows], y[rows])
    assert np.array_equal(model.dual_coef_, clone(model).fit(X[rows], y[rows]).dual_coef_)


@pytest.mark.parametrize(("gamma", "C", "cold"), [("scale", 0.1, True), (0.01, 0.1, False), (0.01, 9, True)])
def test_a_small_noisy_fit_is_cold_if_an_update_would_need_most_rows(gamma, C, cold):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(700, 100)), random.integers(2, size=700)
    model = SVC(gamma=gamma, C=C, warm_start=True).fit(X[1:], y[1:]).fit(X, y)
    assert np.array_equal(model.dual_coef_, clone(model).fit(X, y).dual_coef_) == cold


@pytest.mark.parametrize(("n", "cold"), [(200, True), (2000, False)])
def test_a_tiny_update_is_a_cold_fit(n, cold, monkeypatch):
    monkeypatch.undo()
    X, y = data_for(SVC(), n, 2)
    model = SVC(gamma=0.3, warm_start=True).fit(X[1:], y[1:]).fit(X, y)
    assert np.array_equal(model.n_iter_, clone(model).fit(X, y).n_iter_) == cold


def test_scores_are_dropped_once_their_rounding_is_too_large(moves):
    X, y = data_for(SVC(), 3000, 2)
    model = SVC(gamma=0.3, warm_start=True).fit(X, y)
    scores = vars(model)["dual_coef_"].memory[1].scores
    scores.variances[:] *= 2 * resuming._MOST_VARIANCE_RATIO
    scores.sums[:] += 0.1
    assert_certificate_is_true(model.fit(X, y), X, y)


@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("ratio", [0.9, 1.0001, 1.05])
def test_no_score_drifts_further_than_the_bound(width, ratio):
    X, old = np.random.default_rng(0).normal(size=(300, width)), Gaussian(1 / width)
    K, new = rbf_kernel(X, gamma=old.gamma), replace(old, gamma=ratio * old.gamma)
    change = rbf_kernel(X, gamma=new.gamma) - K
    # Of the functions with ‖w‖ = 1, the worst for a row changes its score by this much.
    worst = np.sqrt((change * np.linalg.solve(K + 1e-9 * np.eye(300), change)).sum(axis=0)).max()
    assert warm_start._drift(old, new, width) / 10 < worst <= warm_start._drift(old, new, width)
