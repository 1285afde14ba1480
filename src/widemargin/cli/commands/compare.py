"""``widemargin compare``."""

import time
import warnings
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from widemargin.cli import options
from widemargin.cli.learners import LEARNERS, NAMES, find_learner
from widemargin.cli.report import Report, print_notes, progress
from widemargin.cli.scoring.metrics import METRICS, Metric, find_metric
from widemargin.cli.standard_streams import check_standard_output
from widemargin.cli.time_limit import TimeLimit

if TYPE_CHECKING:
    from widemargin.cli.scoring.scorer import Scorer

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
    group: options.Group = None,
    time_column: options.Time = None,
    scoring: options.Scoring = None,
    positive: options.Positive = None,
    class_weight: options.ClassWeight = None,
    max_time: options.MaxTime = None,
    seed: options.Seed = 0,
    scale: options.Scale = None,
    ignore: options.Ignore = None,
    category: options.Category = None,
    text: options.Text = None,
    header: options.Header = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    data_format: options.Format = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate the learners side by side, without tuning.

    \b
    Examples:
      widemargin compare penguins.csv --label species
      widemargin compare claims.csv --scoring average_precision --group customer
      widemargin compare wine.csv --regression
      widemargin compare a9a.bz2 --learner svc --learner linear-svc --folds 3
    """
    started, metric = time.monotonic(), find_metric(scoring)
    learners = list(dict.fromkeys(map(find_learner, learner or [])))
    tasks = {each.task for each in learners} | ({"regression"} if regression else set())
    if len(tasks) > 1 or "novelty" in tasks:
        raise ValueError("Only classifiers, or only regressors, can be compared.")

    from widemargin.cli import description
    from widemargin.cli.scoring.scorer import Scorer
    from widemargin.cli.training import fitting
    from widemargin.cli.training.folds import Splitter
    from widemargin.io.data import read_data
    from widemargin.io.streams import source_name

    splitter = Splitter(folds, seed, group, time_column)
    reading = options.reading(data_format, header, decimal, encoding, sheet)
    reading["_aside"] = splitter.columns
    rows = read_data(data, label, categories=category or (), ignore=ignore or (), text=text or (), **reading)
    print_notes(rows.notes)
    asked = learners[0] if learners else find_learner("svr") if regression else None
    first = fitting.choose_learner(rows, source_name(data), asked)
    task, settings = first.task, {"class_weight": class_weight} if class_weight else {}
    if not learners:
        usual = [each for each in LEARNERS if each.task == task and each.compared and rows.y.ndim == 1]
        learners = [each for each in usual if each.takes(settings)] or [first]
        if left_out := [each.name for each in usual if each not in learners]:
            print_notes([f"Left out the learners that take no --class-weight: {', '.join(left_out)}."])
    pipelines = {
        each.name: fitting.build_pipeline(rows, each, _SETTINGS.get(each.name, {}) | settings, scale, seed)
        for each in learners
    }
    scorer = Scorer.of(pipelines[learners[0].name], rows.y, metric, positive)
    splits = splitter.split(rows, task == "classification")
    limit, report = TimeLimit.since(started, max_time), Report(as_json)
    description.describe_data(report, rows, source_name(data), task)
    report.add("Folds", f"{len(splits)}{splitter.describe()}", folds=len(splits), scoring=scorer.metric.name)

    results, notes = _cross_validate_each(pipelines, rows, splits, scorer, limit)
    if not results:
        raise ValueError(notes[0])
    results.sort(
        key=lambda result: (-scorer.metric.sign * result["cv_score"], [*pipelines].index(result["learner"]))
    )
    report.add_table(_table(results, scorer), results=results)
    print_notes(notes)
    if useless := [result["learner"] for result in results if not result.get("cv_beats_baseline", True)]:
        advice = " Try --class-weight balanced." * (scorer.focus is not None and not class_weight)
        message = f"These predict no better than always answering the commonest class: {', '.join(useless)}."
        warnings.warn(message + advice, stacklevel=1)
    report.finish()


def _table(results: list[dict[str, Any]], scorer: "Scorer") -> list[list[str]]:
    """The usual scores, the one that ranks the learners, and the rare class's recall and precision."""
    from widemargin.io.phrases import label_texts, quote

    names = ["rmse", "r2"] if scorer.classes is None else ["accuracy"]
    names += ["balanced_accuracy"] * (scorer.focus is not None)
    shown = [METRICS[name] for name in dict.fromkeys([*names, scorer.metric.name])]
    if scorer.focus is not None:
        name = quote(label_texts(scorer.classes)[scorer.focus])
        shown += [Metric(share, f"{share} of {name}", "labels", ".2%") for share in ("recall", "precision")]
    table = [["Learner", "Kernel", *(each.title[0].upper() + each.title[1:] for each in shown), "Seconds"]]
    for result in results:
        scores = (each.number(result[f"cv_{each.name}"]) for each in shown)
        table.append([result["learner"], result["kernel"], *scores, f"{result['seconds']:.2f}"])
    return table


def _cross_validate_each(
    pipelines: dict[str, Any], rows: Any, splits: list[Any], scorer: "Scorer", limit: TimeLimit
) -> tuple[list[dict[str, Any]], list[str]]:
    """The figures of each learner that could be scored, and notes for the user."""
    from sklearn.exceptions import ConvergenceWarning

    from widemargin.cli.scoring.summary import summarise
    from widemargin.cli.training.cross_validation import cross_predict

    results, notes = [], []
    # The kernel SVMs go last, so that they get the time that the quicker learners leave.
    order = sorted(pipelines, key=lambda name: getattr(pipelines[name][-1], "kernel", "linear") != "linear")
    with progress("Comparing", len(order) * len(splits)) as step:
        for place, name in enumerate(order):
            check_standard_output()
            start, pipeline, own = time.perf_counter(), pipelines[name], limit.part(1 / (len(order) - place))
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", ConvergenceWarning)
                try:
                    found, done = cross_predict(pipeline, rows, splits, step, own, scorer.ranks)
                except ValueError as error:
                    notes.append(f"{name} has no score. {error}")
                    continue
            notes += [str(warning.message) for warning in caught]
            if done < len(splits):
                notes.append(f"{name} was scored on {done} of the {len(splits)} folds, to keep to {limit}.")
            result = {"learner": name, "kernel": getattr(pipeline[-1], "kernel", "linear")}
            result |= summarise(pipeline, scorer, found).named("cv")
            results.append(result | {"folds": done, "seconds": time.perf_counter() - start})
    return results, notes
