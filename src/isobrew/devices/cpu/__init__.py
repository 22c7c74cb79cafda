"""The CPU device. It compiles for the host's vector unit with llvmlite, so installing needs no compiler."""

import functools
import os

from isobrew.devices.host import core_count
from isobrew.errors import DeviceError

from .device import CpuDevice
from .isa import choose
from .teams import MAX_THREADS


def open_cpu(threads: int | None) -> CpuDevice:
    setting = os.environ.get("ISOBREW_THREADS", "").strip() if threads is None else str(threads)
    return _open(os.environ.get("ISOBREW_CPU", "").strip().lower() or "native", setting)


@functools.cache
def _open(cap: str, threads: str) -> CpuDevice:
    if not threads:
        return CpuDevice(choose(cap), min(core_count(), MAX_THREADS))
    if not threads.isdecimal() or not 1 <= int(threads) <= MAX_THREADS:
        raise DeviceError(
            f'the thread count (threads or ISOBREW_THREADS) must be from 1 to {MAX_THREADS}, not "{threads}"'
        )
    return CpuDevice(choose(cap), int(threads))
