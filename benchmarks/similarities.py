"""The kernels that scikit-learn's SVC lacks, and the two ways to give it one: a matrix and a function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn import svm
from sklearn.metrics import pairwise

import widemargin
from benchmarks import datasets
from benchmarks.report import COUNT, PERCENT, RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import CACHE_SIZE, TOL, Settings
from benchmarks.timing import race

WORKLOADS = ("native-kernels", "precomputed", "kernel-function", "cosine-embeddings")

_OPTIONS = {"C": 10, "tol": TOL, "cache_size": CACHE_SIZE}
# The fingerprints are folded into this many counts for the kernels that no matrix product gives.
_FOLDED, _GAMMA = 128, 0.02
# Fingerprints of this many bits make a kernel function so cheap that the rest of the fit shows.
_FEW_BITS = 68


def _tanimoto(U: Any, V: Any = None) -> Any:
    V = U if V is None else V
    dots = U @ V.T
    return dots / ((U * U).sum(axis=1)[:, None] + (V * V).sum(axis=1) - dots)


def _intersection(X: Any) -> Any:
    return (X.sum(axis=1)[:, None] + X.sum(axis=1) - squareform(pdist(X, "cityblock"))) / 2


def _minmax(X: Any) -> Any:
    shared = _intersection(X)
    return shared / (X.sum(axis=1)[:, None] + X.sum(axis=1) - shared)


_OF_BITS: dict[str, Callable[..., Any]] = {"tanimoto": _tanimoto, "cosine": pairwise.cosine_similarity}
_OF_COUNTS: dict[str, Callable[..., Any]] = {
    "minmax": _minmax,
    "intersection": _intersection,
    "laplacian": partial(pairwise.laplacian_kernel, gamma=_GAMMA),
    "chi2": partial(pairwise.chi2_kernel, gamma=_GAMMA),
}


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    measures = dict(zip(WORKLOADS, (_native, _precomputed, _function, _embeddings), strict=True))
    for name in names:
        source = "banking77" if measures[name] is _embeddings else "hiv"
        data = datasets.load(source, replace(settings, rows=None))
        order = np.random.default_rng(0).permutation(len(data.y))[: settings.rows]
        yield Table(
            f"{name}: fits on random rows of {source}",
            {"Kernel": TEXT, "Rows": COUNT, "widemargin (s)": SIGNIFICANT, "scikit-learn (s)": SIGNIFICANT}
            | {"Ratio": RATIO, "Same labels": PERCENT},
            list(measures[name](data.X[order], data.y[order], settings.repeats)),
            "scikit-learn's time includes making any matrix. Labels are of 500 training rows.",
        )


def _native(X: Any, y: Any, repeats: int) -> Iterator[dict[str, Any]]:
    bits, y = X[:4000], y[:4000]
    counts = bits.reshape(len(y), -1, _FOLDED).sum(axis=1)
    for name, matrix in (_OF_BITS | _OF_COUNTS).items():
        yield _row(name, name, bits if name in _OF_BITS else counts, y, repeats, matrix)


def _precomputed(X: Any, y: Any, repeats: int) -> Iterator[dict[str, Any]]:
    for n in (200, 1000, 4000, 8000):
        K = _tanimoto(X[:n])
        for dtype in ("float32", "float64"):
            yield _row(f"tanimoto, {dtype}", "precomputed", K.astype(dtype), y[:n], repeats)


def _function(X: Any, y: Any, repeats: int) -> Iterator[dict[str, Any]]:
    for n in (4000, 8000):
        for name, function in _OF_BITS.items():
            yield _row(name, function, X[:n], y[:n], repeats)
    folded = np.column_stack([X[:4000, bit::_FEW_BITS].max(axis=1) for bit in range(_FEW_BITS)])
    yield _row(f"tanimoto, {_FEW_BITS} bits", _tanimoto, folded, y[:4000], repeats)


def _embeddings(X: Any, y: Any, repeats: int) -> Iterator[dict[str, Any]]:
    for n in (4000, 8000):
        for classes in (2, 5, 77):
            yield _row(
                f"cosine, {classes} classes", "cosine", X[:n], y[:n] % classes, repeats, _OF_BITS["cosine"]
            )


def _row(title: str, kernel: Any, X: Any, y: Any, repeats: int, matrix: Any = None) -> dict[str, Any]:
    """With ``matrix``, scikit-learn gets ``matrix(X)`` in place of the kernel."""
    ours = widemargin.SVC(kernel=kernel, gamma=_GAMMA, **_OPTIONS)
    peer, given = svm.SVC(kernel="precomputed" if matrix else kernel, **_OPTIONS), [X]

    def fit_peer() -> None:
        given[0] = matrix(X) if matrix else X
        peer.fit(given[0], y)

    seconds = race(title, {"widemargin": partial(ours.fit, X, y), "scikit-learn": fit_peer}, repeats)
    return {
        "Kernel": title,
        "Rows": len(y),
        "widemargin (s)": seconds["widemargin"],
        "scikit-learn (s)": seconds["scikit-learn"],
        "Ratio": seconds["scikit-learn"] / seconds["widemargin"],
        "Same labels": float(np.mean(ours.predict(X[:500]) == peer.predict(given[0][:500]))),
    }
