"""``widemargin export``."""

from typing import Annotated, Any, Literal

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

    from widemargin.io.streams import atomic_write

    fitted = widemargin.load(model)
    if format == "libsvm":
        _export_libsvm(fitted, model, file, ranges)
    elif format == "liblinear":
        widemargin.io.save_liblinear(fitted, file)
    else:
        real = "float32" if float32 else "float64"
        graph = widemargin.io.to_onnx(fitted, probabilities=probabilities, compute_dtype=real)
        with atomic_write(file) as output:
            output.write(graph.SerializeToString())


def _export_libsvm(fitted: Any, name: str, file: str, ranges: str | None) -> None:
    import numpy as np

    from widemargin.io.exported import first_index_of, split_model
    from widemargin.io.libsvm.export import to_libsvm
    from widemargin.io.libsvm.model import write_model
    from widemargin.io.libsvm.ranges import Ranges, format_ranges
    from widemargin.io.origin import origin_of
    from widemargin.io.preprocessing import Preprocessor
    from widemargin.io.streams import atomic_write

    steps, learner, model = split_model(fitted)
    step = steps[0] if len(steps) == 1 and isinstance(steps[0], Preprocessor) else None
    if step and (step.categories_ or step.vocabularies_):
        raise ValueError(f"{name} has columns of categories or text, and LIBSVM takes only numbers.")
    if step is None or step.scale_ is None:
        if ranges:
            raise ValueError(f"{name} has no scaling from widemargin train to write to --ranges.")
        widemargin.io.save_libsvm(fitted, file)
        return

    first_index = first_index_of(steps, learner)
    exported = to_libsvm(model, origin_of(learner), first_index)
    if not ranges:
        raise ValueError(
            f"{name} scales its input, which a LIBSVM model cannot do. Pass --ranges FILE and apply that "
            "with svm-scale -r, or train with --no-scale."
        )
    # Mapping center ± scale to ±1 is the same as subtracting the one and dividing by the other.
    center = 0 if step.center_ is None else step.center_
    indices = first_index + np.arange(step.n_features_in_)
    # The two files belong together, so neither replaces an earlier one until both are written.
    with atomic_write(ranges) as output:
        output.write(format_ranges(Ranges((-1.0, 1.0), indices, center - step.scale_, center + step.scale_)))
        output.flush()
        write_model(exported, file)
