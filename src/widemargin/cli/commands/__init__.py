"""The commands. Each is registered below.

Their modules import NumPy, scikit-learn and the estimators inside their functions, so that ``--help``
answers at once.
"""

from typing import Annotated

import typer

import widemargin
from widemargin.cli.commands import (
    compare,
    compress,
    demo,
    digits,
    evaluate,
    explain,
    export,
    inspection,
    plot,
    predict,
    run,
    train,
)
from widemargin.cli.libsvm import PROGRAMS, run_program
from widemargin.cli.options import OneLabelCommand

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

    Output is written whole, or the command ends with a message and the status 1, as on a full disk or a pipe
    whose reader has gone. It still saves its files first, so "train DATA --model FILE | head -1" saves the
    model. A fault of standard error changes nothing.

    \b
    Examples:
      widemargin train penguins.csv --label species --model penguins.wm
      widemargin predict penguins.wm new.csv
      widemargin train --help
    """


def _program_command(context: typer.Context) -> None:
    run_program(str(context.info_name), context.args)


# In the order of --help.
app.command("demo")(demo.demo)
app.command("mnist")(digits.mnist)
app.command("train", cls=OneLabelCommand)(train.train)
app.command("predict", cls=OneLabelCommand)(predict.predict)
app.command("evaluate", cls=OneLabelCommand)(evaluate.evaluate)
app.command("compare", cls=OneLabelCommand)(compare.compare)
app.command("inspect", cls=OneLabelCommand)(inspection.inspect)
app.command("explain", cls=OneLabelCommand)(explain.explain)
app.command("plot", cls=OneLabelCommand)(plot.plot)
app.command("compress", cls=OneLabelCommand)(compress.compress)
app.command("export")(export.export)
app.command("run", context_settings=run.SETTINGS)(run.run)
for _name, _summary in PROGRAMS.items():
    # `main` runs these without Typer. They are here for the list in --help, and for "widemargin -- NAME".
    app.command(_name, help=_summary, context_settings={"allow_extra_args": True})(_program_command)
