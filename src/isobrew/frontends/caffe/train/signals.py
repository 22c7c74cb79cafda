"""Signals as requests, which a solver serves between iterations."""

import contextlib
import signal
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

EFFECTS = ("stop", "snapshot", "none")


@dataclass
class Requests:
    stop: bool = False
    snapshot: bool = False


def listening(requests: Requests, sigint: str, sighup: str) -> contextlib.AbstractContextManager[None]:
    """SIGINT and SIGHUP each have one of EFFECTS. SIGTERM asks for a snapshot and a stop."""
    effects = {signal.SIGINT: [sigint], signal.SIGTERM: ["snapshot", "stop"]}
    if hasattr(signal, "SIGHUP"):
        effects[signal.SIGHUP] = [sighup]

    def handle(number: int, frame: object) -> None:
        for effect in effects[signal.Signals(number)]:
            if effect != "none":
                setattr(requests, effect, True)

    return handling(effects, handle)


@contextlib.contextmanager
def handling(numbers: Iterable[int], handle: Callable[[int, object], None]) -> Iterator[None]:
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
