"""What the kernel solver's loop asks of the problem that it solves."""

import numpy as np

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.engines.base import DualState, Engine, Measures, Selection, WorkingSets
from widemargin.engines.optimality import measures_of
from widemargin.engines.qps import QPBatch
from widemargin.problems.budget import Budget
from widemargin.solvers.dual.multipliers import best_multipliers, caps_of
from widemargin.solvers.dual.repairs import ExactSums, Repair, Rescue
from widemargin.solvers.dual.status import Status

# Smaller QPs are solved again together in float64 sooner than their gaps are measured in it one by one.
FEWEST_VARIABLES_TO_REMEASURE = 1000


def sums_at(engine: Engine, points: Indices, beta: Floats, wanted: Indices, exact: bool = False) -> Floats:
    """``Σ β k(point, ·)`` at the ``wanted`` points. In regression two variables share a point."""
    weights = np.asarray(np.bincount(points, beta), dtype=np.float64)
    support, (rows, row_of) = np.flatnonzero(weights), np.unique(wanted, return_inverse=True)
    return engine.scores(support, weights[support], rows, exact)[row_of]


class DualProblem:
    """A batch of QPs, with the means to solve them. Crammer and Singer's problem is a subclass."""

    #: How many functions a QP's variables are the coefficients of.
    functions = 1
    #: Whether the dual state itself makes successive working sets overlap, so that the schedule need not.
    overlaps_sets = False
    #: Whether the optimum can be at ``w = 0`` with a zero objective (see `StoppingRule._near_zero`).
    may_vanish = True
    #: Whether the problem is so badly scaled that a working set which exhausts the inner solver is hopeless.
    lopsided = False

    def __init__(self, qps: QPBatch, engine: Engine, budget: Budget) -> None:
        self.qps, self.engine, self.budget = qps, engine, budget
        #: The primal at ``w = 0``. An unbounded dual objective that passes it has followed rounding errors.
        self.ceiling = np.full(len(qps.segments), np.inf)
        if qps.diagonal is not None:
            self.ceiling = qps.segments.total(np.where(qps.diagonal > 0, qps.linear**2 / qps.diagonal, 0))

    def feasible(self, start: Floats | None, threads: int) -> Floats | None:
        """Feasible coefficients near ``start``, or None for zero."""
        qps = self.qps
        if start is None and qps.totals is None:
            return None
        beta = np.zeros(len(qps.linear)) if start is None else np.array(start)
        sums = qps.sums, qps.group, qps.signs, qps.totals
        native.core().make_feasible(beta, qps.segments.offsets, qps.lower, qps.upper, *sums, threads=threads)
        return beta

    def open(self, beta: Floats, gradient: Floats) -> DualState:
        return self.engine.open(self.qps, beta, gradient)

    def repairs(self, status: Status) -> list[Repair]:
        """What may improve the inner solver's answers, in order."""
        rescue = Rescue(self.qps, self.engine, self.budget)
        exact_sums = self.engine.through_weights and self.qps.sums
        return [rescue, ExactSums(self.qps, status)] if exact_sums else [rescue]

    def violation(self, selection: Selection) -> Floats:
        """LIBSVM's ``m − M``. Without a sum, the multiplier is held at zero."""
        if self.qps.sums == 0:
            return np.maximum(selection.highest[:, 0], 0) - np.minimum(selection.lowest[:, 0], 0)
        if self.qps.sums == 1:
            return np.maximum(selection.highest[:, 0] - selection.lowest[:, 0], 0)
        return np.asarray((selection.highest - selection.lowest).max(axis=1, initial=0))

    def measure(
        self, state: DualState, selection: Selection, chosen: Flags, satisfied: Flags
    ) -> tuple[Floats, Measures]:
        """The multipliers and measures of the ``chosen`` QPs. The ``satisfied`` of those are optimal."""
        which = selection.sets.which[chosen]
        caps = caps_of(self.qps, state.beta, which)
        multipliers = best_multipliers(self.qps, state, selection, chosen, satisfied, caps)
        return multipliers, state.measure(which, multipliers, caps)

    def most_loss_error(self, beta: Floats, gradient: Floats, multipliers: Floats, errors: Floats) -> Floats:
        """What the gradient's ``errors`` may add to each gap, through variables that they could free.

        With few features the errors have few causes, so they cannot be expected to cancel.
        """
        qps, segments = self.qps, self.qps.segments
        group, signs = qps.sums_at(np.arange(len(beta)))
        pulls = gradient + multipliers[segments.spread(np.arange(len(segments))), group] * signs
        widths = np.where(np.isinf(qps.upper - qps.lower), np.abs(beta), qps.upper - qps.lower)
        unsure = (np.abs(pulls) <= errors) | ((qps.lower < beta) & (beta < qps.upper))
        if qps.diagonal is not None:
            # A squared loss also has a term in the error's square.
            costs = np.divide(0.5, qps.diagonal, out=np.zeros(len(beta)), where=qps.diagonal > 0)
            widths = widths + costs * errors
        return np.asarray(segments.total(errors * widths * unsure))

    def fresh_gradient(self, beta: Floats, qp: int, variables: Indices) -> Floats:
        """The gradient of some of a QP's variables, from new kernel values in float64."""
        qps, points, span = self.qps, self.qps.segments.points, self.qps.segments.span(qp)
        scores = sums_at(self.engine, points[span], beta[span], points[variables], exact=True)
        return np.asarray(scores - qps.linear[variables] + qps.diagonal_at(variables) * beta[variables])

    def exact_measures(self, beta: Floats, sets: WorkingSets, multipliers: Floats) -> Floats | None:
        """A column of measures for each set's QP, from float64 values. None if solving again is quicker.

        Only the set and the support vectors count: the other variables are zero and less steep.
        """
        qps = self.qps
        if qps.segments.sizes[sets.which].mean() < FEWEST_VARIABLES_TO_REMEASURE:
            return None
        caps, columns = caps_of(qps, beta, sets.which), []
        for k, span in enumerate(map(qps.segments.span, sets.which)):
            support = span.start + np.flatnonzero(beta[span])
            variables = np.union1d(support, sets.variables[sets.part(k)])
            gradient = self.fresh_gradient(beta, int(sets.which[k]), variables)
            chosen = variables, gradient, np.zeros(len(variables), dtype=np.int64)
            columns.append(measures_of(qps, beta, chosen, multipliers[k], caps[k : k + 1]))
        return np.hstack(columns)
