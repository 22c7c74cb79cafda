"""GPUs: one kernel source, under a CUDA and an OpenCL runtime."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from isobrew.devices.base import Device
from isobrew.errors import DeviceError
from isobrew.extras import needs
from isobrew.ir import primitives
from isobrew.ir.evaluate import compute
from isobrew.ir.scalar import Scalar, fma, select, sqrt, to_float
from isobrew.ir.tensor import Value
from isobrew.plan.program import Program

_EXTRAS = {"cuda": ["cuda13", "cuda12"], "opencl": ["opencl"]}


def _runtime(kind: str) -> Any:
    try:
        return importlib.import_module(f"{__name__}.{kind}")
    except ImportError as error:
        cause = str(error).strip().partition("\n")[0]
        raise DeviceError(needs(f"{cause}; the {kind} device", *_EXTRAS[kind])) from None


def device_count(kind: str) -> int:
    return int(_runtime(kind).device_count())


def opencl_gpu_count() -> int:
    try:
        return sum(map(_runtime("opencl").is_gpu, _runtime("opencl").all_devices()))
    except DeviceError:
        return 0


def open_gpu(kind: str, index: int) -> Device:
    if index >= (count := device_count(kind)):
        raise DeviceError(f"there is no device {kind}:{index}: this machine has {count} {kind} device(s)")
    device: Device = getattr(_runtime(kind), "CudaDevice" if kind == "cuda" else "OpenClDevice")(index)
    self_test(device)
    return device


_TRIALS: dict[str, Callable[[Scalar, Scalar], Scalar]] = {
    "flushes subnormal numbers to zero": lambda a, b: a * 2.0**-130 + b * 2.0**-133,
    "does not round division correctly": lambda a, b: a / b,
    "does not round square roots correctly": lambda a, b: sqrt(a),
    "fuses a multiplication and an addition unasked": lambda a, b: a * b - 2,
    "loses the sign of a zero": lambda a, b: select(a < b, -0.0, 1.0) * a,
    "loses the sign of a negated zero": lambda a, b: -to_float(a > b) * a,
    "rounds fma twice": lambda a, b: fma(a, b, -2),
}


def self_test(device: Device) -> None:
    """Refuses a device whose arithmetic is not IEEE 754's."""

    def trials(a: Scalar, b: Scalar) -> list[Scalar]:
        return [trial(a, b) for trial in _TRIALS.values()]

    numbers = np.linspace(1, 2, 1021, dtype=np.float32), np.linspace(2.1, 0.9, 1021, dtype=np.float32)
    inputs = {Value(array.shape): device.upload(array) for array in numbers}
    executable = device.compile(Program(inputs, primitives.map_many(trials, *(value.whole() for value in inputs))))
    executable.run()
    for (fault, trial), placed in zip(_TRIALS.items(), executable.outputs, strict=True):
        if device.download(placed).tobytes() != compute(trial, *numbers).tobytes():
            raise DeviceError(f"{device.name}, {device.description}, {fault}, so its bits would differ")
