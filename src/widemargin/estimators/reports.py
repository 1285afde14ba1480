"""What to say of a fit that ends short of the optimum: how it ended, how far off, and the likely cause."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor

from widemargin.engines.base import Engine
from widemargin.engines.design import Design
from widemargin.estimators.notices import Notice
from widemargin.kernels.functions import Polynomial
from widemargin.problems.budget import Outcome
from widemargin.problems.solution import Solution

# Rows look unscaled if their typical squared length is above this, or below its inverse.
_LARGEST_ORDINARY_NORM = 1e4


def _why_near_zero(estimator: Any) -> str:
    if is_regressor(estimator):
        return "The targets vary by about tol or less. Scale them, or lower tol."
    if is_outlier_detector(estimator):
        return (
            "The points surround the origin of feature space, so no plane parts them from it. "
            "Raise nu, or use the Gaussian kernel."
        )
    return "At this nu the margin is next to nothing. Raise nu, or use a more flexible kernel."


def _largest_value(engine: Engine) -> float:
    return 1.0 if engine.lengths is None else float(engine.lengths.max()) ** 2


def _bad_scale(estimator: Any, engine: Engine) -> str | None:
    reach = _largest_value(engine)
    if reach > 1e6:
        extra = ", or lower gamma or degree" if isinstance(estimator.kernel_, Polynomial) else ""
        return f"Kernel values reach {reach:.1e}. Scale the features, for example with StandardScaler{extra}."
    if reach < 1e-12:
        return f"Kernel values are at most {reach:.1e}. Scale the features, for example with StandardScaler."
    return None


def _likely_cause(estimator: Any, engine: Engine, solution: Solution) -> str:
    reach, largest = _largest_value(engine), float(np.abs(solution.weights.values).max(initial=0))
    marginless = solution.primal[solution.outcome != Outcome.CONVERGED].max() >= -1e-9 * reach
    if marginless and not hasattr(estimator, "C") and hasattr(estimator, "nu"):
        return _why_near_zero(estimator)
    if largest * reach > 1e5:
        return f"Coefficients reach {largest:.1e}. Lower C, or raise tol."
    return "Raise tol, or scale the features and any targets to about unit size."


def _miscalibrated(estimator: Any) -> str:
    return "The probabilities may be poorly calibrated. " * bool(getattr(estimator, "_calibrates", False))


def kernel_notice(estimator: Any, solution: Solution, engine: Engine) -> Notice | None:
    """For the kernel SVMs, whose first words are scikit-learn's."""
    if solution.all_converged:
        return None
    unfinished = ~solution.converged
    outcomes = set(solution.outcome[unfinished].tolist())
    indefinite = np.isneginf(estimator.certificate_.dual).all()
    state = ""
    if unmeasured := np.count_nonzero(solution.outcome == Outcome.UNMEASURED):
        some = f" of {unmeasured:,} of the {len(unfinished):,} problems" if len(unfinished) > 1 else ""
        state = f"There was no time to measure the duality gap{some}, so certificate_ gives it as infinite."
    elif np.isinf(solution.primal).any():
        state = "The model does not separate the training data: it is not a hard margin."
    elif not indefinite:
        with np.errstate(all="ignore"):
            shares = (solution.primal - solution.dual) / np.abs(solution.primal)
        share = np.nan_to_num(shares[unfinished]).max()
        state = f"The duality gap is {share:.2g} of the objective; see certificate_."
    if Outcome.OUT_OF_STEPS in outcomes and not unmeasured:
        advice = "Consider pre-processing your data with StandardScaler or MinMaxScaler."
        # scikit-learn's message has two spaces here, and programs filter on it.
        return Notice("Solver terminated early", "max_iter", estimator.max_iter, f" {advice}", state)
    if unmeasured or Outcome.OUT_OF_TIME in outcomes:
        detail = (_miscalibrated(estimator) + state).strip()
        return Notice(
            "Solver terminated early",
            "max_time",
            estimator.max_time,
            detail,
            "Allow more time, or raise tol.",
        )
    if indefinite:
        event, advice = "The solver stalled: this kernel is not positive semi-definite", "Prefer one that is."
    elif outcomes == {Outcome.NEAR_ZERO}:
        cause = _bad_scale(estimator, engine) if _largest_value(engine) < 1 else None
        event, advice = "The optimum is at or near w = 0", cause or _why_near_zero(estimator)
    else:
        event = f"The solver stalled: float64 cannot reach tol={estimator.tol:g} on this problem"
        advice = _bad_scale(estimator, engine) or _likely_cause(estimator, engine, solution)
    return Notice(event, detail=state, advice=advice)


def linear_notice(estimator: Any, solution: Solution, design: Design | None) -> Notice | None:
    """For the primal solvers. ``design`` is None with a kernel."""
    if solution.all_converged:
        return None
    primal, dual = solution.primal[~solution.converged], solution.dual[~solution.converged]
    state, advice = "it has found no separator yet", _linear_advice(estimator, design)
    if ((primal > 0) & np.isfinite(primal - dual)).all():
        worst = (1 - dual / primal).max()
        state = f"its objective may be {worst:.2g} of itself above the optimum, and tol={estimator.tol:g}"
        if worst <= estimator.tol and not solution.stopped.any():
            state = f"its gap is {worst:.2g} of an objective that may hide what the lighter rows lose"
            advice = f"Look for rows with very large weights or many copies, which disagree. {advice}"
    elif Outcome.UNMEASURED in solution.outcome:
        state = "there was no time to measure its distance from the optimum"
    elif math.isfinite(estimator.C):
        state = "nothing bounds its distance from the optimum"
    event = f"{type(estimator).__name__} failed to converge: {state}."
    if Outcome.OUT_OF_STEPS in solution.outcome:
        return Notice(
            f"{event} It reached max_iter={estimator.max_iter}: increase the number of iterations",
            advice=advice,
        )
    if solution.stopped.any():
        detail = _miscalibrated(estimator) + "Allow more time."
        return Notice(f"{event} It terminated early", "max_time", estimator.max_time, detail, advice)
    return Notice(f"{event} Rounding in float64 stopped its progress", advice=advice)


def _linear_advice(estimator: Any, design: Design | None) -> str:
    if design is None:
        return "A smaller C, scaled features or a gentler kernel make the problem easier."
    norm = float(design.norms.mean()) - design.constant**2
    if norm > 0 and not 1 / _LARGEST_ORDINARY_NORM < norm < _LARGEST_ORDINARY_NORM:
        return (
            f"The likely cause is the scale of X, whose rows have a length of about "
            f"{math.sqrt(norm):.2g}: centre and scale the features, for example with StandardScaler."
        )
    return f"A smaller C than {estimator.C:g}, a larger tol or standardised features make the problem easier."
