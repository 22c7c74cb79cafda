"""How much a model may ask for. Each limit is far above any published model's needs; docs/limits.md lists them."""

import contextlib
import re
from pathlib import Path

from .errors import DeviceError, ModelError

MAX_TEXT_BYTES = 2**24  # of a prototxt, a label map or a picture's annotations, which are parsed in Python
MAX_LINE = 2**16  # characters in a line of a list
MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit
MAX_LAYERS = 100_000
MAX_NESTING = 32  # of groups in an HDF5 file, sub-graphs and functions in an ONNX model, and XML or JSON
MAX_ELEMENTS = 2**31 - 1  # kernels index a value with 32-bit integers
MAX_PIXELS = 2**30  # of an image file, as in OpenCV
MAX_AXES = 32
MAX_STEPS = 2**45  # in one operation: its results, times the terms of each
MAX_UNROLLED = 10_000  # parts that a layer records one by one, such as time steps
MAX_COUNT = 2**20  # of things that Python takes one at a time: an iteration's batches, a batch's records
MAX_ITERATIONS = 2**20  # of an ONNX Loop or Scan
SMALL_BYTES = 2**26  # less than this is allocated without asking how much memory there is


def within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise ModelError(f"{what} is {amount:,}, over isobrew's limit of {limit:,}")


def require_memory(size: int) -> None:
    """Linux grants more bytes than it has, and kills the process that then uses them."""
    if size >= SMALL_BYTES and size > (free := _free_bytes()):
        raise DeviceError(f"out of memory: it needs {size >> 20:,} MiB more, and {int(free) >> 20:,} MiB is free")


def _free_bytes(root: Path = Path("/")) -> float:
    """Memory and swap, within a container's cap. Where the system does not say, there is no bound."""
    free = float("inf")
    with contextlib.suppress(OSError, KeyError, ValueError):  # a cgroup without a cap says "max"
        kib = dict(re.findall(r"(\w+): +(\d+)", (root / "proc/meminfo").read_text("ascii")))
        swap = 1024 * int(kib["SwapFree"])
        free = 1024 * int(kib["MemAvailable"]) + swap
        cap = int((root / "sys/fs/cgroup/memory.max").read_text("ascii"))
        used = dict(map(str.split, (root / "sys/fs/cgroup/memory.stat").read_text("ascii").splitlines()))["anon"]
        free = min(free, cap - int(used) + swap)
    return free
