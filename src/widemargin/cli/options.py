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
Seed = Annotated[
    int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the folds and any learner that shuffles.")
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


# Each group of flags has the names of the arguments that it stands for: of `read_data`, or of `Plan`.
READING = {
    "header": Annotated[
        bool | None,
        Option("--header/--no-header", help="Whether a table has a header. By default its content tells."),
    ],
    "decimal": Annotated[
        Literal["point", "comma"] | None, Option(help="A table's decimal mark. By default its content tells.")
    ],
    "separator": Annotated[
        str | None,
        Option(
            metavar="SIGN",
            help="What divides a table's cells: a sign, tab or space.",
        ),
    ],
    "schema": Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN[:PROPERTY]=VALUE",
            help="A column's role, as in zip=category, or its decimal, unit, order, first_year or gaps, "
            "as in born:order=dmy. Repeatable.",
        ),
    ],
    "encoding": Annotated[
        str | None, Option(metavar="NAME", help="A table's encoding, such as cp1252, if not UTF-8.")
    ],
    "sheet": Annotated[
        str | None,
        Option(metavar="NAME", help="A workbook's sheet, by name or number. By default the first."),
    ],
    "format": Annotated[
        Literal["table", "parquet", "workbook", "jsonl", "arff", "libsvm", "npy", "npz", "idx"] | None,
        Option("--data-format", help="The kind of file. By default its content tells."),
    ],
}
ROLES = {
    "ignore": Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")],
    "categories": Annotated[
        list[str] | None,
        Option("--category", metavar="COLUMN", help="Read a column as categories, even numbers. Repeatable."),
    ],
    "text": Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Read a column as free text, even a short one. Repeatable."),
    ],
}
STUDY = {
    "scoring": Scoring,
    "positive": Positive,
    "group": Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="Keep rows that share this column's value in one fold. It is no feature."
        ),
    ],
    "time": Annotated[
        str | None,
        Option(
            "--time", metavar="COLUMN", help="Predict each fold from earlier rows only. It is no feature."
        ),
    ],
    "scale": Annotated[
        bool | None,
        Option("--scale/--no-scale", help="Scale the features. By default tables and images are scaled."),
    ],
    "max_time": Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="The time for the whole command: any search, the fits and the scores."
        ),
    ],
}


def flag_groups(**groups: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Puts a group's flags in place of the argument of that name, which gets those that are given."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_flags(**given: Any) -> None:
            for group, flags in groups.items():
                given[group] = {name: value for name in flags if (value := given.pop(name)) is not None}
            command(**given)

        parameters = []
        for own in inspect.signature(command).parameters.values():
            flags = groups.get(own.name, {})
            parameters += [
                own.replace(name=name, annotation=flags[name], default=None) for name in flags
            ] or [own]
        vars(with_flags)["__signature__"] = inspect.Signature(parameters)
        return with_flags

    return decorate


reads_data = flag_groups(reading=READING)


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
