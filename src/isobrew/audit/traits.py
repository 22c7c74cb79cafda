"""What a step's layer or node says about itself, given its shapes and weights."""

from collections.abc import Sequence
from typing import Any

from isobrew.frontends.caffe.net.step import Step
from isobrew.frontends.traits import Power, Statistics, Traits
from isobrew.ir.types import Array


def traits_of(step: Step) -> Traits:
    layer: Any = step.layer
    if not hasattr(layer, "node"):
        return step.layer
    from isobrew.frontends.onnx.operator import NodeTraits  # it needs the onnx package

    return NodeTraits(layer.node, layer.parameters)


class _Parameters(Sequence[Array]):
    """Read only when asked for, since reading a weight may run its filler or copy it from a GPU."""

    def __init__(self, step: Step) -> None:
        self._blobs = step.layer.blobs

    def __len__(self) -> int:
        return len(self._blobs)

    def __getitem__(self, index: Any) -> Any:
        blob = self._blobs[index]
        return blob.storage.peek(blob.shape)


def power(step: Step) -> Power | None:
    return traits_of(step).power(_Parameters(step))


def statistics(step: Step) -> Statistics | None:
    return traits_of(step).statistics(_Parameters(step))


def may_be_negative(step: Step, reads_signed: bool) -> bool:
    return traits_of(step).may_be_negative(reads_signed, _Parameters(step))


def flops(step: Step) -> int:
    shapes = ([blob.shape for blob in blobs] for blobs in (step.bottoms, step.layer.blobs, step.tops))
    return traits_of(step).flops(*shapes)
