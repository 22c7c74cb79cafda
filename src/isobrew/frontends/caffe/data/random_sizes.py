"""The random resizing that NVCaffe and Intel Caffe do before they crop. Sizes are worked out in their float32."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir.types import Array
from isobrew.limits import MAX_UNROLLED, within
from isobrew.pictures.any_resizing import resize_by

from .source import below

f32 = np.float32
RANGES = ("rand_resize_ratio", "vertical_stretch", "horizontal_stretch")
NVIDIA_FIELDS = tuple(f"{name}_{end}" for name in ("img_rand_resize", *RANGES) for end in ("lower", "upper"))
OLD_NVIDIA_FIELDS = tuple(
    f"var_sz_img_{name}" for name in ("rand_resize_lower", "rand_resize_upper", "rand_crop", "center_crop")
)
RESIZING_FIELDS = (*NVIDIA_FIELDS, *OLD_NVIDIA_FIELDS, "random_resize_param", "random_aspect_ratio_param")
Words = Iterator[Array]


class Resizing:
    draws: int  # the most random words that an image takes
    centres_mean = False  # whether a mean_file's centre is subtracted, wherever the crop lies

    def __call__(self, image: Array, words: Words) -> Array:
        """Bytes of height x width x channels."""
        raise NotImplementedError


def _whole(words: Words, least: int, most: int) -> int:
    return least + int(below(next(words), most - least + 1))


def _real(words: Words, first: float, second: float) -> f32:
    return f32(first + (second - first) * (int(next(words)) / 2**32))


def _rounded(x: float | f32) -> int:
    return max(math.floor(min(float(x), 2.0**31) + 0.5), 1)


def _window(image: Array, height: int, width: int, words: Words | None) -> Array:
    """At random, or without words from the centre."""
    slack = len(image) - height, image.shape[1] - width
    if min(slack) < 0:
        raise InputError(f"its size is {image.shape[:2]}, but the crop's is {(height, width)}")
    top, left = (_whole(words, 0, extent) if words else extent // 2 for extent in slack)
    return image[top : top + height, left : left + width]


class NvidiaResizing(Resizing):
    """Draws the shorter side, then the ratio of the longer to it, then a stretch of each."""

    draws, centres_mean = 5, True

    def __init__(self, settings: Message) -> None:
        self._settings, self._sides = settings, (settings.img_rand_resize_lower, settings.img_rand_resize_upper)
        require(not all(self._sides) or self._sides[0] <= self._sides[1], "img_rand_resize_lower is above its upper")
        self._ranges = [(getattr(settings, f"{name}_lower"), getattr(settings, f"{name}_upper")) for name in RANGES]
        require(np.isfinite(self._ranges).all(), "its ratios and stretches must be finite")

    def __call__(self, image: Array, words: Words) -> Array:
        settings, old, (ratios, *stretches) = self._settings, image.shape[:2], self._ranges
        shorter = _whole(words, *self._sides) if all(self._sides) else min(old)
        size = [f32(shorter) / f32(min(old)) * f32(extent) for extent in old]
        if ratios[0] >= 1 and ratios[1] > 1:
            longer = _whole(words, 0, 1) if size[0] == size[1] else int(size[1] > size[0])
            size[longer] = size[1 - longer] * _real(words, *ratios)
        size = [x * _real(words, *ends) if min(ends) > 0 else x for x, ends in zip(size, stretches, strict=True)]
        height, width = (max(_rounded(extent), settings.crop_size) for extent in size)
        if not settings.allow_upscale:
            height, width = min(height, old[0]), min(width, old[1])
        shrinks = height <= old[0] and width <= old[1]
        method = settings.interpolation_algo_down if shrinks else settings.interpolation_algo_up
        name = pb.TransformationParameter.InterpolationAlgo.Name(method).removeprefix("INTER_")
        return resize_by(name, image, height, width)


class OldNvidiaResizing(Resizing):
    """Draws the shorter side, then crops at random, then crops the centre, in either phase."""

    draws = 3

    def __init__(self, settings: Message) -> None:
        self._least, self._most, self._random, self._central = (getattr(settings, name) for name in OLD_NVIDIA_FIELDS)
        require(
            0 < self._least <= self._most or self._least == self._most,
            "give var_sz_img_rand_resize_lower and an upper that is no less, or neither",
        )

    def __call__(self, image: Array, words: Words) -> Array:
        if self._least:
            scale = _whole(words, self._least, self._most) / min(image.shape[:2])
            height, width = (_rounded(scale * extent) for extent in image.shape[:2])
            image = resize_by("AREA" if scale < 1 else "CUBIC", image, height, width)
        if self._random:
            image = _window(image, self._random, self._random, words)
        return _window(image, self._central, self._central, None) if self._central else image


class IntelResizing(Resizing):
    """Draws the shorter side, and one of the interpolations."""

    draws = 2

    def __init__(self, settings: Message) -> None:
        self._settings, given = settings, settings.resize_param
        require(given.resize_mode == pb.ResizeParameter.WARP, "Intel's random resizing takes no resize_mode but WARP")
        self._methods = [pb.ResizeParameter.Interp_mode.Name(mode) for mode in given.interp_mode] or ["LINEAR"]

    def __call__(self, image: Array, words: Words) -> Array:
        size = image.shape[:2]
        least, most = self._settings.min_size or min(size), self._settings.max_size or max(size)
        if least > most:
            raise InputError(f"random_resize_param asks for a shorter side of at least {least} and at most {most}")
        return self._to_shorter_side(image, _whole(words, least, most), words)

    def _to_shorter_side(self, image: Array, side: int, words: Words) -> Array:
        height, width = (int(f32(extent) / f32(min(image.shape[:2])) * f32(side)) for extent in image.shape[:2])
        return self._resized(image, height, width, words)

    def _resized(self, image: Array, height: int, width: int, words: Words) -> Array:
        return resize_by(self._methods[_whole(words, 0, len(self._methods) - 1)], image, height, width)


class IntelAspectResizing(IntelResizing):
    """Warps a window of a random area and shape to the crop's size. If no attempt fits, the shorter side gets that."""

    def __init__(self, settings: Message, crop: int) -> None:
        super().__init__(settings)
        require(crop, "random_aspect_ratio_param needs a crop_size")
        areas = self._areas = f32(settings.min_area_ratio), f32(settings.max_area_ratio)
        require(0 <= areas[0] <= areas[1] <= 1000, "min_area_ratio must be from 0 to max_area_ratio, at most 1000")
        require(0.001 <= settings.aspect_ratio_change <= 1, "aspect_ratio_change must be from 0.001 to 1")
        within(settings.max_attempt, MAX_UNROLLED, "max_attempt")
        self._changes = f32(settings.aspect_ratio_change), 1 / f32(settings.aspect_ratio_change)
        self._crop, self.draws = crop, 3 * settings.max_attempt + 3

    def __call__(self, image: Array, words: Words) -> Array:
        for _ in range(self._settings.max_attempt):
            side = math.sqrt(_thousandths(words, *self._areas) * f32(len(image) * image.shape[1]))
            change = float(_thousandths(words, *self._changes))
            height, width = int(side * change), int(side / change)
            height, width = (width, height) if _whole(words, 0, 1) else (height, width)
            if 0 < height <= len(image) and 0 < width <= image.shape[1]:
                return self._resized(_window(image, height, width, words), self._crop, self._crop, words)
        return self._to_shorter_side(image, self._crop, words)


def _thousandths(words: Words, least: f32, most: f32) -> f32:
    return (f32(_whole(words, 0, int((most - least) * 1000 + 1) - 1)) + least * 1000) / 1000


def resizing_of(settings: Message) -> Resizing | None:
    """What a `transform_param` asks for."""

    def has(names: Sequence[str]) -> bool:
        return any(map(settings.HasField, names))

    found: list[Resizing] = []
    if any(getattr(settings, name) for name in NVIDIA_FIELDS[:2]) or has(NVIDIA_FIELDS[2:]):
        found.append(NvidiaResizing(settings))
    if has(OLD_NVIDIA_FIELDS):
        found.append(OldNvidiaResizing(settings))
    if has(["random_resize_param"]):
        found.append(IntelResizing(settings.random_resize_param))
    if has(["random_aspect_ratio_param"]):
        found.append(IntelAspectResizing(settings.random_aspect_ratio_param, settings.crop_size))
    require(len(found) < 2, "its transform_param has two kinds of random resizing: keep one")
    return found[0] if found else None
