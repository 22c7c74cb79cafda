"""Batches of windows cut from images and warped to a square, as R-CNN trains on."""

import math
import os
from typing import NamedTuple

import numpy as np

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.limits import MAX_ELEMENTS, within
from isobrew.pictures.images import read_image
from isobrew.pictures.resizing import resize

from .source import Batch, RandomStream, below
from .transform import Transform
from .window_file import Window, read_windows

CHANNELS = 3


class _Extent(NamedTuple):
    """Along one axis: the part of the image that a window covers, and where that goes in the square."""

    source: slice
    target: slice


def _round(x: float | np.float32) -> int:
    """Halves go away from zero."""
    return int(math.copysign(math.floor(abs(float(x)) + 0.5), x))


class WindowSource:
    """Draws a batch's background windows, then its foreground ones, with replacement."""

    def __init__(self, settings: Message, transform: Transform, stream: RandomStream) -> None:
        self._settings, self._transform, self._stream, self._folder = settings, transform, stream, os.getcwd()
        self._images: dict[str, Array] = {}
        if transform.crop <= 2 * settings.context_pad:
            raise ModelError("transform_param needs a crop_size, and one above twice the context_pad")
        if settings.crop_mode not in ("warp", "square"):
            raise ModelError(f'crop_mode must be "warp" or "square", not "{settings.crop_mode}"')
        if not 0 <= settings.fg_fraction <= 1:
            raise ModelError(f"fg_fraction must be from 0 to 1, not {settings.fg_fraction:g}")
        within(CHANNELS * transform.crop**2, MAX_ELEMENTS, "the size of a window of that crop_size")
        self._mean = self._square_mean()
        background, foreground = [], []
        for window in read_windows(settings.source, settings.root_folder):
            if np.float32(window.overlap) >= settings.fg_threshold:
                if window.label <= 0:
                    raise InputError(f"{self._describe(window)}: a foreground window needs a label above 0")
                foreground.append(window)
            elif np.float32(window.overlap) < settings.bg_threshold:
                background.append(window._replace(label=0))
        wanted = int(np.float32(settings.batch_size) * np.float32(settings.fg_fraction))
        if wanted and not foreground:
            raise InputError(f"{settings.source}: no window has an overlap of fg_threshold or more")
        if wanted < settings.batch_size and not background:
            raise InputError(f"{settings.source}: no window has an overlap below bg_threshold")
        self._pools = [background] * (settings.batch_size - wanted) + [foreground] * wanted  # one for each row

    def shapes(self) -> list[Shape]:
        return [(len(self._pools), *self._mean.shape), (len(self._pools),)]

    def batch(self, index: int) -> Batch:
        words = self._stream.words("windows", index, len(self._pools))
        choices = below(words[0], np.array([len(pool) for pool in self._pools]))
        windows = [pool[choice] for pool, choice in zip(self._pools, choices, strict=True)]
        batch = np.zeros(self.shapes()[0], np.float32)
        for square, window, coin in zip(batch, windows, below(words[1], 2), strict=True):
            self._warp(window, self._transform.mirror and bool(coin), square)
        labels = np.array([window.label for window in windows], np.float32)
        return Batch([batch, labels], lambda row: self._describe(windows[row]))

    def _describe(self, window: Window) -> str:
        return f'the window in "{window.image}", line {window.line} of {self._settings.source}'

    def _square_mean(self) -> Array:
        crop, image, values = self._transform.crop, self._transform.mean_image, self._transform.mean_values
        if image is not None:
            if len(image) != CHANNELS or min(image.shape[1:]) < crop:
                raise ModelError(f"the mean_file's shape {image.shape} does not cover {(CHANNELS, crop, crop)}")
            top, left = ((extent - crop) // 2 for extent in image.shape[1:])
            return image[:, top : top + crop, left : left + crop]
        if len(values) not in (0, 1, CHANNELS):
            raise ModelError(f"give mean_value once or {CHANNELS} times, not {len(values)}")
        return np.broadcast_to(values if values.size else np.float32(0), (CHANNELS, crop, crop))

    def _warp(self, window: Window, mirrored: bool, square: Array) -> None:
        """Where a window's context lies outside the image, the square stays zero."""
        image = self._images.get(window.image)
        if image is None:
            image = read_image(os.path.join(self._folder, window.image), True, self._describe(window))
            if self._settings.cache_images:
                self._images[window.image] = image
        (x1, y1, x2, y2), (height, width) = window.box, image.shape[:2]
        side = max(x2 - x1, y2 - y1) + 1 if self._settings.crop_mode == "square" else None
        rows, columns = self._extent(y1, y2, side, height, False), self._extent(x1, x2, side, width, mirrored)
        if rows is None or columns is None:
            raise InputError(f"{self._describe(window)}: {window.box} is not a box in the {width}x{height} image")
        target = np.s_[:, rows.target, columns.target]
        if square[target].size:
            warped = resize(image[rows.source, columns.source], *square[target].shape[1:]).transpose(2, 0, 1)
            pixels = warped[:, :, ::-1] if mirrored else warped
            square[target] = (pixels - self._mean[target]) * np.float32(self._settings.scale)

    def _extent(self, low: int, high: int, side: int | None, limit: int, mirrored: bool) -> _Extent | None:
        """Grows [low, high] so that, once warped, it has `context_pad` pixels around it, and clips it to the image."""
        crop, pad = self._transform.crop, self._settings.context_pad
        if high < low:
            return None
        if not pad and side is None:
            return _Extent(slice(low, high + 1), slice(0, crop)) if low >= 0 and high < limit else None
        centre = np.float32(low + (high - low + 1) / 2)
        reach = np.float32((side or high - low + 1) / 2) * (np.float32(crop) / np.float32(crop - 2 * pad))
        low, high = _round(centre - reach), _round(centre + reach)
        first, last = max(low, 0), min(high, limit - 1)
        if last < first:
            return None
        zoom = np.float32(crop) / np.float32(high - low + 1)
        start = _round(np.float32(high - last if mirrored else first - low) * zoom)
        return _Extent(slice(first, last + 1), slice(start, start + _round(np.float32(last - first + 1) * zoom)))
