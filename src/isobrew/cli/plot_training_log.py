"""`plot_training_log.py`: Caffe's tool for charting logs."""

import itertools
import os
import re
from collections.abc import Sequence

import click

from isobrew.errors import Error, InputError
from isobrew.files import atomic_write

from .parse_log_sh import write_tables
from .results import printable
from .training_log import Event, events, read_log

# For each quantity: its events, the word that marks its name, and its place among an event's values.
QUANTITIES = {
    "Test accuracy": ("test", "acc|top", 0),
    "Test loss": ("test", "loss", 1),
    "Train learning rate": ("train", "rate", 1),
    "Train loss": ("train", "loss", 0),
}
CHARTS = list(itertools.product(QUANTITIES, ("Iters", "Seconds")))
CHART_LIST = "\b\n" + "\n".join(f"{number}: {y} vs. {x}" for number, (y, x) in enumerate(CHARTS))


def _meaning(name: str, phase: str) -> str | None:
    """The quantity whose word comes last, since GoogLeNet's "loss1/top-1" is an accuracy."""
    marks = [
        (match.start(), quantity)
        for quantity, (own, word, _) in QUANTITIES.items()
        for match in re.finditer(word, name, re.IGNORECASE)
        if own == phase
    ]
    return max(marks)[1] if marks else None


def points(found: dict[str, list[Event]], chart: int) -> list[tuple[float, float]]:
    """Caffe goes by place alone, and so can call a loss an accuracy. Here a name that tells comes first."""
    quantity, axis = CHARTS[chart]
    phase, _, place = QUANTITIES[quantity]
    result = []
    for event in found[phase]:
        values = [value for name, value in event.values if _meaning(name, phase) == quantity]
        values += [value for name, value in event.values[place : place + 1] if not _meaning(name, phase)]
        if values:
            result.append((float(event.iteration) if axis == "Iters" else event.seconds, float(values[0])))
    return result


@click.command("plot_training_log", epilog=CHART_LIST)
@click.argument("chart", type=click.IntRange(0, len(CHARTS) - 1))
@click.argument("picture", metavar="PICTURE.png")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
def command(chart: int, picture: str, logs: Sequence[str]) -> None:
    """Chart logs, with Matplotlib.

    CHART is a number from the list below. Each log's tables are also written, as by parse_log.sh.
    """
    if not picture.lower().endswith(".png"):
        raise click.UsageError(f'The picture\'s name must end in .png, and "{picture}" does not.')
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise Error("a chart needs Matplotlib: pip install matplotlib") from None
    (quantity, axis), figure = CHARTS[chart], Figure()
    axes = figure.add_subplot(title=f"{quantity} vs. {axis}", xlabel=axis, ylabel=quantity)
    for path in logs:
        found = events(read_log(path))
        if not (curve := points(found, chart)):
            raise InputError(f"{path} has no {quantity.lower()}")
        write_tables(path, found)
        axes.plot(*zip(*curve, strict=True), marker=".", linewidth=0.75)
    names = [printable(os.path.basename(path).removesuffix(".log")) for path in logs]
    legend = axes.legend(
        axes.lines, ["log"] * len(logs), loc="lower right" if quantity == "Test accuracy" else "upper right"
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)  # given to legend(), "$" would start a formula and "_" hide the name
    with atomic_write(picture) as file:
        figure.savefig(file, format="png")
