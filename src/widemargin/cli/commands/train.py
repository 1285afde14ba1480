"""``widemargin train``."""

import math
import time
import warnings
from typing import TYPE_CHECKING, Annotated, Any, Literal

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
from widemargin.cli.report import Report, print_notes, progress
from widemargin.cli.standard_streams import check_standard_output
from widemargin.cli.time_limit import OutOfTime, TimeLimit

if TYPE_CHECKING:
    from widemargin.io.dataset import Dataset

_FOLDS = 5
# Under --max-time, the shares of the time left for the search, and for a fit that no scoring follows.
_SEARCH_SHARE, _LAST_FIT_SHARE = 0.5, 0.8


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
        Option("--tune", help="Choose C and gamma, unless given, by cross-validation. Scales the features."),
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
    class_weight: Annotated[
        Literal["balanced"] | None, Option(help="Give each class the same total weight.")
    ] = None,
    tol: Annotated[
        float | None, Option(metavar="NUMBER", help="The tolerance at which the solver stops.")
    ] = None,
    max_time: options.MaxTime = None,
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
    """Fit a model to a data file, and say how good it is.

    In a table, numbers are standardised, categories encoded and empty cells filled. LIBSVM text is used as it
    is, unless you pass --scale or --tune.

    \b
    Examples:
      widemargin train penguins.csv --label species --model penguins.wm
      widemargin train svmguide1 --tune --test svmguide1.t
      widemargin train wine.csv --learner svr -C 3 --gamma 0.1 --json
    """
    started = time.monotonic()
    asked = None if learner is None else find_learner(learner)
    novelty = asked is not None and asked.task == "novelty"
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
    }
    settings = {name: value for name, value in flags.items() if value is not None}
    settings |= parse_settings(assignments or [])
    _check_flags(novelty, tune, folds, plot_search)
    if data == test == "-":
        raise ValueError("Standard input can hold the training data or the test data, not both.")
    check_output(model, data, test)
    if plot_search:
        check_picture(plot_search, data, test, model)

    from sklearn.base import clone

    from widemargin.cli import description, fitting, forecast, tuning
    from widemargin.io.data import read_data
    from widemargin.io.streams import source_name

    reading = options.reading(data_format, header, decimal, encoding)
    labelled = not novelty or label is not None
    rows = read_data(
        data, label, labelled=labelled, categories=category or (), ignore=ignore or (), **reading
    )
    print_notes(rows.notes)
    chosen = fitting.choose_learner(rows, source_name(data), asked)
    if tune and scale is None and settings.get("kernel") not in COUNT_KERNELS and tuning.is_unscaled(rows.X):
        scale = True
    pipeline = fitting.build_pipeline(rows, chosen, settings, scale, seed)
    prepared = clone(pipeline[0]).fit(rows.X)
    held_out = None if test is None else _read_test(test, rows, prepared, chosen.task, label, reading)

    limit, report = TimeLimit.since(started, max_time), Report(as_json)
    description.describe_data(report, rows, source_name(data), chosen.task)
    description.describe_preprocessing(report, prepared, rows.X)
    cross_validated = folds or (folds is None and held_out is None and not novelty)
    if limit.seconds is None:
        print_notes(forecast.long_fit_notes(pipeline, rows, (folds or _FOLDS) * bool(cross_validated), seed))
    search = None
    if tune:
        start, splits = time.perf_counter(), fitting.split(pipeline, rows.y, folds or _FOLDS, seed)
        search = tuning.tune(pipeline, rows, splits, settings, limit.part(_SEARCH_SHARE))
        if search is not None:
            _describe_search(report, search, chosen.task, time.perf_counter() - start)

    start = time.perf_counter()
    fitting.fit(pipeline, rows, limit, fitting.FIT_SHARE if cross_validated or held_out else _LAST_FIT_SHARE)
    seconds = time.perf_counter() - start
    if model is not None:
        widemargin.save(pipeline, model)
    description.describe_estimator(report, pipeline[-1])
    report.add("Fit", f"{seconds:.3g} s", fit_seconds=seconds)
    report.add("Model", f"saved in {model}" if model else "not saved (pass --model FILE)", model=model)
    if plot_search and search is not None:
        with picture(plot_search) as ax:
            widemargin.plots.search_grid(search, ax=ax)

    check_standard_output()
    if cross_validated:
        _cross_validate(report, pipeline, rows, folds or _FOLDS, seed, limit.part(0.5 if held_out else 1))
    if held_out is not None:
        _test(report, pipeline, held_out, limit)
    report.finish()
    if plot_search and search is None:
        raise ValueError(f"{plot_search} was not drawn: there was no time for the search.")


def _check_flags(novelty: bool, tune: bool, folds: int | None, plot_search: str | None) -> None:
    if folds == 1 or (tune and folds == 0):
        raise ValueError("Cross-validation needs --folds of at least 2.")
    if novelty and (tune or folds):
        raise ValueError("one-class learns without labels, so it cannot be tuned or cross-validated.")
    if plot_search and not tune:
        raise ValueError("--plot-search draws the search of --tune. Pass that too.")


def _read_test(
    path: str, training: "Dataset", prepared: Any, task: str, label: str | None, reading: dict[str, Any]
) -> "Dataset":
    """The test data is read before the fit, so that a fault in it costs no wait."""
    from types import SimpleNamespace

    import numpy as np

    from widemargin.cli.scores import check_labels
    from widemargin.io.data import read_data
    from widemargin.io.streams import source_name

    classes = np.unique(training.y) if task == "classification" else None
    known = {"classification": classes, "regression": [], "novelty": ["-1", "1"]}[task]
    # The model is not fitted yet, and the reader needs only its preprocessing and its classes.
    stand_in = SimpleNamespace(steps=[("prepare", prepared)], classes_=known)
    rows = read_data(path, label if training.layout["format"] == "npz" else None, model=stand_in, **reading)
    print_notes(f"{source_name(path)}: {note}" for note in rows.notes)
    if task != "novelty":
        check_labels(rows, source_name(path), classes)
    return rows


def _describe_search(report: Report, search: Any, task: str, seconds: float) -> None:
    best = search.best_score_
    tried = sum(not math.isnan(score) for score in search.cv_results_["mean_test_score"])
    score = f"R² {best:.4f}" if task == "regression" else f"accuracy {best:.2%}"
    text = f"{tried} settings in {seconds:.3g} s; the best has cross-validated {score}"
    report.add("Search", text, best_parameters=search.best_params_, best_score=best, search_seconds=seconds)


def _cross_validate(
    report: Report, pipeline: Any, rows: "Dataset", count: int, seed: int, limit: TimeLimit
) -> None:
    from widemargin.cli import fitting, scores

    try:
        folds = fitting.split(pipeline, rows.y, count, seed)
        with progress("Cross-validating", len(folds)) as step:
            y, predicted, done = fitting.cross_predict(pipeline, rows, folds, step, limit)
    except ValueError as error:
        # The model is already fitted and saved, so the command still succeeds.
        print_notes([f"No cross-validation. {error}"])
        return
    text, figures = scores.score(pipeline, y, predicted, "cv")
    extent = f"{done} folds" if done == len(folds) else f"{done} of {len(folds)} folds ({limit})"
    report.add("Cross-validated", f"{text}, over {extent}", folds=done, **figures)


def _test(report: Report, pipeline: Any, rows: "Dataset", limit: TimeLimit) -> None:
    from widemargin.cli import scores
    from widemargin.cli.new_data import in_batches, with_unseen_features

    fitted, rows = with_unseen_features(pipeline, rows)
    try:
        with limit.enforced():
            predicted = in_batches(fitted.predict, rows.X)
    except OutOfTime:
        warnings.warn(f"{limit} left no time to score the test data. Use widemargin evaluate.", stacklevel=1)
        return
    text, figures = scores.score(fitted, rows.y, predicted, "test")
    report.add("Test", text, test_rows=rows.X.shape[0], **figures)
