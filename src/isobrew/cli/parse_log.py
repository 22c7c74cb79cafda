"""`parse_log.py`: Caffe's tool for making CSV files of a log."""

import csv
import io
import math
import os

import click

from isobrew.files import atomic_write

from .training_log import ITERATION, OUTPUT, RATE, Line, read_log

Row = dict[str, float]


def _rows(lines: list[Line], phase: str) -> list[Row]:
    """A row ends with its iteration, or once it is as wide as the first. Its rate is the last one logged before it."""
    rows: list[Row] = []
    iteration, rate = None, math.nan
    for seconds, message in lines:
        if output := OUTPUT.search(message):
            if output[1] == phase and iteration is not None:
                is_full = len(rows) > 1 and len(rows[-1]) == len(rows[0])
                if not rows or is_full or rows[-1]["NumIters"] != iteration:
                    rows.append({"NumIters": iteration, "Seconds": seconds, "LearningRate": rate})
                rows[-1][output[2]] = float(output[3])
        elif found := ITERATION.search(message):
            iteration = float(found[1])
            rate = float(logged[1]) if (logged := RATE.search(message)) else rate
    if rows:  # the first comes before any rate
        rows[0]["LearningRate"] = rows[1]["LearningRate"] if len(rows) > 1 else rate
    return rows


@click.command("parse_log")
@click.argument("log_path", metavar="LOG")
@click.argument("folder", metavar="OUTPUT_DIR")
@click.option("--delimiter", default=",", help="The character between columns. Default: a comma.")
@click.option("--verbose", is_flag=True, help="Print the files' names.")
def command(log_path: str, folder: str, delimiter: str, verbose: bool) -> None:
    """Write a log's outputs as CSV files.

    They are LOG.train and LOG.test, in OUTPUT_DIR.
    """
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise click.UsageError("--delimiter takes one character, and neither a quote nor a line's end.")
    lines = read_log(log_path)
    for phase in "Train", "Test":
        path = os.path.join(folder, f"{os.path.basename(log_path)}.{phase.lower()}")
        if rows := _rows(lines, phase):
            text = io.StringIO()
            writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows)
            with atomic_write(path) as file:
                file.write(text.getvalue().encode())
        if verbose:
            click.echo(f"Wrote {path}" if rows else f"Not writing {path}; no lines to write")
