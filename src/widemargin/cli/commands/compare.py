"""``widemargin compare``."""

import time
import warnings
from typing import Annotated

from typer import Option

from widemargin.cli import options
from widemargin.cli.learners import LEARNERS, NAMES, find_learner
from widemargin.cli.report import Report, print_notes, progress
from widemargin.cli.standard_streams import check_standard_output
from widemargin.cli.time_limit import TimeLimit

# Gradient descent can need thousands of passes to prove its last few percent, which a ranking does not need.
_SETTINGS = {"sgd": {"tol": 0.05}}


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
    entrants = list(dict.fromkeys(map(find_learner, learner or [])))
    tasks = {entrant.task for entrant in entrants} | ({"regression"} if regression else set())
    if len(tasks) > 1 or "novelty" in tasks:
        raise ValueError("Only classifiers, or only regressors, can be compared.")

    from sklearn.exceptions import ConvergenceWarning

    from widemargin.cli import description, fitting, scores
    from widemargin.io.data import read_data
    from widemargin.io.streams import source_name

    reading = options.reading(data_format, header, decimal, encoding)
    rows = read_data(data, label, categories=category or (), ignore=ignore or (), **reading)
    print_notes(rows.notes)
    asked = entrants[0] if entrants else find_learner("svr") if regression else None
    task = fitting.choose_learner(rows, source_name(data), asked).task
    entrants = entrants or [entrant for entrant in LEARNERS if entrant.task == task]
    pipelines = {
        entrant.name: fitting.build_pipeline(rows, entrant, _SETTINGS.get(entrant.name, {}), scale, seed)
        for entrant in entrants
    }
    splits = fitting.split(pipelines[entrants[0].name], rows.y, folds, seed)
    limit, report = TimeLimit.since(started, max_time), Report(as_json)
    description.describe_data(report, rows, source_name(data), task)
    report.add("Folds", str(len(splits)), folds=len(splits))

    results, notes = [], []
    with progress("Comparing", len(entrants) * len(splits)) as step:
        # The kernel SVMs go last, so that they get the time that the quicker learners leave.
        order = sorted(pipelines, key=lambda name: hasattr(pipelines[name][-1], "max_time"))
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
            figures = scores.score(pipeline, y, predicted, "cv")[1] | {"folds": done}
            kernel = getattr(pipeline[-1], "kernel", "linear")
            results.append(
                {"learner": name, "kernel": kernel, **figures, "seconds": time.perf_counter() - start}
            )
    if not results:
        raise ValueError(notes[0])

    results.sort(key=lambda result: (result["cv_error"], list(pipelines).index(str(result["learner"]))))
    columns = {"Learner": "{learner}", "Kernel": "{kernel}"}
    columns |= (
        {"RMSE": "{cv_rmse:.5g}", "R²": "{cv_r2:.4f}"}
        if task == "regression"
        else {"Accuracy": "{cv_accuracy:.2%}"}
    )
    columns |= {"Seconds": "{seconds:.2f}"}
    table = [[cell.format(**result) for cell in columns.values()] for result in results]
    report.add_table([list(columns), *table], results=results)
    print_notes(notes)
    report.finish()
