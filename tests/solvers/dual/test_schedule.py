import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import svm

from widemargin import SVC, SVR
from widemargin.solvers.dual.schedule import Methods


def test_free_vectors_that_overfill_the_working_set_take_few_rounds():
    rng = np.random.default_rng(2)
    X = rng.standard_normal((2000, 60))
    y = X[:, 0] * X[:, 1] > 0
    tight, roomy = (SVC(C=100, cache_size=size).fit(X, y) for size in (1, 500))
    assert len(tight.support_) > 1200
    assert len(tight.history_) < 200
    np.testing.assert_allclose(tight.certificate_.dual, roomy.certificate_.dual, rtol=1e-5)


def test_shrinking_with_sampled_working_sets_keeps_the_optimum():
    rng = np.random.default_rng(3)
    X = rng.uniform(size=(30_000, 3))
    t = np.sin(6 * X[:, 0]) * X[:, 1] + 0.04 * rng.standard_normal(len(X))
    for model, y in ((SVC(C=10, gamma=5), t > 0.3), (SVR(gamma=5), t)):
        duals = [model.set_params(shrinking=on).fit(X, y).certificate_.dual for on in (True, False)]
        np.testing.assert_allclose(*duals, rtol=1e-4)


@pytest.mark.parametrize(("apart", "whole"), [(0.1, True), (3.0, False)])
def test_a_qp_becomes_one_working_set_only_if_it_has_many_support_vectors(apart, whole, monkeypatch):
    random, sizes, solve = np.random.default_rng(0), [], Methods.solve
    y = np.arange(2000) % 2
    X = random.normal(size=(2000, 200)) + apart * y[:, None]
    monkeypatch.setattr(Methods, "solve", lambda *given: sizes.append(given[2].sizes[0]) or solve(*given))
    model = SVC(cache_size=500).fit(X, y)
    assert (sizes[1] == 2000) == (max(sizes) == 2000) == whole
    assert_allclose(model.decision_function(X), svm.SVC().fit(X, y).decision_function(X), atol=5e-3)


@pytest.mark.parametrize(("apart", "whole"), [(0.1, 6), (0.4, 1)])
def test_pairs_that_look_noisy_become_whole_only_if_the_first_of_them_is(apart, whole, monkeypatch):
    random, sizes, solve = np.random.default_rng(0), [], Methods.solve
    y = np.arange(3200) % 4
    X = random.normal(size=(3200, 100)) + apart * random.normal(size=(4, 100))[y]
    monkeypatch.setattr(Methods, "solve", lambda *given: sizes.extend(given[2].sizes) or solve(*given))
    model = SVC(cache_size=500, decision_function_shape="ovo").fit(X, y)
    assert sizes.count(1600) == whole
    expected = svm.SVC(decision_function_shape="ovo").fit(X, y).decision_function(X[:200])
    assert_allclose(model.decision_function(X[:200]), expected, atol=5e-3)
