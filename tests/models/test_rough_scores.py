"""Labels come from rough scores only where a bound on their error proves that exact ones would agree."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from widemargin import SVC, NuSVC, OneClassSVM
from widemargin.estimators.learner import model_of
from widemargin.kernels import Gaussian, Polynomial
from widemargin.models import rough_scores, rules

WIDTH = 160


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("widemargin.models.model._FEWEST_POINTS_FOR_ROUGH", 256)


def embeddings(n, classes=2, seed=0):
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    factors = rng.normal(size=(n, 12))
    X = factors @ fixed.normal(size=(12, WIDTH)) + 2 * rng.normal(size=(n, WIDTH))
    y = (factors[:, :classes] + 0.7 * rng.normal(size=(n, classes))).argmax(axis=1)
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def exact_scores(learner, X):
    functions = model_of(learner).functions
    return functions.coefficients @ learner.kernel_(functions.vectors, X)


def stages(learner, X):
    """Each stage's scores and bounds, for a model that has been asked for very many labels."""
    found = [rough(X) for rough in model_of(learner).functions.rough(10**9)]
    assert found
    return found


def assert_bounds_hold(learner, X):
    expected = exact_scores(learner, X)
    for scores, bounds in stages(learner, X):
        assert not (np.abs(scores - expected) > bounds).any()


def on_the_boundary(learner, X):
    """Points between rows with different labels, bisected until their labels hang on the last digits."""
    labels = learner.predict(X[:200])
    differ = np.flatnonzero(labels[:-1] != labels[1:])
    low, high = X[differ], X[differ + 1]
    for _ in range(22):
        middle = (low + high) / 2
        same = (learner.predict(middle) == labels[differ])[:, None]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return np.vstack([low, high])


def assert_labels_are_exact(learner, X):
    model = model_of(learner)
    assert_array_equal(learner.predict(X), model.decide(model.scores(X).T))


@pytest.mark.parametrize(
    ("learner", "classes"),
    [
        (SVC(), 2),
        (SVC(kernel="poly", coef0=1, C=0.1), 2),
        (SVC(kernel="poly", degree=2), 2),
        (SVC(kernel="cosine", C=0.3), 2),
        (SVC(), 5),
        (SVC(break_ties=True), 4),
        (SVC(multi_class="ovr"), 3),
    ],
    ids=str,
)
def test_the_bound_holds_and_labels_are_those_of_exact_scores(rounding, learner, classes):
    learner.fit(*embeddings(1500, classes))
    X, _ = embeddings(400, seed=1)
    odd = np.vstack([0 * X[:1], 1e-20 * X[:5], 3 * X[:20], 1e3 * X[:5], X[:20] + np.eye(20, WIDTH)])
    queries = np.vstack([X, learner.support_vectors_[:50], odd, on_the_boundary(learner, X)]).astype(
        np.float32
    )
    assert_bounds_hold(learner, queries)
    model = model_of(learner)
    for (scores, bounds), least in zip(stages(learner, X), (0.3, 0.9), strict=True):
        assert np.mean(model.rule.clearance(scores + model.intercepts[:, None]) > bounds) > least
    assert_labels_are_exact(learner, queries)
    assert_array_equal(learner.predict(sparse.csr_array(X)), learner.predict(X))


@pytest.mark.parametrize(
    "change", ["one huge feature", "heavy tails", "far from the origin", "narrow kernel"]
)
@pytest.mark.parametrize("learner", [SVC(C=30), SVC(C=0.01), OneClassSVM(nu=0.6)], ids=str)
def test_the_bound_holds_on_data_that_rounds_badly(rounding, learner, change):
    X, y = embeddings(1800)
    if change == "one huge feature":
        X[:, 5] *= 100
    elif change == "heavy tails":
        X *= np.random.default_rng(2).standard_t(3, X.shape).astype(np.float32)
    elif change == "far from the origin":
        X += 50
    gamma = 12 if change == "narrow kernel" else 1 / X.var(axis=0).sum()
    learner.set_params(gamma=gamma, tol=1e-2).fit(X[:1500], y[:1500])
    queries = np.vstack([X[1500:], X[:100]])
    assert_bounds_hold(learner, queries)
    assert_labels_are_exact(learner, queries)


def test_the_bound_holds_where_rounding_to_the_nearest_would_add_up_every_error(rounding):
    """Each point lies just short of halfway between steps, on the side that raises the queries' scores."""
    learner = SVC().fit(*embeddings(1500))
    rng = np.random.default_rng(0)
    direction, signs = rng.choice([-1, 1], WIDTH), np.sign(learner.dual_coef_[0])[:, None]

    def off_the_grid(X, sides):
        # One largest feature sets the step, which is 1/89 of it or 1/126, as the instructions need.
        steps = np.where(np.arange(len(X)) % 2, 0.5 / 89, 0.5 / 126)[:, None]
        X = (np.rint(X / steps) + 0.49 * sides) * steps
        X[:, 0] = 0.5 * rng.choice([-1, 1], len(X))
        return X.astype(np.float32)

    # The polynomial kernel's points are not centred, so they stay where they are put.
    learner.kernel_ = SVC(kernel="poly", gamma=1.0, coef0=1).fit(np.eye(2, WIDTH), [0, 1]).kernel_
    learner.dual_coef_ = learner.dual_coef_ / 8
    learner.support_vectors_ = off_the_grid(learner.support_vectors_, -signs * direction)
    gradient = np.sign(learner.dual_coef_[0] @ learner.support_vectors_)
    queries = off_the_grid(embeddings(300, seed=1)[0] / 2 + direction / 20, -gradient)
    assert_bounds_hold(learner, queries)
    assert_labels_are_exact(learner, queries)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "cosine"])
@pytest.mark.parametrize("worst_for", ["the point", "the vectors"])
def test_the_bound_is_seven_standard_deviations_where_it_is_tightest(rounding, kernel, worst_for):
    """The point's error is largest if w is the kernel's derivative there. Few vectors make theirs large."""
    rng = np.random.default_rng(0)
    X, y = embeddings(700)
    learner = SVC(kernel=kernel, gamma=1.0, coef0=1, C=1e-3).fit(X, np.arange(len(y)) % 2)
    point, direction = X[:1], X[1] - X[1] @ X[0] * X[0]
    signs = np.sign(learner.dual_coef_)
    learner.support_vectors_ = point + 0.3 * signs.T * direction + 1e-3 * rng.normal(size=X.shape)
    learner.dual_coef_ = signs / 10
    if worst_for == "the vectors":
        learner.dual_coef_ = signs * np.where(np.isin(np.arange(700), [0, 699]), 20, 1e-6)
    learner.support_vectors_[1:-1:2] += X[2] * (worst_for == "the vectors")
    functions = model_of(learner).functions
    draws = []
    for _ in range(60):
        functions._rough.by_bits.clear()
        scores, bounds = stages(learner, point)[0]
        draws.append((scores - exact_scores(learner, point)).item() / bounds.item())
    assert 1 / 60 < np.sqrt(np.mean(np.square(draws))) < 1 / 7


@pytest.fixture
def lengths(rounding, monkeypatch):
    """Each bound on ‖w‖ that rounded scores are given."""
    seen, make = [], rough_scores.RoundedScores.__init__
    monkeypatch.setattr(
        rough_scores.RoundedScores, "__init__", lambda *args: seen.append(args[2]) or make(*args)
    )
    return seen


def assert_is_the_length(bound, learner):
    functions = model_of(learner).functions
    terms = sparse.csr_array(functions.coefficients).multiply(exact_scores(learner, functions.vectors))
    assert 1 <= bound / np.sqrt(terms.sum(axis=1).max()) < 2


@pytest.mark.parametrize(
    ("learner", "classes"),
    [
        (SVC(), 2),
        (SVC(), 4),
        (SVC(loss="squared_hinge"), 2),
        (SVC(C=np.inf), 2),
        (SVC(multi_class="ovr"), 3),
        (SVC(multi_class="crammer_singer"), 2),
        (SVC(multi_class="crammer_singer"), 3),
        (NuSVC(), 2),
        (OneClassSVM(nu=0.7), 2),
    ],
    ids=str,
)
def test_a_fit_gives_the_length_of_its_longest_w(lengths, learner, classes):
    X, y = embeddings(1200, classes)
    learner.fit(X, y).predict(X[:300])
    assert_is_the_length(lengths[0], learner)


@pytest.mark.parametrize("edit", ["coefficients", "vectors", "kernel", "counts", "pickled"])
def test_the_length_of_an_edited_model_is_measured_once_that_pays(lengths, edit):
    X, y = embeddings(1200, 3)
    learner = SVC().fit(X, y)
    if edit == "vectors":
        learner.support_vectors_[:400] = X[0]
    elif edit == "kernel":
        learner.kernel_ = SVC(gamma=3.0).fit(X[:20], y[:20]).kernel_
    elif edit == "counts":
        learner.n_support_ += np.array([200, -200, 0], np.int32)
    else:
        learner.dual_coef_[0, :50] *= 30
    if edit == "pickled":
        learner = pickle.loads(pickle.dumps(learner))
    assert_labels_are_exact(learner, X[:300])
    assert not lengths
    assert_labels_are_exact(learner, np.vstack([X, X]))
    assert_is_the_length(lengths[0], learner)


def test_rows_that_overflow_are_refused_as_in_a_small_batch(rounding):
    learner, (X, _) = SVC(kernel="poly").fit(*embeddings(1500)), embeddings(300, seed=1)
    with pytest.raises(ValueError, match="overflow"):
        learner.predict(np.vstack([X, np.full(WIDTH, 1e150)]))


@pytest.mark.parametrize(
    "learner", [SVC(C=3000, gamma=0.5), SVC(C=30, kernel=Polynomial(3, 0.25, 1.0) + Gaussian(1.0))], ids=str
)
def test_float32_gives_the_labels_of_a_model_whose_scores_need_float64(level, learner):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(2, 1200, 4)).astype(np.float32)
    learner.fit(X, X[:, 0] + rng.normal(size=len(X)) > 0)
    queries = np.vstack([queries, 10 * queries[:50], on_the_boundary(learner, queries)])
    expected = exact_scores(learner, queries)
    assert np.abs(learner.decision_function(queries) - learner.intercept_ - expected).max() < 1e-5
    [(scores, bounds)] = stages(learner, queries)
    assert (np.abs(scores - expected) < bounds).all()
    assert np.median(bounds) < 0.5
    assert_labels_are_exact(learner, queries)


@pytest.mark.parametrize(
    ("rule", "functions"),
    [
        (rules.Sign(True), 1),
        (rules.EachLabel(), 3),
        (rules.Highest(), 4),
        (rules.Votes(4), 6),
        (rules.Votes(4, break_ties=True), 6),
        (rules.Votes(4, order=np.array([2, 0, 3, 1])), 6),
    ],
)
def test_no_move_within_the_clearance_changes_an_answer(rule, functions):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(functions, 500))
    answers = rule.decide(scores)
    clearance = rule.clearance(scores)
    assert np.mean(clearance > 0) > 0.4
    for _ in range(100):
        moves = 0.999 * np.maximum(clearance, 0) * rng.choice([-1, 1], scores.shape)
        assert_array_equal(rule.decide(scores + moves), answers)
