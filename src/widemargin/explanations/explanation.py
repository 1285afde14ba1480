"""`explain`, and what it returns."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib import import_module
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Floats, Indices, Matrix, dense, is_frame
from widemargin.estimators.learner import model_of, seed_of
from widemargin.estimators.pipelines import fitted_steps_of
from widemargin.explanations.columns import feature_columns, keeps_columns_apart
from widemargin.explanations.influences import influential_rows
from widemargin.explanations.products import add_linear, add_term
from widemargin.explanations.sampling import add_sampled
from widemargin.explanations.tables import as_table, labels_of, stacked
from widemargin.explanations.terms import terms_of
from widemargin.io.phrases import label_texts, listing, quote
from widemargin.io.preprocessing import Preprocessor
from widemargin.kernels.functions import Kernel
from widemargin.models.expansion import KernelFunctions
from widemargin.models.linear import LinearFunctions, squared_lengths
from widemargin.models.model import Model
from widemargin.models.pairs import class_pairs
from widemargin.models.rules import Rule, Votes
from widemargin.native.resources import require_memory, thread_count
from widemargin.registry import entry_of
from widemargin.solvers.threads import serial_blas

_Functions: TypeAlias = LinearFunctions | KernelFunctions

# A value, its error, and two more arrays of that size while they are made.
_BYTES_PER_VALUE = 32
# The arrays of an `Explanation` that may have a last axis for the outputs.
_BY_OUTPUT = "values", "base_values", "scores", "errors", "training_rows", "influences"


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `explain` found. For each row, ``base_values + values.sum(axis=1)`` is ``scores``.

    Where a model has several classes or targets, each array but ``data`` has a last axis for them.

    Attributes
    ----------
    values : ndarray of shape (n_rows, n_columns)
        How much each cell raises the row's score above the base value.
    base_values : ndarray of shape (n_rows,)
        The mean score of the background, repeated for each row.
    scores : ndarray of shape (n_rows,)
    errors : ndarray, in the shape of ``values``
        Zero for exact values, and otherwise about how far each may be from the exact one.
    method : {"exact", "mixture", "sampled"}
    data : ndarray of shape (n_rows, n_columns)
        The cells of ``X``.
    feature_names : list of str
    output_names : list of str, or None
        The classes, pairs of classes or targets along the last axis, if there is one.
    training_rows : ndarray of shape (n_rows, n_influential), or None
        The training rows that move each score most from the base value, numbered as in ``support_``. None if
        the model keeps only weights.
    influences : ndarray, in the shape of ``training_rows``, or None
        By how much each moves it: its coefficient, times its kernel value less the background's mean one.
    """

    __module__ = "widemargin"
    values: Floats
    base_values: Floats
    scores: Floats
    errors: Floats
    training_rows: Indices | None
    influences: Floats | None
    method: str
    data: Any
    feature_names: list[str]
    output_names: list[str] | None

    def select(self, output: Any = None) -> "Explanation":
        """The same without its last axis, for one of ``output_names``, or for one of them for each row.

        By default each row keeps its highest score. ``select(model.predict(X))`` keeps its predicted class.
        """
        if self.output_names is None and output is None:
            return self
        rows, chosen = np.arange(len(self.values)), self._positions(output)
        arrays = {name: getattr(self, name) for name in _BY_OUTPUT if getattr(self, name) is not None}
        return replace(
            self, output_names=None, **{name: each[rows, ..., chosen] for name, each in arrays.items()}
        )

    def _positions(self, output: Any) -> Indices:
        if output is None:
            return np.asarray(self.scores.argmax(axis=1))
        if not (known := self.output_names):
            raise ValueError("This model has one score, so there is no output to choose.")
        names = label_texts(np.broadcast_to(output, len(self.values))).tolist()
        if unknown := sorted(set(names) - set(known)):
            raise ValueError(f"There is no output {quote(unknown[0])}. Choose from {listing(known)}.")
        return np.array([known.index(name) for name in names])

    def to_shap(self) -> Any:
        """The same as a ``shap.Explanation``, for that package's plots. It must be installed."""
        names = "values", "base_values", "data", "feature_names", "output_names"
        return import_module("shap").Explanation(**{name: getattr(self, name) for name in names})


def explain(
    model: Any,
    X: Any,
    background: Any,
    *,
    n_influential: int = 5,
    n_orders: int = 200,
    random_state: Any = None,
) -> Explanation:
    """The Shapley value of each cell of ``X``: its share in moving the score from the background's mean.

    The score is ``decision_function``, or a regression's prediction. But where more than two classes vote in
    pairs, a class's score is the mean of its pairs' scores, since votes cannot be divided among columns. With
    ``decision_function_shape="ovo"``, each pair is explained.

    The values are interventional: a column that is left out takes its cell from a background row. They are
    exact for the linear, Gaussian, Laplacian and χ² kernels and their sums. The learnt kernel is replaced by
    a mixture of Gaussians that matches it to six places. Other kernels are sampled, and so is a pipeline that
    mixes its columns, as PCA does, and as the automatic learners do with correlated ones.

    Parameters
    ----------
    model : estimator or Pipeline
        Any fitted learner of this package, perhaps behind other steps or inside a search.
    X : data frame, array-like or sparse matrix
        The rows to explain, as the model's ``predict`` takes them. For a list of documents, the columns are
        the features that the first step makes.
    background : the same
        The rows to compare with, such as 50 random training rows. The time grows with their number.
    n_influential : int, default=5
        How many training rows to name for each score.
    n_orders : int, default=200
        In sampling, the orders of the columns that are tried for each row. There are at least four for each
        background row. Four times as many halve the error.
    random_state : int or RandomState, optional
        Draws those orders. None is a fixed draw.

    Examples
    --------
    >>> from widemargin import SVR
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> model = SVR(C=100, gamma=0.05).fit(X, X[:, 0] * X[:, 1])
    >>> explain(model, [[2, 1, 1]], background=[[0, 0, 0]]).values.round(0) + 0
    array([[1., 1., 0.]])
    """
    check_scalar(n_influential, "n_influential", Integral, min_val=0)
    check_scalar(n_orders, "n_orders", Integral, min_val=1)
    steps, X, background, names = _checked_steps(model), as_table(X), as_table(background), []
    if len(X.shape) == 1 and hasattr(steps[0], "build_analyzer"):
        vectorizer, *steps = steps
        X, background = (as_table(vectorizer.transform(texts)) for texts in (X, background))
        names = list(getattr(vectorizer, "get_feature_names_out", list)())
    table, n_rows = stacked(X, background), X.shape[0]
    fitted, points = _prepared(steps, deepcopy(table))  # a step may transform in place
    fitted, outputs = _by_output(fitted)
    functions, scores = fitted.functions, fitted.scores(points)
    shape, base = (*X.shape, functions.count), scores[n_rows:].mean(axis=0)
    what = f"Explaining {n_rows:,} rows of {shape[1]:,} columns"
    require_memory(_BYTES_PER_VALUE * math.prod(shape), what, "Take fewer rows at a time.")
    values, rng = np.zeros(shape), np.random.default_rng(seed_of(random_state))
    with serial_blas():
        method, errors = _add_values(values, steps, table, points, functions, n_orders, rng)
        if method == "mixture":
            errors += _spread(values, scores[:n_rows] - base)
        rows, influences = influential_rows(functions, points, n_rows, n_influential)
    arrays = values, np.tile(base, (n_rows, 1)), scores[:n_rows], errors, rows, influences
    found = Explanation(*arrays, method, dense(X), [*map(str, names or _names(steps[0], X))], outputs)
    return found if functions.count > 1 else found.select()


def _checked_steps(model: Any) -> list[Any]:
    if not isinstance(model, BaseEstimator):
        raise ValueError(f"Only a fitted estimator can be explained, and this is a {type(model).__name__}.")
    check_is_fitted(model)
    steps = fitted_steps_of(model)
    refusal = f"This {type(steps[-1]).__name__} cannot be explained"
    if (entry := entry_of(steps[-1])) and entry.takes_bags:
        raise ValueError(f"{refusal}: its examples are sets of candidates, not rows.")
    if (fitted := model_of(steps[-1])) is None:
        raise ValueError(
            f"{refusal}: it is not one of widemargin's learners. from_sklearn converts scikit-learn's SVMs."
        )
    if isinstance(fitted.functions, KernelFunctions) and isinstance(fitted.functions.kernel, str):
        raise ValueError(f"{refusal}: its kernel is precomputed, so it never sees the data's columns.")
    return steps


def _prepared(steps: list[Any], rows: Any) -> tuple[Model, Matrix]:
    """The learner's model, and the points that it makes of the user's rows."""
    for step in steps[:-1]:
        rows = step.transform(rows)
    fitted, points = steps[-1]._answer(rows, lambda *both: both)
    if _has_formula(fitted.functions):
        points = as_table(points).astype(np.float64, copy=False)
    return fitted, points


def _has_formula(functions: _Functions) -> bool:
    return isinstance(functions, LinearFunctions) or isinstance(functions.kernel, Kernel)


def _by_output(model: Model) -> tuple[Model, list[str]]:
    """With a function for each score that is explained, in float64; and their names."""
    functions, rule, count = model.functions, model.rule, model.functions.count
    names = label_texts(range(count) if model.classes is None else model.classes).tolist()
    outputs = sparse.eye_array(count, format="csr")
    if isinstance(rule, Votes):
        first, second = class_pairs(len(names)).T
        if rule.by_class:
            classes = sparse.eye_array(len(names), format="csr")
            outputs = (classes[first] - classes[second]).T.tocsr() / (len(names) - 1)
        else:
            names = [f"{names[i]} against {names[j]}" for i, j in zip(first, second, strict=True)]
    if isinstance(functions, LinearFunctions):
        functions = replace(functions, weights=outputs @ functions.weights)
    else:
        table = outputs @ functions.coefficients
        # A class's function has most of the vectors, where a pair's has few.
        table = dense(table) if len(names) < count else table
        functions = replace(functions, table=table, in_pairs=False, tol=0.0)
    return Model(functions, outputs @ model.intercepts, Rule()), names


def _add_values(
    values: Floats,
    steps: list[Any],
    table: Any,
    points: Matrix,
    functions: _Functions,
    n_orders: int,
    rng: np.random.Generator,
) -> tuple[str, Floats]:
    """By the best method that suits the model. The result is its name, and the values' errors."""

    def prepare(rows: Any) -> Matrix:
        return _prepared(steps, rows)[1]

    if not (_has_formula(functions) and all(map(keeps_columns_apart, steps[:-1]))):
        columns = np.arange(table.shape[1])
        return "sampled", add_sampled(
            values, table, columns, lambda rows: functions(prepare(rows)), n_orders, rng
        )
    # A model from a LIBSVM file may add columns of zeros to a sparse matrix, and those belong nowhere.
    columns = feature_columns(table, points, prepare) if steps[:-1] else np.arange(points.shape[1])
    columns, errors = np.minimum(columns, table.shape[1] - 1), np.zeros_like(values)
    if isinstance(functions, LinearFunctions):
        add_linear(values, points, columns, functions.weights)
        return "exact", errors
    if (terms := terms_of(functions.kernel)) is None:
        return "sampled", add_sampled(values, points, columns, functions, n_orders, rng)
    for term in terms:
        add_term(values, points, columns, term, functions, thread_count(steps[-1].n_jobs))
    # A mixture's error swings between both signs with the distance, so the vectors' errors add up at random.
    error = sum(term.error for term in terms)
    errors += error * np.sqrt(squared_lengths(functions.coefficients))
    return "mixture" if error else "exact", errors


def _spread(values: Floats, totals: Floats) -> Floats:
    """Makes the values sum to the totals, moving each in proportion to its size. The result is how far."""
    sizes = np.abs(values).sum(axis=1)
    shares = np.divide(totals - values.sum(axis=1), sizes, out=np.zeros_like(sizes), where=sizes > 0)
    moves: Floats = np.abs(values) * shares[:, None]
    values += moves
    return np.abs(moves)


def _names(first_step: Any, X: Any) -> list[Any]:
    """A frame's own, or those that the model knows for an array's columns."""
    if is_frame(X):
        return labels_of(X)
    known = first_step._names() if isinstance(first_step, Preprocessor) else None
    names = list(known or getattr(first_step, "feature_names_in_", []))
    return names if len(names) == X.shape[1] else [f"x{j}" for j in range(X.shape[1])]
