"""Says early that an exact fit will be long, from the times of fits of samples."""

from contextlib import suppress
from dataclasses import replace

from sklearn.base import clone

from widemargin.auto.learners import learners
from widemargin.auto.study import Study
from widemargin.estimators.kernel.machine import KernelMachine
from widemargin.fitting.samples import Sample

# A fit of fewer rows is seldom long, so timing samples would not pay.
_MIN_FORECAST_ROWS = 100_000
# A wait of this long is worth a note.
_LONG_FIT_SECONDS = 300.0


def note_long_fit(study: Study) -> None:
    """Name the low-rank learner, if a fit and its folds look like taking many minutes."""
    rows, folds = study.data.X.shape[0], study.splitter.count * study.plan.cross_validates
    alternatives = [name for name, entry in learners().items() if study.learner.name in entry.approximates]
    if not (alternatives and isinstance(study.pipeline[-1], KernelMachine)) or rows < _MIN_FORECAST_ROWS:
        return
    learner, forecasts = clone(study.pipeline[-1]), [0.0]
    with suppress(ValueError):  # The fit itself reports any real fault.
        X, problem = learner._afresh(study.prepared.transform(study.data.X), study.data.y)
        budget = replace(learner._budget(), forecast=forecasts.append)
        with learner._fitter(X, problem) as fitter:
            Sample.largest(problem, budget, fitter.solve, fitter.engine.costs.compute)
    # A fold leaves out some rows, and time goes with about their square.
    fits = 1 + (folds and (folds - 1) ** 2 / folds)
    if (seconds := fits * forecasts[-1]) >= _LONG_FIT_SECONDS:
        study.observer.note(
            f"Fitting {rows:,} rows exactly may take roughly {seconds / 60:,.0f} minutes. --learner "
            f"{alternatives[0]} is far quicker and usually nearly as good. --max-time sets a limit."
        )
