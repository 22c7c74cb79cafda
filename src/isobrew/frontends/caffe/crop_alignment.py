"""HED's Crop, which has no settings: it takes the offsets that line its two bottoms up with the image."""

import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from isobrew.errors import ModelError, ModelWarning
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Layer
from isobrew.frontends.caffe.layers.coordinates import CoordinateMap, NoCoordinateMap
from isobrew.frontends.caffe.layers.core.crop import Crop
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES


class _Place(NamedTuple):
    """Along one axis, a blob's pixel i lies at start + i * step in the tops of the layer `root`."""

    root: int
    start: Fraction = Fraction(0)
    step: Fraction = Fraction(1)


def align_crops(net: Message, where: Callable[[int], str], is_hed: bool = False) -> None:
    """In HED's nets, or with `align_crops`, gives each Crop without crop_param its offsets. If in doubt, warns."""
    if net.HasField("align_crops") and not net.align_crops:
        return
    aligns = net.align_crops or is_hed
    for index, offsets in _bare_crops(net) if any(map(_is_bare_crop, net.layer)) else ():
        if aligns and not offsets:
            raise ModelError(f"{where(index)}: no whole offsets line its bottoms up; give them in crop_param")
        if aligns:
            net.layer[index].crop_param.offset.extend(offsets)
        elif any(offsets):
            warnings.warn(
                f"{where(index)}: it crops at offset 0, as in BVLC Caffe, where HED's fork would take {offsets}. "
                'For HED\'s, make "# fork: hed" the first line or add "align_crops: true"; else "# fork: bvlc"',
                ModelWarning,
                stacklevel=2,
            )
            return


def _is_bare_crop(layer: Message) -> bool:
    return bool(LAYER_TYPES.get(layer.type) is Crop and len(layer.bottom) == 2 and not layer.HasField("crop_param"))


def _bare_crops(net: Message) -> Iterator[tuple[int, list[int]]]:
    """Each with its two offsets, or none if there are none. Offsets that the caller fills in count from then on."""
    places: dict[str, list[_Place]] = {}
    for index, layer in enumerate(net.layer):
        unknown = [_Place(index)] * 2
        bottoms = [places.get(name, unknown) for name in layer.bottom] or [unknown]
        if _is_bare_crop(layer):
            pairs = [(a, b) for a, b in zip(*bottoms, strict=True) if a.root == b.root and a.step == b.step]
            offsets = [(b.start - a.start) / a.step for a, b in pairs]
            whole = [int(offset) for offset in offsets if offset >= 0 and offset.denominator == 1]
            yield index, whole if len(whole) == 2 else []
        try:
            found = LAYER_TYPES.get(layer.type, Layer).coordinate_map(_settings(layer))
            tops = [_moved(place, found, axis) for axis, place in enumerate(bottoms[0])]
        except NoCoordinateMap:
            tops = unknown
        places.update(dict.fromkeys(layer.top, tops))


def _settings(layer: Message) -> dict[str, Any]:
    blocks = (block for field, block in layer.ListFields() if field.name.endswith("_param"))
    return {field.name: value for block in blocks for field, value in block.ListFields()}


def _moved(place: _Place, found: CoordinateMap, axis: int) -> _Place:
    """Where a layer's top lies along the rows (0) or the columns (1), given where its first bottom does."""
    if axis == 0 and found.axis in (2, -2):  # only the columns come after that axis
        return place
    scale, shift = (Fraction((np.ravel(values).tolist() * 2)[axis - 2]) for values in found[1:])
    return _Place(place.root, place.start - shift * place.step / scale, place.step / scale)
