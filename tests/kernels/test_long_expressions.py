"""A sum of kernels is as deep as it is long. Nothing may walk it by recursion."""

import copy
import functools
import pickle

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

import widemargin as wm
from widemargin.kernels import Constant, Gaussian, Linear, Product, Sum

X = np.random.default_rng(0).standard_normal((30, 3))
Y = X[:, 0] * X[:, 1] > 0
GAMMAS = np.linspace(0.1, 2, 1200).tolist()
NESTINGS = {"left": Sum, "right": lambda total, term: Sum(term, total)}


def long_sum(nesting="left"):
    return functools.reduce(NESTINGS[nesting], map(Gaussian, GAMMAS))


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_long_sum_is_a_plain_value(nesting):
    kernel = long_sum(nesting)
    assert len({kernel, long_sum(nesting), copy.deepcopy(kernel), pickle.loads(pickle.dumps(kernel))}) == 1
    assert kernel + 1 != kernel * 1
    assert repr(kernel).count("Gaussian") == len(GAMMAS)
    assert repr(clone(wm.SVC(kernel=kernel))).startswith("SVC(kernel=Sum(left=")


def test_a_long_sum_fits_and_exports():
    K = sum(rbf_kernel(X, gamma=gamma) for gamma in GAMMAS)
    np.testing.assert_allclose(long_sum()(X), K)
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(K, Y).decision_function(K)
    model = wm.SVC(kernel=long_sum(), tol=1e-7).fit(X, Y)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(wm.io.to_onnx(model, dtype=np.float64).SerializeToString(), options)
    np.testing.assert_allclose(session.run(["scores"], {"X": X})[0], expected, atol=1e-5)


def test_the_form_of_an_expression_counts():
    a, b, c = Linear(), Gaussian(), Constant(2)
    assert (a + b) + c != a + (b + c)
    assert repr(a * (b + c)) == f"Product(left={a}, right=Sum(left={b}, right={c}))"


def test_an_expression_that_doubles_is_refused_at_its_limit():
    with pytest.raises(ValueError, match="at most 10,000"):
        functools.reduce(lambda kernel, _: kernel + kernel, range(60), Linear())


def test_operands_must_be_kernels():
    with pytest.raises(ValueError, match="two kernels"):
        Product(Linear(), 2)
