import math

import numpy as np
import oracles
import pytest
from linear_problems import blobs, hinge_objective, separable, with_ones
from numpy.testing import assert_allclose, assert_array_equal
from oracles import needs_scikit_learn
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, LinearSVC, NotSeparableError

INTERCEPTS = {
    "penalised": {},
    "scaled": {"intercept_scaling": 7.0},
    "free": {"penalize_intercept": False},
    "none": {"fit_intercept": False},
}
each_intercept = pytest.mark.parametrize("intercept", INTERCEPTS)


def stated(X, intercept):
    """The points, and whether the intercept is free, as the oracles take them."""
    constant = {"penalised": 1.0, "scaled": 7.0}.get(intercept)
    return with_ones(X, constant) if constant else X, intercept == "free"


def assert_reaches(model, optimum):
    certificate = model.certificate_
    assert certificate.converged.all()
    assert certificate.primal[0] == pytest.approx(optimum, rel=1e-6)
    assert certificate.dual[0] <= optimum * (1 + 1e-8)


@each_intercept
@pytest.mark.parametrize(
    ("loss", "dual"), [("hinge", True), ("squared_hinge", True), ("squared_hinge", False)]
)
@pytest.mark.parametrize(("shape", "C"), [((120, 4), 0.01), ((120, 4), 300.0), ((30, 70), 1.0)])
def test_reaches_the_optimum(intercept, loss, dual, shape, C):
    X, y = blobs(*shape, spread=0.4)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y))
    model = LinearSVC(loss=loss, dual=dual, C=C, tol=1e-8, **INTERCEPTS[intercept]).fit(X, y, weights)
    points, free = stated(X, intercept)
    assert_reaches(model, oracles.binary_optimum(points, y, C * weights, loss != "hinge", free))
    if intercept != "scaled":
        recomputed = hinge_objective(model, X, y, C * weights, loss != "hinge", intercept == "penalised")
        assert recomputed == pytest.approx(model.certificate_.primal[0], rel=1e-10)


@each_intercept
@pytest.mark.parametrize("C", [0.05, 100.0])
def test_the_joint_problem_reaches_the_optimum(intercept, C):
    X, y = blobs(80, 3, classes=4)
    model = LinearSVC(multi_class="crammer_singer", C=C, tol=1e-8, **INTERCEPTS[intercept]).fit(X, y)
    points, free = stated(X, intercept)
    assert_reaches(model, oracles.joint_optimum(points, y, C, intercept=free))
    if intercept == "free":
        recomputed = 0.5 / model.margin_[0] ** 2 + C * model.slack(X, y).sum()
        assert recomputed == pytest.approx(model.certificate_.primal[0])


@each_intercept
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("shape", "C"), [((100, 12), 0.05), ((40, 300), 5.0)])
def test_the_l1_penalty_reaches_the_optimum_with_exact_zeros(intercept, layout, shape, C):
    X, y = blobs(*shape, spread=0.15)
    model = LinearSVC("l1", C=C, tol=1e-8, **INTERCEPTS[intercept]).fit(layout(X), y)
    points, free = stated(X, intercept)
    n, d = points.shape
    margins = y[:, None] * np.c_[points, -points, np.full(n, float(free))]  # w⁺, w⁻, b, then the slacks
    A = -np.block([[margins, np.eye(n)], [np.eye(2 * d), np.zeros((2 * d, n + 1))]])
    P, q = np.diag(np.r_[np.zeros(2 * d + 1), np.full(n, 2 * C)]), np.r_[np.ones(2 * d), np.zeros(n + 1)]
    optimum, solution = oracles.minimise(P, q, A, np.r_[-np.ones(n), np.zeros(2 * d)])
    assert_reaches(model, optimum)
    assert_array_equal(model.coef_[0] == 0, np.abs(solution[:d] - solution[d : 2 * d])[: shape[1]] < 1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "hinge", "intercept_scaling": 3},
        {"penalty": "l1"},
        {"multi_class": "crammer_singer", "class_weight": {1: 3}},
        {"class_weight": "balanced"},
        {"class_weight": {1: 4}, "fit_intercept": False},
    ],
)
def test_the_same_arguments_give_scikit_learns_model(classes, options):
    if options.get("class_weight") == "balanced":
        needs_scikit_learn("1.7", "balanced class weights ignore the sample weights")
    X, y = blobs(91, classes=classes)
    weights = 1.0 + (X[:, 0] > 0)
    ours = LinearSVC(C=0.3, tol=1e-9, **options).fit(X, y, weights)
    theirs = svm.LinearSVC(C=0.3, tol=1e-8, max_iter=100_000, random_state=0, **options).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5, strict=True)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    "options", [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_constant_column_equals_a_penalised_intercept(level, options, seed):
    X, y = blobs(classes=3, seed=seed)
    plain = LinearSVC(tol=1e-10, **options).fit(X + 1, y)
    extended = LinearSVC(tol=1e-10, fit_intercept=False, **options).fit(with_ones(X + 1), y)
    assert_allclose(extended.coef_, np.c_[plain.coef_, plain.intercept_], atol=1e-6)


@each_intercept
def test_the_hard_margin_is_the_widest(intercept):
    X, y = separable()
    X = X - 0.4 / np.sqrt(3) * (intercept == "none")
    model = LinearSVC(C=math.inf, tol=1e-8, **INTERCEPTS[intercept]).fit(X, y)
    points, free = stated(X, intercept)
    assert_reaches(model, oracles.binary_optimum(points, y, math.inf, intercept=free))
    assert 1 - 1e-12 <= (y * model.decision_function(X)).min() < 1 + 1e-6
    assert (y * model.distance(X)).min() == pytest.approx(model.margin_[0])


def test_the_joint_hard_margin_is_the_widest():
    X, y = blobs(30, 12, classes=3)
    model = LinearSVC(C=math.inf, multi_class="crammer_singer", penalize_intercept=False, tol=1e-8).fit(X, y)
    assert_reaches(model, oracles.joint_optimum(X, y, math.inf))


@pytest.mark.parametrize("options", [{}, {"penalize_intercept": False}, {"penalty": "l1"}, {"loss": "hinge"}])
def test_an_impossible_hard_margin_is_refused_with_its_proof(options):
    with pytest.raises(NotSeparableError, match="no plane separates") as refusal:
        LinearSVC(C=math.inf, **options).fit([[0, 0], [0, 1], [0, 2]], ["in", "out", "in"])
    assert_allclose(refusal.value.weights, [0.5, 1, 0.5], atol=1e-6)
    assert refusal.value.classes.tolist() == ["in", "out"]
    assert refusal.value.margin_bound < 1e-6


@pytest.mark.parametrize("options", [{"loss": "hinge", "dual": False}, {"penalty": "l1", "dual": True}])
def test_scikit_learns_unsupported_combinations_are_refused(options):
    with pytest.raises(ValueError, match="Unsupported set of arguments"):
        LinearSVC(**options).fit(*blobs())


def test_an_early_stop_has_an_honest_certificate():
    X, y = blobs()
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model = LinearSVC(loss="hinge", max_iter=2).fit(X, y)
    assert caught[0].filename == __file__
    assert model.n_iter_ == 2
    assert not model.certificate_.converged[0]
    optimum = oracles.binary_optimum(with_ones(X), y, 1.0, intercept=False)
    assert model.certificate_.dual[0] < optimum < model.certificate_.primal[0]


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
def test_systems_too_large_to_factorise_are_solved_by_conjugate_gradients(monkeypatch, options):
    X, y = blobs(300, 40, classes=3, spread=0.1)
    expected = LinearSVC(C=30, **options).fit(X, y).certificate_.primal
    monkeypatch.setattr("widemargin.solvers.primal.newton_system.LARGEST_FACTOR", 0)
    assert_allclose(LinearSVC(C=30, **options).fit(X, y).certificate_.primal, expected, rtol=1e-4)


def test_factors_from_a_sample_reach_a_stationary_point():
    X, y = blobs(4000, 200, spread=0.05)
    X *= np.logspace(-1, 1.5, 200)
    model = LinearSVC(dual=False, tol=1e-7).fit(X, y)
    gradient = np.r_[model.coef_[0], model.intercept_] - 2 * with_ones(X).T @ (y * model.slack(X, y))
    assert gradient @ gradient / 2 < 1e-9 * model.certificate_.primal[0]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.slow
def test_factors_over_the_points_reach_the_optimum(layout):
    X, y = blobs(200, 2500, spread=0.05)
    X *= np.logspace(1, 0, 2500) ** 30 / 1e27 + 0.01
    model = LinearSVC(loss="hinge", max_iter=200, penalize_intercept=False, tol=1e-8).fit(layout(X), y)
    assert_reaches(model, oracles.binary_optimum(oracles.features(X @ X.T), y, 1.0))


def test_the_hinge_converges_on_a9a_at_the_defaults(public_data):
    X, y = load_svmlight_file(public_data / "libsvm" / "a9a.bz2")
    model = LinearSVC(loss="hinge").fit(X, y)
    assert model.certificate_.converged.all()
    assert hinge_objective(model, X, y, 1.0, penalised=True) <= model.certificate_.dual[0] * (1 + 1e-4)


def test_a_sparsified_model_predicts_the_same():
    X, y = blobs(classes=3)
    model = LinearSVC("l1").fit(X, y)
    scores = model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert_allclose(model.decision_function(X), scores)
    assert_allclose(model.decision_function(sparse.csr_array(X)), scores)
    assert isinstance(model.densify().coef_, np.ndarray)


def test_verbose_reports_each_problem_on_standard_error(capsys):
    LinearSVC(verbose=1).fit(*blobs(classes=3))
    output = capsys.readouterr()
    assert (output.out, output.err.count("objective")) == ("", 3)


@pytest.mark.parametrize("k", [3, 4])
def test_a_class_without_weight_has_a_margin_and_a_certificate_as_in_svc(k):
    y = np.arange(80) % k
    X = np.random.default_rng(0).normal(size=(80, 4)) + 2 * np.eye(4)[y]
    ours = LinearSVC(penalize_intercept=False, tol=1e-9).fit(X, y, y != 1)
    theirs = SVC(kernel="linear", loss="squared_hinge", multi_class="ovr", tol=1e-9).fit(X, y, y != 1)
    assert ours.margin_[1] == math.inf
    assert_allclose(ours.margin_, theirs.margin_, rtol=1e-4)
    assert_allclose(ours.certificate_.primal, theirs.certificate_.primal, rtol=1e-6)
    assert ours.certificate_.converged.all()
