"""OpenCV's back ends and targets, and the device that each pair stands for."""

import os
import sys

from isobrew.devices import core_count, open_device, requested_device
from isobrew.devices.base import Device
from isobrew.errors import DeviceError, warn

BACKENDS = {"DEFAULT": 0, "HALIDE": 1, "INFERENCE_ENGINE": 2, "OPENCV": 3, "VKCOM": 4, "CUDA": 5}
BACKENDS |= {"WEBNN": 6, "TIMVX": 7, "CANN": 8}
TARGETS = {"CPU": 0, "OPENCL": 1, "OPENCL_FP16": 2, "MYRIAD": 3, "VULKAN": 4, "FPGA": 5, "CUDA": 6, "CUDA_FP16": 7}
TARGETS |= {"HDDL": 8, "NPU": 9, "CPU_FP16": 10}
CONSTANTS = {f"DNN_BACKEND_{name}": number for name, number in BACKENDS.items()}
CONSTANTS |= {f"DNN_TARGET_{name}": number for name, number in TARGETS.items()}


def choose_device(backend: int, target: int) -> Device:
    """ISOBREW_DEVICE overrides both. As in OpenCV, a target that this machine lacks means the CPU."""
    if name := requested_device():
        return open_device(name, _threads())
    kinds = {number: name.removesuffix("_FP16").lower() for name, number in TARGETS.items()}
    kind = "cuda" if backend == BACKENDS["CUDA"] else kinds[target]
    if kind != "cpu":
        try:
            return _open_gpu(kind)
        except DeviceError as error:
            cause = str(error).partition("\n")[0]
            message = f"isobrew: running on the CPU, with the same results, as the target is not usable ({cause})"
            warn(message, RuntimeWarning)
    return open_device("cpu", _threads())


def _open_gpu(kind: str) -> Device:
    from isobrew.devices.gpu import device_count, opencl_gpu_count

    if kind not in ("cuda", "opencl"):
        raise DeviceError(f"isobrew has no {kind} device")
    if kind == "opencl" and device_count(kind) and not opencl_gpu_count():
        raise DeviceError("no OpenCL device is a GPU")
    return open_device(kind)


def _threads() -> int | None:
    """As many as `cv2.setNumThreads` allows, unless ISOBREW_THREADS decides."""
    if not (cv2 := sys.modules.get("cv2")) or os.environ.get("ISOBREW_THREADS", "").strip():
        return None
    return min(max(int(cv2.getNumThreads()), 1), core_count())
