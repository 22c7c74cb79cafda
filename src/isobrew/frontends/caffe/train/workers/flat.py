"""Many tensors as one flat tensor, and back."""

import math
from collections.abc import Iterator, Sequence

from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor, row_major_strides


def _piece(flat: Tensor, start: int, shape: Shape) -> Tensor:
    return flat.view(shape, [(0, stride) for stride in row_major_strides(shape)], [start])


def pack(tensors: Sequence[Tensor], size: int = 0) -> Tensor:
    """The tensors' elements one after another, and then zeros up to `size`."""
    pieces = [primitives.reshape(tensor, (tensor.size,)) for tensor in tensors]
    padding = size - sum(piece.size for piece in pieces)
    return primitives.concatenate([*pieces, primitives.full((padding,), 0.0)] if padding > 0 else pieces, 0)


def unpack(flat: Tensor, shapes: Sequence[Shape]) -> Iterator[Tensor]:
    start = 0
    for shape in shapes:
        yield primitives.copy(_piece(flat, start, shape))
        start += math.prod(shape)
