"""pycaffe's stopwatch."""

import time

from isobrew.devices import requested_device

from ._mode import MODE


def _now() -> float:
    """The time once a GPU has done all that it was given."""
    if MODE.gpu or requested_device():
        MODE.device().synchronize()
    return time.perf_counter()


class Timer:
    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = _now()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = _now() - self._started, None

    @property
    def ms(self) -> float:
        """Milliseconds from the last start to its stop. Reading this stops the timer."""
        self.stop()
        return 1000 * self._seconds
