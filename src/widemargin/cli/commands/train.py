"""``widemargin train``."""

import ast
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import widemargin
from widemargin.auto.learners import learners
from widemargin.auto.plan import Plan
from widemargin.cli import options
from widemargin.cli.outputs import check_output, check_picture, picture
from widemargin.cli.report import Report, terminal
from widemargin.cli.standard_streams import check_standard_output

if TYPE_CHECKING:
    from widemargin.auto.training import Run

# Under --max-time, the important columns get this share of the time that is left. The scores need the rest.
_IMPORTANCES_SHARE = 0.2
# The arguments of learners that have flags of their own.
_SETTINGS = {
    "C": Annotated[
        float | None,
        Option("-C", metavar="NUMBER", help="The cost of an error: 1 by default, inf for a hard margin."),
    ],
    "kernel": Annotated[
        str | None,
        Option(metavar="NAME", help="Such as poly. By default rbf for a kernel SVM, and else linear."),
    ],
    "gamma": Annotated[
        str | None, Option(metavar="NUMBER", help="The kernel's scale: a number, scale or auto.")
    ],
    "degree": Annotated[int | None, Option(metavar="N", help="The degree of the poly kernel.")],
    "coef0": Annotated[float | None, Option(metavar="NUMBER", help="The constant of poly and sigmoid.")],
    "nu": Annotated[float | None, Option(metavar="NUMBER", help="For nu-svc, nu-svr and one-class.")],
    "epsilon": Annotated[float | None, Option(metavar="NUMBER", help="The error that a regressor ignores.")],
    "quantile": Annotated[
        float | None, Option(metavar="SHARE", help="For quantile-svr, which is scored by the pinball loss.")
    ],
    "n_components": Annotated[
        int | None, Option(metavar="N", help="The basis points of a low-rank learner: 1000 by default.")
    ],
    "probability": Annotated[bool | None, Option("--probability", help="Learn probabilities too.")],
    "class_weight": options.ClassWeight,
    "tol": Annotated[float | None, Option(metavar="NUMBER", help="The tolerance at which the solver stops.")],
    "n_jobs": Annotated[int | None, Option(metavar="N", help="The threads to use. By default every core.")],
}


@options.flag_groups(settings=_SETTINGS, choices=options.STUDY, reading=options.ROLES | options.READING)
def train(
    data: options.Data,
    model: Annotated[
        str | None, Option(metavar="FILE", help="Save the model, with its preprocessing.")
    ] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Score the model on this data.")] = None,
    label: options.Label = None,
    learner: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"{', '.join(learners())}. By default auto-svc, or auto-svr for a quantity. It is svc "
            "or svr with --tune, --scale or a setting such as -C, and for data that is not a table.",
        ),
    ] = None,
    tune: Annotated[
        bool,
        Option("--tune", help="Choose C, gamma and epsilon, unless given. Scales the features."),
    ] = False,
    plot_search: Annotated[str | None, Option(metavar="FILE", help="Draw the grid of --tune.")] = None,
    *,
    settings: dict[str, Any],
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any other argument of the learner's class. Repeatable."),
    ] = None,
    threshold: Annotated[
        str | None,
        Option(
            metavar="NUMBER|tune",
            help="Predict the positive one of two classes from this score up: a probability if the model has "
            "them, or else a decision value. tune chooses it by cross-validation.",
        ),
    ] = None,
    folds: Annotated[
        str | None,
        Option(
            metavar="N|loo",
            help="Folds of cross-validation: 0 for none, or loo to leave out each row or group in turn. By "
            "default 5, or 0 with --test, and an automatic learner is scored on only enough of them to hold "
            "2,000 rows.",
        ),
    ] = None,
    permutations: Annotated[
        int, Option(min=0, metavar="N", help="Give the score a p-value, from N shuffles of the labels.")
    ] = 0,
    seed: options.Seed = 0,
    choices: dict[str, Any],
    reading: dict[str, Any],
    as_json: options.Json = False,
) -> None:
    """Fit a model to a data file, and say how good it is.

    A table needs no preparation and no settings: the kernel is learnt from it. LIBSVM text is used as it is,
    unless you pass --scale or --tune.

    help(widemargin.train), in Python, has the grids of --tune, the rules of the scores, folds and thresholds,
    and how --max-time is shared.

    \b
    Examples:
      widemargin train penguins.csv --label species --model penguins.wm
      widemargin train svmguide1 --tune --test svmguide1.t
      widemargin train claims.csv --tune --class-weight balanced --group customer
      widemargin train claims.csv --threshold tune --scoring f1 --time date
      widemargin train wine.csv --learner svr -C 3 --gamma 0.1 --json

    \b
    The keys of --json, where each test_ key has a twin, such as cv_error:
      rows, features, label, task, classes, notes: the training data.
      scale, categories, filled: the preprocessing.
      learner, parameters, kernel, support_vectors, margin: the model.
      objective, gap, converged: its certificate, summed over its problems.
      method, method_parameters: what an automatic learner chose.
      feature_importances: each column's share in that learner's scores.
      fit_seconds, search_seconds: the time of the final fit, and of --tune.
      test_error: the fraction of rows that are wrong. For a regressor it is
        1 - R2, and for one-class without labels of +1 and -1, the fraction of
        outliers.
      test_accuracy, test_balanced_accuracy: a classifier's scores.
      test_baseline_accuracy, test_beats_baseline: the accuracy of always
        answering the commonest class, and whether the model does better.
      test_class, test_recall, test_precision: the rare or positive class, and
        its scores.
      test_rmse, test_mae, test_r2: a regressor's scores.
      scoring, test_score: the chosen score's name and its value, which is
        also under that name, as in cv_roc_auc.
      folds, group, time: the number of folds behind the cv_ scores, and the
        columns that chose them.
      p_value, permutations: the result of --permutations, and how many
        shuffles there was time for.
      threshold, threshold_on, positive: the threshold, "probability" or
        "decision value", and its class.
      best_parameters, best_score, search_scoring: the choice of --tune, the
        score that it was chosen by, and that score's name. Being the best of
        many, that score is no estimate for new rows; cv_score is.
    """
    if "gamma" in settings:
        settings["gamma"] = _parse_value(settings["gamma"])
    settings |= dict(map(_parse_assignment, assignments or []))
    choices |= {"test": test, "tune": tune, "threshold": threshold, "seed": seed}
    choices |= {"folds": folds and _parse_value(folds), "permutations": permutations}
    plan = Plan(label=label, learner=learner, settings=settings, reading=reading, **choices)
    check_output(model, data, test)
    if plot_search:
        if not tune:
            raise ValueError("--plot-search draws the search of --tune. Pass that too.")
        check_picture(plot_search, data, test, model)

    from widemargin.auto.training import Run

    run_and_report(Run(data, plan, terminal()), Report(as_json), model, plot_search)


def run_and_report(run: "Run", report: Report, path: str | None, plot_search: str | None) -> None:
    """Each step is reported as it ends, and the files are saved as soon as they are complete."""
    import numpy as np

    from widemargin.auto.tuning import goal_of
    from widemargin.cli import description
    from widemargin.estimators.pipelines import steps_of
    from widemargin.io.phrases import counted
    from widemargin.native.deadline import until

    description.describe_data(report, run.data, run.source, run.learner.task)
    if not run.learner.automatic:
        description.describe_preprocessing(report, run.prepared, run.data.X)
    run.tune()
    if (search := run.search) is not None:
        metric, seconds = goal_of(run)[0].metric, run.search_seconds
        best = metric.sign * search.best_score_
        splits = [scores for name, scores in search.cv_results_.items() if name.startswith("split")]
        tried = np.isfinite(splits).any(axis=0).sum()
        text = f"{tried} settings in {seconds:.3g} s, by {metric.title}"
        report.add("Search", text, best_parameters=search.best_params_, best_score=best)
        report.add("", "", search_scoring=metric.name, search_seconds=seconds)

    run.fit()
    if path is not None:
        widemargin.save(run.model, path)
    if run.learner.automatic:
        description.describe_preprocessing(report, steps_of(run.pipeline)[0], run.data.X)
    description.describe_estimator(report, run.model)
    with until(run.limit.part(_IMPORTANCES_SHARE).end):
        description.describe_importances(report, run.model)
    tuned = run.threshold if run.plan.threshold == "tune" else None
    origin = f", tuned for {tuned.scorer.metric.title}" if tuned else ""
    description.describe_threshold(report, run.model, origin)
    report.add("Fit", f"{run.fit_seconds:.3g} s", fit_seconds=run.fit_seconds)
    report.add("Model", f"saved in {path}" if path else "not saved (pass --model FILE)", model=path)
    if plot_search and search is not None:
        with picture(plot_search) as ax:
            widemargin.plots.search_grid(search, ax=ax)

    check_standard_output()
    if summary := run.cross_validate():
        done, count = summary.folds, len(run.folds)
        extent = counted(done, "fold") if done == count else f"{done} of {count} folds"
        extent += f" ({run.limit})" if done < len(run.scored_folds) else ""
        report.add("", "", folds=done, group=run.plan.group, time=run.plan.time)
        description.describe_scores(
            report, summary, run.scorer.metric, f", over {extent}{run.splitter.describe()}"
        )
    if (summary := run.test()) and run.test_data:
        report.add("", "", test_rows=run.test_data.X.shape[0])
        description.describe_scores(report, summary, run.scorer.metric)
    if summary := run.permute():
        report.add("Permutation test", summary.lines[0], **summary.figures)
    report.finish()
    if plot_search and search is None:
        raise ValueError(f"{plot_search} was not drawn: there was no time for the search.")


def _parse_value(text: str) -> Any:
    """A Python literal, ``inf``, ``true`` or ``false``, or else the text itself."""
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return float(text) if text == "inf" else text


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise ValueError(f'--set takes NAME=VALUE, not "{assignment}".')
    return name.strip().replace("-", "_"), _parse_value(value.strip())
