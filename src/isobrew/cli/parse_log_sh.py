"""`parse_log.sh`: Caffe's tool for making tables of a log, as gnuplot reads them."""

import itertools
import os

import click

from isobrew.files import atomic_write

from .training_log import Event, events, read_log

HEADINGS = {"train": "#Iters Seconds TrainingLoss LearningRate", "test": "#Iters Seconds TestAccuracy TestLoss"}


def write_tables(log_path: str, found: dict[str, list[Event]]) -> None:
    """Into the working folder."""
    for phase, heading in HEADINGS.items():
        rows = [[e.iteration, f"{e.seconds:f}", *(value for _, value in e.values[:2])] for e in found[phase]]
        widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        with atomic_write(f"{os.path.basename(log_path)}.{phase}") as file:
            file.write("\n".join([heading, *lines, ""]).encode())


@click.command("parse_log.sh")
@click.argument("log_path", metavar="LOG")
def command(log_path: str) -> None:
    """Write a log's losses and tests as tables.

    They are LOG.train and LOG.test, in the working folder. TestAccuracy and TestLoss are a test's first two outputs.
    """
    write_tables(log_path, events(read_log(log_path)))
