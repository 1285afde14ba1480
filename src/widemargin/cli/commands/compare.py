"""``widemargin compare``."""

import time
import warnings
from typing import Annotated, Any

from typer import Option

from widemargin.cli import options
from widemargin.cli.learners import LEARNERS, NAMES, find_learner
from widemargin.cli.report import Report, print_notes, progress
from widemargin.cli.standard_streams import check_standard_output
from widemargin.cli.time_limit import TimeLimit

# Gradient descent can need thousands of passes to prove its last few percent, which a ranking does not need.
_SETTINGS = {"sgd": {"tol": 0.05}}
_COLUMNS = {
    "classification": {"Accuracy": "{cv_accuracy:.2%}"},
    "regression": {"RMSE": "{cv_rmse:.5g}", "R²": "{cv_r2:.4f}"},
}


def compare(
    data: options.Data,
    label: options.Label = None,
    learner: Annotated[
        list[str] | None,
        Option(metavar="NAME", help=f"Compare only these: {NAMES.removesuffix(', one-class')}. Repeatable."),
    ] = None,
    regression: Annotated[
        bool, Option("--regression", help="Compare the regressors, although the labels are whole numbers.")
    ] = False,
    folds: Annotated[int, Option(min=2, metavar="N", help="Folds of cross-validation.")] = 5,
    max_time: options.MaxTime = None,
    seed: options.Seed = 0,
    scale: options.Scale = None,
    ignore: options.Ignore = None,
    category: options.Category = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    data_format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate the learners side by side, without tuning.

    \b
    Examples:
      widemargin compare penguins.csv --label species
      widemargin compare wine.csv --regression
      widemargin compare a9a.bz2 --learner svc --learner linear-svc --folds 3
    """
    started = time.monotonic()
    learners = list(dict.fromkeys(map(find_learner, learner or [])))
    tasks = {each.task for each in learners} | ({"regression"} if regression else set())
    if len(tasks) > 1 or "novelty" in tasks:
        raise ValueError("Only classifiers, or only regressors, can be compared.")

    from widemargin.cli import description, fitting
    from widemargin.io.data import read_data
    from widemargin.io.streams import source_name

    reading = options.reading(data_format, header, decimal, encoding)
    rows = read_data(data, label, categories=category or (), ignore=ignore or (), **reading)
    print_notes(rows.notes)
    asked = learners[0] if learners else find_learner("svr") if regression else None
    task = fitting.choose_learner(rows, source_name(data), asked).task
    learners = learners or [each for each in LEARNERS if each.task == task and each.compared]
    pipelines = {
        each.name: fitting.build_pipeline(rows, each, _SETTINGS.get(each.name, {}), scale, seed)
        for each in learners
    }
    splits = fitting.split(pipelines[learners[0].name], rows.y, folds, seed)
    limit, report = TimeLimit.since(started, max_time), Report(as_json)
    description.describe_data(report, rows, source_name(data), task)
    report.add("Folds", str(len(splits)), folds=len(splits))

    results, notes = _cross_validate_each(pipelines, rows, splits, limit)
    if not results:
        raise ValueError(notes[0])
    results.sort(key=lambda result: (result["cv_error"], list(pipelines).index(result["learner"])))
    columns = {"Learner": "{learner}", "Kernel": "{kernel}", **_COLUMNS[task], "Seconds": "{seconds:.2f}"}
    table = [[cell.format(**result) for cell in columns.values()] for result in results]
    report.add_table([list(columns), *table], results=results)
    print_notes(notes)
    report.finish()


def _cross_validate_each(
    pipelines: dict[str, Any], rows: Any, splits: list[Any], limit: TimeLimit
) -> tuple[list[dict[str, Any]], list[str]]:
    """The figures of each learner that could be scored, and notes for the user."""
    from sklearn.exceptions import ConvergenceWarning

    from widemargin.cli import fitting, scores

    results, notes = [], []
    # The kernel SVMs go last, so that they get the time that the quicker learners leave.
    order = sorted(pipelines, key=lambda name: hasattr(pipelines[name][-1], "max_time"))
    with progress("Comparing", len(order) * len(splits)) as step:
        for place, name in enumerate(order):
            check_standard_output()
            start, pipeline, own = time.perf_counter(), pipelines[name], limit.part(1 / (len(order) - place))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                try:
                    y, predicted, done = fitting.cross_predict(pipeline, rows, splits, step, own)
                except ValueError as error:
                    notes.append(f"{name} has no score. {error}")
                    continue
            notes += [str(warning.message) for warning in caught]
            if done < len(splits):
                notes.append(f"{name} was scored on {done} of the {len(splits)} folds, to keep to {limit}.")
            result = {"learner": name, "kernel": getattr(pipeline[-1], "kernel", "linear")}
            result |= scores.score(pipeline, y, predicted, "cv")[1]
            results.append(result | {"folds": done, "seconds": time.perf_counter() - start})
    return results, notes
