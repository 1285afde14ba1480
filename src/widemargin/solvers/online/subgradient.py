"""Subgradient descent on ``½‖w‖² + C Σ s_i (1 − y_i (w·φ(x_i) + b))₊``, with no learning rate to choose.

Each visit carries ``λ = 1 / (Cn)`` of the penalty, where ``n`` counts the distinct points so far, so a stream
needs no length in advance. With ``Λ`` the sum of those, and ``g`` the sum of ``s_i y_i φ(x_i)`` over a
batch's violators,

    w ← w + (g − ΔΛ w) / (Λ + reach · √Σ‖g‖²).

Late steps are Pegasos's ``1 / (λt)``. The second term is AdaGrad's, and tames the early ones; its ``reach``
is a share of the points' typical length. The intercept has no penalty, and takes AdaGrad's steps alone. The
model is an average of the iterates that favours the later ones.
"""

from dataclasses import dataclass

import numpy as np

from widemargin import native
from widemargin._arrays import Flags, Floats, Indices
from widemargin.solvers.online.walks import Stretch, Walk

# The score that a first step gives its point, and how far it moves the intercept.
_FIRST_STEP, _INTERCEPT_STEP = 16.0, 1.0
# The iterates up to visit t have t to this power as their total share of the average.
_AVERAGE_POWER = 3


@dataclass(eq=False)
class Descents:
    """Several problems on the same points, with one row or entry each.

    Attributes
    ----------
    weights, intercepts, average, average_intercepts
        The last iterate, and the average.
    squares
        ``Σ‖g‖²`` for the weights, and for the intercept.
    visits, seen, penalty, norm_sum
        The visits so far, the distinct points, ``C Λ``, and the sum of those points' squared lengths.
    """

    weights: Floats
    intercepts: Floats
    average: Floats
    average_intercepts: Floats
    squares: Floats
    visits: int = 0
    seen: int = 0
    penalty: float = 1.0
    norm_sum: float = 0.0

    def take_pass(
        self, walk: Walk, pulls: Floats, order: Indices, batch: int, C: float, intercept: bool, fresh: bool
    ) -> tuple[Flags, float]:
        """``pulls`` are the ``s_i y_i``, and ``fresh`` says that the points are new.

        Returns whether the point at each position violated its margin, and the pass's share in the average.
        """
        ends = np.minimum(np.arange(batch, len(order) + batch, batch), len(order))
        schedule = self._schedule(walk.norms[order], ends, C, fresh)
        memory = np.column_stack([np.ones(len(pulls)), self.intercepts, self.squares])
        trace = np.empty((len(pulls), len(ends), 2))
        start, reach = self.weights.copy(), _INTERCEPT_STEP * intercept
        take = self._small_batches if batch <= walk.largest_batch else self._large_batches
        steps = take(walk, pulls, order, batch, schedule, reach, memory, trace)
        self.weights *= memory[:, :1]
        self.intercepts, self.squares = memory[:, 1].copy(), memory[:, 2:].copy()

        # An iterate is its scale times the start and all steps so far, so the average is a sum of those too.
        totals = ((self.visits + np.r_[0, ends]) / (self.visits + len(order))) ** _AVERAGE_POWER
        shares = np.diff(totals)
        tails = (trace[:, ::-1, 0] * shares[::-1]).cumsum(axis=1)[:, ::-1]
        stepped = walk.combine(steps * tails.repeat(np.diff(ends, prepend=0), axis=1), order)
        self.average = totals[0] * self.average + tails[:, :1] * start + stepped
        self.average_intercepts = totals[0] * self.average_intercepts + (trace[:, :, 1] * shares).sum(axis=1)
        self.visits += len(order)
        return steps != 0, 1 - totals[0]

    def _schedule(self, norms: Floats, ends: Indices, C: float, fresh: bool) -> Floats:
        """For each batch: ``Λ`` before it, ``Λ`` after it, and the reach."""
        seen = self.seen + ends * fresh
        norm_sums = self.norm_sum + (norms.cumsum()[ends - 1] if fresh else np.zeros(len(ends)))
        penalties = np.r_[self.penalty, np.diff(ends, prepend=0) / seen].cumsum()
        self.seen, self.penalty, self.norm_sum = int(seen[-1]), float(penalties[-1]), float(norm_sums[-1])
        return np.column_stack(
            [penalties[:-1] / C, penalties[1:] / C, np.sqrt(norm_sums / seen) / _FIRST_STEP]
        )

    def _small_batches(
        self,
        walk: Walk,
        pulls: Floats,
        order: Indices,
        batch: int,
        schedule: Floats,
        reach: float,
        memory: Floats,
        trace: Floats,
    ) -> Floats:
        loop = native.core().linear_subgradient

        def native_pass(problem: int, stretch: Stretch, state: Floats, steps: Floats) -> None:
            rows, is_gram, local_order, points, positions = stretch
            batches = slice(positions.start // batch, -(-positions.stop // batch))
            plan = batch, walk.norms[points], schedule[batches], reach
            records = memory[problem], trace[problem, batches]
            loop(rows, is_gram, local_order, pulls[problem, points], state, steps, *plan, *records)

        return walk.run(self.weights, np.arange(len(pulls)), order, batch, native_pass)

    def _large_batches(
        self,
        walk: Walk,
        pulls: Floats,
        order: Indices,
        batch: int,
        schedule: Floats,
        reach: float,
        memory: Floats,
        trace: Floats,
    ) -> Floats:
        """The native loop's rule, with each batch as a few threaded products."""
        steps = np.empty((len(pulls), len(order)))
        scales, intercepts, squares, intercept_squares = memory.T
        for index, (before, after, length) in enumerate(schedule):
            positions = slice(index * batch, (index + 1) * batch)
            points = order[positions]
            scores = scales[:, None] * walk.scores(self.weights, points) + intercepts[:, None]
            acting = pulls[:, points] * (np.sign(pulls[:, points]) * scores < 1)
            gradients, totals = walk.combine(acting, points), acting.sum(axis=1)
            squares += np.maximum(walk.squared_lengths(gradients), 0)
            damping = length * np.sqrt(squares)
            scales *= (before + damping) / (after + damping)
            rates = (1 / (after + damping) / scales)[:, None]
            self.weights += rates * gradients
            steps[:, positions] = rates * acting
            intercept_squares += totals * totals
            intercepts += reach * totals / np.sqrt(np.where(totals != 0, intercept_squares, 1.0))
            trace[:, index] = np.column_stack([scales, intercepts])
        return steps
