"""`LowRankSVC` and `LowRankSVR`, against LIBSVM on the projected kernel."""

import pickle
import tracemalloc

import numpy as np
import pytest
from low_rank_audit import optimum, primal, targets
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestCentroid
from sklearn.utils.estimator_checks import check_estimator

import widemargin
from widemargin import LowRankLogistic, LowRankSVC, LowRankSVR
from widemargin.engines.cpu.engine import NativeEngine
from widemargin.fitting.low_rank import LowRankFitter
from widemargin.kernels import Gaussian
from widemargin.problems.budget import Budget
from widemargin.problems.problem import Problem
from widemargin.solvers.primal.low_rank import iterate, rows, stages
from widemargin.solvers.threads import serial_blas


def noisy(n, k=2, d=4, seed=0):
    """With ``k=0`` the labels are numbers."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    f = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] + 0.3 * random.normal(size=n)
    return X, np.digitize(f, np.quantile(f, np.arange(1, k) / k)) if k else f


def model_for(k, **options):
    return (LowRankSVC if k else LowRankSVR)(**options)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


each_task = pytest.mark.parametrize("k", [0, 2, 3])


@each_task
@pytest.mark.parametrize(
    "options", [{}, {"C": 30, "tol": 1e-6}, {"kernel": "poly", "coef0": 1, "C": 0.1}, {"C": 1e-3}], ids=str
)
def test_the_certificate_brackets_the_confined_optimum(k, options):
    X, y = noisy(300, k)
    weights = np.random.default_rng(1).choice([0.5, 1, 3], len(y))
    model = model_for(k, n_components=12, **options).fit(X, y, weights)
    proof, best = model.certificate_, optimum(model, X, y, weights)
    assert len(model.support_) == 12
    assert_array_equal(model.support_vectors_, X[model.support_])
    assert_allclose(proof.primal, primal(model, X, y, weights), rtol=1e-9)
    assert (proof.dual <= best * (1 + 1e-6)).all()
    assert (best <= proof.primal * (1 + 1e-6)).all()
    assert (proof.gap <= model.tol * proof.primal).all()


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize(("n", "C", "cache_size"), [(200, 30, 200), (6000, 0.5, 200), (6000, 3, 0.5)])
def test_the_logistic_loss_is_scikit_learn_s_on_the_basis_s_features(k, n, C, cache_size):
    """The rows' features are stored, or their kernel values, or only some of those."""
    X, y = noisy(n, k, d=300)
    X[:, 3:-1] /= 30
    weights = np.random.default_rng(1).choice([0, 1, 3], n)
    model = LowRankLogistic(n_components=25, C=C, gamma=0.2, tol=1e-7, cache_size=cache_size)
    proof, basis = model.fit(X, y, weights).certificate_, model.support_vectors_
    whitening = np.linalg.inv(np.linalg.cholesky(rbf_kernel(basis, gamma=0.2)))
    features, chances = rbf_kernel(X, basis, gamma=0.2) @ whitening.T, []
    for place, own in enumerate(range(k == 2, k)):
        peer = LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10).fit(features, y == own, weights)
        chances.append(peer.predict_proba(features)[:, 1])
        loss = log_loss(y == own, chances[-1], sample_weight=weights, normalize=False)
        best = np.sum(peer.coef_**2) / 2 + C * loss
        assert proof.dual[place] * (1 - 1e-10) <= best <= proof.primal[place] * (1 + 1e-10)
    assert (proof.gap <= 1e-7 * proof.primal).all()
    chances = np.column_stack([1 - chances[0], *chances] if k == 2 else chances)
    assert_allclose(model.predict_proba(X), chances / chances.sum(axis=1, keepdims=True), atol=2e-3)


@pytest.mark.parametrize("k", [0, 2])
def test_a_basis_of_all_the_points_gives_the_exact_model(k):
    X, y = noisy(150, k)
    model, exact = model_for(k, tol=1e-9).fit(X, y), (svm.SVC if k else svm.SVR)(tol=1e-8).fit(X, y)
    assert_allclose(scores(model, X), scores(exact, X), atol=1e-3)


@pytest.mark.parametrize("k", [0, 2])
def test_a_fit_in_stages_and_parts_with_shrinking_is_certified(k, monkeypatch):
    monkeypatch.setattr(rows, "_PART_ROWS", 7000)
    X, y = noisy(20_000, k, d=8)
    model = model_for(k, n_components=120, C=3).fit(X.astype(np.float32), y)
    found = primal(model, X.astype(np.float32), y)
    assert_allclose(model.certificate_.primal, found, rtol=1e-5)
    tight = clone(model).set_params(tol=1e-5).fit(X.astype(np.float32), y)
    assert_array_equal(tight.support_, model.support_)
    assert model.certificate_.dual <= primal(tight, X, y) <= found


@pytest.mark.parametrize(("kind", "most_passes"), [(LowRankLogistic, 5), (LowRankSVC, 7), (LowRankSVR, 7)])
def test_costly_values_that_outgrow_the_memory_take_few_passes(kind, most_passes, monkeypatch):
    """The rows that are kept are the first, so they are sorted to be unlike the rest."""
    X, y = noisy(24_000, 0 if kind is LowRankSVR else 2)
    X, y = X[np.argsort(y)] @ np.linalg.qr(np.random.default_rng(1).normal(size=(120, 4)))[0].T, np.sort(y)
    weights, options = np.random.default_rng(1).choice([0.5, 1, 3], len(y)), {"gamma": 0.3, "tol": 0.01}
    values, product = [], NativeEngine.product

    def counted(engine, first, coefficients, second, exact):
        values.append(len(first) * len(second) * (not exact))
        return product(engine, first, coefficients, second, exact)

    kept = kind(n_components=60, **options).fit(X, y, weights)
    monkeypatch.setattr(NativeEngine, "product", counted)
    monkeypatch.setattr(rows, "STORED_SHARE", 0.01)
    model = kind(n_components=60, cache_size=100, **options).fit(X, y, weights)
    assert sum(values) < most_passes * 60 * len(y)
    assert_array_equal(model.support_, kept.support_)
    proof, other = model.certificate_, kept.certificate_
    assert proof.converged.all()
    assert proof.dual <= other.primal
    assert other.dual <= proof.primal
    assert model.score(X, y) == pytest.approx(kept.score(X, y), abs=2e-3)


def fit_on_near_copies(kind, n, monkeypatch, **options):
    """Four of each row, a costly kernel that tells rows apart, and memory for a quarter of its values."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 6))
    y = np.tile(np.sin(2 * X[:, 0]) + X[:, 1] + random.normal(size=n), 4)
    X = np.tile(X, (4, 1)) + 1e-3 * random.normal(size=(4 * n, 6))
    X, y = X @ np.linalg.qr(random.normal(size=(120, 6)))[0].T, y if kind is LowRankSVR else y > 0
    monkeypatch.setattr(rows, "_room_for_rows", lambda *_: n)
    return kind(kernel=Gaussian(gamma=0.1) + Gaussian(gamma=20), tol=0.01, **options).fit(X, y), X, y


@pytest.mark.parametrize(("kind", "most_steps"), [(LowRankLogistic, 8), (LowRankSVR, 20)])
def test_costly_rows_with_near_copies_take_few_steps(kind, most_steps, monkeypatch):
    """With a uniform sample for the Hessian, they take 12 and 50."""
    model = fit_on_near_copies(kind, 4000, monkeypatch, n_components=100, C=30)[0]
    assert model.certificate_.converged.all()
    assert np.max(model.n_iter_) <= most_steps


@pytest.mark.parametrize("kind", [LowRankLogistic, LowRankSVC, LowRankSVR])
def test_a_proof_from_the_kept_rows_is_true(kind, monkeypatch):
    duals, prove = [], iterate.proof_from_kept_rows

    def recorded(*arguments):
        duals.append(prove(*arguments))
        return duals[-1]

    monkeypatch.setattr(iterate, "proof_from_kept_rows", recorded)
    monkeypatch.setattr(iterate, "_PROVED_SHARE", 1.0)  # so that it surely comes before the usual proof
    model, X, y = fit_on_near_copies(kind, 4000, monkeypatch, n_components=100, C=30)
    vectors, proof = model.support_vectors_, model.certificate_
    assert proof.converged.all()
    assert proof.dual[0] in duals

    # SciPy goes on from the model's weights, towards the optimum.
    root = np.linalg.cholesky(model.kernel_(vectors))
    start = np.append(model.dual_coef_[0] @ root, model.intercept_)
    features = np.linalg.solve(root, model.kernel_(vectors, X))
    features, t = np.vstack([features, np.ones(len(y))]), targets(model, y)[0]

    def objective(weights):
        w, f = np.append(weights[:-1], 0), weights @ features
        signs = np.sign(t - f) if kind is LowRankSVR else t
        slacks = signs * (t - f) - getattr(model, "epsilon", 0)
        if kind is LowRankLogistic:
            losses, slopes = np.logaddexp(0, -t * f), expit(-t * f)
        else:
            losses, slopes = slacks.clip(min=0), slacks > 0
        return w @ w / 2 + model.C * losses.sum(), w - features @ (model.C * signs * slopes)

    with serial_blas():
        found = minimize(objective, start, jac=True, options={"maxiter": 150}).fun
    assert proof.primal[0] == pytest.approx(objective(start)[0], rel=1e-5)
    assert proof.dual[0] <= found < proof.primal[0]


def test_the_basis_beats_a_random_one(monkeypatch):
    X, y = noisy(4000, 0, d=6)
    chosen = LowRankSVR(n_components=150).fit(X, y).certificate_.primal
    draw = lambda points, sizes, wanted, total, budget, rng: rng.choice(points, wanted, False)  # noqa: E731
    monkeypatch.setattr(stages, "draw_candidates", draw)
    assert chosen < 0.97 * LowRankSVR(n_components=150).fit(X, y).certificate_.primal


def test_the_basis_stops_at_the_rank_of_the_kernel():
    X, y = noisy(200)
    model = LowRankSVC(kernel="linear", tol=1e-8).fit(X, y)
    assert len(model.support_) == 4
    assert_allclose(model.coef_, svm.SVC(kernel="linear", tol=1e-8).fit(X, y).coef_, atol=1e-3)
    blank = LowRankSVC(kernel="linear").fit(np.zeros((5, 2)), [0, 1, 1, 1, 0])
    assert blank.predict(X[:1, :2]).tolist() == [1]


def test_every_form_of_input_gives_one_model(tmp_path):
    X, y = noisy(300, 3)
    options = {"n_components": 20, "gamma": 0.3, "tol": 1e-8}
    expected = LowRankSVC(**options).fit(X, y).decision_function(X)
    np.save(tmp_path / "X.npy", X)
    for kernel, data in [
        ("rbf", sparse.csr_array(X)),
        ("rbf", np.load(tmp_path / "X.npy", mmap_mode="r")),
        ("precomputed", rbf_kernel(X, gamma=0.3)),
        (lambda U, V: rbf_kernel(U, V, gamma=0.3), X),
    ]:
        found = LowRankSVC(kernel=kernel, **options).fit(data, y).decision_function(data)
        assert_allclose(found, expected, atol=2e-3)


def test_a_fit_holds_neither_the_kernel_values_nor_a_copy_of_mapped_data(tmp_path):
    X, y = noisy(30_000, d=3)
    np.save(tmp_path / "X.npy", np.tile(X, 100).astype(np.float32))
    mapped, model = (
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        LowRankSVC(n_components=150, cache_size=2, tol=0.05),
    )
    tracemalloc.start()
    model.fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * 4 * len(y) * 150 < mapped.nbytes


def test_threads_do_not_change_the_model():
    X, y = noisy(3000, d=10)
    one, three = (LowRankSVC(n_components=300, n_jobs=n, tol=0.02).fit(X, y) for n in (1, 3))
    assert_array_equal(one.dual_coef_, three.dual_coef_)


def test_rows_and_classes_without_weight_take_no_part():
    X, y = noisy(400, 4)
    model = LowRankSVC(n_components=30, class_weight={0: 1, 1: 0, 2: 2, 3: 1}).fit(X, y, X[:, 2] < 1)
    assert (X[model.support_, 2] < 1).all()
    assert set(y[model.support_]) == set(model.predict(X)) == {0, 2, 3}


def test_a_rare_class_is_in_every_stage():
    X, y = noisy(20_000)
    X[:3], y[:3] = 6 + X[:3] / 10, 2
    assert LowRankSVC(n_components=30, C=10, tol=0.02).fit(X, y).predict(X[:3]).tolist() == [2, 2, 2]


@pytest.mark.parametrize(("k", "kernel"), [(0, "rbf"), (2, "rbf"), (3, "rbf"), (2, "laplacian")])
def test_a_basis_that_can_hold_the_exact_model_gives_it(k, kernel):
    random = np.random.default_rng(2)
    X, weights = random.uniform(-1, 1, (30_000, 5)), random.choice([0, 1, 2], 30_000)
    y, X[:30] = np.zeros(len(X)), 2 * random.choice([-1, 1], (30, 5))
    y[:30] = 1 + np.arange(30) % max(k - 1, 1)
    options = {"kernel": kernel, "C": 5, "gamma": 0.3}
    exact = widemargin.SVC(multi_class="ovr") if k else widemargin.SVR()
    exact.set_params(tol=1e-6, **options).fit(X, y, weights)
    model = model_for(k, n_components=len(exact.support_) + 20, **options).fit(X, y, weights)
    assert len(model.support_) < len(X) / 20
    assert_allclose(scores(model, X[:500]), scores(exact, X[:500]), atol=0.01)
    assert_allclose(model.certificate_.primal, primal(model, X, y, weights), rtol=1e-3)
    assert (model.certificate_.dual <= primal(exact, X, y, weights) * (1 + 1e-5)).all()


def test_a_rare_class_beside_noisy_ones_is_found():
    X, y = noisy(30_000, d=6)
    X[:20], y[:20] = 3 * np.sign(X[:20]), 2
    assert (LowRankSVC(n_components=150, C=3, tol=0.01).fit(X, y).predict(X[:20]) == 2).all()


def with_rare_categories(n, count, rows_each, numbers=0):
    """Noise in one common category, and after it rare ones whose targets are ±1."""
    random = np.random.default_rng(3)
    category = np.r_[np.zeros(n, int), np.arange(1, count + 1).repeat(rows_each)]
    y = np.where(category > 0, category % 2 * 2 - 1, random.choice([-1, 1], len(category)))
    X = np.c_[np.eye(count + 1)[category], random.uniform(-1, 1, (len(y), numbers))]
    return sparse.csr_array(X), y.astype(float), category > 0


@pytest.mark.parametrize(("k", "kernel"), [(0, "linear"), (2, "linear"), (0, "poly"), (2, "rbf")])
@pytest.mark.slow
def test_a_basis_stops_short_only_when_it_spans_every_row(k, kernel):
    X, y, rare = with_rare_categories(20_000, 60, 3)
    model = model_for(k, kernel=kernel, gamma=1, n_components=80).fit(X, y)
    assert len(model.support_) == 61
    assert_allclose(model.predict(X[rare]), y[rare], atol=0.15)


@pytest.mark.parametrize("k", [0, 2])
def test_rows_far_from_the_span_get_places_in_a_full_basis(k):
    X, y, rare = with_rare_categories(30_000, 25, 8, numbers=2)
    model = model_for(k, gamma=0.5, n_components=150, tol=0.01).fit(X, y)
    assert np.mean(np.sign(model.predict(X[rare])) == y[rare]) > 0.97


def beside_a_large_column(k, offset, spread):
    """The data, and the same with that column made ordinary."""
    random = np.random.default_rng(4)
    plain = random.normal(size=(1500, 4))
    f = plain @ [1, -1, 0.5, 1] + 0.2 * random.normal(size=1500)
    X = np.c_[plain[:, :3], offset + spread * plain[:, 3]]
    return X, plain, np.digitize(f, np.quantile(f, np.arange(1, k) / k)) if k else f


@each_task
@pytest.mark.parametrize(("offset", "spread", "form"), [(1.6e9, 1e6, np.array), (5e6, 3, sparse.csr_array)])
def test_a_large_column_does_not_hide_the_others_from_the_linear_kernel(k, offset, spread, form):
    X, plain, y = beside_a_large_column(k, offset, spread)
    weights = np.arange(len(y)) % 3
    model, expected = (model_for(k, kernel="linear").fit(data, y, weights) for data in (form(X), plain))
    assert model.certificate_.converged.all()
    assert weights[model.support_].all()
    assert model.score(form(X), y) > expected.score(plain, y) - 0.01


@pytest.mark.parametrize(
    ("options", "spread"), [({"kernel": "linear"}, 1e11), ({"kernel": "poly", "gamma": 1}, 1)]
)
def test_a_model_that_float64_cannot_hold_is_refused(options, spread):
    X, _, y = beside_a_large_column(2, 1e12, spread)
    with pytest.raises(ValueError, match="Scale the features"):
        LowRankSVC(**options).fit(X, y)


def test_a_basis_that_rounding_ends_has_not_converged():
    X, _, y = beside_a_large_column(2, 1e7, 1)
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        assert not LowRankSVC(kernel="precomputed").fit(X @ X.T, y).certificate_.converged.any()


def test_the_targets_offset_and_unit_cost_nothing():
    X, y = noisy(400, 0)
    plain = LowRankSVR(n_components=20).fit(X, y)
    moved = LowRankSVR(n_components=20, C=1e6, epsilon=1e5).fit(X, 1e6 * y + 1e12)
    assert_allclose((moved.predict(X) - 1e12) / 1e6, plain.predict(X), atol=0.02)
    assert_allclose(LowRankSVR().fit(X, np.full(len(y), 7.0)).predict(X), 7)


@pytest.mark.parametrize(("k", "n", "size"), [(2, 500, 200), (3, 500, 60), (2, 4000, 60)])
def test_probabilities_are_as_good_as_the_exact_models(k, n, size):
    X, y = noisy(n + 2000, k)
    ours, exact = LowRankSVC(n_components=size), widemargin.SVC(random_state=0, multi_class="ovr")
    found, expected = (
        log_loss(y[n:], model.set_params(C=10, probability=True).fit(X[:n], y[:n]).predict_proba(X[n:]))
        for model in (ours, exact)
    )
    assert found < 1.15 * expected


@pytest.mark.parametrize(("n", "size"), [(300, 300), (600, 200), (3000, 50)])
def test_a_rows_label_has_no_part_in_its_held_out_score(n, size):
    X, y = noisy(n, d=30)
    folds, kernel = np.arange(n) % 3, widemargin.kernels.Gaussian(0.03)

    def scores_of_first_fold(labels):
        problem = Problem("hinge", labels, np.ones(n), classes=np.arange(2), folds=folds)
        with LowRankFitter(X, kernel, 0.0, size, cache_size=100) as fitter:
            held_out = fitter.solve_with_held_out(problem, Budget(), None).held_out
        assert_array_equal(np.sort(held_out.rows), np.arange(n))
        return held_out.scores[:, folds[held_out.rows] == 0]

    assert_array_equal(scores_of_first_fold(y), scores_of_first_fold(np.where(folds == 0, 1 - y, y)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("max_time", [None, 0])
def test_labels_that_are_noise_get_even_odds(max_time):
    X = np.random.default_rng(5).normal(size=(1600, 150))
    model = LowRankSVC(n_components=200, probability=True, max_time=max_time, random_state=0)
    model.fit(X[:600], np.arange(600) % 2)
    assert model.predict_proba(X[600:]).max(axis=1).mean() < 0.56


@pytest.mark.parametrize("probability", [False, True])
def test_a_stopped_fit_of_many_classes_beats_the_means_of_a_sample(probability, monkeypatch):
    random, y = np.random.default_rng(6), np.arange(12_000) % 200
    X = random.normal(size=(200, 24))[y] + random.normal(size=(len(y), 24))
    monkeypatch.setattr(stages, "NystromIterate", None)  # no class is solved once time is up
    with pytest.warns(ConvergenceWarning, match="max_time=0"):
        model = LowRankSVC(max_time=0, probability=probability, random_state=0).fit(X[:11_000], y[:11_000])
    accuracy = model.score(X[11_000:], y[11_000:])
    assert accuracy > NearestCentroid().fit(X[:1000], y[:1000]).score(X[11_000:], y[11_000:])
    if probability:
        assert model.predict_proba(X[11_000:]).max(axis=1).mean() == pytest.approx(accuracy, abs=0.1)


def test_a_time_limit_that_is_not_reached_changes_nothing():
    X, y = noisy(400, 10)
    free, limited = (LowRankSVC(n_components=15, max_time=limit).fit(X, y) for limit in (None, 1000))
    assert_array_equal(limited.dual_coef_, free.dual_coef_)


@each_task
def test_no_time_at_all_still_gives_a_useful_model(k):
    X, y = noisy(20_000, k)
    with pytest.warns(ConvergenceWarning, match="max_time=0"):
        model = model_for(k, max_time=0, **({"probability": True} if k else {})).fit(X, y)
    assert model.score(X, y) > {0: 0.5, 2: 0.75, 3: 0.6}[k]
    assert np.isinf(model.certificate_.gap).all()


def test_a_fit_stopped_among_all_the_rows_has_true_bounds(monkeypatch):
    def stop(fit, *_):
        if fit.rows is not None:
            monkeypatch.setattr("time.perf_counter", lambda: 1e12)

    X, y = noisy(700)
    monkeypatch.setattr(stages.StagedFit, "_report", stop)
    with pytest.warns(ConvergenceWarning, match="max_time=1000.*duality gap is"):
        model = LowRankSVC(n_components=20, max_time=1000).fit(X, y)
    assert_allclose(model.certificate_.primal, primal(model, X, y), rtol=1e-4)
    assert model.certificate_.dual <= optimum(model, X, y)


def test_points_that_there_was_no_time_to_use_are_dropped(monkeypatch):
    grow = stages.StagedFit._grow_basis

    def grow_and_stop(fit, size, *points):
        grow(fit, size, *points)
        if size == 60:
            monkeypatch.setattr("time.perf_counter", lambda: 1e12)

    X, y = noisy(2000)
    monkeypatch.setattr(stages.StagedFit, "_grow_basis", grow_and_stop)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LowRankSVC(n_components=60, max_time=1000).fit(X, y)
    assert len(model.support_) == 20
    assert model.score(X, y) > 0.75


def test_max_iter_bounds_the_steps():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert LowRankSVR(max_iter=2).fit(*noisy(200, 0)).n_iter_ == 2


def test_an_indefinite_kernel_has_no_certificate():
    X = noisy(300)[0]
    model = LowRankSVC(kernel="sigmoid", coef0=1).fit(X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) > 0.9
    assert model.certificate_.dual == -np.inf


@pytest.mark.parametrize("options", [{"n_components": 0}, {"n_components": 2.5}, {"C": np.inf}], ids=str)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LowRankSVC(**options).fit(*noisy(20))


def test_a_basis_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr("widemargin.native.resources.available_memory", lambda: 100 << 20)
    with pytest.raises(MemoryError, match="Lower n_components"):
        LowRankSVR(n_components=3000).fit(*noisy(3000, 0))


@each_task
def test_files_pickles_and_exports_predict_the_same(k, tmp_path):
    X, y = noisy(300, k)
    model = model_for(k, n_components=25).fit(X, y)
    widemargin.save(model, tmp_path / "m.wm")
    widemargin.io.save_libsvm(model, tmp_path / "m.model")
    for other in pickle.loads(pickle.dumps(model)), *map(widemargin.load, tmp_path.iterdir()):
        assert_allclose(other.predict(X), model.predict(X), atol=1e-9)
    reference = pytest.importorskip("onnx.reference")
    graph = reference.ReferenceEvaluator(widemargin.io.to_onnx(model))
    found = graph.run(None, {graph.input_names[0]: X.astype(np.float32)})[0]
    assert_allclose(found.ravel(), model.predict(X), atol=1e-4)


@pytest.mark.parametrize("kind", [LowRankSVC, LowRankSVR, LowRankLogistic])
def test_scikit_learns_checks(kind):
    inexact = "the fit stops at a duality gap, and the check wants seven digits"
    expected = {f"check_sample_weight_equivalence_on_{form}_data": inexact for form in ("dense", "sparse")}
    results = check_estimator(kind(n_components=50, tol=1e-2), expected_failed_checks=expected, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
