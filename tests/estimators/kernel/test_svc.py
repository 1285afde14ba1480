"""Two-class and multiclass optima, held to Clarabel and to closed forms."""

import math
import pickle
from itertools import combinations

import numpy as np
import pytest
from audit import assert_certified, audit, dense, gram
from numpy.testing import assert_allclose, assert_array_equal
from oracles import binary_optimum, features, joint_optimum
from samples import blobs, clusters
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel

from widemargin import SVC, NotSeparableError, NuSVC
from widemargin.kernels import Gaussian, Linear, Polynomial, PolynomialMap, Sigmoid

KERNELS = {
    "linear": Linear(),
    "polynomial": Polynomial(3, 0.3, 1.0),
    "Gaussian": Gaussian(0.4),
    "combined": 0.5 * Linear() * Gaussian(0.1) + Polynomial(2, 0.2),
    "function": laplacian_kernel,
}
SCHEMES = ["ovo", "ovr", "crammer_singer"]
schemes = pytest.mark.parametrize("multi_class", SCHEMES)
intercepts = pytest.mark.parametrize("fit_intercept", [True, False])
losses = pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])


def optima(model, points, y, weights=1.0):
    """Clarabel's optimum for each of the model's problems."""
    costs, k = np.broadcast_to(model.C * weights, len(y)), y.max() + 1
    options = model.loss == "squared_hinge", model.fit_intercept
    if model.multi_class == "crammer_singer":
        return [joint_optimum(points, y, costs, *options)]
    if model.multi_class == "ovr" and k > 2:
        return [binary_optimum(points, np.where(y == c, 1.0, -1.0), costs, *options) for c in range(k)]
    pairs = [(np.isin(y, pair), np.where(y == pair[0], 1.0, -1.0)) for pair in combinations(range(k), 2)]
    return [binary_optimum(points[rows], signs[rows], costs[rows], *options) for rows, signs in pairs]


def assert_reaches_the_optimum(model, X, y, weights=None):
    found = assert_certified(model.set_params(tol=1e-8).fit(X, y, weights), X, y, weights)
    expected = optima(model, features(gram(model.kernel_, X, X)), y, 1.0 if weights is None else weights)
    assert_allclose(found.primal, expected, rtol=1e-6)
    assert_allclose(model.certificate_.primal, expected, rtol=1e-6)
    assert_allclose(model.certificate_.dual, expected, rtol=1e-6)


@schemes
@intercepts
@losses
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("k", [2, 3])
def test_soft_margins_reach_the_optimum(multi_class, fit_intercept, loss, kernel, k):
    X, y = clusters(36, k=k)
    options = {"multi_class": multi_class, "fit_intercept": fit_intercept, "loss": loss}
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y))
    assert_reaches_the_optimum(SVC(C=3, kernel=KERNELS[kernel], **options), X + 0.3, y, weights)


@schemes
@intercepts
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("k", [2, 3])
def test_hard_margins_reach_the_optimum(multi_class, fit_intercept, kernel, k):
    model = SVC(C=math.inf, kernel=KERNELS[kernel], multi_class=multi_class, fit_intercept=fit_intercept)
    assert_reaches_the_optimum(model, *clusters(36, k=k, apart=4 if kernel == "linear" else 1))


@schemes
@intercepts
@losses
@pytest.mark.parametrize("C", [0.01, 100])
def test_the_certificate_brackets_the_optimum_at_a_loose_tolerance(multi_class, fit_intercept, loss, C):
    X, y = clusters(45)
    model = SVC(
        C=C, kernel="linear", tol=0.1, multi_class=multi_class, fit_intercept=fit_intercept, loss=loss
    )
    assert_certified(model.fit(X, y), X, y)
    expected = np.array(optima(model, X, y))
    assert (model.certificate_.dual <= expected * (1 + 1e-8)).all()
    assert (model.certificate_.primal >= expected * (1 - 1e-8)).all()


@schemes
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "squared_hinge"},
        {"fit_intercept": False},
        {"C": math.inf, "gamma": 0.5},
        {"kernel": "linear"},
    ],
    ids=str,
)
def test_problems_of_many_working_sets_are_certified(multi_class, options):
    X, y = clusters(1000, 10)
    assert_certified(SVC(multi_class=multi_class, **options).fit(X, y), X, y)


@schemes
def test_class_weights_multiply_c(multi_class):
    X, y = clusters()
    model = SVC(gamma=0.3, multi_class=multi_class, tol=1e-8)
    expected = clone(model).fit(X, y, np.array([3, 1, 0.2])[y]).decision_function(X)
    assert_allclose(
        model.set_params(class_weight={0: 3, 2: 0.2}).fit(X, y).decision_function(X), expected, atol=1e-6
    )


@schemes
@pytest.mark.parametrize("C", [2, math.inf])
def test_the_support_vectors_alone_give_the_same_model(multi_class, C):
    X, y = clusters(90, apart=2)
    model = SVC(C=C, gamma=0.1, multi_class=multi_class, tol=1e-8).fit(X, y)
    assert len(model.support_) < 70
    again = clone(model).fit(X[model.support_], y[model.support_])
    assert_allclose(again.decision_function(X), model.decision_function(X), atol=1e-5)


@pytest.mark.parametrize(("degree", "coef0"), [(2, 0.0), (3, 1.5)])
def test_a_linear_svm_on_the_explicit_map_is_the_polynomial_svm(degree, coef0):
    X, y = blobs(80)
    mapped = PolynomialMap(degree, 0.5, coef0).fit_transform(X)
    implicit = SVC(kernel="poly", degree=degree, gamma=0.5, coef0=coef0, tol=1e-8).fit(X, y)
    explicit = SVC(kernel="linear", tol=1e-8).fit(mapped, y)
    assert_allclose(explicit.decision_function(mapped), implicit.decision_function(X), atol=1e-5)


@schemes
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize("shape", [(700, 5), (60, 300)])
def test_the_linear_kernel_through_w_gives_the_model_of_its_gram_matrix(multi_class, form, shape):
    X, y = clusters(*shape)
    X = np.rint(8 * X) / 8 * (np.abs(X) > 0.5) + 2 * (np.arange(shape[1]) == 1)
    options = {"multi_class": multi_class, "tol": 1e-7, "C": 0.3}
    model, plain = (
        SVC(kernel="linear", **options).fit(form(X), y),
        SVC(kernel="precomputed", **options).fit(X @ X.T, y),
    )
    assert_allclose(model.certificate_.primal, plain.certificate_.primal, rtol=1e-6)
    assert_allclose(model.decision_function(form(X)), plain.decision_function(X @ X.T), atol=1e-4)
    assert_array_equal(dense(model.support_vectors_), X[model.support_])
    raw = model.set_params(decision_function_shape="ovo").decision_function(X)
    assert_allclose(X @ dense(model.coef_).T + model.intercept_, raw, atol=1e-9)


# Hard margins

THREE_IN_A_ROW = [[0, 0], [0, 1], [0, 2]], [1, -1, 1]


def test_three_points_in_a_row_are_refused_with_their_proof():
    with pytest.raises(NotSeparableError, match="rows 0, 1, 2") as caught:
        SVC(kernel="linear", C=math.inf).fit(*THREE_IN_A_ROW)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, ValueError)
    assert_allclose(error.weights, [0.5, 1, 0.5])
    assert_array_equal(error.classes, [-1, 1])
    assert 0 <= error.margin_bound < 1e-6


def test_three_points_in_a_row_are_separated_by_a_parabola():
    X, y = THREE_IN_A_ROW
    assert_allclose(
        SVC(kernel="poly", degree=2, coef0=1, C=math.inf).fit(X, y).decision_function(X), y, atol=5e-3
    )


@schemes
@intercepts
def test_growing_c_reaches_the_hard_margin(multi_class, fit_intercept):
    X, y = clusters(60)
    model = SVC(gamma=0.3, multi_class=multi_class, fit_intercept=fit_intercept, tol=1e-7)
    hard = clone(model).set_params(C=math.inf).fit(X, y).decision_function(X)
    errors = [np.abs(model.set_params(C=C).fit(X, y).decision_function(X) - hard).max() for C in (1, 1e5)]
    assert errors[0] > 0.1
    assert errors[1] < 1e-4


@schemes
@pytest.mark.parametrize("n", [60, 900])
@pytest.mark.parametrize("tol", [1e-1, 1e-3])
def test_a_hard_margin_is_in_canonical_scale(multi_class, n, tol):
    X, y = clusters(n, 8)
    model = SVC(C=math.inf, gamma=0.3, multi_class=multi_class, tol=tol).fit(X, y)
    assert_certified(model, X, y)
    assert model.slack(X, y).max() == 0
    assert_allclose(model.certificate_.primal, 0.5 / model.margin_**2)


@pytest.mark.parametrize("width", [1e-1, 1e-3, 1e-5])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_a_thin_margin_is_found(width, scale):
    X = np.random.default_rng(0).standard_normal((200, 3))
    y = X[:, 0] > 0
    X[:, 0] += np.where(y, width, -width)
    touching = np.array([[width, 3, 0], [width, -3, 3], [width, -3, -3], [-width, 0, 0]])
    model = SVC(kernel="linear", C=math.inf).fit(np.r_[X, touching] * scale, np.r_[y, 1, 1, 1, 0])
    assert model.margin_[0] == pytest.approx(width * scale, rel=5e-3)


@intercepts
@pytest.mark.parametrize(
    ("kernel", "n"), [(Linear(), 200), (Linear(), 3000), (Polynomial(2, 1, 1), 800)], ids=str
)
def test_the_weights_of_a_refusal_prove_its_bound(kernel, n, fit_intercept):
    X, y = blobs(n)
    with pytest.raises(NotSeparableError) as caught:
        SVC(kernel=kernel, C=math.inf, fit_intercept=fit_intercept).fit(X, y)
    weights, bound = caught.value.weights, caught.value.margin_bound
    points = X if kernel == Linear() else PolynomialMap(2, 1, 1).fit_transform(X)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1 + fit_intercept)
    assert not fit_intercept or weights @ y == pytest.approx(0, abs=1e-12)
    assert np.linalg.norm((weights * y) @ points) / weights.sum() <= bound
    assert bound < 1e-6 * np.linalg.norm(points, axis=1).max()


@schemes
@intercepts
@pytest.mark.parametrize("n", [30, 700])
def test_a_refusal_names_the_duplicates_that_disagree(multi_class, fit_intercept, n):
    X, y = clusters(n, apart=4)
    first, second = np.flatnonzero(y == 1)[0], np.flatnonzero(y == 2)[0]
    X[second] = X[first]
    model = SVC(C=math.inf, gamma=2, multi_class=multi_class, fit_intercept=fit_intercept)
    with pytest.raises(
        NotSeparableError, match=rf"rows.* {min(first, second)},.* {max(first, second)}\b"
    ) as caught:
        model.fit(X, np.array(["a", "b", "c"])[y])
    assert caught.value.weights[[first, second]].sum() > 0.999 * caught.value.weights.sum()
    assert caught.value.classes.tolist() == ["b", "c"]


@schemes
def test_overlapping_classes_are_refused_under_every_scheme(multi_class):
    with pytest.raises(NotSeparableError):
        SVC(kernel="linear", C=math.inf, multi_class=multi_class).fit(*clusters(300))


def test_the_joint_problem_separates_what_one_against_all_cannot():
    X, y = [[0.0], [1.0], [2.0]], [0, 1, 2]
    model = SVC(kernel="linear", C=math.inf)
    assert_array_equal(model.set_params(multi_class="crammer_singer").fit(X, y).predict(X), y)
    with pytest.raises(NotSeparableError):
        model.set_params(multi_class="ovr").fit(X, y)


def test_a_row_without_weight_cannot_collide():
    model = SVC(kernel="linear", C=math.inf).fit(*THREE_IN_A_ROW, sample_weight=[1, 1, 0])
    assert model.margin_[0] == pytest.approx(0.5)


@schemes
def test_a_hard_margin_stopped_early_says_that_it_is_none(multi_class):
    X, y = clusters(200)
    with pytest.warns(ConvergenceWarning, match="not a hard margin"):
        model = SVC(C=math.inf, max_iter=2, multi_class=multi_class).fit(X, y)
    assert np.isinf(model.certificate_.primal).any()
    assert np.isfinite(model.decision_function(X)).all()


# Geometry


def test_distance_and_slack_of_a_known_boundary():
    model = SVC(kernel="linear", C=math.inf, tol=1e-9).fit([[0, 0], [0, 4]], ["low", "high"])
    assert_allclose(model.margin_, [2])
    assert_allclose(model.distance([[7, 5], [1, 1]]), [-3, 1])
    assert_allclose(model.slack([[7, 5], [1, 1], [1, 1]], ["high", "low", "high"]), [0, 0.5, 1.5])
    with pytest.raises(ValueError, match="'middle'"):
        model.slack([[0, 0]], ["middle"])


@schemes
@pytest.mark.parametrize("k", [2, 4])
def test_margin_and_slack_make_up_the_primal(multi_class, k):
    X, y = clusters(80, k=k)
    model = SVC(C=2, multi_class=multi_class).fit(X, y)
    count = 1 if k == 2 else {"ovo": 6, "ovr": 4, "crammer_singer": 1}[multi_class]
    assert model.slack(X, y).shape == model.distance(X).shape == ((80, count) if count > 1 else (80,))
    assert_allclose(0.5 / model.margin_**2 + 2 * model.slack(X, y).sum(axis=0), audit(model, X, y).primal)


@pytest.mark.parametrize(("multi_class", "k"), [("ovo", 3), ("ovr", 3), ("crammer_singer", 2)])
def test_distance_is_euclidean_under_the_linear_kernel(multi_class, k):
    X, y = clusters(k=k)
    model = SVC(kernel="linear", multi_class=multi_class).fit(X, y)
    expected = (X @ model.coef_.T + model.intercept_) / np.linalg.norm(model.coef_, axis=1)
    assert_allclose(model.distance(X), expected.squeeze(), atol=1e-9)


@pytest.mark.parametrize("multi_class", SCHEMES[1:])
@intercepts
def test_schemes_with_a_function_a_class_give_raw_scores(multi_class, fit_intercept):
    X, y = clusters(80, k=4)
    model = SVC(multi_class=multi_class, fit_intercept=fit_intercept).fit(X, y)
    expected = gram(model.kernel_, X, model.support_vectors_) @ model.dual_coef_.T + model.intercept_
    assert expected.shape == (80, 4)
    assert model.intercept_.any() == fit_intercept
    assert_allclose(model.decision_function(X), expected, atol=1e-9)
    assert_array_equal(model.predict(X), expected.argmax(axis=1))


# Kernels without a formula, or without Mercer's condition


def test_a_function_is_not_asked_for_the_whole_of_a_large_matrix():
    X, y = blobs(1200)
    asked = []

    def kernel(U, V):
        asked.append(len(U) * len(V))
        return gram(Gaussian(0.5), U, V)

    found = SVC(kernel=kernel).fit(X, y).decision_function(X)
    assert max(asked) <= len(X) ** 2 / 2
    assert_allclose(found, SVC(gamma=0.5).fit(X, y).decision_function(X), atol=5e-3)


def test_a_small_fit_calls_a_function_once_and_then_tries_two_values():
    X, y = blobs(100)
    asked = []
    SVC(kernel=lambda U, V: asked.append((len(U), len(V))) or U @ V.T).fit(X, y)
    assert asked == [(100, 100), (1, 2)]


def test_a_function_may_take_points_that_are_not_numbers():
    words, y = ["aab", "aaa", "ab", "bbb", "abb", "b"], [0, 0, 0, 1, 1, 1]

    def shared_letters(U, V):
        return [[sum(u.count(letter) * v.count(letter) for letter in "ab") for v in V] for u in U]

    assert SVC(kernel=shared_letters, C=10).fit(words, y).predict(["aaaab", "bbbba"]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda U, V: U @ V.T * np.nan, "NaN"),
        (lambda U, V: np.ones(3), "shape"),
        (lambda U, V: U @ V.T + U[:, :1], "not symmetric"),
    ],
)
def test_a_faulty_function_is_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        SVC(kernel=kernel).fit(*blobs(40))


INDEFINITE = [Sigmoid(1.0, -1.0), Polynomial(3, 1.0, -2.0), lambda U, V: -(U @ V.T)]


@schemes
@pytest.mark.filterwarnings("ignore:.*not positive semi-definite")
@pytest.mark.parametrize("kernel", INDEFINITE)
def test_an_indefinite_kernel_ends_without_claiming_an_optimum(kernel, multi_class):
    X, y = clusters(90)
    model = SVC(kernel=kernel, multi_class=multi_class).fit(X, y)
    assert not model.certificate_.converged.any()
    assert np.isneginf(model.certificate_.dual).all()
    assert np.isposinf(model.certificate_.gap).all()
    assert np.isfinite(model.decision_function(X)).all()


@schemes
@pytest.mark.parametrize("kernel", INDEFINITE)
@pytest.mark.parametrize("options", [{"C": math.inf}, {"loss": "squared_hinge"}], ids=str)
def test_unbounded_coefficients_are_refused_with_an_indefinite_kernel(kernel, options, multi_class):
    with pytest.raises(ValueError, match="not positive semi-definite"):
        SVC(kernel=kernel, multi_class=multi_class, **options).fit(*clusters(90))


def test_an_indefinite_precomputed_matrix_gets_no_certificate():
    X, y = blobs(60)
    assert not SVC(kernel="precomputed").fit(np.tanh(X @ X.T - 1), y).certificate_.converged.any()
    assert SVC(kernel="precomputed").fit((X @ X.T).astype(np.float32), y).certificate_.converged.all()


# Arguments


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multi_class": "ovr", "decision_function_shape": "ovo"}, "decision_function_shape.*multi_class"),
        (
            {"multi_class": "crammer_singer", "decision_function_shape": "ovo"},
            "decision_function_shape.*multi_class",
        ),
        ({"break_ties": True, "decision_function_shape": "ovo"}, "break_ties"),
        ({"loss": "log"}, "'loss'"),
        ({"C": 0}, "'C'"),
        ({"C": math.nan}, "'C'"),
        ({"gamma": math.inf}, "'gamma'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"class_weight": {0: -1}}, "class_weight"),
    ],
    ids=str,
)
def test_arguments_that_make_no_sense_are_refused_by_name(options, message):
    X, y = clusters()
    with pytest.raises(ValueError, match=message):
        SVC(**options).fit(X, y).predict(X)


def test_an_infeasible_nu_is_refused_with_the_feasible_range():
    X, y = blobs(100)[0], np.arange(100) < 10
    with pytest.raises(ValueError, match=r"0 < nu <= 0\.2\b"):
        NuSVC(nu=0.21).fit(X, y)
    assert_certified(NuSVC(nu=0.2).fit(X, y), X, y)


@schemes
def test_verbose_draws_a_bar_on_standard_error(multi_class, capsys):
    SVC(multi_class=multi_class).fit(*clusters())
    assert capsys.readouterr() == ("", "")
    SVC(multi_class=multi_class, verbose=True).fit(*clusters())
    output = capsys.readouterr()
    assert not output.out
    assert "100%" in output.err
