"""Every formulation and kind of input that an engine must serve, and how it must match the native one."""

import math

import numpy as np
from kernel_cases import SIMILARITIES, counts, scaled_terms
from scipy import sparse
from sklearn.base import clone

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.engines.qps import Blocks, QPBatch, Segments
from widemargin.kernels import Gaussian, Linear


def blobs(n=700, d=6, classes=2, apart=1.2):
    random = np.random.default_rng(n + d)
    y = np.arange(n) % classes
    return random.normal(size=(n, d)) + apart * np.eye(classes, d)[y], y


def curve(n=650):
    X, _ = blobs(n, 3)
    return X, np.sin(X[:, 0]) + X[:, 1] / 2 + X[:, 2] ** 2 / 8


def words(n=700, d=3000):
    X, y = sparse.random_array((n, d), density=0.004, rng=0, format="csr"), np.arange(n) % 2
    return sparse.hstack(
        [X, sparse.csr_array(y[:, None] * (np.arange(n)[:, None] % 5 > 0) * 0.7)], format="csr"
    ), y


def pixels():
    X, y = blobs(700, 40, 3, apart=3)
    return (np.rint(X.clip(0, 4) * 60) / 255).astype(np.float32), y


def changed(data, change):
    return change(data[0]), data[1]


def by_class(data):
    order = np.argsort(data[1], kind="stable")
    return data[0][order], data[1][order]


CASES = {
    "binary": (SVC(), blobs),
    "pairs of sorted classes": (SVC(), lambda: by_class(blobs(900, classes=4))),
    "many small pairs": (SVC(), lambda: blobs(200, 20, classes=20)),
    "one against all": (SVC(multi_class="ovr", class_weight={0: 2}), lambda: blobs(450, classes=3)),
    "joint": (SVC(multi_class="crammer_singer", C=0.5), lambda: blobs(450, classes=3, apart=3)),
    "probabilities": (SVC(probability=True, random_state=0), lambda: blobs(450)),
    "squared hinge": (SVC(loss="squared_hinge"), blobs),
    "no intercept": (SVC(fit_intercept=False), blobs),
    "hard margin": (SVC(C=math.inf), lambda: blobs(apart=6)),
    "nu": (NuSVC(nu=0.6), blobs),
    "regression": (SVR(), curve),
    "nu regression": (NuSVR(nu=0.3), curve),
    "one class": (OneClassSVM(nu=0.2), blobs),
    "linear, far from the origin": (
        SVC(kernel="linear", C=0.1, tol=3e-4),
        lambda: changed(blobs(), lambda X: X + 1e4),
    ),
    "polynomial": (SVC(kernel="poly", degree=2, coef0=1), blobs),
    "sum of kernels": (SVC(kernel=Gaussian(0.3) + 0.1 * Linear()), blobs),
    "timestamps": (SVC(gamma=0.5), lambda: changed(blobs(), lambda X: X + 1.7e9)),
    "two distant clouds": (
        SVC(gamma=0.5),
        lambda: changed(blobs(300), lambda X: X + 1e8 * (np.arange(300) % 3)[:, None]),
    ),
    "float32 is not enough": (SVC(C=1e4, gamma=0.5, tol=1e-4), lambda: blobs(620, 2, apart=3)),
    "pixels": (SVC(C=3), pixels),
    "wide and sparse": (SVC(gamma=0.5), words),
    "sparse and linear": (SVC(kernel="linear"), words),
    "sparse but full": (SVC(), lambda: changed(blobs(), sparse.csr_matrix)),
    "fingerprints": (SVC(kernel="tanimoto"), lambda: changed(counts(620, 60, 0.2), lambda X: X > 0)),
    "signed Laplacian": (SVC(kernel="laplacian"), lambda: changed(blobs(620), lambda X: X + 1e6)),
    "sparse Laplacian": (SVC(kernel="laplacian"), lambda: changed(words(300), lambda X: X - 2 * X.power(2))),
    "scaled terms": (SVC(kernel=scaled_terms(35)[0]), lambda: counts(150, 35)),
    "mixed sums": (SVC(kernel=SIMILARITIES["mixed"][0]), lambda: counts(150, 35)),
    "sparse mixed sums": (SVC(kernel=SIMILARITIES["mixed"][0]), lambda: words(200)),
    "tiny cache": (SVC(cache_size=0.5), lambda: blobs(d=50, apart=3)),
    "three rows": (SVC(), lambda: blobs(3)),
    "search": (SVCCV(Cs=[1.0], gammas=[1e-5, 0.1, 50], cv=3), lambda: blobs(300, classes=3, apart=2)),
}


def random_qps(random, sums):
    """Four QPs on blocks of which one is empty, and one is used twice over."""
    blocks = Blocks(random.permutation(90), np.array([0, 20, 20, 55, 90]))
    segments = Segments.of(blocks, np.array([[0, 2], [2, 3], [3, 3], [1, 0]]))
    size = len(segments.points)
    lower, upper = -random.choice([0, 1.0], size), random.choice([0, 2.0], size)
    group = random.integers(2, size=size, dtype=np.int8) if sums == 2 else None
    signs, diagonal = random.choice(np.int8([-1, 1]), size), random.choice([0, 0.5], size)
    return QPBatch(segments, random.normal(size=size), lower, upper, sums, diagonal, group, signs)


def scores(model, X):
    return (model.decision_function if hasattr(model, "decision_function") else model.predict)(X)


def assert_same_model(model, X, y, **fit):
    """Both certificates hold the one optimum, and the scores agree to a few times ``tol``."""
    local = clone(model).set_params(device="cpu", distributed=False).fit(X, y, **fit)
    ours, theirs = model.certificate_, local.certificate_
    slack = 1e-5 * np.abs(theirs.primal)
    assert ours.converged.all()
    assert (ours.dual <= theirs.primal + slack).all()
    assert (theirs.dual <= ours.primal + slack).all()
    assert type(model.support_vectors_) is type(local.support_vectors_)
    assert abs(model.support_vectors_ - X[model.support_]).max() == 0
    for fitted in (model, local):
        if hasattr(fitted, "decision_function_shape"):
            fitted.set_params(decision_function_shape="ovo")
    np.testing.assert_allclose(scores(model, X), scores(local, X), atol=1e-2)
    if getattr(model, "probability", False):
        np.testing.assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-2)
    if hasattr(model, "cv_results_"):
        np.testing.assert_allclose(*(m.cv_results_["mean_test_score"] for m in (model, local)), atol=1e-2)
