"""A layer as OpenCV lists it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import Array

from .errors import raises_cv2_errors


@dataclass(eq=False)
class LayerRecord:
    """Its bottoms and tops are blobs that one layer each writes, so working in place hides no layer's output."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    spec: Message = None  # what the prototxt says; None for the layer of inputs
    line: int | None = None
    weights: tuple[Array, ...] = ()  # replaced and never changed, so that its identity tells of a change
    unknown_fields: dict[str, str] = field(default_factory=dict)
    is_part: bool = False  # the first of the two layers that OpenCV makes of one in the file


def as_array(given: Any, what: str) -> Array:
    if given is None:
        raise InputError(f"{what} is None, as cv2.imread gives for a file that it cannot read")
    try:
        array = np.asarray(given.get() if type(given).__name__ == "UMat" else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers, not {array.dtype}")
    return array


@default_float_mode()
def as_floats(given: ArrayLike, what: str) -> Array:
    """A float32 copy."""
    return as_array(given, what).astype(np.float32, order="C")


def as_mat(array: Array) -> Array:
    """OpenCV's arrays have at least two axes."""
    return array if array.ndim > 1 else array.reshape(-1, 1)


class Layer:
    """What `Net.getLayer` returns."""

    def __init__(self, record: LayerRecord, target: int) -> None:
        self._record, self.name, self.type, self.preferableTarget = record, record.name, record.type, target

    @property
    def blobs(self) -> Sequence[Array]:
        """Copies of the weights. Assign a list to change them."""
        copies = [as_mat(weights.copy()) for weights in self._record.weights]
        if self.type == "InnerProduct" and copies:  # a matrix and a row, whatever axes an old file gave them
            matrix = copies[0].reshape(copies[0].shape[2:]) if copies[0].shape[:-2] == (1, 1) else copies[0]
            return matrix, *(bias.reshape(1, -1) for bias in copies[1:])
        return tuple(copies)

    @blobs.setter
    @raises_cv2_errors
    def blobs(self, blobs: Sequence[ArrayLike]) -> None:
        if not isinstance(blobs, list | tuple):
            raise InputError(f'the blobs of layer "{self.name}" must be a list of arrays')
        self._record.weights = tuple(as_floats(blob, f'a blob of layer "{self.name}"') for blob in blobs)

    def outputNameToIndex(self, outputName: str) -> int:
        """Scripts ask layer 0, to learn whether the net has an input of that name."""
        if self._record.spec is not None:
            return 0
        return self._record.tops.index(outputName) if outputName in self._record.tops else -1

    def __repr__(self) -> str:
        return f"<Layer {self.name!r} of type {self.type!r}>"
