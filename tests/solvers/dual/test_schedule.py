import numpy as np

from widemargin import SVC, SVR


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
