"""From a data set to a pipeline: the choice of task and scaling, and the fit."""

import sys
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline

from widemargin.cli.learners import COUNT_KERNELS, Learner, find_learner
from widemargin.cli.report import print_notes, progress
from widemargin.cli.time_limit import TimeLimit
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import label_texts, quote
from widemargin.io.preprocessing import Preprocessor

# Centring makes a sparse matrix dense, which is cheap only if this share of it is filled.
_DENSE = 0.5
# Beyond this many classes of a row or two each, the labels are surely quantities or names.
_MOST_RARE_CLASSES = 200
# Whole numbers are a quantity if they take more values than this: with gaps between them, and without.
_MOST_SCATTERED_CLASSES, _MOST_NUMBERED_CLASSES = 100, 1000
# Under --max-time, the share of the time left that a fit may take if its model has yet to be scored.
FIT_SHARE = 0.6


def choose_learner(data: Dataset, source: str, asked: Learner | None) -> Learner:
    """The learner that was asked for, if it suits the labels, or else the one that they imply."""
    if asked and asked.task == "novelty":
        return asked
    if data.y is None:
        raise ValueError(
            f"{source} has no labels. Say where they are with --label, or pass --learner one-class."
        )
    if data.y.ndim > 1:
        if asked and asked.name != "linear-svc":
            raise ValueError(f"{source} has several labels a row, which only --learner linear-svc can learn.")
        return find_learner("linear-svc")
    where = f"The label of {source}" + (f", column {quote(data.label_name)}," if data.label_name else "")
    numeric, fractional = data.y.dtype.kind in "iuf", data.y.dtype.kind == "f"
    classes = np.unique(data.y)
    values = f"{where} has {len(classes):,} different values in {len(data.y):,} rows"
    if not asked and numeric and not fractional and _is_quantity(classes, len(data.y)):
        print_notes([f"{values}, so it is taken for a quantity. For classes, pass --learner svc."])
        return find_learner("svr")
    learner = asked or find_learner("svr" if fractional else "svc")
    if learner.task == "regression":
        if not numeric:
            raise ValueError(
                f"{where} is text, such as {quote(data.y[0])}, and {learner.name} needs numbers."
            )
        return learner
    if fractional:
        raise ValueError(
            f"{where} is not whole numbers, and {learner.name} needs classes. "
            "Choose a regressor such as svr, or name the column in --category."
        )
    if len(classes) == 1:
        raise ValueError(
            f"{where} is {quote(label_texts(classes)[0])} in every row. There must be two classes."
        )
    if len(classes) > max(len(data.y) / 2, 10) or (
        numeric and len(classes) > 20 and np.ptp(classes) >= len(classes)
    ):
        doubt = f"{values}, and each is a class. "
        doubt += "For a quantity, pass --learner svr. For another column, pass --label."
        if not asked and len(classes) > max(len(data.y) / 2, _MOST_RARE_CLASSES):
            raise ValueError(f"{doubt} To classify all the same, pass --learner svc.")
        print_notes([doubt])
    return learner


def _is_quantity(values: Any, rows: int) -> bool:
    """Classes are numbered without gaps as a rule, and have several rows each."""
    most = _MOST_SCATTERED_CLASSES if np.ptp(values) >= len(values) else _MOST_NUMBERED_CLASSES
    return len(values) > min(most, max(rows / 2, 20))


def build_pipeline(
    data: Dataset, learner: Learner, settings: dict[str, Any], scale: bool | None, seed: int
) -> Pipeline:
    kind = data.layout["format"]
    usual = kind in ("table", "idx") if scale is None else scale
    of_counts = settings.get("kernel") in COUNT_KERNELS
    if not (scale if of_counts else usual):
        method = None
    elif kind == "idx":
        method = "common"
    elif of_counts or (sparse.issparse(data.X) and data.X.nnz < _DENSE * data.X.shape[0] * data.X.shape[1]):
        method = "max"
    else:
        method = "standard"
    estimator = learner.build(settings, seed)
    if learner.task == "regression" and usual:
        # The same model as for a standardised label, but in the label's own units.
        spread = float(f"{np.std(data.y):.3g}") or 1.0
        defaults = estimator.get_params()
        estimator.set_params(
            **{name: defaults[name] * spread for name in defaults.keys() & {"C", "epsilon"} - settings.keys()}
        )
    return Pipeline([("prepare", Preprocessor(method, data.layout)), ("learn", estimator)])


def fit(model: Pipeline, data: Dataset, limit: TimeLimit) -> None:
    """Fit until the limit at most, with the kernel solver's own progress bar where there is one."""
    with limit.as_max_time(model[-1]):
        # A linear learner's ``verbose`` is a number, and prints a log instead.
        if sys.stderr.isatty() and getattr(model[-1], "verbose", None) is False:
            model.set_params(learn__verbose=True).fit(data.X, data.y).set_params(learn__verbose=False)
        else:
            with progress("Fitting"):
                model.fit(data.X, data.y)
