"""Reading a large table beside pandas, and the memory of ``widemargin predict`` as its file grows."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.report import COUNT, RATIO, SIGNIFICANT, TEXT, Table
from benchmarks.settings import OURS, Settings

WORKLOADS = ("read-table", "predict-stream")

_ROWS, _FEATURES = 1_000_000, 20
# Each ends with the features as one array, and the labels.
_READERS = {
    OURS: "read_data({path!r})",
    "pandas": "X = pandas.read_{kind}({path!r}); y = X.pop('y').to_numpy(); X.to_numpy()",
}
_COMMAND = "from widemargin.cli import main\nwith suppress(SystemExit): main({!r})"
_MEASURED = """
import time
from contextlib import suppress
import pandas, pyarrow.parquet
import widemargin.io.tables.formats
from benchmarks.timing import peak_bytes
from widemargin.io import read_data
start = time.perf_counter()
{}
print(time.perf_counter() - start, peak_bytes() / 2**20)
"""


def run(names: Sequence[str], settings: Settings) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as folder:
        if "read-table" in names:
            yield _reading(Path(folder), settings.rows or _ROWS, min(settings.repeats, 3))
        if "predict-stream" in names:
            yield _predicting(Path(folder), settings.rows or _ROWS)


def write_numbers(path: Path, rows: int, decimals: int | None = 6) -> None:
    """Normal features, rounded unless ``decimals`` is ``None``, and a label of 0 or 1."""
    X = np.random.default_rng(0).standard_normal((_FEATURES, rows))
    X = X if decimals is None else (X if decimals else 1000 * X).round(decimals)
    table = pa.table({f"x{j}": column for j, column in enumerate(X)} | {"y": (X[0] > 0).astype(int)})
    (pyarrow.parquet.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, path)


def measure(code: str) -> tuple[float, float]:
    """The seconds and the peak megabytes of a process that runs ``code``."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    output = subprocess.check_output([sys.executable, "-c", _MEASURED.format(code)], env=environment)
    seconds, megabytes = map(float, output.split()[-2:])
    return seconds, megabytes


def _reading(folder: Path, rows: int, repeats: int) -> Table:
    files = {
        "CSV, 6 decimals": ("csv", 6),
        "CSV, all digits": ("csv", None),
        "CSV, whole numbers": ("csv", 0),
        "Parquet": ("parquet", None),
    }
    results = []
    for title, (kind, decimals) in files.items():
        write_numbers(path := folder / f"numbers.{kind}", rows, decimals)
        codes = [code.format(path=str(path), kind=kind) for code in _READERS.values()]
        turns = [[measure(code) for code in codes] for _ in range(repeats)]
        row = {"File": title, "Size (MB)": path.stat().st_size / 2**20}
        for name, runs in zip(_READERS, zip(*turns, strict=True), strict=True):
            row[f"{name} (s)"], row[f"{name} (MB)"] = map(median, zip(*runs, strict=True))
        results.append(row | {"Speed-up": row["pandas (s)"] / row[f"{OURS} (s)"]})
    columns = {"File": TEXT, "Size (MB)": COUNT} | {f"{name} (s)": SIGNIFICANT for name in _READERS}
    columns |= {"Speed-up": RATIO} | {f"{name} (MB)": COUNT for name in _READERS}
    note = "Medians of interleaved runs, each in a new process that has imported both. MB is its peak."
    return Table(f"Reading {rows:,} rows of {_FEATURES + 1} numbers", columns, results, note)


def _predicting(folder: Path, rows: int) -> Table:
    model, results = str(folder / "model.wm"), []
    write_numbers(path := folder / "train.csv", 1000)
    measure(
        _COMMAND.format(["train", str(path), "--learner", "linear-svc", "--folds", "0", "--model", model])
    )
    for kind in ("csv", "parquet"):
        for count in (rows // 2, 2 * rows):
            write_numbers(path := folder / f"new.{kind}", count)
            output = folder / f"{count}.{kind}"
            flags = ["--keep", "x0", "--scores", "--output", str(output)]
            seconds, peak = measure(_COMMAND.format(["predict", model, str(path), *flags]))
            if not output.exists():
                raise ValueError(f"The prediction of {path.name} failed.")
            size = path.stat().st_size / 2**20
            results.append(
                {"In and out": kind, "Rows": count, "Size (MB)": size, "Seconds": seconds, "Peak (MB)": peak}
            )
    columns = {
        "In and out": TEXT,
        "Rows": COUNT,
        "Size (MB)": COUNT,
        "Seconds": SIGNIFICANT,
        "Peak (MB)": COUNT,
    }
    return Table("predict --keep --scores, with a linear model", columns, results)
