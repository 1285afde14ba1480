"""Approximates kernel expansions by expansions in fewer of their own points.

The points are chosen greedily, to span as much of each ``w`` as they can. The projection of ``w`` on their
span has the least ``‖Δw‖``, but it spends its accuracy on all of feature space alike. So it is then corrected
by ridge regression of the change in the scores on some data.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from widemargin._arrays import Floats, Indices, Matrix
from widemargin.engines.base import Engine
from widemargin.engines.nystrom import Basis, NystromFeatures, Store, kernel_sums
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import votes
from widemargin.solvers.primal.low_rank.basis import LEAST_PIVOT, draw_candidates, extend_basis
from widemargin.solvers.primal.newton_system import damped_cholesky, inverse_of


@dataclass(frozen=True, eq=False)
class Compressor:
    """The engine's first points are the support vectors, and the rest are data.

    ``coefficients`` is a CSR matrix with a row for each function, and a column for each support vector.
    """

    engine: Engine
    coefficients: Matrix
    memory: float
    rng: np.random.Generator

    def shared(self, size: int) -> tuple[Matrix, Floats]:
        """New coefficients on ``size`` points that all functions use, and each function's ``‖Δw‖``."""
        count, vectors = self.coefficients.shape
        basis = self._choose(np.arange(vectors), np.arange(count), size)
        return self._refit(basis, np.arange(count), self._data)

    def by_pairs(self, size: int, n_support: Indices, intercepts: Floats) -> tuple[Matrix, Floats]:
        """The same for pairs of classes, each of which may use only its own two classes' points."""
        k, ends = len(n_support), np.cumsum(n_support)
        pairs, bases = class_pairs(k), []
        for own, quota in enumerate(_quotas(size, n_support)):
            points = np.arange(ends[own] - n_support[own], ends[own])
            bases.append(self._choose(points, np.flatnonzero((pairs == own).any(axis=1)), quota))
        # A pair's score matters on the data that one of its classes wins.
        winners = np.concatenate(
            [
                votes(self._sums(np.arange(len(pairs)), part) + intercepts[:, None], k).argmax(axis=0)
                for part in np.array_split(self._data, len(self._data) * len(pairs) // (1 << 22) + 1)
            ]
        )
        refits = []
        for pair, (first, second) in enumerate(pairs):
            more, functions = bases[second].points, self._terms(np.array([pair]))
            basis = extend_basis(
                self.engine, bases[first], len(bases[first]) + len(more), more, functions, self.memory
            )
            refits.append(self._refit(basis, np.array([pair]), self._data[np.isin(winners, pairs[pair])]))
        rows, changes = zip(*refits, strict=True)
        return sparse.vstack(rows, format="csr"), np.concatenate(changes)

    @property
    def _data(self) -> Indices:
        return np.arange(self.coefficients.shape[1], self.engine.n_points)

    def _terms(self, functions: Indices) -> tuple[Indices, Matrix]:
        """The support vectors that some functions use, and their coefficients."""
        rows = self.coefficients[functions]
        used = np.unique(rows.indices).astype(np.int64)
        return used, rows[:, used]

    def _sums(self, functions: Indices, points: Indices) -> Floats:
        return kernel_sums(self.engine, *self._terms(functions), points)

    def _choose(self, points: Indices, functions: Indices, size: int) -> Basis:
        """A draw can miss a rare kind of point, so while places are left, those not spanned draw again."""
        sizes, basis = abs(self.coefficients[functions]).sum(axis=0), Basis()
        while len(points) and (before := len(basis)) < size:
            candidates = draw_candidates(points, sizes[points], size, size, self.memory, self.rng)
            basis = extend_basis(self.engine, basis, size, candidates, self._terms(functions), self.memory)
            if len(basis) in (before, size):
                break
            points = np.setdiff1d(points, candidates)
            distances = basis.distances(self.engine, points, 0.0, self.memory)
            points = points[distances > LEAST_PIVOT * self.engine.diagonal()[points]]
        return basis

    def _refit(self, basis: Basis, functions: Indices, data: Indices) -> tuple[Matrix, Floats]:
        used, terms = self._terms(functions)
        norms = terms.multiply(self._sums(functions, used)).sum(axis=1)
        weights = np.pad(self._sums(functions, basis.points) @ basis.whitening.T, ((0, 0), (0, 1)))
        lost = np.maximum(norms - np.square(weights).sum(axis=1), 0)  # the projection's ‖Δw‖²
        errors = self._sums(functions, data) - basis.scores(self.engine, weights, data)
        correction = self._correction(basis, weights, data, errors, lost.sum(), np.square(terms.data).sum())
        weights[:, :-1] += correction
        table = sparse.coo_array(basis.coefficients(weights))
        fresh = sparse.csr_array(
            (table.data, (table.row, basis.points[table.col])), (len(functions), self.coefficients.shape[1])
        )
        # The norms are sums that cancel, so what rounding may have hidden is added.
        lengths = np.ones(self.engine.n_points) if self.engine.lengths is None else self.engine.lengths
        sizes = (abs(fresh) + abs(self.coefficients[functions])) @ lengths[: fresh.shape[1]]
        return fresh, np.sqrt(lost + np.square(correction).sum(axis=1) + self.engine.rounding * sizes**2)

    def _correction(
        self, basis: Basis, weights: Floats, data: Indices, errors: Floats, lost: float, squares: float
    ) -> Floats:
        """Ridge regression, with the mean squared error as its noise, and two priors.

        The correction's squared length is about what was ``lost``. And the coefficients' ``squares`` sum to
        about what they did, since larger ones would cancel, and make predictions need float64.
        """
        if not (lost > 0 and errors.any() and len(basis)):
            return np.zeros((len(errors), len(basis)))
        features = NystromFeatures(self.engine, basis, data, self.memory, Store.NOTHING)
        everywhere = np.arange(len(data))
        hessian = features.outer_products(everywhere, np.ones(len(data)), np.float64)[:-1, :-1]
        noise = np.square(errors).sum() / len(data) * len(basis)
        hessian[np.diag_indices_from(hessian)] += noise / lost
        hessian += noise / squares * (basis.whitening @ basis.whitening.T)
        inverse = inverse_of(damped_cholesky(hessian))
        sums = kernel_sums(self.engine, data, errors, basis.points)
        targets = (sums - noise / squares * basis.coefficients(weights)) @ basis.whitening.T
        return np.array([inverse(target) for target in targets])


def _quotas(size: int, n_support: Indices) -> Indices:
    """A point for each class that has any, and the rest in proportion to its support vectors."""
    first = np.minimum(n_support, 1)
    shares = np.cumsum(n_support - first) * (size - first.sum()) // max((n_support - first).sum(), 1)
    return np.asarray(first + np.diff(shares, prepend=0))
