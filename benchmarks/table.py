"""Markdown tables, printed row by row so that an interrupted run keeps what it measured."""

import importlib.metadata
import os
import platform
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import isobrew

from .contest import Missing, Result


class Ratio(NamedTuple):
    """Its column ends with a geometric mean."""

    value: float | None


Storage = str | Result | Ratio


def ratio(above: float | None, below: float | None) -> Ratio:
    return Ratio(above / below if above and below else None)


def speedup(own: Result, peers: Iterable[Result]) -> Ratio:
    """Over the fastest peer."""
    return ratio(min((peer.seconds for peer in peers if peer.seconds), default=None), own.seconds)


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.3g}" if seconds < 0.1 else f"{1000 * seconds:.0f}"


def mebibytes(result: Result) -> Storage:
    return result if result.problem else f"{result.figure / 2**20:.0f}" if result.figure else "-"


class Table:
    failures = 0  # in all tables

    def __init__(self, title: str, headings: Sequence[str]) -> None:
        self._headings = headings
        self._ratios: dict[int, list[float | None]] = defaultdict(list)
        self._problems: dict[str, None] = {}
        print(f"\n## {title}\n")
        _print_row(headings)
        _print_row(["---"] * len(headings))

    def __enter__(self) -> "Table":
        return self

    def row(self, label: str, *cells: Storage) -> None:
        _print_row([label, *(self._text(label, column, cell) for column, cell in enumerate(cells, 1))])

    def __exit__(self, *exception: object) -> None:
        if any(len(values) > 1 for values in self._ratios.values()):
            _print_row(["geometric mean", *(_summary(self._ratios[k]) for k in range(1, len(self._headings)))])
        if self._problems:
            print("", *self._problems, sep="\n", flush=True)

    def _text(self, label: str, column: int, cell: Storage) -> str:
        if isinstance(cell, str):
            return cell
        if isinstance(cell, Ratio):
            self._ratios[column].append(cell.value)
            return f"{cell.value:.2f}x" if cell.value else "-"
        if not cell.problem:
            return (milliseconds(cell.seconds) if cell.seconds else "-") + (f" ({cell.note})" if cell.note else "")
        cause = str(cell.problem).partition("\n")[0]
        if isinstance(cell.problem, Missing):
            self._problems[f"- {self._headings[column]} is missing: {cause}"] = None
            return "missing"
        self._problems[f"- {self._headings[column]} failed on {label}: {cause}"] = None
        Table.failures += 1
        return "failed"


def _print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _summary(ratios: list[float | None]) -> str:
    if not (known := [value for value in ratios if value]):
        return ""
    partial = f", {len(known)} of {len(ratios)} rows" if len(known) < len(ratios) else ""
    return f"**{statistics.geometric_mean(known):.2f}x** ({min(known):.2f} to {max(known):.2f}{partial})"


def cores() -> int:
    return len(os.sched_getaffinity(0))


def print_machine(packages: str, *hardware: str) -> None:
    """`packages` is a pattern for the names of those whose versions matter."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    found = {d.name: d.version for d in importlib.metadata.distributions() if re.fullmatch(packages, d.name or "")}
    versions = {"isobrew": isobrew.__version__, "Python": platform.python_version()} | dict(sorted(found.items()))
    print(f"Hardware: {'; '.join([*hardware, processor[1] if processor else platform.machine()])}, {cores()} cores\n")
    print(f"Versions: {', '.join(f'{name} {version}' for name, version in versions.items())}", flush=True)
