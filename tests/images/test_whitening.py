import numpy as np

from widemargin.images.whitening import HalfWhitening


def test_matches_the_singular_value_decomposition():
    X = np.random.default_rng(0).normal(size=(50, 6)) * [9, 1, 5, 0.1, 3, 0.5] + 2
    left, values, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = (left * np.sqrt(values))[:, :4]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = HalfWhitening(4).fit_transform(X)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-9)


def test_components_without_variance_stay_negligible():
    X = np.outer([-1.0, 0.5, 2.0], np.arange(5))
    found = HalfWhitening(300).fit_transform(X[[0, 2]])
    np.testing.assert_allclose(np.abs(found), [[1, 0], [1, 0]], atol=1e-6)
