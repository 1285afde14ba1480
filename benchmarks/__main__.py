"""The benchmark's command. It prints Markdown on standard output, and progress on standard error."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks import (
    accuracy,
    conformal,
    explanations,
    family,
    growth,
    kernel,
    linear,
    lowrank,
    many,
    peers,
    probabilities,
    report,
    similarities,
    sweep,
    tables,
    tuning,
    updates,
)
from benchmarks.settings import Settings

SUITES: dict[str, ModuleType] = {
    "accuracy": accuracy,
    "kernel": kernel,
    "linear": linear,
    "family": family,
    "probabilities": probabilities,
    "tuning": tuning,
    "many": many,
    "updates": updates,
    "growth": growth,
    "lowrank": lowrank,
    "similarities": similarities,
    "explanations": explanations,
    "conformal": conformal,
    "sweep": sweep,
    "tables": tables,
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:14}{' '.join(suite.WORKLOADS)}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time widemargin beside the installed peers. Only ratios from one run count.",
        epilog=f"suites and their workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="workloads or whole suites (default: kernel)")
    add(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="holds mnist/, libsvm/ and tables/ (many, sweep and tables need none)",
    )
    add("--peers", metavar="A,B", help=f"from {', '.join(peers.PEERS)}, or none (default: those installed)")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="PEER:WORKLOAD",
        help="leave out one slow run; repeatable",
    )
    add(
        "--repeats", type=_positive, default=5, metavar="N", help="the most runs of a short call (default: 5)"
    )
    add("--rows", type=_positive, metavar="N", help="thin the data to N rows, for a quick check")
    add("--json", type=Path, metavar="FILE", help="also save the results, which benchmarks.chart draws")
    return parser


def _chosen_peers(asked: str | None) -> dict[str, str]:
    versions = peers.installed()
    names = list(versions) if asked is None else [name for name in asked.split(",") if name != "none"]
    for name in names:
        if name not in peers.PEERS:
            raise ValueError(f"There is no peer {name!r}. Choose from: {', '.join(peers.PEERS)}.")
        if name not in versions:
            raise ValueError(f"{name} is not installed: pip install {peers.PEERS[name]}")
    return {name: versions[name] for name in names}


def _run(options: argparse.Namespace) -> None:
    known = [name for suite in SUITES.values() for name in suite.WORKLOADS]
    asked = options.workloads or ["kernel"]
    for name in asked:
        if name not in known and name not in SUITES:
            raise ValueError(f"There is no workload {name!r}. Choose from: {', '.join([*SUITES, *known])}.")
    skipped = frozenset(entry.partition(":")[::2] for entry in options.skip)
    for peer, workload in skipped:
        if peer not in peers.PEERS or workload not in known:
            raise ValueError(
                f"--skip takes a peer and a workload, as in libsvm:mnist, not {peer}:{workload}."
            )
    made_up = {name for suite in ("many", "sweep", "tables") for name in (suite, *SUITES[suite].WORKLOADS)}
    if options.data is None and not set(asked) <= made_up:
        raise ValueError("--data is required, except by the suites many, sweep and tables.")
    if options.data and not options.data.is_dir():
        raise ValueError(f"--data {options.data} is not a folder.")
    if options.json and not options.json.parent.is_dir():
        raise ValueError(f"--json {options.json} is in a folder that does not exist.")
    versions = _chosen_peers(options.peers)
    settings = Settings(options.data, tuple(versions), skipped, options.repeats, options.rows)

    results: dict[str, Any] = {"machine": report.machine(versions), "tables": []}
    if options.rows:
        results["machine"] += f" Data thinned to {options.rows:,} rows."
    print(results["machine"], end="\n\n", flush=True)
    for suite_name, suite in SUITES.items():
        names = [name for name in suite.WORKLOADS if name in asked or suite_name in asked]
        for table in suite.run(names, settings) if names else ():
            print(table.markdown(), flush=True)
            rows = [{key: row[key] for key in table.columns if key in row} for row in table.rows]
            results["tables"].append({"title": table.title, "rows": rows, "note": table.note})
            if options.json:  # after each table, so that a long run that is stopped keeps what it has
                options.json.write_text(json.dumps(results, indent=1, default=float) + "\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    try:
        _run(parser.parse_intermixed_args(arguments))
    except (OSError, ValueError) as error:
        parser.exit(1, f"Error: {error}\n")


if __name__ == "__main__":
    main()
