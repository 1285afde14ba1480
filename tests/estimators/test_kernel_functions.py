"""A kernel of the user's own gives its model, or a message that says what it must be."""

import pickle

import numpy as np
import pytest
from sklearn import svm
from sklearn.metrics.pairwise import euclidean_distances, laplacian_kernel, rbf_kernel

import widemargin as wm
from widemargin.kernels import Gaussian, Kernel, Linear

X = np.random.default_rng(0).normal(size=(90, 3))
Y = (X[:, 0] * X[:, 1] > 0).astype(int)
LEARNERS = [wm.SVC, wm.NuSVR, wm.OneClassSVM, wm.SVCCV, wm.LowRankSVC, wm.LogisticClassifier, wm.Perceptron]


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize(
    "kernel",
    [
        lambda U, V: np.exp(-euclidean_distances(U, V) / euclidean_distances(U, V).mean()),
        lambda U, V: rbf_kernel(U, V, gamma=1 / V.var()),
        lambda U, V: (U - U.mean(axis=0)) @ (V - V.mean(axis=0)).T,
        lambda U, V: U @ V.T / len(U),
    ],
    ids=["mean distance", "variance", "centred", "count"],
)
def test_a_function_that_depends_on_its_block_is_refused(learner, kernel):
    with pytest.raises(ValueError, match="must depend on u and v alone"):
        learner(kernel=kernel).fit(X, Y)


@pytest.mark.parametrize(("copies", "cache_size"), [(1, 0.01), (7, 100)], ids=["no room", "many rows"])
def test_it_is_refused_when_its_matrix_comes_in_blocks_too(copies, cache_size):
    model = wm.SVC(kernel=lambda U, V: U @ V.T / len(U), cache_size=cache_size)
    with pytest.raises(ValueError, match="must depend on u and v alone"):
        model.fit(np.tile(X, (copies, 1)), np.tile(Y, copies))


def test_zeros_that_agree_do_not_clear_a_function():
    rows = np.vstack([[1.0, 0], [1, 1], [1, 2], [2, 1], [0, 1], [0, 2]])
    with pytest.raises(ValueError, match="must depend on u and v alone"):
        wm.SVC(kernel=lambda U, V: U @ V.T / len(U)).fit(rows, np.arange(6) % 2)


@pytest.mark.parametrize("rows", [X, X[:3], X.tolist()], ids=["array", "square", "list"])
@pytest.mark.parametrize(
    "kernel",
    [np.dot, lambda u, v: np.exp(-np.linalg.norm(np.subtract(u, v))), lambda u, v: sum(map(min, u, v))],
)
def test_a_function_of_two_points_is_told_to_take_blocks(kernel, rows):
    with pytest.raises(ValueError, match=r"takes two points\. It must take two blocks"):
        wm.SVC(kernel=kernel).fit(rows, np.arange(len(rows)) % 2)


def test_rounding_in_float32_is_not_taken_for_dependence_on_the_block():
    rows = (X + 20).astype(np.float32)

    def kernel(U, V):
        return np.exp(2 * U @ V.T - (U * U).sum(axis=1)[:, None] - (V * V).sum(axis=1))

    assert wm.SVC(kernel=kernel).fit(rows, Y).score(rows, Y) > 0.9


class Own(Kernel):
    def __call__(self, U, V):
        return laplacian_kernel(U, V, gamma=0.7)


class Doubled(Gaussian):
    def __call__(self, U, V):
        return 2 * super().__call__(U, V)


@pytest.mark.parametrize(
    ("kernel", "matrix"),
    [
        (Own(), laplacian_kernel(X, gamma=0.7)),
        (Doubled(gamma=0.5), 2 * rbf_kernel(X, gamma=0.5)),
        (3 * Own() + Linear(), 3 * laplacian_kernel(X, gamma=0.7) + X @ X.T),
    ],
)
def test_a_subclass_of_kernel_is_called(kernel, matrix):
    model = pickle.loads(pickle.dumps(wm.SVR(kernel=kernel, tol=1e-6).fit(X, Y)))
    expected = svm.SVR(kernel="precomputed", tol=1e-6).fit(matrix, Y).predict(matrix)
    assert model.predict(X) == pytest.approx(expected, abs=1e-4)
    assert wm.SVCCV(kernel=kernel, Cs=[10]).fit(X, Y).score(X, Y) > 0.9


def test_a_subclass_that_cannot_be_called_is_told_what_it_lacks():
    class Empty(Kernel):
        pass

    with pytest.raises(TypeError, match=r"Empty must define __call__\(X, Y\)"):
        wm.SVC(kernel=Empty()).fit(X, Y)


@pytest.mark.parametrize("write", [wm.save, wm.io.save_libsvm])
def test_no_file_holds_a_subclass(write, tmp_path):
    with pytest.raises(ValueError, match=r"kernel|function"):
        write(wm.SVC(kernel=Own()).fit(X, Y), tmp_path / "model")
