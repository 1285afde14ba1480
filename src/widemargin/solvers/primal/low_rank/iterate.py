"""Newton's method on ``½‖w‖² + loss(w·φ(x) + b)`` over Nyström features, from sums over the rows alone.

Its steps are a quasi-Newton method's (see `hessian`). While many rows are free, a loss with kinks gets
Huber's smoothing, under which their Hessian changes slowly. The duality gap is about ``½‖gradient‖²``, which
more steps reduce, plus a part that only less smoothing does.
"""

import math
from collections.abc import Callable

import numpy as np

from widemargin._arrays import Floats, dot
from widemargin.problems.losses import BoxLoss, Logistic
from widemargin.solvers.bounds import Bounds
from widemargin.solvers.primal.line_search import Line
from widemargin.solvers.primal.low_rank.hessian import InverseHessian
from widemargin.solvers.primal.low_rank.parts import Part, Sums
from widemargin.solvers.primal.low_rank.proof import proof_from_kept_rows
from widemargin.solvers.primal.low_rank.rows import Rows
from widemargin.solvers.primal.newton import Errors, Iterate, Newton, Tuning

# The smoothing may make this share of the gap that tol allows. The rest is left for the gradient.
_SMOOTHING_SHARE = 0.8
# With fewer free rows than this for each weight, multipliers converge sooner than Huber's smoothing.
_FREE_ROWS_PER_WEIGHT = 2.0
# Coefficients are accurate enough once the whole gap is at most this many times the smoothing's.
_GAP_PER_SMOOTHING = 5.0
# Shrinking saves more than it costs once a pass has this many kernel values.
_PASS_WORTH_SHRINKING = 1e6
# Shrinking copies the active rows' data, so it pays only if it leaves no more than this share of them. With
# costly rows a round has few steps, which must make up for the pass that ends it.
_MOST_ACTIVE, _MOST_ACTIVE_IF_COSTLY = 0.8, 0.4
# Shrinking allows for scores that move this many times as far as they did in the last round.
_REACH = 2.0
# Where a whole step saves a pass (see `LogisticPart`), it is taken if the best length lies between these.
# It then gains over half as much as the best would, and L-BFGS makes up the rest.
_NEARLY_WHOLE = (0.6, 2.0)
# The kept rows' bound overstates the distance from the optimum far less than the usual one does. So that the
# model is still as good, it may leave only this share of tol, beside the smoothing's.
_PROVED_SHARE = 0.1
# A narrower smoothing than this share of a typical score leaves the coefficients few digits.
_LEAST_WIDTH = 1e-9


class NystromIterate(Iterate):
    """One problem. Its ``bounds`` are sound at all times, so a deadline may end `solve` anywhere.

    ``sigma`` is for a ``C`` of 1, so that every row's loss is smoothed over the same width, ``1 / sigma``.
    """

    tuning = Tuning(aim=0.95, patience=9, inexactness=0.6, growth=(2, 2, 2), errors_are_gaps=True)

    def __init__(
        self,
        rows: Rows,
        loss: BoxLoss | Logistic,
        bounds: Bounds,
        width: float,
        sketch: Floats | None,
        report: Callable[[Bounds], None],
    ) -> None:
        self.rows, self.loss, self.bounds, self._report = rows, loss, bounds, report
        self.inverse = InverseHessian(rows, loss.C.sum(), sketch)
        self._favours_whole_steps = not loss.smoothable and rows.costly > 0
        if loss.smoothable:
            self.sigma, self.sigmas = 1 / width, (1 / width, 1 / (_LEAST_WIDTH * loss.unit))

    def solve(self, steps: int, dual: float) -> None:
        """Goes on from the best weights so far, so it may be called again after a worker is lost.

        ``dual`` is a lower bound on the optimum that is known already.
        """
        bounds, self.weights = self.bounds, self.bounds.weights
        self._reach = 1 / self.sigma
        self._origin: tuple[Floats, Floats] | None = None  # the round's first weights, and their gradient
        self.rows.load(self.loss, self.weights, self.inverse.sketch)
        bounds.primal, bounds.dual = self._primal(), dual
        bounds.surplus = self.rows.total(Part.surplus)
        if dual and bounds.converged:  # the start is the solution, and finding it counts as a step
            bounds.steps += 1
            self._report(bounds)
        else:
            self.smooth(self.sigma, recentre=False)
            Newton(self, steps).run()
        if (rounding := self._rounding()) > bounds.tol * bounds.primal:
            bounds.primal += rounding

    def aim(self) -> Line:
        if self._origin is None:
            self._origin = self.weights, self._gradient
            pays = self.loss.smoothable and len(self.rows.points) * len(self.weights) > _PASS_WORTH_SHRINKING
            most_active = _MOST_ACTIVE_IF_COSTLY if self.rows.costly else _MOST_ACTIVE
            self._shrunk = pays and self.rows.total(Part.shrink, self._reach, most_active) > 0
        direction = self.inverse.times(-self._gradient, self._sums)
        if not np.isfinite(direction).all():
            direction = np.zeros_like(direction)
        return self._line(self._gradient, direction, self.rows.total(Part.aim, direction))

    def move(self, length: float) -> None:
        before = self._gradient
        if self._favours_whole_steps and _NEARLY_WHOLE[0] < length < _NEARLY_WHOLE[1]:
            length = 1.0
        self._advance(length)
        self.inverse.learn(length * self._direction, self._gradient - before, self._sums)
        if self.rows.costly:
            self._prove_by_kept_rows()

    def measure(self, solved: bool) -> None:
        assert self._origin is not None
        (first, gradient), self._origin, moved = self._origin, None, self._moved()
        self._reach = max(_REACH * moved, self._reach / 4) if solved else 2 * _REACH * moved
        if self._shrunk:
            # Rows that were set aside may have crossed a kink, so the whole move is searched again on all.
            rise = self.rows.total(Part.unshrink, self.weights)
            direction, self.weights = self.weights - first, first
            self._advance(self._line(gradient, direction, rise, longest=1.0).minimum())
        if self.bounds.offer(self.weights, self._primal()):
            self.bounds.surplus = self.rows.total(Part.surplus)
        self.bounds.dual = max(self.bounds.dual, self._sums.dual())
        self._report(self.bounds)

    def smooth(self, sigma: float, recentre: bool) -> None:
        self.sigma, self._recentred = sigma, recentre
        self.inverse.forget()
        self._take(self.rows.total(Part.smooth, 1 / sigma, recentre))

    def prefers_huber(self) -> bool:
        return not self._recentred and self._sums.free >= _FREE_ROWS_PER_WEIGHT * len(self.weights)

    def interrupts(self) -> bool:
        return self._shrunk and self._moved() > self._reach / _REACH

    def _line(self, gradient: Floats, direction: Floats, rise_at_1: float, longest: float = math.inf) -> Line:
        """The objective along a direction that the rows are aimed at."""
        self._direction = direction

        def rise(length: float) -> float:
            return rise_at_1 if length == 1 else self.rows.total(Part.rise, length)

        return Line(dot(gradient, direction), dot(direction[:-1], direction[:-1]), rise, longest)

    def _advance(self, length: float) -> None:
        self.weights = self.weights + length * self._direction
        self._take(self.rows.total(Part.step, length))

    def _take(self, sums: Sums) -> None:
        self._sums, self._gradient = sums, sums.gradient(self.weights)
        # The objective, if no row that was set aside has crossed a kink.
        primal = sums.lagrangian(self.weights) + sums.smoothing_gap
        size = max(min(primal, self.bounds.scale), np.finfo(float).tiny)
        violation = sums.smoothing_gap / (_SMOOTHING_SHARE * size)
        gap = primal - sums.dual()
        # Coefficients that are to become multipliers must be accurate, so their round does not end early.
        rough = self._recentred and gap > _GAP_PER_SMOOTHING * sums.smoothing_gap
        self.errors = Errors(gap / size, violation, 0.0 if rough else sums.smoothing_gap, size)

    def _prove_by_kept_rows(self) -> None:
        """Ends the round if `proof_from_kept_rows` shows that no more steps are needed."""
        sums, size, tol = self._sums, self.errors.objective, self.bounds.tol
        allowed = min(self.tuning.aim * tol * size, sums.smoothing_gap + _PROVED_SHARE * tol * size)
        if self.errors.residual > self.tuning.aim * tol and (inverse := self.inverse.factor):
            primal = sums.lagrangian(self.weights) + sums.smoothing_gap
            if dual := proof_from_kept_rows(self.rows, self.weights, sums, inverse, primal - allowed):
                self.bounds.dual = max(self.bounds.dual, dual)
                self.errors = self.errors._replace(residual=(primal - dual) / size)

    def _moved(self) -> float:
        """The typical change of an active score in this round."""
        return math.sqrt(self._sums.moved / max(self._sums.active, 1))

    def _penalty(self) -> float:
        return dot(self.weights[:-1], self.weights[:-1]) / 2

    def _primal(self) -> float:
        return self._penalty() + self.rows.total(Part.loss)

    def _rounding(self) -> float:
        """What float64 may add to the objective once the model is a sum of kernel values, which cancel."""
        basis, lengths = self.rows.basis, self.rows.engine.lengths
        lengths = np.ones(len(basis)) if lengths is None else lengths[basis.points]
        size = float(np.linalg.norm(basis.coefficients(self.bounds.weights) * lengths))
        # Errors add up only over the rows at a kink, of which there are about as many as basis points.
        return float(np.finfo(float).eps * size * (size + self.loss.largest_C * lengths.sum()))
