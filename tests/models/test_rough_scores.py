"""Labels come from rough scores only where a bound on their error proves that exact ones would agree."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from widemargin import SVC, OneClassSVM
from widemargin.estimators.learner import model_of
from widemargin.models import rules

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


def rough_scores(learner, X):
    model = model_of(learner)
    return model.functions.rough(model.intercepts)(X)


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
    scores, bounds = rough_scores(learner, queries)
    assert not (np.abs(scores - exact_scores(learner, queries)) > bounds).any()
    model = model_of(learner)
    scores = scores[:, : len(X)] + model.intercepts[:, None]
    assert np.mean(model.rule.clearance(scores) > bounds[: len(X)]) > 0.5
    assert_labels_are_exact(learner, queries)
    assert_array_equal(learner.predict(sparse.csr_array(X)), learner.predict(X))


@pytest.fixture
def always_rough(rounding, monkeypatch):
    monkeypatch.setattr("widemargin.models.rough_scores._MOST_ERROR_SHARE", np.inf)


@pytest.mark.parametrize(
    "change", ["one huge feature", "heavy tails", "far from the origin", "narrow kernel"]
)
@pytest.mark.parametrize("learner", [SVC(C=30), SVC(C=0.01), OneClassSVM(nu=0.6)], ids=str)
def test_the_bound_holds_on_data_that_rounds_badly(always_rough, learner, change):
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
    scores, bounds = rough_scores(learner, queries)
    assert (np.abs(scores - exact_scores(learner, queries)) < bounds).all()
    assert_labels_are_exact(learner, queries)


def test_the_bound_holds_where_rounding_to_the_nearest_would_add_up_every_error(always_rough):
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
    scores, bounds = rough_scores(learner, queries)
    assert (np.abs(scores - exact_scores(learner, queries)) < bounds).all()
    assert_labels_are_exact(learner, queries)


def test_an_edited_model_gets_a_bound_of_its_own(rounding):
    learner, (X, _) = SVC().fit(*embeddings(1500)), embeddings(300, seed=1)
    before = rough_scores(learner, X)[1]
    learner.dual_coef_, learner.intercept_ = 3 * learner.dual_coef_, 3 * learner.intercept_
    assert (rough_scores(learner, X)[1] > 2.5 * before).all()


def test_rows_that_overflow_are_refused_as_in_a_small_batch(rounding):
    learner, (X, _) = SVC(kernel="poly").fit(*embeddings(1500)), embeddings(300, seed=1)
    with pytest.raises(ValueError, match="overflow"):
        learner.predict(np.vstack([X, np.full(WIDTH, 1e150)]))


@pytest.mark.parametrize("learner", [SVC(C=3000, gamma=0.5), SVC(C=30, kernel="poly", coef0=1)], ids=str)
def test_float32_gives_the_labels_of_a_model_whose_scores_need_float64(level, learner):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(2, 1200, 4)).astype(np.float32)
    learner.fit(X, X[:, 0] + rng.normal(size=len(X)) > 0)
    queries = np.vstack([queries, 10 * queries[:50], on_the_boundary(learner, queries)])
    expected = exact_scores(learner, queries)
    assert np.abs(learner.decision_function(queries) - learner.intercept_ - expected).max() < 1e-5
    scores, bounds = rough_scores(learner, queries)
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
