"""The files that commands write: checks before any long work, and the saving of pictures."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

_PICTURE_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def check_output(output: str | None, *others: str | None) -> None:
    """Refuse an output that cannot be written or is another of the command's files."""
    from widemargin.io.streams import check_writable

    if output is None:
        return
    if output in ("", "-"):
        raise ValueError(f'This output needs the name of a file, not "{output}".')
    path = Path(output)
    if path.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), output)
    if not path.parent.is_dir():
        raise ValueError(f"Cannot write {output}: there is no folder {path.parent}.")
    for other in filter(None, others):
        if path.exists() and os.path.exists(other):
            clash = path.is_file() and path.samefile(other)
        else:
            clash = path.resolve() == Path(other).resolve()
        if clash:
            raise ValueError(f"Writing {output} would overwrite {other}. Choose another name.")
    check_writable(output)


def check_picture(path: str, *others: str | None) -> None:
    """Refuse a picture that could not be drawn or saved."""
    if Path(path).suffix.lower() not in _PICTURE_SUFFIXES:
        raise ValueError(
            f"The name of the picture, {path}, must end in one of {', '.join(_PICTURE_SUFFIXES)}."
        )
    check_output(path, *others)
    import_module("widemargin.plots")


@contextmanager
def picture(path: str) -> Iterator[Any]:
    """Axes that are saved at the end of the block. No window opens."""
    from matplotlib.figure import Figure

    from widemargin.io.streams import atomic_write

    figure = Figure(figsize=(8, 5.5), dpi=130, layout="constrained")
    yield figure.subplots()
    # Given a real file, the JPEG encoder writes to its descriptor and takes a short write for a whole one.
    drawn = io.BytesIO()
    figure.savefig(drawn, format=Path(path).suffix[1:].lower())
    with atomic_write(path) as file:
        file.write(drawn.getvalue())
