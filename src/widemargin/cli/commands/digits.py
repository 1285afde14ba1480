"""``widemargin mnist``: one timed fit and test on handwritten digits."""

import math
import socket
import sys
import time
import warnings
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from typer import Argument, Option

from widemargin.cli import options
from widemargin.cli.outputs import check_picture, picture
from widemargin.cli.report import Report, print_notes, progress

# Images of shape (n, height, width), and their labels.
_Part = tuple[Any, Any]

# OpenML's copy is the training set followed by the test set.
_TRAINING_ROWS = 60_000
# A network that drops packets would otherwise keep the command waiting for minutes.
_TIMEOUT_SECONDS = 20
# With more images than this, each is too small to read.
_MAX_DRAWN_IMAGES = 160


def mnist(
    folder: Annotated[
        str | None,
        Argument(
            metavar="[FOLDER]",
            help="Holds MNIST's four IDX files, plain or gzipped. Without it, MNIST is fetched from OpenML.",
        ),
    ] = None,
    recipe: Annotated[
        Literal["raw", "deskew", "best"],
        Option(help="Learn from the pixels, from straightened images, or from their gradient histograms."),
    ] = "deskew",
    plot_errors: Annotated[
        str | None, Option(metavar="FILE", help="Draw the test digits that the model gets wrong.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Train on MNIST's 60,000 digits, and test on its other 10,000.

    FOLDER holds train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and
    t10k-labels-idx1-ubyte. --plot-errors needs the extra "plot".

    With --json the keys are recipe, rows, test_rows, fit_seconds, predict_seconds, support_vectors,
    objective, gap, converged and test_error, which is a fraction. The objective and the gap are sums over
    the pairs of classes.

    \b
    Examples:
      widemargin mnist
      widemargin mnist data/mnist --recipe best --plot-errors wrong.png
    """
    if plot_errors is not None:
        check_picture(plot_errors)
    (images, y), (test_images, y_test) = _fetch() if folder is None else _read(folder)

    import numpy as np

    from widemargin.images import recipes

    report, (height, width) = Report(as_json), images.shape[1:]
    text = f"images of {height} x {width} pixels: {len(y):,} to train on, {len(y_test):,} to test"
    report.add("Data", text, rows=len(y), test_rows=len(y_test))
    report.add("Recipe", recipe, recipe=recipe)
    X, X_test = (
        np.divide(part.reshape(len(part), -1), images.max() or 1, dtype=np.float32)
        for part in (images, test_images)
    )
    model = recipes.recipe(recipe, (height, width), verbose=sys.stderr.isatty())
    predicted = run_trial(report, model, X, y, X_test, y_test)
    if plot_errors is not None:
        with picture(plot_errors) as ax:
            _draw_errors(ax, test_images, y_test, predicted)
        report.add("Picture", plot_errors)
    report.finish()


def run_trial(report: Report, model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> Any:
    """Report on the model, and return its predictions. Both times include the preparation of the images."""
    from widemargin.estimators.pipelines import fitted_steps_of

    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    report.add("Fit time", f"{seconds:.3g} s", fit_seconds=seconds)

    svm = fitted_steps_of(model)[-1]
    report.add("Support vectors", f"{len(svm.support_):,}", support_vectors=len(svm.support_))
    certificate = svm.certificate_
    objective, gap, converged = certificate.primal.sum(), certificate.gap.sum(), certificate.converged.all()
    text = f"{gap:.2g}, so the objective of {objective:,.6g} is within {gap / objective:.3%} of the optimum"
    text += "" if converged else " (not converged)"
    report.add("Duality gap", text, objective=objective, gap=gap, converged=converged)

    start = time.perf_counter()
    predicted = model.predict(X_test)
    seconds = time.perf_counter() - start
    report.add("Predict time", f"{seconds:.3g} s", predict_seconds=seconds)
    wrong = int((predicted != y_test).sum())
    text = f"{wrong / len(y_test):.2%} ({wrong:,} of {len(y_test):,} wrong)"
    report.add("Test error", text, test_error=wrong / len(y_test))
    return predicted


def _read(folder: str) -> tuple[_Part, _Part]:
    from widemargin.io.idx import read_mnist_part

    train, test = read_mnist_part(folder, "train"), read_mnist_part(folder, "t10k")
    if train[0].shape[1:] != test[0].shape[1:]:
        raise ValueError(
            f"In {folder}, the training images have the shape {train[0].shape[1:]} and the test images "
            f"{test[0].shape[1:]}. They must be the same."
        )
    return train, test


def _fetch() -> tuple[_Part, _Part]:
    from http.client import HTTPException

    from sklearn.datasets import fetch_openml

    print_notes(["fetching MNIST from OpenML. scikit-learn keeps a copy for the next time."])
    parser = "pandas" if find_spec("pandas") else "liac-arff"
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)
    try:
        with progress("Fetching"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A network error occurred")
            found = fetch_openml("mnist_784", version=1, as_frame=False, parser=parser, n_retries=1)
    except (OSError, ValueError, EOFError, HTTPException) as error:
        raise OSError(
            f"MNIST could not be fetched from OpenML ({error}). Put train-images-idx3-ubyte.gz, "
            "train-labels-idx1-ubyte.gz, t10k-images-idx3-ubyte.gz and t10k-labels-idx1-ubyte.gz from any "
            "mirror into a folder, and run: widemargin mnist FOLDER. widemargin demo needs no network."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    images, labels = found.data.astype("uint8").reshape(-1, 28, 28), found.target.astype("uint8")
    train, test = slice(_TRAINING_ROWS), slice(_TRAINING_ROWS, None)
    return (images[train], labels[train]), (images[test], labels[test])


def _draw_errors(ax: Any, images: Any, y: Any, predicted: Any) -> None:
    """A grid of the wrong images, each above its label and the prediction."""
    wrong = (predicted != y).nonzero()[0]
    drawn = wrong[:_MAX_DRAWN_IMAGES]
    columns = max(6, math.ceil(math.sqrt(1.7 * len(drawn))))
    row_height = 1.3  # an image and its caption
    for place, index in enumerate(drawn):
        left, top = place % columns, place // columns * row_height
        ax.imshow(
            images[index], cmap="gray_r", extent=(left, left + 1, top + 1, top), interpolation="nearest"
        )
        caption = f"{y[index]} → {predicted[index]}"
        ax.text(left + 0.5, top + 1, caption, ha="center", va="top", color="firebrick", size=100 / columns)
    title = f"{len(wrong):,} of {len(y):,} test images are wrong (label → prediction)"
    title += f"; the first {len(drawn)}" if len(drawn) < len(wrong) else ""
    ax.set(xlim=(0, columns), ylim=(max(1, math.ceil(len(drawn) / columns)) * row_height, 0), title=title)
    ax.set_axis_off()
