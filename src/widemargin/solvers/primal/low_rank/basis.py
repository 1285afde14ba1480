"""Chooses basis points greedily: each is the candidate that adds most to the projection of some functions.

A function ``g = Σ β_i φ(x_i)`` gains ``⟨g, r⟩² / ‖r‖²`` from a candidate whose part outside the span so far
is ``r``. Both factors are kept up to date by a Cholesky factorisation of the candidates' Gram matrix with
the chosen points as its pivots, which is orthogonal least squares in feature space.
"""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin._arrays import Floats, Indices, pieces
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import STORED_SHARE, Basis, block_rows, by_panels, kernel_block, kernel_sums

# More candidates than this for each chosen point cost more than they improve the basis.
_CANDIDATES_PER_POINT = 3
# Every point's chance of being a candidate is raised by this share of the mean, so that none is ruled out.
_LEAST_CHANCE = 0.05
# Points are chosen this many at a time, from a shortlist of the best candidates, so that BLAS does the work.
_BATCH_SIZE, _SHORTLIST_SIZE = 64, 256
# A point adds nothing but rounding once ‖r‖² is this share of k(x, x).
LEAST_PIVOT = 1e-10
# Nor is it chosen while another has a share this many times as large, for the sake of conditioning.
PIVOT_RATIO = 1e4


def draw_candidates(
    points: Indices, sizes: Floats, wanted: int, total: int, memory: float, rng: np.random.Generator
) -> Indices:
    """Candidates for ``wanted`` places in a basis of ``total``, drawn by the size of their coefficients."""
    count = int(np.clip(STORED_SHARE * memory / (8 * total), wanted, _CANDIDATES_PER_POINT * wanted))
    chances = sizes * (len(sizes) / (sizes.sum() or 1.0)) + _LEAST_CHANCE
    return np.sort(points[np.argsort(rng.exponential(size=len(points)) / chances)[:count]])


def extend_basis(
    engine: Engine,
    basis: Basis,
    size: int,
    candidates: Indices,
    functions: tuple[Indices, Floats],
    memory: float,
    least: float = LEAST_PIVOT,
) -> Basis:
    """``basis``, followed by candidates until it has ``size`` points or spans them all.

    ``functions`` are some points, and a row of their coefficients for each function. A candidate counts as
    spanned once ``‖r‖²`` is the ``least`` share of ``k(x, x)``.
    """
    old = len(basis)
    factor = np.empty((size, len(candidates)))  # the candidates' features
    values = kernel_sums(engine, *functions, np.r_[basis.points, candidates], exact=True)
    for part in pieces(len(candidates), block_rows(memory, old + 1)):
        factor[:old, part] = basis.features(engine, candidates[part], exact=True)[:-1]
    values /= np.abs(values).max(initial=0) or 1.0
    products = values[:, old:] - values[:, :old] @ basis.whitening.T @ factor[:old]  # ⟨g, r⟩
    scales = np.ones(len(candidates)) if engine.lengths is None else engine.lengths[candidates] ** 2
    scales = np.maximum(scales, np.finfo(float).tiny)
    residuals = scales - np.einsum("ij,ij->j", factor[:old], factor[:old])  # ‖r‖²
    chosen = np.empty(0, dtype=np.int64)
    while (done := old + len(chosen)) < size:
        gains = _gains(products, residuals, scales, _floor(residuals / scales, least))
        if gains.max(initial=-1) < 0:
            break
        short = np.argsort(-gains, kind="stable")[: min(_SHORTLIST_SIZE, np.count_nonzero(gains >= 0))]
        known = factor[:done, short]
        gram = kernel_block(engine, candidates[short], candidates[short], exact=True) - known.T @ known
        residuals[short] = gram.diagonal()
        floor = _floor((residuals / scales)[short], least)
        picks, root = _pivots(gram, products[:, short], scales[short], floor, min(_BATCH_SIZE, size - done))
        if len(picks):
            rows = _new_rows(engine, candidates, factor[:done], short[picks], root)
            factor[done : done + len(picks)] = rows
            products -= solve_triangular(root, products[:, short[picks]].T, trans="T").T @ rows
            residuals -= np.einsum("ij,ij->j", rows, rows)
            chosen = np.r_[chosen, short[picks]]
            residuals[chosen] = 0
    whitening = _extended_whitening(basis.whitening, factor[:done, chosen])
    return Basis(np.r_[basis.points, candidates[chosen]], whitening)


def _floor(shares: Floats, least: float) -> float:
    return max(float(shares.max(initial=0)) / PIVOT_RATIO, least)


def _gains(products: Floats, residuals: Floats, scales: Floats, floor: float) -> Floats:
    """What each candidate would add, or −1 if the share of it outside the span is under ``floor``."""
    squares, outside = np.einsum("ij,ij->j", products, products), residuals / scales > floor
    return np.asarray(np.divide(squares, residuals, out=outside - 1.0, where=outside))


def _pivots(
    gram: Floats, products: Floats, scales: Floats, floor: float, most: int
) -> tuple[Indices, Floats]:
    """The greedy choice within a shortlist, and the upper Cholesky factor of the chosen."""
    rows, residuals, picks = np.empty((most, len(gram))), gram.diagonal().copy(), list[int]()
    for done in range(most):
        gains = _gains(products, residuals, scales, floor)
        if not gains[best := int(gains.argmax())] >= 0:
            break
        picks.append(best)
        length = np.sqrt(residuals[best])
        rows[done] = (gram[best] - rows[:done, best] @ rows[:done]) / length
        products = products - products[:, best, None] / length * rows[done]
        residuals -= np.square(rows[done])
        residuals[best] = 0
    return np.array(picks, dtype=np.int64), np.triu(rows[: len(picks), picks])


def _new_rows(engine: Engine, candidates: Indices, factor: Floats, picks: Indices, root: Floats) -> Floats:
    """Every candidate's features along the directions that ``picks`` add."""
    rows, known = kernel_block(engine, candidates[picks], candidates, exact=True), factor[:, picks].T

    def subtract(panel: slice) -> None:
        rows[:, panel] -= known @ factor[:, panel]

    by_panels(subtract, len(candidates), engine.threads)
    return np.asarray(solve_triangular(root, rows, trans="T", check_finite=False))


def _extended_whitening(earlier: Floats, features: Floats) -> Floats:
    """The inverse of the transposed Cholesky factor, from the new points' ``features``: its last columns."""
    old = len(earlier)
    if old == len(features):
        return earlier
    inverse = np.triu(lapack.dtrtri(features[old:])[0]).T
    return np.block(
        [[earlier, np.zeros((old, len(inverse)))], [-inverse @ (features[:old].T @ earlier), inverse]]
    )
