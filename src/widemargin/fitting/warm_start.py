"""From an earlier fit to the start of one on rows that were since added, removed, relabelled or reordered.

Rows are known by their hashes. A support vector that is still there, with its class, keeps its coefficient.
Any other is *lost*: the start has no term for it, and the kept scores lose its term too.

A start forgoes the cold fit's shortcuts, and its gradient may cost most of a fit. So it is used only where
counts of the changes say that it is near the optimum.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices, Matrix, dense, sparse
from widemargin.engines.array.values import take
from widemargin.engines.cpu.engine import NativeEngine
from widemargin.engines.cpu.layouts import native_points
from widemargin.fitting.kernel import KernelFitter
from widemargin.kernels.functions import Gaussian, Kernel
from widemargin.models.expansion import KernelFunctions
from widemargin.models.model import Model
from widemargin.problems.problem import Problem
from widemargin.problems.solution import Entries, Solution
from widemargin.solvers.formulations.resuming import KeptScores

# A start must know this share of the rows. Others are found sooner by a cold fit's samples and sweeps.
_LEAST_KNOWN_SHARE = 0.75
# Under a gamma that differs by more than this share, old coefficients are a worse start than none.
_MOST_GAMMA_CHANGE = 0.1
# So are those that must grow or shrink by more than this factor to meet their bound.
_MOST_BOUND_FACTOR = 4.0
# If this share of the coefficients are the largest, that is because they were at their bound.
_LEAST_SHARE_AT_BOUND = 0.1
# The pairs of this many classes of so few rows are each solved for less than a start's gradient would cost.
_FEWEST_SMALL_CLASSES, _MOST_ROWS_PER_SMALL_CLASS = 12, 300
# A small, noisy QP is solved cold sooner than an update computes the rows of this share of its variables.
_MOST_FREE_SHARE_IF_NOISY = 0.15
# ``gamma="scale"`` moves by up to this share when the same rows are summed in another order or form.
_ROUNDING_OF_GAMMA = 1e-14
# Each class that loses vectors costs a pass over the rows. With more, a fresh gradient is quicker.
_MOST_CLASSES_WITH_LOSSES = 8
# Finding a row's kept score takes as long as this many multiplications, so a cheaper one is not kept.
_LEAST_WORK_PER_KEPT_SCORE = 12_000
# A cold fit that needs so few kernel values takes a millisecond or two, as an update's bookkeeping does.
_MOST_VALUES_OF_A_TINY_FIT = 500_000


def row_hashes(fitter: KernelFitter) -> Indices | None:
    """None unless the rows are features in this process's memory."""
    return _hashes(fitter.X, fitter) if _in_memory(fitter) else None


def _in_memory(fitter: KernelFitter) -> bool:
    return isinstance(fitter.engine, NativeEngine) and isinstance(fitter.kernel, Kernel)


def _hashes(X: Matrix, fitter: KernelFitter) -> Indices:
    return native.core().row_hashes(native_points(X), fitter.engine.threads)


@dataclass(frozen=True, eq=False)
class Memory:
    """What a fit knew of its rows. Its scores carry the rounding of lost terms, so it is never stored."""

    kernel: Any
    hashes: Indices
    y: Any
    weights: Floats
    support: Indices
    scores: KeptScores

    @staticmethod
    def of(
        fitter: KernelFitter, problem: Problem, solution: Solution, support: Indices, hashes: Indices | None
    ) -> "Memory | None":
        """None if the fit left no scores that are worth keeping."""
        work = len(solution.weights.values) * fitter.engine.costs.compute
        if (
            hashes is None
            or not (solution.resume and solution.all_converged)
            or work < _LEAST_WORK_PER_KEPT_SCORE
        ):
            return None
        rows = hashes, problem.y.copy(), problem.row_weights.copy()
        return Memory(fitter.kernel, *rows, support.copy(), solution.resume)

    def changed_classes(self, problem: Problem, hashes: Indices, places: Indices) -> Flags | None:
        """Those whose rows or weights differ, if that leaves some pairs to solve and some to skip.

        ``places`` are the support vectors' new rows, or −1.
        """
        k, weights = len(problem.classes), problem.row_weights
        old, new = self.hashes + self.y + _bits(self.weights), hashes + problem.y + _bits(weights)
        changed = np.bincount(self.y, minlength=k) != np.bincount(problem.y, minlength=k)
        changed[problem.y[native.core().paired_keys(new, old) < 0]] = True
        # Among equal rows, a coefficient may have gone to one with another bound.
        changed[self.y[self.support[(places < 0) | (weights[places] != self.weights[self.support])]]] = True
        return changed if 0 < changed.sum() < k - 1 and len(problem.present) == k else None


@dataclass(frozen=True, eq=False)
class EarlierFit:
    model: Model
    n_rows: int
    converged: bool
    memory: Memory | None

    def is_too_tiny_to_update(self, fitter: KernelFitter, problem: Problem) -> bool:
        """Whether rows have come or gone, and a cold fit would end before the others were found."""
        functions, n = self.model.functions, len(problem.weights)
        assert isinstance(functions, KernelFunctions)
        # Regression has two variables for each row.
        values = n * len(functions.support) * (4 * functions.count if problem.classes is None else 1)
        tiny = self.converged and values <= _MOST_VALUES_OF_A_TINY_FIT
        return tiny and 0 < abs(n - self.n_rows) < self.n_rows and _in_memory(fitter)

    def start(self, fitter: KernelFitter, problem: Problem, hashes: Indices | None) -> Solution | None:
        """None where a cold fit is quicker. Rows without ``hashes`` are known by their places."""
        functions, memory, n = self.model.functions, self.memory, len(problem.weights)
        assert isinstance(functions, KernelFunctions)
        if not self._suits(functions, problem) or not _are_alike(functions.kernel, fitter.kernel):
            return None
        if hashes is None:
            places = np.where(functions.support < n, functions.support, -1)
        elif functions.vectors.shape[1] != fitter.X.shape[1]:
            return None
        else:
            own = memory.hashes[memory.support] if memory else _hashes(functions.vectors, fitter)
            places = self._places(functions, own, problem, hashes)
        # The other rows are likely to have stayed in the same proportion as the support vectors.
        known = np.count_nonzero(places >= 0) * min(self.n_rows / n, 1)
        if not known or known < _LEAST_KNOWN_SHARE * len(places):
            return None
        matrix = sparse.coo_array(functions.coefficients)
        kept = places[matrix.col] >= 0
        entries = Entries(matrix.row[kept].astype(np.int64), places[matrix.col[kept]], matrix.data[kept])
        if _bounds_have_moved(entries, problem):
            return None
        scores = None
        if memory and hashes is not None:
            scores = _carried(memory, functions, places < 0, fitter, problem, hashes)
        exact = scores is not None and not _drift(functions.kernel, fitter.kernel, fitter.X.shape[1])
        if memory and scores and hashes is not None and functions.in_pairs:
            scores = replace(scores, changed=memory.changed_classes(problem, hashes, places))
        if self.converged and _cold_is_quicker(functions, entries, problem, fitter, exact):
            return None
        return replace(Solution.unsolved(self.model.intercepts, entries), resume=scores)

    def _suits(self, functions: KernelFunctions, problem: Problem) -> bool:
        if problem.classes is None:
            return bool(problem.y is None or problem.y.size == functions.count * len(problem.y))
        in_pairs = len(problem.classes) > 2 and problem.scheme == "ovo"
        return np.array_equal(self.model.classes, problem.classes) and functions.in_pairs == in_pairs

    def _places(self, functions: KernelFunctions, own: Indices, problem: Problem, hashes: Indices) -> Indices:
        """Each support vector's row among the new ones, or −1. ``own`` are the vectors' hashes."""
        rows, places = problem.rows, np.full(len(own), -1)
        keys = [(own, hashes)]
        if problem.classes is not None:
            keys = [(own + _classes_of(functions), hashes + problem.y)]
        elif self.memory:
            # Equal rows with different targets have different coefficients, so equal targets go first.
            targets = self.memory.y[self.memory.support], problem.y
            keys.insert(0, (own + _bits(targets[0]), hashes + _bits(targets[1])))
        for old, new in keys:
            pending = np.flatnonzero(places < 0)
            found = native.core().paired_keys(new.take(rows), old[pending])
            places[pending[found[found >= 0]]], rows = rows[found >= 0], rows[found < 0]
        return places


def _are_alike(old: Any, new: Any) -> bool:
    """Whether two kernels differ at most by a little in gamma. Of users' own kernels, that is assumed."""
    if not isinstance(old, Kernel) or not isinstance(new, Kernel):
        return isinstance(old, Kernel) == isinstance(new, Kernel)
    before, now = (getattr(kernel, "gamma", 0.0) for kernel in (old, new))
    return type(old) is type(new) and abs(now - before) <= _MOST_GAMMA_CHANGE * before


def _bounds_have_moved(entries: Entries, problem: Problem) -> bool:
    """Whether ``C`` is now far below the coefficients, or far above those that it held."""
    if problem.loss not in ("hinge", "epsilon_insensitive", "pinball") or problem.C == np.inf:
        return False
    costs = problem.C * problem.weights[entries.points]
    shares = np.abs(entries.values) / np.where(costs > 0, costs, np.inf) / max(problem.slopes)
    held = np.mean(shares == (largest := shares.max(initial=0))) >= _LEAST_SHARE_AT_BOUND
    return bool(largest > _MOST_BOUND_FACTOR or (held and largest < 1 / _MOST_BOUND_FACTOR))


def _cold_is_quicker(
    functions: KernelFunctions, entries: Entries, problem: Problem, fitter: KernelFitter, exact: bool
) -> bool:
    """An update needs the free vectors' kernel rows, and without ``exact`` scores those of the others too."""
    n, k = len(problem.rows), len(problem.classes) if functions.in_pairs else 2
    if k >= _FEWEST_SMALL_CLASSES and (exact or n <= k * _MOST_ROWS_PER_SMALL_CLASS):
        return not exact
    variables = (size := 2 * n / k) * functions.count
    if not fitter.engine.strategy.is_small_and_noisy(size, len(entries.points) / variables):
        return False
    costs = problem.C * problem.row_weights[entries.points]
    many_free = np.count_nonzero(np.abs(entries.values) != costs) >= _MOST_FREE_SHARE_IF_NOISY * variables
    return bool(many_free or not exact)


def _classes_of(functions: KernelFunctions) -> Indices:
    assert functions.counts is not None
    return np.arange(len(functions.counts)).repeat(functions.counts)


def _bits(targets: Floats) -> Indices:
    return np.asarray(targets.reshape(len(targets), -1).sum(axis=1).view(np.int64))


def _carried(
    memory: Memory,
    functions: KernelFunctions,
    lost: Flags,
    fitter: KernelFitter,
    problem: Problem,
    hashes: Indices,
) -> KeptScores | None:
    """The kept scores at the new rows, under the new kernel, without the ``lost`` vectors."""
    kept, drift = memory.scores, _drift(memory.kernel, fitter.kernel, fitter.X.shape[1])
    # Under a new gamma each support vector is scored again, and for pairs a fresh gradient is quicker.
    if drift == np.inf or (drift and functions.in_pairs):
        return None
    old, new = memory.hashes, hashes
    if problem.classes is not None:
        # A row's class decides which pairs score it, and which of its copies it is merged with.
        old, new = old + memory.y, new + problem.y
    classes = _classes_of(functions) if functions.in_pairs else np.zeros(len(lost), np.int64)
    if len(np.unique(classes[lost])) > _MOST_CLASSES_WITH_LOSSES:
        return None
    scored = np.flatnonzero(np.isfinite(kept.errors).any(axis=0))
    found = native.core().paired_keys(new, old.take(scored))
    sources = scored.take(found)
    sums, errors = kept.sums.take(sources, axis=1), kept.errors.take(sources, axis=1)
    errors[:, found < 0] = np.inf
    if drift:
        errors += drift * np.sqrt(kept.norms.max())
    if not lost.any():
        return replace(kept, sums=sums, errors=errors)
    lost_terms = np.zeros_like(sums)
    for own in np.unique(classes[lost]):
        vectors = np.flatnonzero(lost & (classes == own))
        table = dense(functions.table[:, vectors])
        terms = KernelFunctions(
            fitter.kernel,
            take(functions.vectors, vectors),
            vectors,
            table,
            options={"n_jobs": fitter.engine.threads},
        )(fitter.X)
        if not functions.in_pairs:
            lost_terms = terms
            continue
        # A row of the same class is in all these pairs, and a row of any other class in one.
        same, others = problem.y == own, np.flatnonzero(problem.y != own)
        lost_terms[:, same] += terms[:, same]
        theirs = problem.y[others]
        lost_terms[own - (own > theirs), others] += terms[theirs - (theirs > own), others]
    return replace(kept, sums=sums - lost_terms, errors=errors, lost=lost_terms)


def _drift(old: Any, new: Any, width: int) -> float:
    """How far any score of a function with ``‖w‖ = 1`` may move, when its coefficients get a new kernel.

    That is the distance between ``new(x, ·)`` and ``old(x, ·)`` in the old kernel's feature space. For two
    Gaussians it follows from their Fourier transforms.
    """
    if old == new:
        return 0.0
    if type(old) is type(new) is Gaussian and abs(new.gamma - old.gamma) < old.gamma / np.sqrt(width):
        change = new.gamma / old.gamma - 1
        if abs(change) <= _ROUNDING_OF_GAMMA:
            return 0.0
        return float(np.sqrt(np.expm1(-width / 2 * np.log1p(-(change**2)))))
    return np.inf
