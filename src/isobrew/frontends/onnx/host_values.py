"""Works out small tensors on the host, from the operators' own rules, so they have the bits that a device gives."""

from collections.abc import Mapping, Sequence
from typing import Any

from isobrew.devices import open_device
from isobrew.errors import ModelError
from isobrew.ir import primitives
from isobrew.ir.extent import is_symbolic
from isobrew.ir.scalar import convert
from isobrew.ir.tensor import Tensor, Value
from isobrew.ir.types import KINDS, Array, DType
from isobrew.plan.program import Program


def on_reference(tensors: Sequence[Tensor], arrays: Mapping[Value, Array]) -> list[Array]:
    """Any symbolic extent behind the tensors is thereby fixed."""
    device = open_device("reference")
    executable = device.compile(Program({v: device.upload(array, v.dtype) for v, array in arrays.items()}, tensors))
    executable.run()
    return [device.download(placed) for placed in executable.outputs]


def as_tensor(array: Array, dtype: DType) -> Tensor:
    """An array of objects holds symbolic extents."""
    if array.dtype != object:
        return primitives.literal(array, dtype)
    pieces = [integer(n, dtype).broadcast((1,)) for n in array.flat]
    return primitives.reshape(primitives.concatenate(pieces, 0), array.shape)


def integer(size: Any, dtype: DType) -> Tensor:
    if not is_symbolic(size) or not -(2**31) <= size < 2**31:
        return primitives.literal(int(size), dtype)
    return primitives.map(lambda n: convert(n, KINDS[dtype]), primitives.integers((), (), size), dtype=dtype)


def require_indices(indices: Array, extent: int) -> None:
    for index in (
        [] if not indices.size else indices.flat if indices.dtype == object else [indices.min(), indices.max()]
    ):
        if not -extent <= (index if is_symbolic(index) else int(index)) < extent:
            raise ModelError(f"index {index} is out of range for an axis of extent {extent}")
