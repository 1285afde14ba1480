"""The warning for a kernel fit that ends short of the optimum."""

from typing import Any

import numpy as np
from sklearn.base import is_outlier_detector, is_regressor

from widemargin.engines.base import Engine
from widemargin.estimators.notices import Notice
from widemargin.kernels.functions import Polynomial
from widemargin.problems.budget import Outcome
from widemargin.solvers.formulations.machines import Machines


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


def _likely_cause(estimator: Any, engine: Engine, machines: Machines) -> str:
    reach, largest = _largest_value(engine), float(np.abs(machines.coefficients).max(initial=0))
    marginless = machines.primal[machines.outcome != Outcome.CONVERGED].max() >= -1e-9 * reach
    if marginless and not hasattr(estimator, "C") and hasattr(estimator, "nu"):
        return _why_near_zero(estimator)
    if largest * reach > 1e5:
        return f"Coefficients reach {largest:.1e}. Lower C, or raise tol."
    return "Raise tol, or scale the features and any targets to about unit size."


def _out_of_time(estimator: Any) -> str:
    message = f"Solver terminated early (max_time={estimator.max_time}). Allow more time, or raise tol."
    calibrates = bool(getattr(estimator, "_calibrates", False))
    return message + " The probabilities may be poorly calibrated." * calibrates


def warn_if_unfinished(estimator: Any, engine: Engine, machines: Machines) -> None:
    unfinished = machines.outcome != Outcome.CONVERGED
    if not unfinished.any():
        return
    if unmeasured := np.count_nonzero(machines.outcome == Outcome.UNMEASURED):
        some = f" of {unmeasured:,} of the {len(unfinished):,} problems" if len(unfinished) > 1 else ""
        message = f"There was no time to measure the duality gap{some}, so certificate_ gives it as infinite."
        Notice(
            "Solver terminated early",
            "max_time",
            estimator.max_time,
            detail=_out_of_time(estimator).partition("). ")[2] + " " + message,
        ).warn(6)
        return
    indefinite = np.isneginf(estimator.certificate_.dual).all()
    if (machines.outcome == Outcome.OUT_OF_STEPS).any():
        message = (
            f"Solver terminated early (max_iter={estimator.max_iter}).  Consider pre-processing your "
            "data with StandardScaler or MinMaxScaler."
        )
    elif (machines.outcome == Outcome.OUT_OF_TIME).any():
        message = _out_of_time(estimator)
    elif indefinite:
        message = "The solver stalled: this kernel is not positive semi-definite. Prefer one that is."
    elif (machines.outcome[unfinished] == Outcome.NEAR_ZERO).all():
        cause = _bad_scale(estimator, engine) if _largest_value(engine) < 1 else None
        message = f"The optimum is at or near w = 0. {cause or _why_near_zero(estimator)}"
    else:
        cause = _bad_scale(estimator, engine) or _likely_cause(estimator, engine, machines)
        message = f"The solver stalled: float64 cannot reach tol={estimator.tol:g} on this problem. {cause}"
    if np.isinf(machines.primal).any():
        message += " The model does not separate the training data: it is not a hard margin."
    elif not indefinite:
        with np.errstate(all="ignore"):
            shares = (machines.primal - machines.dual) / np.abs(machines.primal)
        share = np.nan_to_num(shares[unfinished]).max()
        message += f" The duality gap is {share:.2g} of the objective; see certificate_."
    late = f"Solver terminated early (max_time={estimator.max_time})."
    if message.startswith(late):
        Notice(
            "Solver terminated early", "max_time", estimator.max_time, detail=message[len(late) + 1 :]
        ).warn(6)
    else:
        Notice(message[:-1]).warn(6)
