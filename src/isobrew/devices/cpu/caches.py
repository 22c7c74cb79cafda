"""The size of a core's own cache, by which the planner slices. It changes no result."""

import contextlib
import functools
from pathlib import Path

USUAL = 2**20  # bytes, where the system does not tell
LEAST, MOST = 2**18, 2**21
LEVEL_2 = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")  # after the two of level 1


@functools.cache
def level_2_bytes(path: Path = LEVEL_2) -> int:
    """Within bounds, since a larger one is shared among cores, and a virtual machine may make one up."""
    with contextlib.suppress(OSError, ValueError):
        return min(max(1024 * int(path.read_text().strip().removesuffix("K")), LEAST), MOST)
    return USUAL
