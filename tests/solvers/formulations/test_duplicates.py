import numpy as np
import pytest
from audit import assert_certified
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVCCV
from widemargin.engines import make_engine
from widemargin.kernels import Linear


def lattice(n=5000, k=2):
    """Few distinct rows, some of which have several labels."""
    rng = np.random.default_rng(0)
    X = rng.integers(-4, 5, (n, 3)) / 4
    return X, np.digitize((X**2).sum(axis=1) + 0.1 * rng.standard_normal(n), [1, 1.7][: k - 1])


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_each_row_finds_the_first_of_its_values_and_kind(level, form, n_jobs):
    X, kinds = lattice(20_000, 3)
    rng = np.random.default_rng(1)
    points, weights = np.flatnonzero(rng.random(len(X)) < 0.9), rng.random(len(X))
    first, before, totals = make_engine(form(X), Linear(), n_jobs=n_jobs).duplicates(points, kinds, weights)
    seen, expected = {}, []
    for place, point in enumerate(points):
        entry = seen.setdefault((*X[point], kinds[point]), [place, 0.0])
        expected.append(tuple(entry))
        entry[1] += weights[point]
    assert_array_equal(np.c_[first, before], expected)
    assert_array_equal(totals, np.bincount(first, weights[points], len(points)))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [2, 3])
def test_merged_rows_give_the_model_of_libsvm(k, weighted):
    X, y = lattice(k=k)
    weights = np.resize([0.3, 1, 2.7], len(X)) if weighted else None
    options = {"C": 0.7, "gamma": 1, "tol": 1e-6, "decision_function_shape": "ovo"}
    ours, theirs = (kind(**options).fit(X, y, weights) for kind in (SVC, svm.SVC))
    assert_certified(ours, X, y, weights)
    assert_allclose(ours.decision_function(X[:300]), theirs.decision_function(X[:300]), atol=1e-3)
    assert len(ours.support_) <= 1.03 * len(theirs.support_)


@pytest.mark.parametrize("options", [{"multi_class": "ovr"}, {"class_weight": "balanced"}], ids=str)
def test_copies_without_weight_get_no_coefficient(options):
    X, y = lattice(k=3)
    weights = np.resize([0, 1e-6, 1, 1e3], len(X))
    model = SVC(C=0.01, **options).fit(X, y, weights)
    assert_certified(model, X, y, weights)
    assert weights[model.support_].all()


def test_a_warm_start_adds_up_the_copies():
    X, y = lattice(k=3)
    model = SVC(warm_start=True).fit(X, y)
    cold = model.n_iter_.sum()
    assert model.fit(X, y).n_iter_.sum() < cold / 20


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.slow
def test_a_search_holds_out_some_copies_and_trains_on_the_others(k):
    (X, y), Cs = lattice(k=k), [0.01, 1]
    ours = SVCCV(Cs=Cs, gammas=[1], cv=3, tol=1e-7).fit(X, y)
    theirs = GridSearchCV(svm.SVC(gamma=1, tol=1e-7), {"C": Cs}, cv=3, refit=False).fit(X, y)
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in (ours, theirs)), atol=1e-12)
