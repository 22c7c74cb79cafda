"""Finds which axes of a net's blobs follow the inputs' batch size, height and width, by trying other sizes."""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple

from isobrew.errors import Error, ModelWarning
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.forks.faster_rcnn.proposal import Proposal
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import LayerStep
from isobrew.ir.tensor import Shape

from .builder import Extents, NeedsFixedAxis

BATCH, HEIGHT, WIDTH = "batch", "height", "width"
SIDES = {HEIGHT: -2, WIDTH: -1}
GROWTH = 1024  # every usual stride divides it, and it enlarges even a map of one pixel


class Axes(NamedTuple):
    extents: dict[Blob, Extents]
    stated: dict[Blob, tuple[int | str | None, ...]]  # with names for the inputs' dynamic axes, and for any batch


def images_among(inputs: dict[str, Shape]) -> list[str]:
    """Regions and the like may have 4 axes too, but end in 1 by 1."""
    names = [name for name, shape in inputs.items() if len(shape) >= 4]
    return [name for name in names if inputs[name][-2:] != (1, 1)] or names


def find_axes(net: Net, steps: Sequence[LayerStep], dynamic: Collection[str]) -> Axes:
    """Each blob's shape, without the extents that change with the data or with those axes of the inputs."""
    inputs = {name: net.blobs[name].shape for name in net.inputs}
    batch, images = next(iter(inputs.values()), ())[:1], images_among(inputs)

    def shapes_at(given: dict[str, Shape], rows: int = 2) -> dict[Blob, Shape]:
        for name, shape in (inputs | given).items():
            net.blobs[name].reshape(*shape)
        for step in (step for step in steps if not step.is_input):
            net.reshape([step])
            if step.layer.type == "DetectionOutput":
                step.tops[0].reshape(1, 1, rows, ROW)
            elif isinstance(step.layer, Proposal):
                step.layer.shape_tops(step.tops, rows)
        return {blob: blob.shape for step in steps for blob in step.tops}

    def grown(names: list[str], axis: int, factor: int, more: int) -> dict[Blob, Shape] | Error:
        given = {name: list(inputs[name]) for name in names}
        for shape in given.values():
            shape[axis] = factor * shape[axis] + more
        try:
            with warnings.catch_warnings(action="ignore", category=ModelWarning):
                return shapes_at({name: tuple(shape) for name, shape in given.items()})
        except Error as error:
            return error

    try:
        trials = [shapes_at({})]
        for name in dynamic:
            if name == BATCH:
                tried = [grown([name for name, shape in inputs.items() if shape and shape[:1] == batch], 0, 2, 0)]
            else:
                tried = [grown(images, SIDES[name], 2, 0), grown(images, SIDES[name], 1, GROWTH)]
            if not (taken := [found for found in tried if not isinstance(found, Error)]):
                raise NeedsFixedAxis(str(tried[0]))
            trials += taken
    finally:
        declared = shapes_at({}, rows=1)  # which leaves the net as it was

    # An axis is known by its extents in all the trials.
    seen = {blob: list(zip(*(found[blob] for found in (*trials, declared)), strict=True)) for blob in declared}
    extents = {blob: tuple(None if len(set(axis)) > 1 else axis[0] for axis in axes) for blob, axes in seen.items()}
    stated: dict[Blob, list[int | str | None]] = {blob: list(shape) for blob, shape in extents.items()}
    given = [blob for name in inputs if (blob := net.blobs[name]) in seen]
    batches = [seen[blob][0] for blob in given if extents[blob][:1] == (None,)]
    for blob in (blob for blob, axes in seen.items() if axes and axes[0] in batches):
        stated[blob][0] = BATCH
    pictures = [blob for name in images if (blob := net.blobs[name]) in seen]
    for name in set(dynamic) & set(SIDES):
        for blob in (blob for blob in pictures if seen[blob][SIDES[name]] == seen[pictures[0]][SIDES[name]]):
            stated[blob][SIDES[name]] = name
    return Axes(extents, {blob: tuple(shape) for blob, shape in stated.items()})
