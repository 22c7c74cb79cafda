"""Caffe's process-wide settings: CPU or GPU mode, the GPU's number, the random seed, and the worker's rank."""

import functools
import os
import secrets
import sys
from dataclasses import dataclass

from .devices import open_device, requested_device, usable_cores
from .devices.base import Device
from .errors import DeviceError


@dataclass
class Mode:
    gpu: bool = False
    gpu_index: int = 0
    seed: int | None = None
    solver_count: int = 1
    solver_rank: int = 0

    def device(self) -> Device:
        """ISOBREW_DEVICE overrides the mode. GPU mode without a GPU means the CPU, since the bits are the same."""
        name = requested_device() or self.gpu_name() or "cpu"
        return open_device(name, share_of_cores(self.solver_count)) if self.solver_count > 1 else open_device(name)

    def gpu_name(self) -> str | None:
        return f"{kind}:{self.gpu_index}" if self.gpu and (kind := _gpu_kind(self.gpu_index)) else None

    def new_seed(self) -> int:
        return secrets.randbits(63) if self.seed is None else self.seed


def share_of_cores(workers: int) -> int | None:
    """The threads for each of the workers that share this process's cores; None if ISOBREW_THREADS decides."""
    return None if os.environ.get("ISOBREW_THREADS", "").strip() else max(len(usable_cores()) // workers, 1)


def gpu_count() -> int:
    """How many GPUs "all" stands for. None of them is opened."""
    from .devices.gpu import device_count

    try:
        return 1 if requested_device() else max(device_count("cuda"), 1)
    except DeviceError:
        return 1


@functools.cache
def _gpu_kind(index: int) -> str | None:
    """CUDA if its GPU works, or else OpenCL if its GPU does. With neither, says why."""
    from .devices.gpu import device_count, opencl_gpu_count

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
    if MODE.solver_rank == 0:
        cause = cause.partition("\n")[0]  # a compiler's log may follow
        print(f"isobrew: running on the CPU, with the same results, as no GPU is usable ({cause})", file=sys.stderr)
    return None


def _try_gpu(kind: str, index: int, count: int) -> None:
    """Opens only the GPU asked for, since opening one holds memory on it that its own worker needs.

    A number past the last is an error when the caller opens it, unless the machine's only GPU is unusable too.
    """
    if index < count or count <= 1:
        open_device(f"{kind}:{index if index < count else 0}")


MODE = Mode()
