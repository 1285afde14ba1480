import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import pairwise
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

from widemargin import SVC, LinearSVC
from widemargin.kernels import (
    Gaussian,
    Linear,
    Polynomial,
    PolynomialMap,
    Sigmoid,
    check_mercer,
    count_monomials,
)

U, V = np.split(np.random.default_rng(0).standard_normal((30, 4)), [18])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, np.ndarray.tolist])
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Linear(), U @ V.T),
        (Polynomial(4, 0.3, 2), pairwise.polynomial_kernel(U, V, 4, 0.3, 2)),
        (Gaussian(0.3), pairwise.rbf_kernel(U, V, 0.3)),
        (Gaussian(sigma=2), pairwise.rbf_kernel(U, V, 1 / 8)),
        (Sigmoid(0.3, -1), pairwise.sigmoid_kernel(U, V, 0.3, -1)),
        (1 + np.float64(2) * Linear() * Gaussian(0.3), 1 + 2 * (U @ V.T) * pairwise.rbf_kernel(U, V, 0.3)),
        (sum([Linear(), Linear()]), 2 * U @ V.T),
    ],
)
def test_values(kernel, expected, form):
    assert_allclose(kernel(form(U), form(V)), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(1, sigma=1), "not both"),
        (lambda: Gaussian(-1), "gamma"),
        (lambda: Gaussian(sigma=0), "sigma"),
        (lambda: Polynomial(2.5), "degree"),
        (lambda: Sigmoid(coef0=math.nan), "coef0"),
        (lambda: -1 * Linear(), "weight"),
    ],
)
def test_bad_parameters_are_refused_by_name(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_object_keeps_its_own_parameters():
    y = U[:, 0] > 0
    by_object, by_name = SVC(kernel=Gaussian(0.3), gamma=50).fit(U, y), SVC(gamma=0.3).fit(U, y)
    assert by_object.kernel_ == by_name.kernel_ == Gaussian(0.3)
    assert_allclose(by_object.decision_function(V), by_name.decision_function(V))


def test_a_long_sum_of_kernels_is_fitted():
    kernel, y = sum((Gaussian(0.1 * k) for k in range(2, 40)), Gaussian(0.1)), U[:, 0] > 0
    nested = Linear()
    for _ in range(40):
        nested = Gaussian(0.1) + 0.5 * nested
    for each in (kernel, nested):
        expected = SVC(kernel="precomputed", tol=1e-8).fit(each(U), y).decision_function(each(V, U))
        assert_allclose(SVC(kernel=each, tol=1e-8).fit(U, y).decision_function(V), expected, atol=1e-6)


@pytest.mark.parametrize(
    "kernel", [Linear(), Polynomial(3, 1, 1), Gaussian(1e-3), Linear() * Gaussian()], ids=str
)
def test_mercer_is_not_refuted_by_rounding(kernel):
    assert check_mercer(kernel, U).vector is None
    assert check_mercer("precomputed", kernel(U).astype(np.float32))


@pytest.mark.parametrize("kernel", [Sigmoid(1, -1), Polynomial(3, 1, -2), pairwise.euclidean_distances])
def test_mercer_gives_the_vector_that_refutes(kernel):
    result, K = check_mercer(kernel, U), kernel(U, U)
    assert not result
    assert result.smallest_eigenvalue == pytest.approx(np.linalg.eigvalsh(K)[0])
    assert result.vector @ K @ result.vector == pytest.approx(result.smallest_eigenvalue)


def test_mercer_refuses_a_matrix_that_is_not_symmetric():
    with pytest.raises(ValueError, match="not symmetric"):
        check_mercer("precomputed", [[1, 2], [0, 1]])


@pytest.mark.parametrize("degree", [0, 1, 2, 5])
@pytest.mark.parametrize("coef0", [0, 1.5])
def test_the_explicit_map_has_the_kernel_as_its_dot_product(degree, coef0):
    mapping = PolynomialMap(degree, 0.7, coef0).fit(U)
    mapped = mapping.transform(U)
    assert mapped.shape[1] == count_monomials(4 + (coef0 > 0), degree) == len(mapping.get_feature_names_out())
    assert_allclose(
        mapped @ mapping.transform(sparse.csr_array(V)).T, (0.7 * U @ V.T + coef0) ** degree, atol=1e-9
    )


@pytest.mark.parametrize(("degree", "coef0"), [(0, 0), (1, 0), (3, 0), (1, 2), (4, 2)])
def test_each_feature_of_the_map_is_the_monomial_that_it_is_named_for(degree, coef0):
    mapping = PolynomialMap(degree, 0.7, coef0).fit(U)
    plain = PolynomialFeatures((0 if coef0 else degree, degree), include_bias=bool(coef0) or not degree).fit(
        U
    )
    for columns in (None, ["a", "b", "c", "d"]):
        assert (
            mapping.get_feature_names_out(columns).tolist() == plain.get_feature_names_out(columns).tolist()
        )
    assert_allclose(mapping.transform(U) / mapping.transform(np.ones((1, 4))), plain.transform(U))


def test_the_map_s_names_come_from_a_data_frame_and_a_stored_pipeline_keeps_those_that_it_had():
    frame, y = pytest.importorskip("pandas").DataFrame(U[:, :2], columns=["mass", "span"]), U[:, 2] > 0
    mapping = PolynomialMap(2).set_output(transform="pandas").fit(frame)
    assert list(mapping.transform(frame)) == ["mass^2", "mass span", "span^2"]
    with pytest.raises(ValueError, match="input_features is not equal"):
        mapping.get_feature_names_out(["u", "v"])

    numbered = mapping.transform(frame).set_axis([f"polynomialmap{j}" for j in range(3)], axis=1)
    learner = LinearSVC().fit(numbered, y)
    del mapping.names_monomials_
    assert_allclose(
        make_pipeline(mapping, learner).decision_function(frame), learner.decision_function(numbered)
    )


def test_a_map_too_large_for_memory_is_refused_with_its_count():
    assert count_monomials(100, 6) == 1_609_344_100
    with pytest.raises(MemoryError, match="1,609,344,100 monomials"):
        PolynomialMap(6).fit_transform(np.ones((1000, 100)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_explicit_map_passes_scikit_learns_checks():
    check_estimator(PolynomialMap(2))
