"""The certificate of a linear fit, its verbose output, and the warning when it has not converged."""

import math
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from widemargin.engines.design import Design
from widemargin.estimators.notices import Notice
from widemargin.problems.certificate import Certificate
from widemargin.solvers.primal.solver import LinearSolution

# Points look unscaled if their typical squared length is outside this range.
_ORDINARY_NORMS = (1e-4, 1e4)


def seed_of(random_state: Any) -> int:
    """None gives a fixed order of the sweeps rather than a random one, since it hardly changes the model."""
    if random_state is None:
        return 0
    return int(check_random_state(random_state).randint(1 << 31, dtype=np.int64))


def _print_summary(estimator: Any, solution: LinearSolution) -> None:
    gap, name = solution.primal - solution.dual, type(estimator).__name__
    sys.stderr.write(
        f"{name}: {solution.iterations} iterations, objective {solution.primal:.8g}, gap {gap:.2g}\n"
    )


def set_certificate(
    estimator: Any,
    solutions: Sequence[LinearSolution],
    design: Design | None,
    deadline: float,
    stacklevel: int = 4,
) -> None:
    """Sets ``certificate_`` and ``n_iter_``, and warns if a problem did not converge."""
    primal = np.array([solution.primal for solution in solutions])
    dual = np.array([solution.dual for solution in solutions])
    converged = np.array([solution.converged for solution in solutions])
    estimator.certificate_ = Certificate(primal, dual, primal - dual, converged)
    estimator.n_iter_ = max(solution.iterations for solution in solutions)
    for solution in solutions if getattr(estimator, "verbose", False) else ():
        _print_summary(estimator, solution)
    if converged.all():
        return
    failed = [solution for solution in solutions if not solution.converged]
    worst = max(1 - each.dual / each.primal if 0 < each.primal < math.inf else math.inf for each in failed)
    state = "it has found no separator yet"
    if math.isfinite(worst):
        state = f"its objective may be {worst:.2g} of itself above the optimum, and tol={estimator.tol:g}"
    elif math.isfinite(estimator.C):
        state = "nothing bounds its distance from the optimum"
    event, advice = f"{type(estimator).__name__} failed to converge: {state}.", _advice(estimator, design)
    if any(solution.iterations >= estimator.max_iter for solution in failed):
        notice = Notice(
            f"{event} It reached max_iter={estimator.max_iter}: increase the number of iterations",
            advice=advice,
        )
    elif time.perf_counter() > deadline:
        notice = Notice(
            f"{event} It terminated early", "max_time", estimator.max_time, "Allow more time.", advice
        )
    else:
        notice = Notice(f"{event} Rounding in float64 stopped its progress", advice=advice)
    notice.warn(stacklevel)


def _advice(estimator: Any, design: Design | None) -> str:
    if design is None:
        return "A smaller C, scaled features or a gentler kernel make the problem easier."
    norm = float(design.norms.mean()) - design.constant**2
    if norm > 0 and not _ORDINARY_NORMS[0] < norm < _ORDINARY_NORMS[1]:
        return (
            f"The likely cause is the scale of X, whose rows have a length of about "
            f"{math.sqrt(norm):.2g}: centre and scale the features, for example with StandardScaler."
        )
    return f"A smaller C than {estimator.C:g}, a larger tol or standardised features make the problem easier."
