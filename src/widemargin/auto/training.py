"""`train`, and its steps, each of which takes a share of the time. The command reports between them."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from sklearn.pipeline import Pipeline

from widemargin.auto import forecast, tuning
from widemargin.auto.nested import nested_predictions
from widemargin.auto.new_rows import check_labels, predictions, with_unseen_features
from widemargin.auto.observer import Advance, Observer
from widemargin.auto.permutations import permutation_summary
from widemargin.auto.plan import Plan
from widemargin.auto.scorer import Predictions
from widemargin.auto.study import Study
from widemargin.auto.summary import Summary, summarise
from widemargin.auto.time_limit import SCORED_FIT_SHARE, SEARCH_SHARE
from widemargin.io.data import read_data
from widemargin.io.dataset import Dataset
from widemargin.io.streams import PathLike, source_name
from widemargin.native.deadline import until

# The last step that makes the model gets this share. It may overrun, and the model has yet to be saved.
_LAST_FIT_SHARE = 0.8
# Cross-validation gets this share if test data has yet to be scored.
_FOLDS_SHARE_BEFORE_TEST = 0.5
# Each fold repeats an automatic learner's whole fit, so folds are scored only until they hold this many rows.
# An accuracy on these has a standard error of about a point at most.
_ENOUGH_HELD_OUT_ROWS = 2000


class Run(Study):
    """Checks everything first. The steps are then called in order, and skip what the plan does not ask."""

    def __init__(self, data: PathLike | Dataset, plan: Plan, observer: Observer) -> None:
        if data == plan.test == "-":
            raise ValueError("Standard input can hold the training data or the test data, not both.")
        super().__init__(data, plan, observer)
        self.test_data = None if plan.test is None else self._read_test()
        self.search: Any = None
        needs_columns = plan.fold_columns and (plan.cross_validates or plan.settings.get("probability"))
        if plan.tune or plan.threshold == "tune" or needs_columns:
            _ = self.folds  # so that a column that cannot make folds is refused before any work
        for note in self.splitter.leaks(self.test_data) if self.test_data else ():
            observer.note(note)

    def tune(self) -> None:
        """Give the pipeline the best of the settings that the plan leaves open, and keep the `search`."""
        if self.limit.seconds is None:
            forecast.note_long_fit(self)
        if self.plan.tune:
            start = time.perf_counter()
            self.search = tuning.tune(self, self.limit.part(SEARCH_SHARE))
            self.search_seconds = time.perf_counter() - start

    def fit(self) -> None:
        """Tune any threshold, and fit all the rows. `model` is the pipeline with its threshold."""
        found = self.tune_threshold(self.limit.part(SEARCH_SHARE))
        # Those predictions can be scored, unless their rows chose the settings.
        self._of_threshold = found if self.search is None else None
        scoring_follows = self.test_data or (self.plan.cross_validates and not self._of_threshold)
        start, learner = time.perf_counter(), self.pipeline[-1]
        with self.limit.part(SCORED_FIT_SHARE if scoring_follows else _LAST_FIT_SHARE).as_max_time(learner):
            # A linear learner's ``verbose`` is a number, and prints a log instead of a bar.
            if self.observer.on_terminal and learner.get_params().get("verbose") is False:
                learner.set_params(verbose=True)
                self.fit_rows(self.pipeline)
                learner.set_params(verbose=False)
            else:
                with self.observer.stage("Fitting"):
                    self.fit_rows(self.pipeline)
        self.fit_seconds = time.perf_counter() - start
        self.model = self.pipeline if self.threshold is None else self.threshold.around(self.pipeline)
        if self.keeps_errors:
            learner._take_errors_of(self._held_out, self._count_held_out_groups())

    def _count_held_out_groups(self) -> int | None:
        if self.plan.group is None or self._held_out is None:
            return None
        assert self._held_out.folds is not None
        rows = np.concatenate([self.folds[place][1] for place in np.unique(self._held_out.folds)])
        return len(np.unique(self.splitter.groups()[rows]))

    @property
    def scored_folds(self) -> range:
        """The last folds, which in order of time have the most rows to learn from."""
        count = len(self.folds)
        if not self.learner.automatic or self.plan.folds or self.plan.threshold == "tune":
            return range(count)
        held_out = np.cumsum([len(rows) for _, rows in reversed(self.folds)])
        return range(count)[-1 - np.searchsorted(held_out, _ENOUGH_HELD_OUT_ROWS) :]

    @cached_property
    def _held_out(self) -> Predictions | None:
        if not self.plan.cross_validates:
            return None
        try:
            return self._of_threshold or self._cross_predict()
        except ValueError as error:
            # The model is already fitted, so the run still succeeds.
            self.observer.note(f"No cross-validation. {error}")
            return None

    def cross_validate(self) -> Summary | None:
        found = self._held_out
        return None if found is None else summarise(self.model, self.scorer, found, self.observer)

    def permute(self) -> Summary | None:
        if not self.plan.permutations or self._held_out is None:
            return None
        with self.observer.stage("Shuffling labels") as advance:
            return permutation_summary(self, self._held_out, advance)

    def test(self) -> Summary | None:
        if self.test_data is None:
            return None
        model, rows = with_unseen_features(self.model, self.test_data)
        with until(self.limit.end):
            found = predictions(model, rows, self.scorer, self.observer)
            return summarise(model, self.scorer, found, self.observer)
        message = f"{self.limit} left no time to score the test data. Use widemargin evaluate."
        warnings.warn(message, stacklevel=1)
        return None

    def _cross_predict(self) -> Predictions:
        share = _LAST_FIT_SHARE if self.keeps_errors else 1
        limit = self.limit.part(_FOLDS_SHARE_BEFORE_TEST if self.test_data else share)
        with self.observer.stage("Cross-validating") as advance:
            if self.search is not None:
                return nested_predictions(self, limit, advance)
            found = self.cross_predict(self.pipeline, limit, advance, self.scored_folds)
        return found if self.threshold is None else self.threshold.applied(found)

    def _read_test(self) -> Dataset:
        """The test data is read before the fit, so that a fault in it costs no wait."""
        plan, classes, source = self.plan, self.scorer.classes, source_name(self.plan.test)
        # The model is not fitted yet, and the reader needs only its preprocessing and its classes.
        known = [] if classes is None else classes.astype(str) if plan.novelty else classes
        stand_in = SimpleNamespace(steps=[("prepare", self.prepared)], classes_=known)
        label = plan.label if self.data.layout.get("format") == "npz" else None
        # The columns' roles are those of the training data.
        reading = {
            name: plan.reading[name] for name in plan.reading.keys() - {"categories", "ignore", "text"}
        }
        rows = read_data(plan.test, label, model=stand_in, _aside=plan.fold_columns, **reading)
        for note in rows.notes:
            self.observer.note(f"{source}: {note}")
        if not plan.novelty:
            check_labels(rows, source, classes, self.observer)
        return rows


@dataclass(frozen=True)
class Training:
    """What `train` returns, and describes."""

    model: Pipeline
    scores: dict[str, Any]
    search: Any
    notes: list[str]


def train(
    data: PathLike | Dataset,
    label: str | int | None = None,
    *,
    learner: str | None = None,
    settings: Mapping[str, Any] | None = None,
    test: PathLike | None = None,
    tune: bool = False,
    threshold: float | Literal["tune"] | None = None,
    scoring: str | None = None,
    positive: Any = None,
    folds: int | Literal["loo"] | None = None,
    permutations: int = 0,
    group: str | None = None,
    time: str | None = None,
    scale: bool | None = None,
    max_time: float | None = None,
    seed: int = 0,
    reading: Mapping[str, Any] | None = None,
    progress: Callable[[str, float], object] | None = None,
) -> Training:
    """Fit a model to a data file and score it on held-out rows, as ``widemargin train`` does.

    An argument means what the command's flag of that name does, and messages call it by that flag.

    Parameters
    ----------
    data : str, path or Dataset
        A data file, or what `widemargin.io.read_data` gave for one.
    label : str or int, optional
        The label's column. By default the last.
    learner : str, optional
        Such as ``"linear-svc"``. By default ``"auto-svc"``, or ``"auto-svr"`` for labels that are a quantity.
        It is ``"svc"`` or ``"svr"`` with ``tune``, ``scale`` or a setting that those lack, and for data that
        is not a table.
    settings : dict, optional
        Arguments of the learner's class, such as ``{"C": 10}``.
    test : str or path, optional
        A data file to score the model on.
    tune : bool, default=False
        Choose ``C``, ``gamma`` and ``epsilon`` by cross-validation, apart from those in ``settings``.
    threshold : float or "tune", optional
        Predict the positive one of two classes from this score up.
    scoring : str, optional
        The score to report and to tune by, such as ``"roc_auc"``.
    positive : label, optional
        The class to find. By default the rare one, or else the second of two.
    folds : int or "loo", optional
        Folds of cross-validation, or 0 for none. By default 5, or 0 with ``test``, and an automatic learner
        is scored on only enough of them to hold 2,000 rows. ``"loo"`` leaves out each row, or each group.
    permutations : int, default=0
        Cross-validate so many shuffles of the labels too, for a ``p_value`` among the scores.
    group, time : str, optional
        Columns of the file. Rows of one group stay in one fold, and a fold is predicted from earlier times.
    scale : bool, optional
        Whether to scale the features. By default tables and images are scaled.
    max_time : float, optional
        The seconds for the search, the fit and the scores together.
    seed : int, default=0
        Seeds the folds and any learner that shuffles.
    reading : dict, optional
        Other arguments of `widemargin.io.read_data`, such as ``{"ignore": ["id"]}``.
    progress : function, optional
        Called with the name of the stage and the share of it that is done, from 0 to 1.

    Returns
    -------
    result : object
        ``model`` is the pipeline, fitted on all the rows. ``scores`` has the ``cv_`` and ``test_`` figures
        that ``widemargin train --help`` lists, with ``scoring`` and ``folds``. ``search`` has the
        ``best_params_``, ``best_score_`` and ``cv_results_`` of ``tune``, for `widemargin.plots.search_grid`,
        or is None. ``notes`` are sentences for the user. The command's warnings are Python's warnings, and
        its errors are ``ValueError``.

    Notes
    -----
    **Learners.** The automatic learners take the settings ``class_weight`` and ``n_jobs``. Any that they lack
    selects ``"svc"`` or ``"svr"``. So does ``probability`` beside ``group`` or ``time``, since only a named
    learner calibrates on those folds.

    With the kernels ``tanimoto``, ``cosine``, ``minmax``, ``intersection`` and ``chi2``, a zero means that a
    feature is absent. The features are therefore used as they are, even in a table or with ``tune``.
    ``scale=True`` then divides each by its largest magnitude, and centres none.

    When a regressor's features are scaled, its default ``C`` and ``epsilon`` are multiplied by the label's
    standard deviation, so that the label's unit does not matter. Values that you give are used as they are.

    Before an exact fit of 100,000 rows or more without ``max_time``, a few small samples are fitted and
    timed. If the fit and its folds look like taking over five minutes, a note says so and names the low-rank
    learner.

    **Tuning.** ``"svc"``, ``"svr"`` and ``"linear-svc"`` use the adaptive searches of `SVCCV`, `SVRCV` and
    `LinearSVCCV`, the last with ``C`` from 0.001 to 100. The other learners try every setting of a grid.

    - ``"nu-svc"`` tries ``nu`` from 0.02 to 0.5, and ``"perceptron"`` tries ``average`` on and off.
    - The rest try 6 values of ``C``, from 0.001 to 100 times the default, or with a kernel from 1/4 to 256
      times.
    - With a kernel that has a ``gamma``, they also try 6 values of it, from 1/64 to 16 times that of
      ``"scale"``, and then three more of any ``epsilon``.

    The cross-validated score is of the whole procedure: the search, and the tuning of a threshold, run again
    without the rows that are scored. Under 1,000 rows, each of up to five folds gets a search of its own.
    With more rows, the folds share two searches of about half the rows each. With ``test``, only one search
    is needed.

    **Scores.** ``scoring`` takes these names, and also scikit-learn's, such as ``"neg_mean_absolute_error"``.

    - ``accuracy`` is the share of rows that are right, and ``balanced_accuracy`` is the mean of the classes'
      recalls.
    - ``f1_macro`` is the mean of the classes' F1, and ``f1_micro`` is the F1 of their summed counts. ``f1``
      is the positive class's, or with more classes or several labels a row, the mean over the classes.
    - ``roc_auc`` and ``average_precision`` are the positive class's, or with more classes or several labels a
      row, the mean over each class against the rest. They rank by probability if the model has it, and
      otherwise by decision value.
    - ``r2``, ``rmse``, ``mse`` and ``mae`` are for regressors. So is ``pinball``, the default for
      ``"quantile-svr"``: the pinball loss at the model's ``quantile``, or for other models at the median.

    The default is ``accuracy`` or ``r2``, or ``balanced_accuracy`` for a model with class weights or a
    threshold. With several labels a row it is ``f1_micro``, or ``f1_macro`` with class weights, and accuracy
    is the share of rows whose labels are all right. Cross-validation pools the folds' predictions, except
    that ``roc_auc`` and ``average_precision`` are the mean over the folds.

    Classes are *uneven* if the commonest has at least twice the rows of the rarest. A model beats the
    baseline, which always answers the commonest class, if it gains over a point of accuracy, or over a point
    and two standard errors of balanced accuracy. If the score is ``accuracy``, it must gain some of that too.

    **Folds.** Each fold's preprocessing is learnt from its own training rows.

    - Shuffled folds keep copies of a row together, by the rule of `AutoSVC.fit`, and a note says so.
      ``"loo"`` leaves out one row at a time all the same, so copies flatter its score.
    - With ``group``, empty cells count as one group. Up to 2,000 groups are also stratified. Permutations
      shuffle the labels within the groups, or between them if each group has only one label.
    - With ``time``, the rows are put in order of the column's numbers or dates, and cut into one block more
      than there are folds. Each block but the first is predicted from all those before it. Rows of the same
      time stay together.
    - With both, the folds are those of ``time``, but only rows of groups that the earlier blocks lack are
      scored.

    A search takes at most 10 such folds, and leaves out those that lack the classes to fit or score.
    Probabilities are calibrated on folds by group too, or with ``time`` on the latest third of the rows. If
    the data of ``test`` shares groups with the training data, or is not later, a note says so.

    With ``group`` or ``time``, an automatic learner's intervals and sets come from the errors in these folds,
    so they are for new groups or later rows, and its intervals all have one width. A coverage of 0.9 needs
    nine held-out groups, and few groups make it rough. So does a drift in time. Without cross-validation, as
    with ``test`` and no ``folds``, the model has no intervals or sets.

    **A threshold.** ``threshold="tune"`` takes the cut with the best score on the folds' held-out rows. A
    ranking score does not depend on the cut, so balanced accuracy stands in for ``roc_auc``, and F1 for
    ``average_precision``. In the cross-validated score without ``tune``, each fold is cut where the other
    folds, or with ``time`` the earlier ones, would have it. Before a tuned threshold or one on probabilities,
    ``tune`` goes by ranking: by ``average_precision`` if the score is ``f1``, and otherwise by ``roc_auc``.

    The model's last step is then scikit-learn's ``FixedThresholdClassifier``, with the learner as its
    ``estimator_``.

    **A time limit.** Half of ``max_time`` remains however long the reading took. Each step then gets a share
    of the time that is left.

    1. The search gets half. If that runs out, the best setting so far is used, or the defaults if none was
       scored, and a warning says so.
    2. Tuning a threshold gets half. The cut is that of the folds that were finished, and it is an error if
       none was.
    3. The fit gets 60%, or 80% if no scoring follows. If that runs out, the model so far is kept, with a
       warning.
    4. Cross-validation gets all, or half with ``test``. The score is that of the folds that were finished,
       and the report gives their number. With ``tune``, each search gets half of its folds' time. Folds
       that supply intervals or sets get 80% in place of all.
    5. Scoring ``test`` gets all. If that runs out, there is a warning and no score.

    Examples
    --------
    >>> from pathlib import Path
    >>> rows = [f"{mass},{'plum' if mass < 100 else 'apple'}" for mass in (*range(40, 60), *range(140, 160))]
    >>> _ = Path("fruit.csv").write_text("\\n".join(["mass,fruit", *rows]))
    >>> result = train("fruit.csv", "fruit")
    >>> result.scores["cv_accuracy"], result.model.predict([[150]]).tolist()
    (1.0, ['apple'])
    >>> Path("fruit.csv").unlink()
    """
    given = {name: value for name, value in locals().items() if value is not None}
    plan = Plan(**{name: given[name] for name in given.keys() - {"data", "progress"}})

    @contextmanager
    def stage(name: str) -> Iterator[Advance]:
        advance = partial(progress or (lambda *_: None), name)
        advance(0.0)
        yield advance
        advance(1.0)

    notes: list[str] = []
    run = Run(data, plan, Observer(notes.append, stage))
    run.tune()
    run.fit()
    scores: dict[str, Any] = {}
    for summary in filter(None, [run.cross_validate(), run.test()]):
        scores |= {"scoring": run.scorer.metric.name} | summary.named()
        summary.warn()
    if shuffles := run.permute():
        scores |= shuffles.figures
    return Training(run.model, scores, run.search, notes)
