"""Reading the log of a training run, Caffe's or isobrew's."""

import datetime
import itertools
import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.text_files import read_text_lines

NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf)"
ITERATION = re.compile(r"Iteration (\d+)")
RATE = re.compile(rf"\blr = ({NUMBER})")
LOSS = re.compile(rf", loss = ({NUMBER})")
OUTPUT = re.compile(rf"(Train|Test) net output #\d+: (.+?) = ({NUMBER})")
# Newer versions of glog write the year too. A launcher may put a rank in front.
_LINE = re.compile(r"[IWEF](?:\d{4})?(\d\d)(\d\d) (\d\d):(\d\d):(\d\d)\.(\d{6}) .*?\] (.*)")
_YEARS_BETWEEN_LEAP_DAYS = 8


class Line(NamedTuple):
    seconds: float  # since solving began
    message: str


def read_log(path: str) -> list[Line]:
    """The lines from "Solving" on, or all of them if a script stepped the solver itself."""
    found = [match for line in read_text_lines(path, "replace") if (match := _LINE.search(line))]
    start = next((index for index, match in enumerate(found) if match[7].startswith("Solving")), None)
    if start is None and not any(ITERATION.search(match[7]) for match in found):
        raise InputError(f"{path} is not a log of training, which goes to the error stream: save it with 2> or 2>&1")
    found = found[start:]
    times = _times(path, [tuple(map(int, match.groups()[:6])) for match in found])
    return [Line((time - times[0]).total_seconds(), match[7]) for time, match in zip(times, found, strict=True)]


def _times(path: str, stamps: list[tuple[int, ...]]) -> list[datetime.datetime]:
    """A stamp has no year. The last is of the year in which the file was written, or the latest that has its days."""
    new_years = [0, *itertools.accumulate(int(b[0] < a[0]) for a, b in itertools.pairwise(stamps))]
    first = datetime.date.fromtimestamp(os.path.getmtime(path)).year - new_years[-1]
    for year in range(first, first - _YEARS_BETWEEN_LEAP_DAYS, -1):
        try:
            return [
                datetime.datetime(year + later, month, day, hour, minute, second, microsecond)
                for later, (month, day, hour, minute, second, microsecond) in zip(new_years, stamps, strict=True)
            ]
        except ValueError:
            continue
    raise InputError(f"{path}: a line has an impossible date or time")


@dataclass
class Event:
    """A display of the training loss, or a test. Its numbers are as the log spells them."""

    iteration: str
    seconds: float
    values: list[tuple[str, str]] = field(default_factory=list)  # by name: the loss and the rate, or a test's outputs


def events(lines: list[Line]) -> dict[str, list[Event]]:
    """Under "train" and "test"."""
    displays: list[Event] = []
    tests: list[Event] = []
    for seconds, message in lines:
        if output := OUTPUT.search(message):
            if output[1] == "Test" and tests:
                tests[-1].values.append((output[2], output[3]))
        elif iteration := ITERATION.search(message):
            if "Testing net" in message:
                tests.append(Event(iteration[1], seconds))
            elif loss := LOSS.search(message):
                displays.append(Event(iteration[1], seconds, [("loss", loss[1])]))
            elif (rate := RATE.search(message)) and displays and displays[-1].iteration == iteration[1]:
                displays[-1].values.append(("learning rate", rate[1]))
    return {"train": displays, "test": tests}
