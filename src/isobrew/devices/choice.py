"""Chooses a GPU where any will do, and shares out the cores."""

import functools
import os
import sys

from isobrew.errors import DeviceError

from . import core_count, open_device, requested_device


def gpu_name(index: int, quiet: bool = False) -> str | None:
    """None if no GPU is usable, which unless `quiet` is said once."""
    return f"{kind}:{index}" if (kind := _gpu_kind(index, quiet)) else None


def share_of_cores(workers: int) -> int | None:
    """The threads for each of the workers that share this process's cores; None if ISOBREW_THREADS decides."""
    return None if os.environ.get("ISOBREW_THREADS", "").strip() else max(core_count() // workers, 1)


def gpu_count() -> int:
    """How many GPUs "all" stands for. None of them is opened."""
    from .gpu import device_count

    try:
        return 1 if requested_device() else max(device_count("cuda"), 1)
    except DeviceError:
        return 1


@functools.cache
def _gpu_kind(index: int, quiet: bool = False) -> str | None:
    """CUDA if its GPU works, or else OpenCL if its GPU does. With neither, says why."""
    from .gpu import device_count, opencl_gpu_count

    try:
        _try_gpu("cuda", index, device_count("cuda"))
        return "cuda"
    except DeviceError as error:
        cause = str(error)
    if count := opencl_gpu_count():
        try:
            _try_gpu("opencl", index, count)
            return "opencl"
        except DeviceError as error:
            cause = str(error)
    if not quiet:
        cause = cause.partition("\n")[0]  # a compiler's log may follow
        print(f"isobrew: running on the CPU, with the same results, as no GPU is usable ({cause})", file=sys.stderr)
    return None


def _try_gpu(kind: str, index: int, count: int) -> None:
    """Opens only the GPU asked for, since opening one holds memory on it that its own worker needs.

    A number past the last is an error when the caller opens it, unless the machine's only GPU is unusable too.
    """
    if index < count or count <= 1:
        open_device(f"{kind}:{index if index < count else 0}")
