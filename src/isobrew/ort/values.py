"""`OrtValue`: a NumPy array, or a CuPy array on a GPU."""

import ctypes
import importlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from isobrew.devices import open_device
from isobrew.ir.types import Array, DType

from .capi.onnxruntime_pybind11_state import EPFail, InvalidArgument
from .descriptions import tensor_type

DLPACK_CUDA = 2


def _cupy(device_type: str, device_id: int) -> Any:
    if device_type.lower() not in ("cuda", "gpu"):
        raise EPFail(f'a value can lie on "cpu" or "cuda", not on "{device_type}"')
    open_device(f"cuda:{device_id}")  # which says what is missing
    return importlib.import_module("cupy")


def dtype_of(element_type: Any) -> DType:
    """Of a NumPy type, or of ONNX's number for one."""
    from onnx.helper import tensor_dtype_to_np_dtype

    return np.dtype(tensor_dtype_to_np_dtype(element_type) if isinstance(element_type, int) else element_type)


def on_host(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(on_host, value))
    return value.get() if hasattr(value, "__cuda_array_interface__") else value


def moved(array: Any, device_type: str, device_id: int) -> Any:
    """The array itself if it is there already."""
    if device_type.lower() == "cpu":
        return on_host(array)
    cupy = _cupy(device_type, device_id)
    with cupy.cuda.Device(device_id):
        return cupy.asarray(array)


def at_address(address: int, shape: Sequence[int], element_type: Any, device_type: str, device_id: int) -> Any:
    """An array over the caller's memory."""
    dtype, shape = dtype_of(element_type), tuple(shape)
    if not (nbytes := math.prod(shape) * dtype.itemsize):
        return moved(np.empty(shape, dtype), device_type, device_id)
    if not address:
        raise InvalidArgument(f"an array of shape {shape} needs a buffer_ptr")
    if device_type.lower() == "cpu":
        return np.frombuffer(memoryview((ctypes.c_char * nbytes).from_address(address)), dtype).reshape(shape)
    cupy = _cupy(device_type, device_id)
    memory = cupy.cuda.UnownedMemory(address, nbytes, None, device_id)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


class OrtValue:
    """Made by its static methods and by sessions. On the CPU it shares the memory of the array that it was made of."""

    def __init__(self, value: Any) -> None:
        self._value = value  # a list for a sequence, and None for an optional without a value

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return OrtValue(moved(np.asarray(numpy_obj, order="C"), device_type, device_id))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return OrtValue(moved(np.zeros(tuple(shape), dtype_of(element_type)), device_type, device_id))

    @staticmethod
    def from_dlpack(data: Any, /) -> "OrtValue":
        kind, index = data.__dlpack_device__()
        return OrtValue((_cupy("cuda", index) if kind == DLPACK_CUDA else np).from_dlpack(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self._value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def numpy(self) -> Any:
        return on_host(self._value)

    def data_ptr(self) -> int:
        return int(self._value.ctypes.data if self.device_name() == "cpu" else self._value.data.ptr)

    def device_name(self) -> str:
        return "cuda" if hasattr(self._value, "__cuda_array_interface__") else "cpu"

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        return (
            f"seq({tensor_type(self._value[0].dtype)})" if self.is_tensor_sequence() else tensor_type(self._value.dtype)
        )

    def element_type(self) -> int:
        from onnx.helper import np_dtype_to_tensor_dtype

        return int(np_dtype_to_tensor_dtype(self._value.dtype))

    def tensor_size_in_bytes(self) -> int:
        return int(self._value.nbytes)

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: "Array | OrtValue") -> None:
        given, held = unwrapped(data), self._value
        if (given.dtype, given.size) != (held.dtype, held.size):
            raise InvalidArgument(
                f"{held.dtype} of shape {held.shape} has no room for {given.dtype} of shape {given.shape}"
            )
        device = self.device_name()
        held[...] = moved(given, device, 0 if device == "cpu" else held.device.id).reshape(held.shape)


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value
