"""One run of ``train``: its steps, each of which takes a share of the time."""

import time
import warnings
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from sklearn.base import clone, is_classifier

from widemargin.auto import forecast, tuning
from widemargin.auto.cross_validation import cross_predict
from widemargin.auto.folds import Folds, Splitter
from widemargin.auto.goal import Goal
from widemargin.auto.metrics import METRICS
from widemargin.auto.new_rows import check_labels, predictions, with_unseen_features
from widemargin.auto.observer import Observer
from widemargin.auto.pipeline import build_pipeline, choose_learner, read_training
from widemargin.auto.plan import Plan
from widemargin.auto.scorer import OUTLIER_CLASSES, Predictions, Scorer, classes_in
from widemargin.auto.summary import Summary, summarise
from widemargin.auto.threshold import Threshold
from widemargin.auto.time_limit import SCORED_FIT_SHARE, TimeLimit
from widemargin.io.data import read_data
from widemargin.io.dataset import Dataset
from widemargin.io.streams import PathLike, source_name
from widemargin.native.deadline import until

# A search, of settings or of a threshold, gets this share of the time that is left. The fit needs the rest.
_SEARCH_SHARE = 0.5
# A fit that no scoring follows gets this share. It may overrun, and the model has yet to be saved.
_LAST_FIT_SHARE = 0.8
# Cross-validation gets this share if test data has yet to be scored.
_FOLDS_SHARE_BEFORE_TEST = 0.5


class Run:
    """Reads and checks everything. The steps are then called in order, and skip what the plan does not ask.

    The search, the threshold and the cross-validated score all use the same folds.
    """

    def __init__(self, data: PathLike | Dataset, plan: Plan, observer: Observer) -> None:
        if data == plan.test == "-":
            raise ValueError("Standard input can hold the training data or the test data, not both.")
        self.plan, self.observer, self.splitter = plan, observer, Splitter(plan)
        self.data, self.source = read_training(data, plan, observer)
        self.learner = choose_learner(self.data, self.source, plan.learner, observer)
        self.pipeline = build_pipeline(self.data, self.learner, plan, plan.settings)
        y, metric = None if plan.novelty else self.data.y, plan.scoring
        if plan.threshold is not None and is_classifier(self.pipeline):
            metric = metric or METRICS["balanced_accuracy"]
        classes = OUTLIER_CLASSES if y is None else classes_in(y) if is_classifier(self.pipeline) else None
        self.scorer = Scorer.of(self.pipeline, classes, y, metric, plan.positive)
        self.threshold = Threshold.of(plan.threshold, self.pipeline, y, self.scorer)
        self.test_data = None if plan.test is None else self._read_test()
        self.goal = Goal.of(self.scorer, self.threshold)
        self.search: Any = None
        #: The folds' predictions, once tuning the threshold or cross-validation has made them.
        self.held_out: Predictions | None = None
        if plan.tune or plan.threshold == "tune" or (plan.cross_validates and plan.fold_columns):
            _ = self.folds  # so that a column that cannot make folds is refused before any work
        for note in self.splitter.leaks(self.data, self.test_data) if self.test_data else ():
            observer.note(note)

    @cached_property
    def prepared(self) -> Any:
        """The preprocessing, fitted to all the rows."""
        return clone(self.pipeline[0]).fit(self.data.X)

    @cached_property
    def limit(self) -> TimeLimit:
        """Set by the first step, since reading is never cut short."""
        return TimeLimit.since(self.plan.started, self.plan.max_time)

    @cached_property
    def folds(self) -> Folds:
        return self.splitter.split(self.data, is_classifier(self.pipeline))

    def tune(self) -> None:
        """Give the pipeline the best of the settings that the plan leaves open, and keep the `search`."""
        if self.limit.seconds is None:
            folds = self.splitter.count * self.plan.cross_validates
            forecast.note_long_fit(self.pipeline, self.data, folds, self.plan.seed, self.observer)
        if self.plan.tune:
            start, limit = time.perf_counter(), self.limit.part(_SEARCH_SHARE)
            self.search = tuning.tune(
                self.pipeline, self.data, self.folds, self.plan, self.goal, limit, self.observer
            )
            self.search_seconds = time.perf_counter() - start

    def fit(self) -> None:
        """Tune any threshold, and fit all the rows. `model` is the pipeline with its threshold."""
        if self.threshold is not None and self.threshold.value is None:
            found = self._cross_predict(_SEARCH_SHARE)
            self.threshold, self.held_out = self.threshold.tuned(found, in_order=self.plan.time is not None)
        scoring_follows = self.test_data or (self.plan.cross_validates and not self.held_out)
        start, learner = time.perf_counter(), self.pipeline[-1]
        with self.limit.part(SCORED_FIT_SHARE if scoring_follows else _LAST_FIT_SHARE).as_max_time(learner):
            # A linear learner's ``verbose`` is a number, and prints a log instead of a bar.
            if self.observer.on_terminal and learner.get_params().get("verbose") is False:
                learner.set_params(verbose=True)
                self.pipeline.fit(self.data.X, self.data.y)
                learner.set_params(verbose=False)
            else:
                with self.observer.stage("Fitting"):
                    self.pipeline.fit(self.data.X, self.data.y)
        self.fit_seconds = time.perf_counter() - start
        self.model = self.pipeline if self.threshold is None else self.threshold.around(self.pipeline)

    def cross_validate(self) -> Summary | None:
        if not self.plan.cross_validates:
            return None
        if self.held_out is None:
            try:
                found = self._cross_predict(_FOLDS_SHARE_BEFORE_TEST if self.test_data else 1)
            except ValueError as error:
                # The model is already fitted, so the run still succeeds.
                self.observer.note(f"No cross-validation. {error}")
                return None
            self.held_out = found if self.threshold is None else self.threshold.applied(found)
        return summarise(self.model, self.scorer, self.held_out, self.observer)

    def test(self) -> Summary | None:
        if self.test_data is None:
            if self.search is not None:
                self.observer.note(
                    "The same folds chose the settings, so their score flatters a little. --test does not."
                )
            return None
        model, rows = with_unseen_features(self.model, self.test_data)
        with until(self.limit.end):
            found = predictions(model, rows, self.scorer, self.observer)
            return summarise(model, self.scorer, found, self.observer)
        message = f"{self.limit} left no time to score the test data. Use widemargin evaluate."
        warnings.warn(message, stacklevel=1)
        return None

    def _cross_predict(self, share: float) -> Predictions:
        folds, scored = self.folds, self.scorer.ranks or self.threshold is not None
        with self.observer.stage("Cross-validating") as advance:
            return cross_predict(self.pipeline, self.data, folds, advance, self.limit.part(share), scored)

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
