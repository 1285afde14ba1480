"""From labelled rows to a pipeline that is ready to fit: the choice of task, learner and scaling."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from widemargin.auto.learners import arguments_of, build_learner, find_learner, unasked_learner
from widemargin.auto.observer import Observer
from widemargin.auto.plan import Plan
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import label_texts, quote
from widemargin.io.preprocessing import Preprocessor
from widemargin.kernels.registry import is_of_counts
from widemargin.registry import Entry

# Centring makes a sparse matrix dense, which is cheap only if this share of it is filled already.
_MIN_CENTRED_DENSITY = 0.5
# Beyond this many classes of a row or two each, the labels are surely quantities or names.
_MAX_RARE_CLASSES = 200
# Classes are numbered without gaps as a rule, so whole numbers with gaps are taken for a quantity sooner.
_MAX_CLASSES_WITH_GAPS, _MAX_CONSECUTIVE_CLASSES = 100, 1000


def is_automatic(data: Dataset, plan: Plan) -> bool:
    """Whether the data is a table, and the plan asks for nothing that the automatic learners decide."""
    # They always have probabilities, but cannot calibrate them on folds by group or time.
    taken = {*arguments_of(find_learner("auto-svc")), *([] if plan.fold_columns else ["probability"])}
    leaves_all_open = not plan.tune and plan.scale is None and plan.settings.keys() <= taken
    return data.layout.get("format") == "table" and leaves_all_open


def choose_learner(data: Dataset, source: str, plan: Plan, observer: Observer) -> Entry:
    """The learner that was asked for, if it suits the labels, or else the one that they imply."""
    asked = plan.entry
    if asked and asked.task == "novelty":
        return asked
    if data.y is None:
        raise ValueError(
            f"{source} has no labels. Say where they are with --label, or pass --learner one-class."
        )
    if data.y.ndim > 1:
        if plan.regression or (asked and asked.command != "linear-svc"):
            raise ValueError(f"{source} has several labels a row, which only --learner linear-svc can learn.")
        return find_learner("linear-svc")
    where = f"The label of {source}" + (f", column {quote(data.label_name)}," if data.label_name else "")
    numeric, fractional = data.y.dtype.kind in "iuf", data.y.dtype.kind == "f"
    classes = np.unique(data.y)
    values = f"{where} has {len(classes):,} different values in {len(data.y):,} rows"
    automatic = asked.automatic if asked else is_automatic(data, plan)
    classifier, regressor = (
        unasked_learner("classification", automatic),
        unasked_learner("regression", automatic),
    )
    asked = asked or (regressor if plan.regression else None)
    if not asked and numeric and not fractional and _is_quantity(classes, len(data.y)):
        observer.note(
            f"{values}, so it is taken for a quantity. For classes, pass --learner {classifier.command}."
        )
        return regressor
    learner = asked or (regressor if fractional else classifier)
    if learner.task == "regression":
        if not numeric:
            raise ValueError(
                f"{where} is text, such as {quote(data.y[0])}, and {learner.command} needs numbers."
            )
        return learner
    if fractional:
        raise ValueError(
            f"{where} is not whole numbers, and {learner.command} needs classes. "
            f"Choose a regressor such as {regressor.command}, or name the column in --category."
        )
    if len(classes) == 1:
        raise ValueError(
            f"{where} is {quote(label_texts(classes)[0])} in every row. There must be two classes."
        )
    if len(classes) > max(len(data.y) / 2, 10) or (
        numeric and len(classes) > 20 and np.ptp(classes) >= len(classes)
    ):
        doubt = f"{values}, and each is a class. "
        doubt += f"For a quantity, pass --learner {regressor.command}. For another column, pass --label."
        if not asked and len(classes) > max(len(data.y) / 2, _MAX_RARE_CLASSES):
            raise ValueError(f"{doubt} To classify all the same, pass --learner {classifier.command}.")
        observer.note(doubt)
    return learner


def _is_quantity(values: Any, rows: int) -> bool:
    """Whether whole numbers take too many values to be classes, which have several rows each."""
    most = _MAX_CLASSES_WITH_GAPS if np.ptp(values) >= len(values) else _MAX_CONSECUTIVE_CLASSES
    return len(values) > min(most, max(rows / 2, 20))


def build_pipeline(data: Dataset, learner: Entry, plan: Plan, settings: Mapping[str, Any]) -> Pipeline:
    """An automatic learner prepares its own features, so it is the only step."""
    estimator = build_learner(learner, settings, plan.seed)
    if learner.automatic:
        return Pipeline([("learn", estimator.set_params(layout=data.layout))])
    kind, scale, of_counts = data.layout.get("format"), plan.scale, is_of_counts(settings.get("kernel"))
    if plan.tune and scale is None and not of_counts and _is_unscaled(data.X):
        scale = True
    usual = kind in ("table", "idx") if scale is None else scale
    stays_sparse = sparse.issparse(data.X) and data.X.nnz < _MIN_CENTRED_DENSITY * math.prod(data.X.shape)
    if not (scale if of_counts else usual):
        method = None
    elif kind == "idx":
        method = "common"
    else:
        method = "max" if of_counts or stays_sparse else "standard"
    if learner.task == "regression" and usual:
        # The same model as for a standardised label, but in the label's own units.
        spread = float(f"{np.std(data.y):.3g}") or 1.0
        defaults = estimator.get_params()
        estimator.set_params(
            **{name: defaults[name] * spread for name in defaults.keys() & {"C", "epsilon"} - settings.keys()}
        )
    return Pipeline([("prepare", Preprocessor(method, data.layout)), ("learn", estimator)])


def _is_unscaled(X: Any) -> bool:
    """Whether some value is outside [-1, 1], so that a search is better off with scaled features."""
    values = X.data if sparse.issparse(X) else X
    return bool(values.dtype == object or (abs(values) > 1 + 1e-6).any())
