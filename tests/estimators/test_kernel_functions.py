"""A user's kernel function sees the user's data unchanged."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import blobs, clusters, scores
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from widemargin import (
    SGDSVC,
    SVC,
    SVCCV,
    SVR,
    LeastSquaresClassifier,
    LogisticClassifier,
    NuSVC,
    OneClassSVM,
    Perceptron,
)

POINTS, LABELS = clusters(30, apart=2)
K = rbf_kernel(POINTS)
ROWS = np.arange(len(K))


def first_column(X):
    return X.toarray()[:, 0] if sparse.issparse(X) else np.asarray(X)[:, 0]


# Each form holds the numbers of the rows, and comes with the way to read them.
FORMS = {
    "integers": (ROWS[:, None], first_column),
    "beyond float64": (ROWS[:, None] + 2**60, lambda X: X[:, 0] - 2**60),
    "bool": (np.eye(len(K), dtype=bool), lambda X: X.argmax(axis=1)),
    "float32": (ROWS[:, None].astype(np.float32), first_column),
    "NaN": (np.c_[ROWS, np.full(len(K), np.nan)], first_column),
    "1-D": (ROWS, np.asarray),
    "3-D": (ROWS[:, None, None] + np.zeros((2, 2), int), lambda X: X[:, 0, 0]),
    "strings": (ROWS.astype(str), np.asarray),
    "objects": (np.array([{"row": row} for row in ROWS]), lambda X: [x["row"] for x in X]),
    "lists": ([[row, 0] for row in range(len(K))], first_column),
    "ragged": ([[0] * row for row in ROWS], lambda X: [len(x) for x in X]),
    "tuple": (tuple(map(str, ROWS)), np.asarray),
    "frame": (pd.DataFrame({"row": ROWS, "text": "a"}, index=ROWS[::-1]), lambda X: X["row"]),
    "series": (pd.Series(ROWS.astype(str), index=ROWS[::-1]), np.asarray),
    "csr_array": (sparse.csr_array(ROWS[:, None]), first_column),
    "csc_matrix": (sparse.csc_matrix(ROWS[:, None]), first_column),
    "coo_matrix": (sparse.coo_matrix(ROWS[:, None]), first_column),
}
forms = pytest.mark.parametrize("form", FORMS)
pytestmark = pytest.mark.filterwarnings("ignore:The best C")


def looking_up(form):
    X, read = FORMS[form]

    def kernel(U, V):
        for block in (U, V):
            assert type(block) is type(X)
            assert getattr(block, "dtype", None) == getattr(X, "dtype", None)
        return K[np.ix_(*(np.asarray(read(block)).astype(int) for block in (U, V)))]

    return X, kernel


@forms
def test_every_learner_passes_the_data_as_it_came(form):
    X, kernel = looking_up(form)
    for model in (
        SVC(probability=True, random_state=0),
        NuSVC(),
        SVR(),
        OneClassSVM(),
        SVCCV(Cs=2, cv=2),
        SVCCV(Cs=[1], cv=2, multi_class="crammer_singer"),
        LogisticClassifier(),
        LeastSquaresClassifier(),
        Perceptron(),
        SGDSVC(tol=0.5),
    ):
        expected = scores(clone(model).set_params(kernel="precomputed").fit(K, LABELS), K)
        assert_allclose(scores(model.set_params(kernel=kernel).fit(X, LABELS), X), expected, atol=1e-6)


@forms
@pytest.mark.parametrize("learner", [Perceptron, SGDSVC])
def test_partial_fit_passes_the_data_as_it_came(learner, form):
    X, kernel = looking_up(form)
    model, expected = learner(kernel=kernel), learner(kernel="rbf", gamma="auto")
    for _ in range(2):
        model.partial_fit(X, LABELS, classes=[0, 1, 2])
        expected.partial_fit(POINTS, LABELS, classes=[0, 1, 2])
    assert_allclose(model.decision_function(X), expected.decision_function(POINTS), atol=1e-9)


def test_a_function_written_for_arrays_serves_lists_of_numbers():
    X, y = blobs(40)
    model = SVC(kernel=lambda U, V: U @ V.T).fit(X.tolist(), y)
    assert_allclose(scores(model, X.tolist()), scores(SVC(kernel="linear").fit(X, y), X), atol=1e-6)
    assert model.n_features_in_ == 4


@pytest.mark.parametrize("X", [[], None, 3, {"a": 1}, iter([1, 2])], ids=lambda X: type(X).__name__)
def test_what_holds_no_points_is_refused(X):
    with pytest.raises(ValueError, match="at least one point"):
        SVC(kernel=np.outer).fit(X, [0, 1])


def test_float32_values_give_the_optimum_or_a_warning():
    X, y = blobs(300)
    single = X.astype(np.float32)
    model = SVC(kernel=lambda U, V: U @ V.T, C=10, tol=1e-9).fit(single, y)
    assert_allclose(model.certificate_.primal, SVC(kernel="linear", C=10).fit(X, y).certificate_.primal, 1e-3)
    with pytest.warns(ConvergenceWarning, match="values are float32"):
        model.set_params(C=1e3, tol=1e-3).fit(30 * single + 100, y)
    assert not model.certificate_.converged.any()


def test_one_row_takes_one_call():
    points, calls = np.random.default_rng(0).standard_normal((300, 4)), []
    model = SVC(kernel=lambda U, V: calls.append(len(V)) or U @ V.T).fit(points, np.arange(300) % 2)
    calls.clear()
    score = model.decision_function(points[:1])
    assert calls == [len(model.support_)]
    assert score == pytest.approx(model.dual_coef_[0] @ points[model.support_] @ points[0] + model.intercept_)
