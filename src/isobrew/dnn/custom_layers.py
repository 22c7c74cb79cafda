"""Layer types that a script defines, by OpenCV's protocol: `__init__(params, blobs)`, `getMemoryShapes`, `forward`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import MANY, HostLayer
from isobrew.ir.tensor import Shape

from .layer import LayerRecord, as_floats, as_mat

_REGISTERED: dict[str, list[Callable[..., Any]]] = defaultdict(list)


def registerLayer(type: str, layer_class: Callable[..., Any], /) -> None:
    """Makes this door's nets use the class for layers of that type, even a built-in one, from their first `forward`."""
    if not callable(layer_class):
        raise TypeError("class must be callable")
    _REGISTERED[type].append(layer_class)


def unregisterLayer(type: str) -> None:
    """Brings back what the type meant before its last registration."""
    del _REGISTERED[type][-1:]


def registered_class(type_name: str) -> Callable[..., Any] | None:
    return classes[-1] if (classes := _REGISTERED.get(type_name)) else None


class CustomLayer(HostLayer):
    bottom_count = top_count = (0, MANY)

    def __init__(self, layer_class: Callable[..., Any], record: LayerRecord, *arguments: Any) -> None:
        super().__init__(*arguments)
        blocks = (value for field, value in record.spec.ListFields() if field.name.endswith("_param"))
        params = {name: value for block in blocks for name, value in _flattened(block)} | record.unknown_fields
        self._instance = layer_class(params, tuple(as_mat(weights.copy()) for weights in record.weights))
        self._shaped_for: list[Shape] | None = None

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        if (given := [blob.shape for blob in bottoms]) == self._shaped_for:
            return
        self._shaped_for = None  # in case the script's method raises
        shapes = self._instance.getMemoryShapes([list(shape) for shape in given])
        require(
            isinstance(shapes, list | tuple) and len(shapes) >= len(tops) and all(np.ndim(s) == 1 for s in shapes),
            f"getMemoryShapes must return a list with a shape for each of the {len(tops)} top(s), not {shapes!r}",
        )
        for top, shape in zip(tops, shapes, strict=False):
            top.reshape(*map(int, shape))
        self._shaped_for = given

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        outputs = self._instance.forward(tuple(blob.storage.copy(blob.shape) for blob in bottoms))
        outputs = [outputs] if isinstance(outputs, np.ndarray) and outputs.shape == tops[0].shape else outputs
        require(
            outputs is not None and len(outputs) >= len(tops),
            f"forward must return a list with an array for each of the {len(tops)} top(s)",
        )
        for top, output in zip(tops, outputs, strict=False):
            array = as_floats(output, "what forward returned")
            require(array.shape == top.shape, f"forward returned shape {array.shape}, but getMemoryShapes {top.shape}")
            top.storage.write(array)


def _flattened(block: Message) -> Iterator[tuple[str, Any]]:
    """The fields that are written, at any depth. Enums go by name, and a list of one is that one."""
    for field, value in block.ListFields():
        values = [value] if isinstance(value, str) or not hasattr(value, "__len__") else list(value)
        if field.message_type:
            yield from _flattened(values[0])
            continue
        if field.enum_type:
            values = [field.enum_type.values_by_number[number].name for number in values]
        yield field.name, values[0] if len(values) == 1 else tuple(values)
