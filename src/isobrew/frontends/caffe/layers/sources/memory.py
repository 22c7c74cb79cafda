"""The data layers that read no file: MemoryData and DummyData."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import MANY, Call, DeviceLayer, HostLayer, Layer
from isobrew.frontends.caffe.layers.fillers import fill
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array

from .files import warn_ignored


@register("MemoryData")
class MemoryData(HostLayer):
    """Successive rows of the caller's arrays."""

    bottom_count, top_count = (0, 0), (2, 2)

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        settings = self.spec.memory_data_param
        self._shape: Shape = settings.batch_size, settings.channels, settings.height, settings.width
        require(all(self._shape), "memory_data_param needs batch_size, channels, height and width above 0")
        if self.spec.HasField("transform_param"):
            warn_ignored(self, "transform_param", "transform the arrays yourself")
        tops[0].reshape(*self._shape)
        tops[1].reshape(settings.batch_size)
        self._arrays: tuple[Array, Array] | None = None
        self._next = self._origin = 0  # the indices of the next batch, and of the one that starts the arrays
        self._first_row: int | None = None

    def set_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Starts on new arrays. They are not copied, so later changes to them reach the net."""
        data, labels = np.asarray(data), np.asarray(labels)
        batch_size, sample = self._shape[0], self._shape[1:]
        if data.dtype.kind not in "biuf" or labels.dtype.kind not in "biuf":
            problem = f"the arrays must hold numbers, not {data.dtype} and {labels.dtype}"
        elif data.shape[1:] != sample:
            problem = f"the data must have shape (N, {', '.join(map(str, sample))}), not {data.shape}"
        elif labels.shape[:1] != data.shape[:1] or labels.size != len(data):
            problem = f"{len(data)} rows of data need one label each, not labels of shape {labels.shape}"
        elif not len(data) or len(data) % batch_size:
            problem = f"the number of rows, {len(data)}, must be a positive multiple of the batch size, {batch_size}"
        else:
            # Before any pass the position stands, so that arrays may be given after a snapshot is restored.
            self._arrays, self._origin = (data, labels), 0 if self._first_row is None else self._next
            return
        raise InputError(f'layer "{self.name}": {problem}')

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        if self._arrays is None:
            raise InputError("it has no data yet: call net.set_input_arrays(data, labels) first")
        batch_size = self._shape[0]
        self._first_row = first = (self._next - self._origin) * batch_size % len(self._arrays[0])
        self._next += 1
        for top, array, shape in zip(tops, self._arrays, (self._shape, (batch_size, 1, 1, 1)), strict=True):
            top.reshape(*shape)
            top.storage.write(array[first : first + batch_size])

    def seek(self, batch: int) -> None:
        self._next = batch

    def describe_row(self, row: int) -> str | None:
        return None if self._first_row is None else f"row {self._first_row + row} of the input arrays"


@register("DummyData")
class DummyData(Layer):
    """Tops made by fillers. It becomes one of the two classes below."""

    bottom_count, top_count = (0, 0), (1, MANY)

    def __new__(cls, spec: Message, *args: Any, **kwargs: Any) -> DummyData:
        is_constant = all(filler.type == "constant" for filler in spec.dummy_data_param.data_filler)
        return super().__new__(ConstantData if is_constant else RandomData)

    def recipes(self) -> list[tuple[Message, Shape]]:
        """Each top's filler and shape."""
        settings, tops = self.spec.dummy_data_param, len(self.spec.top)

        def for_each_top(name: str, default: Sequence[Any] = ()) -> list[Any]:
            given = list(getattr(settings, name) or default)
            require(len(given) in (1, tops), f"give {name} once, or once for each top, not {len(given)} times")
            return given * (tops // len(given))

        legacy_axes = "num", "channels", "height", "width"
        if any(getattr(settings, axis) for axis in legacy_axes):
            require(not settings.shape, "give shape, or num, channels, height and width, but not both")
            shapes = list(zip(*map(for_each_top, legacy_axes), strict=True))
        else:
            shapes = [Blob(tuple(shape.dim)).shape for shape in for_each_top("shape")]
        return list(zip(for_each_top("data_filler", [pb.FillerParameter()]), shapes, strict=True))


class ConstantData(DummyData, HostLayer):
    """Written once, so scripts can use its tops as inputs."""

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        for top, (filler, shape) in zip(tops, self.recipes(), strict=True):
            top.reshape(*shape)
            top.storage.write(np.broadcast_to(filler.value, shape))


class RandomData(DummyData, DeviceLayer):
    """Drawn on the device in every pass."""

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [
            fill(filler, shape, call.random_key(), self.stream("top", position))
            for position, (filler, shape) in enumerate(self.recipes())
        ]
