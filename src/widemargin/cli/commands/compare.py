"""``widemargin compare``."""

import warnings
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from widemargin.auto.learners import find_learner, learners
from widemargin.auto.metrics import METRICS, Metric
from widemargin.auto.plan import DEFAULT_FOLDS, Plan
from widemargin.cli import options
from widemargin.cli.report import Report, print_notes, terminal
from widemargin.cli.standard_streams import check_standard_output

if TYPE_CHECKING:
    from widemargin.auto.scorer import Scorer

_COMPARABLE = ", ".join(name for name, entry in learners().items() if entry.task != "novelty")


@options.flag_groups(choices=options.STUDY, reading=options.ROLES | options.READING)
def compare(
    data: options.Data,
    label: options.Label = None,
    learner: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Compare only these: {_COMPARABLE}. Repeatable.")
    ] = None,
    regression: Annotated[
        bool, Option("--regression", help="Compare the regressors, although the labels are whole numbers.")
    ] = False,
    folds: Annotated[int, Option(min=2, metavar="N", help="Folds of cross-validation.")] = DEFAULT_FOLDS,
    class_weight: options.ClassWeight = None,
    seed: options.Seed = 0,
    *,
    choices: dict[str, Any],
    reading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Cross-validate the learners side by side, without tuning.

    It prints each learner's kernel, scores and time, best first.

    Every learner runs on the same folds and at its defaults, except that sgd stops within 5% of its optimum.
    The low-rank learners run only if --learner names them, and so do the automatic ones where train would not
    choose them.

    Under --max-time each learner gets an equal share of the time that is left, and the kernel SVMs go last. A
    score is then that of the folds that were finished.

    With --json the key results has one object for each learner, best first, with its learner and the cv_
    scores that train --help lists.

    \b
    Examples:
      widemargin compare penguins.csv --label species
      widemargin compare claims.csv --scoring average_precision --group customer
      widemargin compare wine.csv --regression
      widemargin compare a9a.bz2 --learner svc --learner linear-svc --folds 3
    """
    named = list(dict.fromkeys(map(find_learner, learner or [])))
    tasks = {each.task for each in named} | ({"regression"} if regression else set())
    if len(tasks) > 1 or "novelty" in tasks:
        raise ValueError("Only classifiers, or only regressors, can be compared.")
    first = named[0].command if named else None
    settings = {"class_weight": class_weight} if class_weight else {}
    plan = Plan(
        label=label,
        learner=first,
        regression=regression,
        settings=settings,
        folds=folds,
        seed=seed,
        reading=reading,
        **choices,
    )

    from widemargin.auto import comparison
    from widemargin.auto.study import Study
    from widemargin.cli.description import describe_data

    study, report = Study(data, plan, terminal()), Report(as_json)
    pipelines, scorer, count = comparison.rivals(study, named), study.scorer, len(study.folds)
    describe_data(report, study.data, study.source, study.learner.task)
    report.add("Folds", f"{count}{study.splitter.describe()}", folds=count, scoring=scorer.metric.name)

    results, notes = [], list[str]()
    check_standard_output()
    for result in comparison.scored(study, pipelines, notes):
        results.append(result)
        check_standard_output()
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
