"""``widemargin svm-scale``."""

import sys
from dataclasses import replace

import numpy as np

from widemargin.cli.libsvm.flags import Reader, finite, parse
from widemargin.cli.outputs import check_output
from widemargin.cli.standard_streams import check_standard_output
from widemargin.io.libsvm.ranges import measure_ranges, read_ranges, write_ranges
from widemargin.io.libsvm.text import format_rows, read_libsvm

_FLAGS: dict[str, tuple[Reader, ...]] = {
    "-l": (finite,),
    "-u": (finite,),
    "-y": (finite, finite),
    "-s": (str,),
    "-r": (str,),
}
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


def run(words: list[str]) -> None:
    flags, (path,) = parse("svm-scale", words, _FLAGS, ("data_filename",))
    limits = flags.get("-l", -1.0), flags.get("-u", 1.0)
    y_limits = (flags["-y"][0], flags["-y"][1]) if "-y" in flags else None
    if limits[0] >= limits[1] or (y_limits and y_limits[0] >= y_limits[1]):
        raise ValueError("inconsistent lower/upper specification: a lower limit must be below its upper one.")
    if "-r" in flags and "-s" in flags:
        raise ValueError("cannot use -r and -s simultaneously.")

    check_output(flags.get("-s"), path)
    saved = read_ranges(flags["-r"]) if "-r" in flags else None
    rows = read_libsvm(path, first_index=0)
    ranges = measure_ranges(rows.entries, rows.y, limits, y_limits)
    if saved:
        for index in np.setdiff1d(ranges.indices, saved.indices, assume_unique=True):
            print(
                f"WARNING: feature index {index} appeared in file {path} was not seen in the scaling factor "
                f"file {flags['-r']}. The feature is scaled to 0.",
                file=sys.stderr,
            )
        ranges = saved if saved.y_limits else replace(saved, y_limits=y_limits, y_range=ranges.y_range)
    if "-s" in flags:
        write_ranges(ranges, flags["-s"])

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
