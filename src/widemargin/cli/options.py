"""The arguments and flags that several commands share, and the checks of the files that they name."""

import errno
import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, LIBSVM, .npz or IDX file, plain or compressed, or - for standard input.",
    ),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A model file: one that train saved, or LIBSVM's.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]

Label = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The label's column, by name or number. By default the last, or the one that the model "
        "was trained on. For .npz, the labels' array; for IDX, their file.",
    ),
]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave a column out. Repeatable.")]
Category = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Read a column as categories, even numbers. Repeatable.")
]
Format = Annotated[
    Literal["table", "libsvm", "npz", "idx"] | None,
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


def check_output(output: str | None, *others: str | None) -> None:
    """Refuse, before any long work, an output that cannot be written or is another of the command's files."""
    if output is None:
        return
    if output in ("", "-"):
        raise ValueError(f'This output needs the name of a file, not "{output}".')
    path = Path(output)
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), output)
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {output}: there is no folder {path.parent}.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), output)
    for other in filter(None, others):
        if path.resolve() == Path(other).resolve() or (
            path.is_file() and os.path.exists(other) and path.samefile(other)
        ):
            raise ValueError(f"Writing {output} would overwrite {other}. Choose another name.")
