"""Runs a net over test batches, and words its outputs as Caffe does."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from isobrew.errors import InputError
from isobrew.frontends.caffe.net.net import Net
from isobrew.ir.types import Array


class Score(NamedTuple):
    """One number of one of a net's outputs."""

    name: str
    value: float
    loss_weight: float

    def __str__(self) -> str:
        weighted = f" (* {self.loss_weight:g} = {self.loss_weight * self.value:g} loss)" if self.loss_weight else ""
        return f"{self.name} = {self.value:g}{weighted}"


def read_outputs(net: Net) -> list[Array]:
    return [(blob := net.blobs[name]).storage.peek(blob.shape).astype(np.float64).ravel() for name in net.outputs]


def scores(net: Net, outputs: list[Array]) -> Iterator[Score]:
    weights = dict(net.losses)
    for name, values in zip(net.outputs, outputs, strict=True):
        yield from (Score(name, value, weights.get(net.blobs[name], 0.0)) for value in values.tolist())


def evaluate(
    net: Net, batches: int, after_batch: Callable[[int, list[Array]], None], readable: bool = False
) -> tuple[list[Score], float]:
    """The means of the outputs and of the loss. With `readable`, every blob of the last batch can be read."""
    sums: list[Array] = []
    loss = 0.0
    for batch in range(batches):
        net.forward(keep=None if net.debug_info or (readable and batch == batches - 1) else net.results)
        outputs = read_outputs(net)
        for name, earlier, values in zip(net.outputs, sums, outputs, strict=False):
            if earlier.size != values.size:
                raise InputError(f'{net.path}: the output "{name}" changes its size, so it has no mean over batches')
        with np.errstate(invalid="ignore"):
            sums = [earlier + values for earlier, values in zip(sums, outputs, strict=True)] if batch else outputs
            loss += sum(w * float(blob.storage.peek(blob.shape).sum(dtype=np.float64)) for blob, w in net.losses)
        after_batch(batch, outputs)
    return (list(scores(net, [summed / batches for summed in sums])), loss / batches) if batches else ([], 0.0)
