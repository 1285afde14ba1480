"""``widemargin svm-scale``."""

import sys
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from widemargin.cli.libsvm.flags import finite, parse
from widemargin.cli.outputs import check_output
from widemargin.cli.standard_streams import check_standard_output
from widemargin.io.libsvm.ranges import Interval, format_ranges, measure_ranges, read_ranges
from widemargin.io.libsvm.text import format_rows, read_libsvm
from widemargin.io.streams import atomic_write

HELP = """
widemargin svm-scale [options] data_filename
  -l lower        what a feature's least value becomes (default -1)
  -u upper        what its greatest becomes (default 1)
  -y lower upper  scale the labels too, to these limits
  -s file         save the ranges to a file
  -r file         use the ranges and limits saved in a file

Examples:
  widemargin svm-scale -s ranges train > train.scaled
  widemargin svm-scale -r ranges test > test.scaled
"""


@dataclass(frozen=True)
class _Flags:
    lower: Annotated[float, "-l", finite] = -1.0
    upper: Annotated[float, "-u", finite] = 1.0
    y_limits: Annotated[Interval | None, "-y", finite, finite] = None
    save: Annotated[str | None, "-s", str] = None
    restore: Annotated[str | None, "-r", str] = None


def run(words: list[str]) -> None:
    given, (path,) = parse(_Flags, "svm-scale", words, "data_filename")
    flags = _Flags(**given)
    limits, y_limits = (flags.lower, flags.upper), flags.y_limits
    if limits[0] >= limits[1] or (y_limits and y_limits[0] >= y_limits[1]):
        raise ValueError("inconsistent lower/upper specification: a lower limit must be below its upper one.")
    if flags.restore is not None and flags.save is not None:
        raise ValueError("cannot use -r and -s simultaneously.")

    check_output(flags.save, path)
    saved = read_ranges(flags.restore) if flags.restore is not None else None
    rows = read_libsvm(path, first_index=0)
    ranges = measure_ranges(rows.entries, rows.y, limits, y_limits)
    if saved:
        for index in np.setdiff1d(ranges.indices, saved.indices, assume_unique=True):
            print(
                f"WARNING: feature index {index} appeared in file {path} was not seen in the scaling factor "
                f"file {flags.restore}. The feature is scaled to 0.",
                file=sys.stderr,
            )
        ranges = saved if saved.y_limits else replace(saved, y_limits=y_limits, y_range=ranges.y_range)
    if flags.save is not None:
        with atomic_write(flags.save) as file:
            file.write(format_ranges(ranges))

    labels = np.empty((len(rows.lines), 0)) if rows.y is None else ranges.scale_labels(rows.y)[:, None]
    done = n_entries = 0
    for block in ranges.scale_rows(rows.entries):
        sys.stdout.buffer.writelines(format_rows(labels[done : done + block.shape[0]], block, digits=6))
        check_standard_output()
        done += block.shape[0]
        n_entries += len(block.data)
    if n_entries > len(rows.entries.data):
        print(
            f"WARNING: original #nonzeros {len(rows.entries.data)}\n       > new      #nonzeros {n_entries}\n"
            "With -l 0, features that are never negative stay sparse.",
            file=sys.stderr,
        )
