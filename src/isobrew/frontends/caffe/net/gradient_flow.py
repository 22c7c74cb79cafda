"""Caffe's rules for which gradients a net computes."""

from collections.abc import Sequence

from isobrew.frontends.caffe.blob import Blob

from .step import LayerStep


def mark_backward(steps: Sequence[LayerStep]) -> None:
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


def force_backward(steps: Sequence[LayerStep]) -> None:
    for step in steps:
        step.runs_backward = True
        step.bottom_needs_gradient = [True] * len(step.bottoms)
        step.param_needs_gradient = [True] * len(step.param_needs_gradient)
