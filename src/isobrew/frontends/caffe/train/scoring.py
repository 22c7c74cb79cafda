"""Runs a net over test batches, and words its outputs as Caffe does."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from isobrew.errors import InputError
from isobrew.frontends.caffe.layers.base import Layer
from isobrew.frontends.caffe.layers.forks.ssd.detection_evaluate import DetectionEvaluate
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


def run_batches(net: Net, batches: int, after_batch: Callable[[int, list[Array]], None], readable: bool) -> float:
    """Gives the mean of the loss. With `readable`, every blob of the last batch can be read."""
    loss = 0.0
    for batch in range(batches):
        net.forward(keep=None if net.debug_info or (readable and batch == batches - 1) else net.results)
        with np.errstate(invalid="ignore"):
            loss += sum(w * float(blob.storage.peek(blob.shape).sum(dtype=np.float64)) for blob, w in net.losses)
        after_batch(batch, read_outputs(net))
    return loss / max(batches, 1)


def evaluate(
    net: Net,
    batches: int,
    after_batch: Callable[[int, list[Array]], None],
    readable: bool = False,
    without_mean: Collection[str] = (),
) -> tuple[list[Score], float]:
    """The means of the outputs and of the loss."""

    def add(batch: int, outputs: list[Array]) -> None:
        terms = [
            values[:0] if name in without_mean else values for name, values in zip(net.outputs, outputs, strict=True)
        ]
        for name, earlier, values in zip(net.outputs, sums, terms, strict=False):
            if earlier.size != values.size:
                advice = (
                    '; a solver scores it with eval_type: "detection"'
                    if name in written_by(net, DetectionEvaluate)
                    else ""
                )
                raise InputError(
                    f'{net.path}: the output "{name}" changes its size, so it has no mean over batches{advice}'
                )
        with np.errstate(invalid="ignore"):
            sums[:] = [earlier + values for earlier, values in zip(sums, terms, strict=True)] if batch else terms
        after_batch(batch, outputs)

    sums: list[Array] = []
    loss = run_batches(net, batches, add, readable)
    return list(scores(net, [summed / batches for summed in sums])) if batches else [], loss


def written_by(net: Net, layer_type: type[Layer]) -> list[str]:
    """The outputs that layers of that class write."""
    tops = {name for step in net.steps if isinstance(step.layer, layer_type) for name in step.output_names}
    return [name for name in net.outputs if name in tops]
