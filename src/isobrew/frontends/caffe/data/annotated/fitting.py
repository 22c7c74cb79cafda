"""What `resize_param` does to sizes, boxes and edges. Sizes are rows of (width, height)."""

import numpy as np

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, within

from .objects import BOX, images_of, twice

MODES = pb.ResizeParameter
PADDING = {MODES.MIRRORED: "reflect", MODES.REPEAT_NEAREST: "edge"}


def colour(values: Array, channels: int, field: str) -> Array:
    """A byte for each channel, from a field that has none, one or as many."""
    if len(values) not in (0, 1, channels):
        raise InputError(f"it has {channels} channel(s), but {field} has {len(values)}")
    return np.asarray(np.zeros(channels) + (np.clip(np.rint(values), 0, 255) if len(values) else 0), np.uint8)


class Fitting:
    def __init__(self, settings: Message) -> None:
        require(settings.height and settings.width, "resize_param needs a height and a width above 0")
        within(settings.height * settings.width, MAX_ELEMENTS, "the number of pixels to resize to")
        self.pads = settings.resize_mode == MODES.FIT_LARGE_SIZE_AND_PAD
        self.covers = settings.resize_mode == MODES.FIT_SMALL_SIZE
        self.interpolations = [MODES.Interp_mode.Name(mode) for mode in settings.interp_mode] or ["LINEAR"]
        self._settings, self._target = settings, np.array([settings.width, settings.height])

    def exact_sizes(self, old: Array) -> Array:
        """Before rounding and padding."""
        target = self._target.astype(np.float32)
        sizes = np.tile(target, (len(old), 1))
        if self.pads or self.covers:
            aspect, wanted = old[:, 0].astype(np.float32) / old[:, 1].astype(np.float32), target[0] / target[1]
            keeps_width = aspect > wanted if self.pads else aspect < wanted
            sizes[keeps_width, 1] = (target[0] / aspect)[keeps_width]
            sizes[~keeps_width, 0] = (aspect * target[1])[~keeps_width]
        return sizes

    def sizes(self, exact: Array) -> tuple[Array, Array]:
        """What each picture is resized to, and its size with the padding."""
        resized = np.maximum(exact.astype(np.int64), 1)
        if not self.pads:
            return resized, resized
        return np.minimum(resized, self._target), np.tile(self._target, (len(exact), 1))

    def pad(self, planes: Array) -> Array:
        """The odd pixel goes last."""
        (channels, height, width), (new_width, new_height) = planes.shape, self._target.tolist()
        top, left = (new_height - height) // 2, (new_width - width) // 2
        if self._settings.pad_mode in PADDING:
            margins = (0, 0), (top, new_height - height - top), (left, new_width - width - left)
            return np.asarray(np.pad(planes, margins, PADDING[self._settings.pad_mode]))  # type: ignore[call-overload]
        padded = np.empty((channels, new_height, new_width), np.uint8)
        padded[...] = colour(np.array(self._settings.pad_value), channels, "pad_value")[:, None, None]
        padded[:, top : top + height, left : left + width] = planes
        return padded

    def move(self, objects: Array, exact: Array) -> Array:
        """Boxes go by the size and the padding before rounding. Their ends are clipped to the padded size alone."""
        size = exact[images_of(objects)]
        whole = self._target.astype(np.float32) if self.pads else size
        pixels = objects[:, BOX] * twice(size)
        pixels[:, :2], pixels[:, 2:] = np.maximum(pixels[:, :2], 0), np.minimum(pixels[:, 2:], whole)
        objects = objects.copy()
        objects[:, BOX] = (pixels + twice((whole - size) / 2)) / twice(whole)
        return objects

    def extrapolate(self, objects: Array, exact: Array, crops: Array) -> Array:
        """With `width_scale` and `height_scale`, boxes become multiples of that many pixels, and may exceed 1."""
        unit = np.array([self._settings.width_scale, self._settings.height_scale], np.float32)
        if not self.covers or not unit.all():
            return objects
        objects = objects.copy()
        objects[:, BOX] *= twice(exact * (crops[:, 2:] - crops[:, :2]) / unit)[images_of(objects)]
        return objects
