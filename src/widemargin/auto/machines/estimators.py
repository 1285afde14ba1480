"""The automatic learners, as scikit-learn estimators."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from numbers import Integral, Real
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from widemargin._arrays import Flags, Floats
from widemargin._parameters import ClassWeight, Flag, Parameters, Seed, check_parameters, interval
from widemargin.auto.machines import conformal
from widemargin.auto.machines.copies import originals
from widemargin.auto.machines.importances import importances
from widemargin.auto.machines.methods import as_max_time, choose, read
from widemargin.auto.machines.task import Task
from widemargin.auto.scorer import Predictions
from widemargin.engines.array.values import take
from widemargin.estimators.inputs import checked_weights, keeps_model_on_failure
from widemargin.estimators.kernel.low_rank import LowRankSVR
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.estimators.kernel.svc import SVC
from widemargin.estimators.learner import forget_fit, seed_of
from widemargin.estimators.progress_bar import progress_bar
from widemargin.io.preprocessing import checked_table
from widemargin.io.row_weights import in_typical_rows
from widemargin.problems.solution import HeldOut

# No step of a fit is cut short by max_time before it has had this share of that time.
_LEISURELY_SHARE = 1 / 3


@contextmanager
def _showing_progress(learner: Any) -> Iterator[None]:
    """A kernel SVM has a bar of its own, which knows how far it has come."""
    if isinstance(learner, KernelMachine):
        learner.verbose = True
        yield
        learner.verbose = False
    else:
        with progress_bar(type(learner).__name__, measure=None):
            yield


class AutoMachine(Parameters, BaseEstimator):
    schema: Annotated[Any, dict, None] = None
    layout: Annotated[Any, dict, None] = None
    random_state: Seed = None
    max_time: Annotated[float | None, interval(Real, 0, None, closed="both"), None] = None
    n_jobs: Annotated[int | None, Integral, None] = None
    verbose: Flag = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _checker(self) -> Any:
        """A learner that takes the same targets, and so can check them."""
        raise NotImplementedError

    @keeps_model_on_failure
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Choose a method and its settings, and fit the model.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_columns)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Only their proportions matter. A row of weight 0 takes no part in anything.

        Notes
        -----
        Copies of a row and its target, as oversampling or a join makes them, become one row with their total
        weight. That happens if they are over a fifth of the rows, or of one class's. Rows that may be equal
        by chance stay as they are, as in a table of a few discrete columns or of only one column.
        """
        check_parameters(self)
        forget_fit(self)
        end = time.perf_counter() + (math.inf if self.max_time is None else self.max_time)
        X = checked_table(X)
        problem = self._checker()._problem(y, checked_weights(sample_weight, X.shape[0]))
        rows, classify = problem.rows, problem.classes is not None
        present, codes = np.unique(problem.y[rows], return_inverse=True)
        self.n_features_in_, factors = X.shape[1], problem.class_weights
        X, plain = read(X if len(rows) == X.shape[0] else take(X, rows), self.layout, self.schema)
        kept, places = np.unique(originals(*plain._columns(X), codes, classify), return_inverse=True)
        weights = np.bincount(places, problem.weights[rows]).astype(np.float64)
        if has_copies := len(kept) < len(rows):
            X, rows, codes = take(X, kept), rows[kept], codes[kept]
        labelled = problem.classes[problem.y[rows]] if classify else problem.y[rows]
        shown = progress_bar("Settings", measure=None) if self.verbose else nullcontext()
        with shown as bar:
            task = Task(
                codes if classify else labelled,
                in_typical_rows(weights),
                classify,
                None if factors is None else dict(enumerate(factors[present].tolist())),
                seed_of(self.random_state),
                self.n_jobs,
                lambda: end - time.perf_counter(),
                lambda done: bar.report(done, math.nan) if bar else None,
            )
            self.method_, preparation, points, learner = choose(X, plain, task)
        settings: dict[str, Any] = {"n_jobs": self.n_jobs, "max_time": as_max_time(task.seconds_left())}
        settings["random_state"] = task.seed
        if factors is not None:
            settings["class_weight"] = dict(
                zip(problem.classes[present].tolist(), factors[present].tolist(), strict=True)
            )
        learner.set_params(**{name: settings[name] for name in settings.keys() & learner.get_params().keys()})
        held_out: list[HeldOut | None] = [None]
        learner._on_held_out = held_out.append
        with _showing_progress(learner) if self.verbose else nullcontext():
            learner.fit(points, labelled, task.weights if has_copies or sample_weight is not None else None)
        del learner._on_held_out
        hurried = task.seconds_left() < (1 - _LEISURELY_SHARE) * (self.max_time or 0)
        self.conformal_: Any = conformal.after_fit(learner, points, task, held_out[-1], hurried)
        if hasattr(learner, "support_"):  # the learner never saw copies, or rows without weight
            learner.support_ = rows[learner.support_].astype(learner.support_.dtype)
        self.pipeline_ = Pipeline([("prepare", preparation), ("learn", learner)])
        if not self.layout and (names := (preparation.layout_ or {}).get("names")):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def _take_errors_of(self, found: Predictions | None, n_groups: int | None) -> None:
        """In place of the fit's own, where rows come in groups or in order of time."""
        self.conformal_ = found and conformal.of_predictions(found, getattr(self, "classes_", None), n_groups)

    def _steps(self) -> Pipeline:
        check_is_fitted(self)
        return self.pipeline_

    def _answer(self, method: str, X: Any) -> Any:
        preparation, learner = self._steps()
        return getattr(learner, method)(preparation.transform(X))

    def _conformal(self, answer: Callable[..., Any], X: Any, coverage: float) -> Any:
        conformal.check_coverage(coverage)
        preparation, learner = self._steps()
        if self.conformal_ is None:
            raise ValueError(
                "This model was trained with --group or --time and was not cross-validated, so its errors on "
                "new groups or later rows are unknown. For intervals or sets, train it with --folds 5, and "
                "with time enough for them."
            )
        points = learner._query_points(preparation.transform(X))
        self.conformal_ = conformal.with_errors(self.conformal_, preparation, learner)
        return answer(self.conformal_, learner._model(), points, float(coverage))

    def predict(self, X: Any) -> Any:
        """Each row's class or value. A data frame's columns are matched by name."""
        return self._answer("predict", X)

    @property
    def certificate_(self) -> Any:
        """The final fit's bounds on its optimum."""
        return self._steps()[-1].certificate_

    @property
    def feature_importances_(self) -> Floats:
        """For each column of ``X``, how much the scores change with it. They sum to 1, or are all 0."""
        preparation, learner = self._steps()
        shares = importances(preparation, learner)
        if len(shares) == self.n_features_in_:
            return shares
        # The columns of a data frame that were left out, such as ids, have no share.
        every = np.zeros(self.n_features_in_)
        every[preparation._input_layout()["features"]] = shares
        return every


class AutoSVC(ClassifierMixin, AutoMachine):
    """A kernel classifier that needs no settings and no preparation of the data.

    For a table it learns a kernel from the training rows: a scale for each column, and how rough the boundary
    is. For embeddings, pixels, fingerprints and text it tunes a Gaussian or a linear one. The final fit is
    convex, and has a certificate.

    Parameters
    ----------
    schema : dict, optional
        For some columns, a role or properties in place of those that are inferred, as in `io.Preprocessor`.
    layout : dict, optional
        For rows that `io.read_data` gave, their ``layout``. Later files are then read as that one was.
    class_weight : dict or "balanced", optional
        Multiplies the loss of each class's rows.
    random_state : int or RandomState, optional
        Draws the batches and the folds. None is a fixed draw.
    max_time : float, optional
        Seconds for the whole fit, of which choosing the settings takes at most half.
    n_jobs : int, optional
        As in `SVC`. It never changes the model.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    method_ : str
        ``"learnt kernel"``, ``"Gaussian kernel"`` or ``"linear"``, followed by ``", low rank"`` on large
        data.
    pipeline_ : Pipeline
        The step that makes the features, and the fitted learner, whose parameters are what was chosen.
    feature_importances_ : ndarray of shape (n_columns,)
    certificate_ : Certificate
    classes_ : ndarray

    Examples
    --------
    >>> X = [[size, colour] for size in range(40) for colour in ("red", "green")]
    >>> y = ["ripe" if size > 20 and colour == "red" else "unripe" for size, colour in X]
    >>> model = AutoSVC().fit(X, y)
    >>> model.method_, model.predict([[35, "red"], [35, "green"]]).tolist()
    ('learnt kernel', ['ripe', 'unripe'])
    """

    __module__ = "widemargin"
    class_weight: ClassWeight = None

    def _checker(self) -> Any:
        return SVC(class_weight=self.class_weight)

    @property
    def classes_(self) -> Any:
        """The labels, in order."""
        return self._steps()[-1].classes_

    def decision_function(self, X: Any) -> Any:
        """A vector of scores for two classes, positive for ``classes_[1]``, or else a column for each."""
        return self._answer("decision_function", X)

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in the order of ``classes_``."""
        return self._answer("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        return self._answer("predict_log_proba", X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Flags:
        """For each row, the likeliest classes: enough to hold the true one for a share ``coverage`` of rows.

        Returns
        -------
        ndarray of bool, of shape (n_samples, n_classes)
            In the order of ``classes_``. Where the model is right more often than ``coverage`` asks, the
            rows that it is least sure of get no class at all. A higher coverage gives them one or more.

        Notes
        -----
        The share is of all new rows together. A rare class is missed more often than a common one, less so
        with ``class_weight="balanced"``. The notes of `AutoSVR.predict_interval` hold here too, and with too
        few rows a set has all the classes.

        Examples
        --------
        >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 1))
        >>> y = np.random.default_rng(1).normal(X[:, 0], 0.4) > 0
        >>> AutoSVC().fit(X, y).predict_set([[-0.9], [0.0], [0.9]], coverage=0.95).tolist()
        [[True, False], [True, True], [False, True]]
        """
        return np.asarray(self._conformal(conformal.sets, X, coverage))


class AutoSVR(RegressorMixin, AutoMachine):
    """A kernel regressor that needs no settings and no preparation of the data.

    Its parameters and attributes are those of `AutoSVC`, but for ``class_weight`` and ``classes_``. ``C`` and
    ``epsilon`` follow from the noise that it finds, so the targets may be in any unit.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).uniform(0, 6, (200, 3))
    >>> model = AutoSVR().fit(X, 1000 * np.sin(X[:, 1]))
    >>> model.feature_importances_.round(1).tolist()
    [0.0, 1.0, 0.0]
    """

    __module__ = "widemargin"

    def _checker(self) -> Any:
        return LowRankSVR()

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """For each row, a range around its prediction that holds the truth for a share ``coverage`` of rows.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The low and the high end. They are farther apart where the training rows were harder to predict.

        Notes
        -----
        The method is conformal prediction. It assumes that new rows and training rows are drawn alike, and
        independently: not later in time, and not from other groups. For such rows, use `train` with ``group``
        or ``time``. The share is of all new rows together, counted by ``sample_weight`` if the fit had that,
        and is an average over training sets. With ``n`` training rows, one model's is off by about
        ``√(coverage × (1 − coverage) / n)``.

        No rows are set aside. The held-out errors come from the folds behind a classifier's probabilities,
        or are estimated from the one fit. The coverage is thus close, but not proved. The first call may take
        as long as the fit did, and up to 1,000 rows three times as long, since the kernel is then learnt
        again on folds. A model that is saved after that call keeps its result.

        A coverage needs ``coverage / (1 − coverage)`` training rows, such as 19 for 0.95. With fewer there is
        a warning, and the intervals are infinite. `compress` changes the errors, so its result has neither
        intervals nor sets.

        Examples
        --------
        >>> X = np.random.default_rng(0).uniform(0, 1, (250, 1))
        >>> y = np.random.default_rng(1).normal(5 * X[:, 0], 0.1 + X[:, 0])
        >>> low, high = AutoSVR().fit(X, y).predict_interval([[0.1], [0.9]]).T
        >>> (high - low).round().tolist()
        [1.0, 3.0]
        """
        return np.asarray(self._conformal(conformal.intervals, X, coverage))
