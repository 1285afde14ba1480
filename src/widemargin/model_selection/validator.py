"""Cross-validates an estimator many times over: by shared fits if it can, or else by scikit-learn."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, indexable

from widemargin._arrays import Flags, Floats, Indices, dense
from widemargin._unpatched import unpatched
from widemargin.engines.array.values import count, joined, take
from widemargin.engines.qps import runs
from widemargin.engines.remote import is_cupy, is_dask
from widemargin.estimators.search.scoring import Metric
from widemargin.estimators.search.sharing import Run, SharedFits, can_share
from widemargin.estimators.search.splits import EachRowOut, fold_sizes, held_out_rows

# These steps ignore the targets, and treat each column on its own. So a fold's fit serves every subset.
_COLUMN_STEPS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
# These ignore the targets, so a fold's fit serves every permutation.
_OTHER_UNSUPERVISED_STEPS = (
    "Normalizer",
    "VarianceThreshold",
    "SimpleImputer",
    "PCA",
    "TruncatedSVD",
    "Preprocessor",
)
#: What differs between the runs, and the steps of a pipeline whose fits are the same in all of them.
_SHARED_STEPS = {"columns": _COLUMN_STEPS, "targets": _COLUMN_STEPS + _OTHER_UNSUPERVISED_STEPS}


def _is_repeatable(step: Any, names: Sequence[str]) -> bool:
    """Whether it is one of these, not a subclass, and draws no random numbers that differ between fits."""
    if step is None or step == "passthrough":
        return True
    seeded = getattr(step, "random_state", 0) is not None or getattr(step, "svd_solver", "") == "full"
    return (
        type(step).__module__.startswith(("sklearn.", "widemargin."))
        and type(step).__name__ in names
        and seeded
    )


class Validator:
    """Its arguments are `cross_val_score`'s. ``varied`` may say that runs differ in "columns" or "targets".

    If `shares` is False, nothing can be shared, and every run goes to scikit-learn.
    """

    def __init__(
        self, estimator: Any, X: Any, y: Any, params: Any, n_jobs: Any, scoring: Any = None, varied: str = ""
    ) -> None:
        self._estimator, self._scoring, self._options = (
            estimator,
            scoring,
            {"params": params, "n_jobs": n_jobs},
        )
        self._X, self._y, self._steps, self.learner = X, y, None, estimator
        self.shares, weights_name = False, "sample_weight"
        with suppress(ValueError, TypeError):  # scikit-learn has its own words for what is wrong
            steps = estimator.steps if varied and type(estimator) is Pipeline else []
            if steps and all(_is_repeatable(step, _SHARED_STEPS[varied]) for _, step in steps[:-1]):
                self.learner, weights_name = estimator[-1], f"{steps[-1][0]}__sample_weight"
                self._steps = estimator[:-1] if len(steps) > 1 else None
            others = dict(params or {})
            self._weights = others.pop(weights_name, None)
            remote = any(is_dask(each) or is_cupy(each) for each in (X, y))
            routed = get_config()["enable_metadata_routing"]
            if not (others or remote or routed or y is None) and can_share(self.learner):
                self._X, self._y = indexable(X, y)
                self._metric = Metric(estimator, scoring)
                self.shares = not self._metric.needs_model

    def split(self, cv: Any, order: Indices | None, groups: Any) -> Run:
        """A run with these rows' targets. Random numbers are drawn in the order of scikit-learn's loop."""
        everyone = np.arange(count(self._X))
        y, order = (self._y, everyone) if order is None else (take(self._y, order), order)
        # Fits in other processes draw nothing here.
        here = self.shares and effective_n_jobs(self._options["n_jobs"]) == 1
        draw = self.learner._draw_as_fits if here else lambda _: None
        if type(cv) is LeaveOneOut and len(everyone) > 1:
            draw(len(everyone))
            return Run(order, EachRowOut(len(everyone)))
        splits = []
        for train, test in cv.split(self._X, y, groups):
            splits.append((everyone[train], everyone[test]))
            draw(1)
        return Run(order, splits)

    def splitter(self, cv: Any) -> Any:
        return check_cv(cv, self._y, classifier=is_classifier(self._estimator))

    def plainly(self, function: str, X: Any, run: Run, **options: Any) -> Any:
        """scikit-learn's function on a run. `split` has already drawn its fits' random numbers."""
        generator, y = check_random_state(None), take(self._y, run.order)
        state, cv = generator.get_state(), LeaveOneOut() if isinstance(run.splits, EachRowOut) else run.splits
        theirs = unpatched("sklearn.model_selection", function)
        result = theirs(self._estimator, X, y, cv=cv, **self._options, **options)
        if self.shares:
            generator.set_state(state)
        return result

    def answers(
        self, X: Any, all_runs: Sequence[Run], labels_only: bool, n_tables: int = 1
    ) -> tuple[dict[str, Any], Flags]:
        """As `SharedFits.answers`. The columns of ``X`` are those of each table in turn."""
        with suppress(ValueError, TypeError):
            if self.shares and all(len(run.splits) for run in all_runs):
                if self._steps is not None:
                    return self._through_steps(X, all_runs, labels_only, n_tables)
                return self._fits(X, labels_only, n_tables).answers(all_runs)
        return {}, np.zeros((n_tables, len(all_runs)), dtype=bool)

    def _fits(self, X: Any, labels_only: bool, n_tables: int) -> SharedFits:
        if n_tables > 1:
            X = dense(X).reshape(count(X), n_tables, -1).swapaxes(0, 1).reshape(n_tables * count(X), -1)
        return SharedFits(self.learner, X, self._y, self._weights, labels_only, n_tables)

    def _through_steps(
        self, X: Any, all_runs: Sequence[Run], labels_only: bool, n_tables: int
    ) -> tuple[dict[str, Any], Flags]:
        """The steps are fitted once for each set of training rows, and on those alone."""
        by_rows, size = defaultdict(list), 0
        for index, run in enumerate(all_runs):
            for train, test in run.splits:
                by_rows[train.tobytes()].append((index, Run(run.order, [(train, test)]), size, len(test)))
                size += len(test)
        known: dict[str, Any] = {}
        sound = np.ones((n_tables, len(all_runs)), dtype=bool)
        for folds in by_rows.values():
            indices, own_runs, firsts, sizes = map(list, zip(*folds, strict=True))
            steps, train = clone(self._steps), own_runs[0].splits[0][0]
            rest = np.setdiff1d(np.arange(count(X)), train)
            rows = joined(steps.fit_transform(take(X, train)), steps.transform(take(X, rest)))
            rows = take(rows, np.unique(np.r_[train, rest], return_index=True)[1])
            answers, found = self._fits(rows, labels_only, n_tables).answers(own_runs)
            np.logical_and.at(sound.T, indices, found.T)
            for method, values in answers.items():
                if method not in known:
                    known[method] = np.zeros((n_tables, size, *values.shape[2:]), values.dtype)
                known[method][:, runs(np.array(firsts), np.array(sizes))] = values
        return known, sound

    def scores(
        self, all_runs: Sequence[Run], error_score: Any, subsets: Indices | None = None
    ) -> list[Floats]:
        """For each run, an array of shape (tables, folds). ``subsets`` has a row of columns a table."""
        X, n_tables = (self._X, 1) if subsets is None else (self._X[:, subsets.ravel()], len(subsets))
        known, sound = self.answers(X, all_runs, self.shares and self._metric.labels_only, n_tables)
        first, results = 0, []
        if shared := sound.any():
            model, y = clone(self.learner), np.asarray(self._y)
            model.classes_, y = np.unique(y), y[:, 0] if y.shape[1:] == (1,) else y
        for run, done in zip(all_runs, sound.T, strict=True):
            rows, scores = held_out_rows(run.splits), np.empty((n_tables, len(run.splits)))
            try:
                if shared:
                    own = {
                        method: values[done, first : first + len(rows)] for method, values in known.items()
                    }
                    scores[done] = self._metric.of_folds(
                        model, own, y[run.order[rows]], fold_sizes(run.splits)
                    )
            except (ValueError, TypeError, AttributeError):  # scikit-learn turns these into error_score
                done[:] = False
            for table in np.flatnonzero(~done):
                X = self._X if subsets is None else self._X[:, subsets[table]]
                scores[table] = self.plainly(
                    "cross_val_score", X, run, scoring=self._scoring, error_score=error_score
                )
            results.append(scores)
            first += len(rows)
        return results
