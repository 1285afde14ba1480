"""Results as tables, written as Markdown or as JSON."""

import math
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib

import widemargin
from widemargin import native

# Formats of a column. SIGNIFICANT is three significant digits without an exponent.
TEXT, COUNT, SIGNIFICANT, RATIO, PERCENT = "{}", "{:,.0f}", "significant", "{:.2f}×", "{:.2%}"
OBJECTIVE, RELATIVE = "{:,.4f}", "{:+.1e}"


@dataclass(frozen=True)
class Table:
    """``columns`` maps each heading to its format. A row maps headings to values, and may lack some."""

    title: str
    columns: dict[str, str]
    rows: list[dict[str, Any]]
    note: str = ""

    def markdown(self) -> str:
        """Columns are padded, so that it reads in a terminal too. Empty ones are left out."""
        columns = []
        for heading, form in self.columns.items():
            cells = [_cell(row.get(heading), form) for row in self.rows]
            if any(cells):
                width = max(3, *map(len, [heading, *cells]))
                pad, rule = (str.ljust, "-" * width) if form == TEXT else (str.rjust, "-" * (width - 1) + ":")
                columns.append([pad(heading, width), rule, *(pad(cell, width) for cell in cells)])
        grid = "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
        return "\n\n".join(filter(None, [f"### {self.title}", grid, self.note])) + "\n"


def _cell(value: Any, form: str) -> str:
    if value is None:
        return ""
    if form == SIGNIFICANT:
        return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value) or 1)))}f}"
    return form.format(value)


def machine(peer_versions: dict[str, str]) -> str:
    """One line on the hardware and the versions."""
    cpu, cpuinfo = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if cpuinfo.exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        cpu = next(names, cpu).rpartition(":")[2].strip()
    versions = {"Python": platform.python_version(), "widemargin": widemargin.__version__, **peer_versions}
    software = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"{cpu}, {joblib.cpu_count()} cores, {native.level()}. {software}."
