"""``widemargin export``."""

from typing import Annotated, Literal

from typer import Argument, Option

import widemargin
from widemargin.cli import options
from widemargin.cli.outputs import check_output


def export(
    model: options.Model,
    file: Annotated[str, Argument(metavar="FILE", help="The file to write.")],
    format: Annotated[Literal["libsvm", "liblinear", "onnx"], Option(help="The format to write.")],
    ranges: Annotated[
        str | None, Option(metavar="FILE", help="With libsvm, write the model's scaling for svm-scale -r.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="With onnx, add an output of each class's probability.")
    ] = False,
    float32: Annotated[
        bool, Option("--float32", help="With onnx, compute in float32, for a runtime without float64.")
    ] = False,
    labels_only: Annotated[
        bool, Option("--labels-only", help="With libsvm or liblinear, leave out the model's probabilities.")
    ] = False,
) -> None:
    """Write a model for LIBSVM, LIBLINEAR or an ONNX runtime.

    \b
    Examples:
      widemargin export wine.wm wine.onnx --format onnx
      widemargin export a9a.wm a9a.model --format libsvm
      widemargin export linear.wm a9a.model --format liblinear
      widemargin export scaled.wm m.model --format libsvm --ranges m.range
    """
    check_output(file, model)
    check_output(ranges, model, file)
    if ranges and format != "libsvm":
        raise ValueError("--ranges goes with --format libsvm. The other formats hold the scaling themselves.")
    if (probabilities or float32) and format != "onnx":
        raise ValueError(f"{'--float32' if float32 else '--probabilities'} goes with --format onnx.")
    if labels_only and format == "onnx":
        raise ValueError("--labels-only goes with --format libsvm or liblinear.")

    from widemargin.estimators.pipelines import fitted_steps_of
    from widemargin.io.streams import atomic_write
    from widemargin.io.table_features import TableFeatures

    fitted = widemargin.load(model)
    if format != "onnx" and isinstance(fitted_steps_of(fitted)[0], TableFeatures):
        raise ValueError(
            f"{model} has a learnt kernel, which --format {format} cannot hold. Export to onnx, or train "
            "with a --learner such as svc or linear-svc."
        )
    if format == "libsvm":
        widemargin.io.save_libsvm(fitted, file, ranges=ranges, labels_only=labels_only)
    elif format == "liblinear":
        widemargin.io.save_liblinear(fitted, file, labels_only=labels_only)
    else:
        real = "float32" if float32 else "float64"
        graph = widemargin.io.to_onnx(fitted, probabilities=probabilities, compute_dtype=real)
        with atomic_write(file) as output:
            output.write(graph.SerializeToString())
