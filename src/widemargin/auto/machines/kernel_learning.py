"""Learns a kernel's parameters by Adam's steps on the marginal likelihood of small batches of rows.

A batch's cost grows with the cube of its rows, so many small ones learn most for the time. A random batch
shows how the target varies over the whole table. A row's neighbourhood shows the short scales.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from widemargin._arrays import Floats, Indices
from widemargin.auto.machines.kernel_family import KernelFamily, Singles
from widemargin.auto.machines.likelihoods import Likelihood
from widemargin.solvers.threads import serial_blas

# Half as many rows again take over twice the time, and were no more accurate.
_BATCH_ROWS = 256
# A table that is one batch has exact gradients, which need fewer steps.
_STEPS_ON_WHOLE_TABLE = 60
# Neighbourhoods mean little until the scales have had this share of the steps.
_SHARE_BEFORE_NEIGHBOURHOODS = 0.1
# Neighbours are sought among at most this many rows, so that the time does not grow with the table. Among a
# quarter as many, neighbourhoods were too wide to show the short scales that a large table can support.
_MOST_ROWS_SEARCHED = 80_000
# The length of a step in the parameters' logarithms. It falls to zero over the second half of the steps.
_RATE = 0.14
# Adam's memories, for the gradient and for its square. They are short because the run is.
_MOMENTUM, _SQUARE_MOMENTUM = 0.8, 0.95
# A gradient below this share of its group's is mostly noise, and gets a shorter step.
_DAMPING = 0.1


def learn_kernel(
    X: Singles,
    weights: Floats,
    family: KernelFamily,
    likelihood: Likelihood,
    random: np.random.Generator,
    *,
    threads: int,
    seconds: float,
    report: Callable[[float], object],
) -> float:
    """Moves the parameters of ``family`` and the noise of ``likelihood``, for at most so many ``seconds``.

    ``report`` gets the share that is done. The result is the share of the usual steps that was taken.
    """
    batches, started = _Batches(X, likelihood.chances(weights), random), time.perf_counter()
    adam = _Adam(np.r_[family.groups, family.groups[-1] + 1])
    # A batch has its share of the prior.
    prior = likelihood.prior * family.precisions * batches.size / len(X)
    steps = likelihood.steps if batches.size < len(X) else _STEPS_ON_WHOLE_TABLE

    def measure(rows: Indices) -> tuple[Floats, Any]:
        matrix = family.on(X[rows])
        by_matrix, by_noise, state = likelihood.derivatives(rows, matrix.values)
        return np.r_[family.gradient(matrix, by_matrix), by_noise], state

    with serial_blas(), ThreadPoolExecutor(2) as pool:
        each: Any = pool.map if threads > 1 and batches.size < len(X) else map
        for step in range(steps):
            if (done := max(step / steps, (time.perf_counter() - started) / max(seconds, 1e-9))) >= 1:
                return step / steps
            drawn = [batches.sample()]
            if batches.size < len(X):
                near = done > _SHARE_BEFORE_NEIGHBOURHOODS
                drawn.append(batches.neighbourhood(family.scales()[0]) if near else batches.sample())
            gradients, states = zip(*each(measure, drawn), strict=True)
            for rows, state in zip(drawn, states, strict=True):
                likelihood.remember(rows, state)
            total = np.mean(gradients, axis=0)
            total[:-1] += prior * family.parameters
            change = _RATE * min(1, 2 - 2 * done) * adam.direction(total)
            family.parameters -= change[:-1]
            likelihood.log_noise -= change[-1]
            report(done)
    return 1.0


class _Batches:
    """Draws rows with the given ``chances``. A batch's first row is a random one of its rows."""

    def __init__(self, X: Singles, chances: Floats, random: np.random.Generator) -> None:
        self._random, self.size = random, min(_BATCH_ROWS, len(X))
        self._pool = self._draw(chances, min(_MOST_ROWS_SEARCHED, len(X)))
        # Drawing the pool has already favoured the likelier rows.
        self._chances = chances[self._pool] if len(self._pool) == len(X) else np.ones(len(self._pool))
        self._points = X[self._pool]
        self._squares = np.square(self._points)

    def _draw(self, chances: Floats, count: int) -> Indices:
        """Without replacement: those whose exponential waiting times end first."""
        return self._least(self._random.exponential(size=len(chances)) / chances, count)

    def _least(self, values: Any, count: int) -> Indices:
        return self._random.permutation(np.sort(np.argpartition(values, count - 1)[:count]))

    def sample(self) -> Indices:
        return self._pool[self._draw(self._chances, self.size)]

    def neighbourhood(self, scales: Floats) -> Indices:
        weights, centre = np.square(scales, dtype=np.float32), self._points[self._draw(self._chances, 1)[0]]
        return self._pool[
            self._least(self._squares @ weights - self._points @ (2 * weights * centre), self.size)
        ]


class _Adam:
    def __init__(self, groups: Indices) -> None:
        self._groups, self._sizes, self._steps = groups, np.bincount(groups), 0
        self._mean, self._square = np.zeros((2, len(groups)))

    def direction(self, gradient: Floats) -> Floats:
        """Each entry is about 1 where the gradient is steady, and less where it is noisy or small."""
        self._steps += 1
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _SQUARE_MOMENTUM) * (gradient**2 - self._square)
        squares = self._square / (1 - _SQUARE_MOMENTUM**self._steps)
        typical = np.sqrt(np.bincount(self._groups, squares) / self._sizes)[self._groups]
        spreads = np.sqrt(squares) + _DAMPING * typical + 1e-8
        return np.asarray(self._mean / (1 - _MOMENTUM**self._steps) / spreads)
