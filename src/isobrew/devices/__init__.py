"""Devices run programs and know no layer. Each is imported and opened when first asked for."""

import functools
import os
import re

import numpy as np

from isobrew.errors import DeviceError

from .base import Device
from .host import core_count as core_count
from .host import usable_cores as usable_cores


def requested_device() -> str | None:
    return os.environ.get("ISOBREW_DEVICE", "").strip() or None


def open_device(name: str | None = None, threads: int | None = None) -> Device:
    """The device of that name, or else the one in ISOBREW_DEVICE, or else the CPU."""
    name = name or requested_device() or "cpu"
    match = re.fullmatch(r"(cuda|opencl)(?::([0-9]+))?|cpu|reference|float64", name.strip().lower())
    if not match:
        raise DeviceError(f'there is no device "{name}": use cpu, cuda[:N], opencl[:N], reference or float64')
    if match[0] == "cpu":
        from .cpu import open_cpu

        return open_cpu(threads)
    return _open(match[1] or match[0], int(match[2] or 0))


@functools.cache
def _open(kind: str, index: int) -> Device:
    if kind in ("cuda", "opencl"):
        from .gpu import open_gpu

        return open_gpu(kind, index)
    from .reference import ReferenceDevice

    return ReferenceDevice(np.float64 if kind == "float64" else np.float32)
