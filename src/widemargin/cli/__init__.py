"""The command line.

A command is a function in a module of this package, registered below. Those modules import NumPy,
scikit-learn and the estimators inside their functions, so that ``--help`` answers at once. A command reports
a user's mistake by raising ``ValueError`` or ``OSError``, and a missing GPU or cluster is a ``RuntimeError``;
`main` turns each into one message.
"""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import widemargin
from widemargin.cli.commands import (
    compare,
    compress,
    demo,
    evaluate,
    export,
    inspection,
    mnist,
    plot,
    predict,
    train,
)
from widemargin.cli.libsvm import flags, svm_predict, svm_scale, svm_train
from widemargin.cli.standard_streams import check_standard_output, guarded_streams

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"widemargin {widemargin.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fast support vector machines with a certificate of optimality.

    \b
    Examples:
      widemargin train penguins.csv --label species --model penguins.wm
      widemargin predict penguins.wm new.csv
      widemargin train --help
    """


# In the order of --help.
app.command("demo")(demo.demo)
app.command("mnist")(mnist.mnist)
app.command("train")(train.train)
app.command("predict")(predict.predict)
app.command("evaluate")(evaluate.evaluate)
app.command("compare")(compare.compare)
app.command("inspect")(inspection.inspect)
app.command("plot")(plot.plot)
app.command("compress")(compress.compress)
app.command("export")(export.export)
app.command("svm-train", context_settings=flags.SETTINGS)(svm_train.svm_train)
app.command("svm-predict", context_settings=flags.SETTINGS)(svm_predict.svm_predict)
app.command("svm-scale", context_settings=flags.SETTINGS)(svm_scale.svm_scale)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return str(error)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that ``arguments`` name (by default the program's own), and exit."""
    shown: set[str] = set()

    def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"Warning: {message}", file=sys.stderr)

    with guarded_streams(), warnings.catch_warnings():
        warnings.showwarning = show_once
        try:
            try:
                app(args=arguments, prog_name="widemargin")
            except SystemExit as stop:
                # Typer ends in silence on a broken pipe.
                if isinstance(stop.__context__, BrokenPipeError):
                    raise stop.__context__ from None
                if not stop.code:
                    check_standard_output()
                raise
        except (ValueError, OSError, ImportError, MemoryError, RuntimeError) as error:
            print(f"Error: {_explain(error)}", file=sys.stderr)
            sys.exit(1)
