"""What the exports share: the `Model` inside an estimator, and the comparison of their answers."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial as Series
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, dense
from widemargin.estimators.learner import model_of
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.io.sample_rows import steps_in
from widemargin.kernels.functions import Constant, Kernel, Linear, Polynomial, Sum, to_postfix
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions
from widemargin.models.model import Model
from widemargin.models.rules import Votes
from widemargin.registry import entry_of

# A kernel model's own scores may be off by 0.001, since it computes in float32 where that is close enough.
_SCORE_TOL = 2e-3
# LIBSVM stops coupling its probabilities when they are about this close.
_PROBABILITY_TOL = 1e-2
# A regression's predictions may differ by this share of their spread.
_SPREAD_TOL = 1e-3
# Under a small C all scores are close together. Float32 must keep them within this share of their spread.
_FLOAT32_SPREAD_TOL = 0.02
# A row may lie on a boundary, where rounding decides its label. So this share may differ.
_SHARE_ON_BOUNDARIES = 1 / 16


def steps_to_export(estimator: Any) -> list[Any]:
    if not isinstance(estimator, BaseEstimator):
        raise ValueError(f"Only an estimator can be exported, and this is a {type(estimator).__name__}.")
    check_is_fitted(estimator)
    return fitted_steps_of(estimator)


def model_to_export(learner: Any, keep_vectors: bool = False) -> Model:
    """A linear kernel's support vectors give way to weights, so that no training row is given away."""
    refusal = f"{type(learner).__name__} cannot be exported"
    if (entry := entry_of(learner)) and entry.takes_bags:
        raise ValueError(f"{refusal}: its examples are sets of candidates, not rows.")
    if (model := model_of(learner)) is None:
        raise ValueError(f"{refusal}: it is not one of widemargin's learners.")
    if isinstance(model.functions, KernelFunctions) and not isinstance(model.functions.kernel, Kernel | str):
        function = getattr(model.functions.kernel, "__qualname__", repr(model.functions.kernel))
        raise ValueError(f"{refusal}: its kernel is the function {function}.")
    functions = model.functions
    if keep_vectors or isinstance(functions, LinearFunctions) or not (line := _as_line(functions.kernel)):
        return model
    constant, slope = line
    intercepts = model.intercepts + constant * np.asarray(functions.coefficients.sum(axis=1)).ravel()
    return replace(model, functions=LinearFunctions(slope * functions.weights()), intercepts=intercepts)


def _as_line(kernel: Kernel | str) -> tuple[float, float] | None:
    """``a`` and ``b``, if the kernel is ``a + b u·v``."""
    stack: list[Any] = []
    for part in [] if isinstance(kernel, str) else to_postfix(kernel):
        if isinstance(part, type):
            stack.append(stack.pop() + stack.pop() if part is Sum else stack.pop() * stack.pop())
        elif type(part) is Polynomial and part.degree <= 1:
            stack.append(Series([part.coef0, part.gamma]) ** part.degree)
        elif type(part) in (Linear, Constant):
            stack.append(Series([0, 1] if type(part) is Linear else [part.value]))
        else:
            return None
        if stack[-1].degree() > 1:
            return None
    return (stack[0](0), stack[0].deriv()(0)) if stack else None


def difference(output: str, found: Any, expected: Any, estimator: Any) -> str | None:
    """How far an export's answers are from the estimator's, if that is more than rounding."""
    expected, model = dense(expected), model_of(steps_in(estimator)[-1])
    found = np.reshape(found, expected.shape)
    if output == "label":
        differs = found.astype(expected.dtype) != expected
    else:
        errors = found - expected
        if output == "scores" and model and isinstance(model.rule, Votes) and model.rule.by_class:
            errors -= errors.round()  # rounding decides the vote of a pair whose score is zero
        differs = ~(abs(errors) <= _tolerance(output, expected, found.dtype == np.float32, model))
    if (share := differs.mean(axis=0).max()) <= _SHARE_ON_BOUNDARIES:
        return None
    return f"its {output.removesuffix('s')}s differ on {share:.0%} of some rows like the model's own"


def _tolerance(output: str, expected: Floats, in_float32: bool, model: Any) -> Any:
    if output == "probabilities":
        return _PROBABILITY_TOL
    rounding, spread = 2 * np.finfo(np.float32).eps * abs(expected), expected.std(axis=0)
    if output == "prediction":
        # Rounding the answer itself to float32 passes, unless that would lose whole units.
        return _SPREAD_TOL * spread + np.minimum(rounding, 0.5) + 2 * getattr(model.functions, "tol", 0)
    tol = _SCORE_TOL * np.maximum(1, abs(expected))
    return np.minimum(tol, _FLOAT32_SPREAD_TOL * spread + rounding) if in_float32 else tol
