"""Several learners, cross-validated on the same folds."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from widemargin.auto.cross_validation import cross_predict
from widemargin.auto.learners import arguments_of, kernel_of, learners
from widemargin.auto.pipeline import build_pipeline
from widemargin.auto.run import Run
from widemargin.auto.summary import summarise
from widemargin.registry import Entry

# Gradient descent can need thousands of passes to prove its last few percent, which a ranking does not need.
_QUICK_SETTINGS = {"sgd": {"tol": 0.05}}


def rivals(run: Run, named: list[Entry]) -> dict[str, Any]:
    """The pipelines of the ``named`` learners, or else of the usual ones for the run's task."""
    settings = run.plan.settings
    if not named and run.data.y.ndim == 1:
        usual = [each for each in learners().values() if each.task == run.learner.task and each.compared]
        named = [each for each in usual if settings.keys() <= set(arguments_of(each))]
        if left_out := [str(each.command) for each in usual if each not in named]:
            run.observer.note(f"Left out the learners that take no --class-weight: {', '.join(left_out)}.")
    return {
        name: build_pipeline(run.data, each, run.plan, _QUICK_SETTINGS.get(name, {}) | settings)
        for each in named or [run.learner]
        for name in [str(each.command)]
    }


def scored(run: Run, pipelines: dict[str, Any], notes: list[str]) -> Iterator[dict[str, Any]]:
    """The figures of each learner that could be scored. It adds to ``notes`` what went wrong."""
    # The kernel SVMs go last, so that they get the time that the quicker learners leave.
    order = sorted(pipelines, key=lambda name: kernel_of(pipelines[name][-1]) != "linear")
    with run.observer.stage("Comparing") as advance:
        for place, name in enumerate(order):

            def advance_own(share: float, place: int = place) -> None:
                advance((place + share) / len(order))

            start, model, limit = (
                time.perf_counter(),
                pipelines[name],
                run.limit.part(1 / (len(order) - place)),
            )
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                try:
                    found = cross_predict(model, run.data, run.folds, advance_own, limit, run.scorer.ranks)
                except ValueError as error:
                    notes.append(f"{name} has no score. {error}")
                    continue
            notes += [str(warning.message) for warning in caught]
            summary = summarise(model, run.scorer, found, run.observer)
            if (done := summary.folds) < len(run.folds):
                notes.append(
                    f"{name} was scored on {done} of the {len(run.folds)} folds, to keep to {limit}."
                )
            result = {"learner": name, "kernel": kernel_of(model[-1])} | summary.named()
            yield result | {"seconds": time.perf_counter() - start}
