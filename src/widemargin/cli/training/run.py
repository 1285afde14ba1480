"""One run of ``train``: its steps, each of which takes a share of the time and adds to the report."""

import time
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

import widemargin
from widemargin.cli import description
from widemargin.cli.new_data import with_unseen_features
from widemargin.cli.report import Report, print_notes, progress
from widemargin.cli.scoring.scorer import Predictions, Scorer
from widemargin.cli.scoring.summary import check_labels, predictions, report_scores
from widemargin.cli.time_limit import OutOfTime, TimeLimit
from widemargin.cli.training import fitting, tuning
from widemargin.cli.training.cross_validation import cross_predict
from widemargin.cli.training.folds import Folds, Splitter
from widemargin.cli.training.goal import Goal
from widemargin.cli.training.threshold import Threshold
from widemargin.io.data import read_data
from widemargin.io.dataset import Dataset
from widemargin.io.phrases import counted
from widemargin.io.streams import source_name

# Under --max-time, the shares of the time left for a search, and for a fit that no scoring follows.
_SEARCH_SHARE, _LAST_FIT_SHARE = 0.5, 0.8


@dataclass
class Run:
    """The search, the threshold and the cross-validated score all use the same folds."""

    model: Pipeline
    data: Dataset
    scorer: Scorer
    splitter: Splitter
    threshold: Threshold | None
    report: Report
    limit: TimeLimit
    _folds: Folds | None = None
    # The held-out predictions and their number of folds, if tuning the threshold has made them.
    _held_out: tuple[Predictions, int] | None = None

    def split(self) -> Folds:
        self._folds = self._folds or self.splitter.split(self.data, is_classifier(self.model))
        return self._folds

    def search(self, fixed: Collection[str]) -> Any:
        """Give the model the best of the settings that are not ``fixed``. Returns what `tuning.tune` does."""
        start, goal = time.perf_counter(), Goal.of(self.scorer, self.threshold)
        limit, apart = self.limit.part(_SEARCH_SHARE), bool(self.splitter.columns)
        search = tuning.tune(self.model, self.data, self.split(), fixed, goal, limit, apart)
        if search is None:
            return None
        seconds, metric = time.perf_counter() - start, goal.scorer.metric
        best = metric.sign * search.best_score_
        splits = [scores for name, scores in search.cv_results_.items() if name.startswith("split")]
        tried = np.isfinite(splits).any(axis=0).sum()
        self.report.add(
            "Search",
            f"{tried} settings in {seconds:.3g} s; the best has cross-validated {metric.text(best)}",
            best_parameters=search.best_params_,
            best_score=best,
            search_scoring=metric.name,
            search_seconds=seconds,
        )
        return search

    def tune_threshold(self) -> None:
        assert self.threshold is not None
        found, done = self._cross_predict(_SEARCH_SHARE)
        self.threshold, found = self.threshold.tuned(found, in_order=self.splitter.time is not None)
        self._held_out = found, done

    def fit(self, path: str | None, last: bool) -> Pipeline:
        """Fit all the rows, and save the model with its threshold. ``last`` is whether no scoring follows."""
        start = time.perf_counter()
        fitting.fit(self.model, self.data, self.limit.part(_LAST_FIT_SHARE if last else fitting.FIT_SHARE))
        seconds = time.perf_counter() - start
        fitted = self.model if self.threshold is None else self.threshold.around(self.model)
        if path is not None:
            widemargin.save(fitted, path)
        description.describe_estimator(self.report, self.model[-1])
        goal = self._held_out and self.threshold and f", tuned for {self.threshold.scorer.metric.title}"
        description.describe_threshold(self.report, fitted, goal or "")
        self.report.add("Fit", f"{seconds:.3g} s", fit_seconds=seconds)
        self.report.add("Model", f"saved in {path}" if path else "not saved (pass --model FILE)", model=path)
        return fitted

    def cross_validate(self, fitted: Pipeline, share: float) -> None:
        try:
            found, done = self._held_out or self._cross_predict(share)
        except ValueError as error:
            # The model is already fitted and saved, so the command still succeeds.
            print_notes([f"No cross-validation. {error}"])
            return
        if self.threshold is not None and self._held_out is None:
            found = self.threshold.applied(found)
        count = len(self.split())
        extent = counted(done, "fold") if done == count else f"{done} of {count} folds ({self.limit})"
        self.report.add("", "", folds=done, group=self.splitter.group, time=self.splitter.time)
        extent = f", over {extent}{self.splitter.describe()}"
        report_scores(self.report, "Cross-validated", "cv", fitted, self.scorer, found, extent)

    def test(self, fitted: Pipeline, rows: Dataset) -> None:
        fitted, rows = with_unseen_features(fitted, rows)
        try:
            with self.limit.enforced():
                found = predictions(fitted, rows, self.scorer)
        except OutOfTime:
            message = f"{self.limit} left no time to score the test data. Use widemargin evaluate."
            warnings.warn(message, stacklevel=1)
            return
        self.report.add("", "", test_rows=rows.X.shape[0])
        report_scores(self.report, "Test", "test", fitted, self.scorer, found)

    def _cross_predict(self, share: float) -> tuple[Predictions, int]:
        folds, scored = self.split(), self.scorer.ranks or self.threshold is not None
        with progress("Cross-validating", len(folds)) as step:
            return cross_predict(self.model, self.data, folds, step, self.limit.part(share), scored)


def read_test(
    path: str, training: Dataset, prepared: Any, task: str, label: str | None, reading: dict[str, Any]
) -> Dataset:
    """The test data is read before the fit, so that a fault in it costs no wait."""
    classes = np.unique(training.y) if task == "classification" else None
    known = {"classification": classes, "regression": [], "novelty": ["-1", "1"]}[task]
    # The model is not fitted yet, and the reader needs only its preprocessing and its classes.
    stand_in = SimpleNamespace(steps=[("prepare", prepared)], classes_=known)
    rows = read_data(path, label if training.layout["format"] == "npz" else None, model=stand_in, **reading)
    print_notes(f"{source_name(path)}: {note}" for note in rows.notes)
    if task != "novelty":
        check_labels(rows, source_name(path), classes)
    return rows
