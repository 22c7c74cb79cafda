"""Batches of the Datum messages in a database."""

import math
from collections.abc import Callable

import numpy as np
from google.protobuf.message import DecodeError

from isobrew.errors import InputError
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.pictures.images import decode

from .records import Records
from .source import Batch, RandomStream
from .transform import Transform


class DatumSource:
    def __init__(self, settings: Message, transform: Transform, stream: RandomStream) -> None:
        self._path, self._batch_size, self._transform = settings.source, settings.batch_size, transform
        self._records = Records(settings, stream)

    def shapes(self) -> list[Shape]:
        return [(self._batch_size, *array.shape[1:]) for array in self._read(0, 1).arrays]

    def batch(self, index: int) -> Batch:
        return self._read(index, self._batch_size)

    def _read(self, index: int, count: int) -> Batch:
        records, images, labels = self._records.read(index, count), [], []
        describe = describer(records, self._path)
        for row, (_, value) in enumerate(records):
            try:
                datum = pb.Datum.FromString(value)
                images.append(datum_image(datum, self._transform.color))
                labels.append(self.label(datum, value))
            except DecodeError:
                raise InputError(f"{describe(row)}: it is not a Datum") from None
            except InputError as error:
                raise InputError(f"{describe(row)}: {error}") from None
        return Batch([self._transform(images, index, describe), np.array(labels, np.float32)], describe)

    def label(self, datum: Message, stored: bytes) -> Array | int:
        return int(datum.label)


def describer(records: list[tuple[bytes, bytes]], path: str) -> Callable[[int], str]:
    """Names a row's record, and keeps none of the values."""
    keys = [key for key, _ in records]
    return lambda row: f'record "{keys[row].decode(errors="backslashreplace")}" of {path}'


def datum_image(datum: Message, color: bool | None = None) -> Array:
    """Channels x height x width. `color` says how to decode an encoded image."""
    content = datum.data
    if datum.encoded:
        return decode(content, color).transpose(2, 0, 1)
    shape = datum.channels, datum.height, datum.width
    values = np.frombuffer(content, np.uint8) if content else np.array(datum.float_data, np.float32)
    if min(shape) <= 0 or values.size != math.prod(shape):
        raise InputError(f"its shape is {shape}, but it holds {values.size} values")
    return values.reshape(shape)
