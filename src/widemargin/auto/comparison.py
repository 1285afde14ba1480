"""Several learners, cross-validated on the same folds."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from widemargin.auto.learners import arguments_of, kernel_of, learners
from widemargin.auto.pipeline import build_pipeline
from widemargin.auto.study import Study
from widemargin.auto.summary import summarise
from widemargin.registry import Entry

# Gradient descent can need thousands of passes to prove its last few percent, which a ranking does not need.
_QUICK_SETTINGS = {"sgd": {"tol": 0.05}}


def rivals(study: Study, named: list[Entry]) -> dict[str, Any]:
    """The pipelines of the ``named`` learners, or else of the usual ones for the study's task."""
    settings = study.plan.settings
    if not named and study.data.y.ndim == 1:
        usual = [each for each in learners().values() if each.task == study.learner.task and each.compared]
        usual = [each for each in usual if not each.automatic or study.learner.automatic]
        named = [each for each in usual if settings.keys() <= set(arguments_of(each))]
        if left_out := [str(each.command) for each in usual if each not in named]:
            study.observer.note(f"Left out the learners that take no --class-weight: {', '.join(left_out)}.")
    return {
        name: build_pipeline(study.data, each, study.plan, {**_QUICK_SETTINGS.get(name, {}), **settings})
        for each in named or [study.learner]
        for name in [str(each.command)]
    }


def scored(study: Study, pipelines: dict[str, Any], notes: list[str]) -> Iterator[dict[str, Any]]:
    """The figures of each learner that could be scored. It adds to ``notes`` what went wrong."""
    # The kernel SVMs go last, so that they get the time that the quicker learners leave.
    order = sorted(pipelines, key=lambda name: kernel_of(pipelines[name][-1]) != "linear")
    with study.observer.stage("Comparing") as advance:
        for place, name in enumerate(order):

            def advance_own(share: float, place: int = place) -> None:
                advance((place + share) / len(order))

            start, model = time.perf_counter(), pipelines[name]
            limit = study.limit.part(1 / (len(order) - place))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                try:
                    found = study.cross_predict(model, limit, advance_own)
                except ValueError as error:
                    notes.append(f"{name} has no score. {error}")
                    continue
            notes += [str(warning.message) for warning in caught]
            summary = summarise(model, study.scorer, found, study.observer)
            if (done := summary.folds) < len(study.folds):
                notes.append(
                    f"{name} was scored on {done} of the {len(study.folds)} folds, to keep to {limit}."
                )
            result = {"learner": name, "kernel": kernel_of(model[-1])} | summary.named()
            yield result | {"seconds": time.perf_counter() - start}
