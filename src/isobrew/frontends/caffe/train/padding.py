"""Pads a blob of objects to a steady number of rows while a training program runs.

Their number changes with each batch. Left so, it would make the whole program symbolic, which is slower and cannot
overlap with the workers' exchange.
"""

from typing import Any

import numpy as np

from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.core.split import Split
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import DeviceStep
from isobrew.interruptions import call_all
from isobrew.runtime.function import Operation
from isobrew.runtime.storage import Storage

LEAST_ROWS = 32


class Padding(Operation):
    """Gives the blobs padded storages of their own, until `undo`."""

    on_host = True

    def __init__(self, net: Net) -> None:
        uses: dict[Storage, list[bool]] = {}  # whether each use on the device allows padding
        for step in (step for step in net.steps if isinstance(step, DeviceStep)):
            for position, blob in enumerate(() if isinstance(step.layer, Split) else (*step.bottoms, *step.tops)):
                uses.setdefault(blob.storage, []).append(position == step.layer.padded_bottom)
        self._groups = [
            ([blob for blob in net.blobs.values() if blob.storage is storage], Storage(net.real))
            for storage, allowed in uses.items()
            if all(allowed)
        ]
        self._rows = LEAST_ROWS
        self._originals: list[tuple[Any, ...]] = []

    def call(self, keeps_all: bool) -> None:
        for blobs, padded in self._groups:
            storage, shape = blobs[0].storage, blobs[0].shape
            if len(shape) != 4 or shape[:2] != (1, 1):
                continue  # for the layer to judge
            if self._rows < shape[2]:
                self._rows = 1 << (shape[2] * 3 // 2).bit_length()
            rows = np.full((1, 1, self._rows, shape[3]), -1, padded.held)
            rows[:, :, : shape[2]] = storage.peek(shape)
            padded.write(rows)
            self._originals += _assignments(blobs, storage, shape)
            call_all(_assignments(blobs, padded, rows.shape))

    def undo(self) -> None:
        call_all([*self._originals, (self._originals.clear,)])


class Unpadding(Operation):
    on_host = True

    def __init__(self, padding: Padding) -> None:
        self._padding = padding

    def call(self, keeps_all: bool) -> None:
        self._padding.undo()


def _assignments(blobs: list[Blob], storage: Storage, shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    return [(setattr, blob, *pair) for blob in blobs for pair in (("storage", storage), ("shape", shape))]
