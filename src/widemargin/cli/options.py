"""The arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand

from widemargin.auto.metrics import METRICS

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, Parquet, workbook, JSON Lines, ARFF, LIBSVM, NumPy or IDX file, plain or "
        "compressed, or - for standard input.",
    ),
]
Model = Annotated[
    str, Argument(metavar="MODEL", help="A model file: one that train saved, LIBSVM's or LIBLINEAR's.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

Label = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The label's column, by name or number. By default the last, or the one that the model "
        "was trained on. For .npz, the labels' array; for IDX or .npy, their file.",
    ),
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
Category = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Read a column as categories, even numbers. Repeatable.")
]
Text = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Learn from a column of free text, by TF-IDF. Repeatable."),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="A workbook's sheet, by name or number. By default the first.")
]
Format = Annotated[
    Literal["table", "parquet", "workbook", "jsonl", "arff", "libsvm", "npy", "npz", "idx"] | None,
    Option("--data-format", help="The kind of file. By default its content tells."),
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table has a header. By default its content tells."),
]
Decimal = Annotated[
    Literal["point", "comma"] | None, Option(help="A table's decimal mark. By default its content tells.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="A table's encoding, such as cp1252, if not UTF-8.")
]
Scale = Annotated[
    bool | None,
    Option("--scale/--no-scale", help="Scale the features. By default tables and images are scaled."),
]
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the folds and any learner that shuffles.")
]
MaxTime = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The time for the whole command: any search, the fits and the scores."),
]
Scoring = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help=f"The score to go by: {', '.join(METRICS)}. By default accuracy or r2, or balanced_accuracy "
        "with class weights or a threshold.",
    ),
]
Positive = Annotated[
    str | None,
    Option(metavar="LABEL", help="The class to find. By default the rare one, or else the second of two."),
]
ClassWeight = Annotated[Literal["balanced"] | None, Option(help="Give each class the same total weight.")]
Group = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Keep rows that share this column's value in one fold. It is no feature."),
]
Time = Annotated[
    str | None,
    Option("--time", metavar="COLUMN", help="Predict each fold from earlier rows only. It is no feature."),
]


# The flags that say how to read a file. `reads_data` gives a command them as arguments of `read_data`.
_READING = {"header": Header, "decimal": Decimal, "encoding": Encoding, "sheet": Sheet, "format": Format}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a flag for each way of reading in place of its argument ``reading``."""

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        reading = {name: given.pop(name) for name in _READING}
        command(**given, reading=reading)

    parameters = list(inspect.signature(command).parameters.values())
    place = [parameter.name for parameter in parameters].index("reading")
    parameters[place : place + 1] = [
        parameters[place].replace(name=name, annotation=flag, default=None) for name, flag in _READING.items()
    ]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    return with_flags


class OneLabelCommand(TyperCommand):
    """Refuses a second --label, where the parser would keep the last in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        if (count := sum(parameter.name == "label" for parameter in given)) > 1:
            raise ValueError(
                f"--label is given {count} times, and a model predicts one column. Train a model for each, "
                "and leave the other labels out with --ignore."
            )
        return super().parse_args(ctx, args)
