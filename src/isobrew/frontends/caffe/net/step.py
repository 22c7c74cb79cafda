"""A layer in its place in a net, and Caffe's rules for which gradients the net computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.base import HostLayer, Layer


@dataclass(eq=False)
class Learnable:
    """A parameter, once however many layers share it."""

    blob: Blob
    owner: str
    lr_mult: float
    decay_mult: float


@dataclass(eq=False)
class Step:
    index: int
    layer: Layer
    where: str
    bottoms: list[Blob]
    tops: list[Blob]
    top_names: list[str]
    loss_weights: list[float] = field(default_factory=list)
    learnables: list[Learnable] = field(default_factory=list)  # one for each of the layer's blobs
    is_random: bool = False
    runs_backward: bool = False
    bottom_needs_gradient: list[bool] = field(default_factory=list)
    param_needs_gradient: list[bool] = field(default_factory=list)

    @property
    def on_host(self) -> bool:
        return isinstance(self.layer, HostLayer)

    @property
    def is_source(self) -> bool:
        return self.on_host and not self.bottoms


def mark_backward(steps: Sequence[Step], force: bool) -> None:
    """A gradient is computed where it comes from a loss and leads to a parameter that learns."""
    leads_to_parameter: set[Blob] = set()
    for step in steps:
        reached = [blob in leads_to_parameter for blob in step.bottoms]
        step.bottom_needs_gradient = list(step.layer.spec.propagate_down) or reached
        step.runs_backward = any(reached) or any(step.param_needs_gradient)
        if step.runs_backward:
            leads_to_parameter.update(step.tops)

    under_loss: set[Blob] = set()
    cut_off: set[Blob] = set()
    for step in reversed(steps):
        counts = any(step.loss_weights) or not under_loss.isdisjoint(step.tops)
        if not counts or (step.runs_backward and cut_off.issuperset(step.tops)):
            step.runs_backward, step.bottom_needs_gradient = False, [False] * len(step.bottoms)
        if counts:
            under_loss.update(step.bottoms)
        cut_off.update(b for b, needed in zip(step.bottoms, step.bottom_needs_gradient, strict=True) if not needed)

    for step in steps if force else ():
        step.runs_backward = True
        step.bottom_needs_gradient = [True] * len(step.bottoms)
        step.param_needs_gradient = [True] * len(step.param_needs_gradient)
