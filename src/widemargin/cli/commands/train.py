"""``widemargin train``."""

import time
from typing import Annotated

from typer import Option

import widemargin
from widemargin.cli import options
from widemargin.cli.learners import (
    COUNT_KERNELS,
    KERNEL_SETTINGS,
    NAMES,
    find_learner,
    parse_settings,
    parse_value,
)
from widemargin.cli.outputs import check_output, check_picture, picture
from widemargin.cli.report import Report, print_notes
from widemargin.cli.scoring.metrics import METRICS, find_metric
from widemargin.cli.standard_streams import check_standard_output
from widemargin.cli.time_limit import TimeLimit

_FOLDS = 5


def train(
    data: options.Data,
    model: Annotated[
        str | None, Option(metavar="FILE", help="Save the model, with its preprocessing.")
    ] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Score the model on this data.")] = None,
    label: options.Label = None,
    learner: Annotated[
        str | None,
        Option(metavar="NAME", help=f"{NAMES}. By default svc, or svr for labels that are a quantity."),
    ] = None,
    tune: Annotated[
        bool,
        Option("--tune", help="Choose C, gamma and epsilon, unless given. Scales the features."),
    ] = False,
    plot_search: Annotated[str | None, Option(metavar="FILE", help="Draw the grid of --tune.")] = None,
    C: Annotated[
        float | None,
        Option("-C", metavar="NUMBER", help="The cost of an error: 1 by default, inf for a hard margin."),
    ] = None,
    kernel: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"{', '.join(KERNEL_SETTINGS)}. By default rbf for the kernel SVMs, and otherwise linear.",
        ),
    ] = None,
    gamma: Annotated[
        str | None, Option(metavar="NUMBER", help="The kernel's scale: a number, scale or auto.")
    ] = None,
    degree: Annotated[int | None, Option(metavar="N", help="The degree of the poly kernel.")] = None,
    coef0: Annotated[float | None, Option(metavar="NUMBER", help="The constant of poly and sigmoid.")] = None,
    nu: Annotated[float | None, Option(metavar="NUMBER", help="For nu-svc, nu-svr and one-class.")] = None,
    epsilon: Annotated[
        float | None, Option(metavar="NUMBER", help="The error that a regressor ignores.")
    ] = None,
    n_components: Annotated[
        int | None, Option(metavar="N", help="The basis points of a low-rank learner: 1000 by default.")
    ] = None,
    probability: Annotated[bool, Option("--probability", help="Learn probabilities too.")] = False,
    class_weight: options.ClassWeight = None,
    threshold: Annotated[
        str | None,
        Option(
            metavar="NUMBER|tune",
            help="Predict the positive one of two classes from this score up: a probability if the model has "
            "them, or else a decision value. tune chooses it by cross-validation.",
        ),
    ] = None,
    scoring: options.Scoring = None,
    positive: options.Positive = None,
    tol: Annotated[
        float | None, Option(metavar="NUMBER", help="The tolerance at which the solver stops.")
    ] = None,
    max_time: options.MaxTime = None,
    n_jobs: Annotated[
        int | None, Option(metavar="N", help="The threads to use. By default every core.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Any other argument of the learner's class. Repeatable."),
    ] = None,
    folds: Annotated[
        int | None,
        Option(
            min=0, metavar="N", help="Folds of cross-validation: 0 for none. By default 5, or 0 with --test."
        ),
    ] = None,
    group: options.Group = None,
    time_column: options.Time = None,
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
    """Fit a model to a data file, and say how good it is.

    In a table, numbers are standardised, categories encoded and empty cells filled. LIBSVM text is used as it
    is, unless you pass --scale or --tune.

    \b
    Examples:
      widemargin train penguins.csv --label species --model penguins.wm
      widemargin train svmguide1 --tune --test svmguide1.t
      widemargin train claims.csv --tune --class-weight balanced --group customer
      widemargin train claims.csv --threshold tune --scoring f1 --time date
      widemargin train wine.csv --learner svr -C 3 --gamma 0.1 --json
    """
    started = time.monotonic()
    asked = None if learner is None else find_learner(learner)
    novelty = asked is not None and asked.task == "novelty"
    metric = find_metric(scoring)
    flags = {
        "C": C,
        "kernel": kernel,
        "gamma": gamma and parse_value(gamma),
        "degree": degree,
        "coef0": coef0,
        "nu": nu,
        "epsilon": epsilon,
        "n_components": n_components,
        "probability": probability or None,
        "class_weight": class_weight,
        "tol": tol,
        "n_jobs": n_jobs,
    }
    settings = {name: value for name, value in flags.items() if value is not None}
    settings |= parse_settings(assignments or [])
    _check_flags(novelty, tune, threshold, folds, plot_search)
    if novelty and metric and test is None:
        raise ValueError("one-class is not cross-validated, so --scoring needs --test DATA.")
    if data == test == "-":
        raise ValueError("Standard input can hold the training data or the test data, not both.")
    check_output(model, data, test)
    if plot_search:
        check_picture(plot_search, data, test, model)

    from sklearn.base import clone

    from widemargin.cli import description
    from widemargin.cli.scoring.scorer import Scorer
    from widemargin.cli.training import fitting, forecast, tuning
    from widemargin.cli.training.folds import Splitter
    from widemargin.cli.training.run import Run, read_test
    from widemargin.cli.training.threshold import Threshold
    from widemargin.io.data import read_data
    from widemargin.io.streams import source_name

    splitter = Splitter(folds or _FOLDS, seed, group, time_column)
    reading = options.reading(data_format, header, decimal, encoding, sheet)
    reading["_aside"] = splitter.columns
    labelled = not novelty or label is not None
    rows = read_data(
        data,
        label,
        labelled=labelled,
        categories=category or (),
        ignore=ignore or (),
        text=text or (),
        **reading,
    )
    print_notes(rows.notes)
    chosen = fitting.choose_learner(rows, source_name(data), asked)
    if tune and scale is None and settings.get("kernel") not in COUNT_KERNELS and tuning.is_unscaled(rows.X):
        scale = True
    pipeline = fitting.build_pipeline(rows, chosen, settings, scale, seed)
    if threshold is not None and chosen.task == "classification":
        metric = metric or METRICS["balanced_accuracy"]
    scorer = Scorer.of(pipeline, None if novelty else rows.y, metric, positive)
    cut = None if threshold is None else Threshold.of(threshold, pipeline, rows.y, scorer)
    prepared = clone(pipeline[0]).fit(rows.X)
    held_out = None if test is None else read_test(test, rows, prepared, chosen.task, label, reading)

    limit, report = TimeLimit.since(started, max_time), Report(as_json)
    run = Run(pipeline, rows, scorer, splitter, cut, report, limit)
    cross_validated = bool(folds) or threshold == "tune" or (folds is None and not held_out and not novelty)
    if tune or threshold == "tune" or (cross_validated and splitter.columns):
        run.split()
    if held_out is not None:
        print_notes(splitter.leaks(rows, held_out))
    description.describe_data(report, rows, source_name(data), chosen.task)
    description.describe_preprocessing(report, prepared, rows.X)
    if limit.seconds is None:
        print_notes(forecast.long_fit_notes(pipeline, rows, splitter.count * cross_validated, seed))
    search = run.search(settings) if tune else None
    if threshold == "tune":
        run.tune_threshold()
    fitted = run.fit(model, last=held_out is None and (threshold == "tune" or not cross_validated))
    if plot_search and search is not None:
        with picture(plot_search) as ax:
            widemargin.plots.search_grid(search, ax=ax)

    check_standard_output()
    if cross_validated:
        run.cross_validate(fitted, share=0.5 if held_out else 1)
    if held_out is not None:
        run.test(fitted, held_out)
    elif search is not None:
        print_notes(["The same folds chose the settings, so their score flatters a little. --test does not."])
    report.finish()
    if plot_search and search is None:
        raise ValueError(f"{plot_search} was not drawn: there was no time for the search.")


def _check_flags(
    novelty: bool, tune: bool, threshold: str | None, folds: int | None, plot_search: str | None
) -> None:
    if folds == 1 or ((tune or threshold == "tune") and folds == 0):
        raise ValueError("Cross-validation needs --folds of at least 2.")
    if novelty and (tune or folds):
        raise ValueError("one-class learns without labels, so it cannot be tuned or cross-validated.")
    if novelty and threshold is not None:
        raise ValueError("one-class takes no --threshold. --nu sets its share of outliers.")
    if plot_search and not tune:
        raise ValueError("--plot-search draws the search of --tune. Pass that too.")
