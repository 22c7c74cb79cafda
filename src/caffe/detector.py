"""A net that classifies windows of pictures, as in R-CNN."""

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import InputError
from isobrew.files import StrPath
from isobrew.ir.types import Array

from . import io
from ._picture_net import PictureNet


class Detector(PictureNet):
    """A window is (top, left, bottom, right). `context_pad` is the margin around it, in pixels of the net's input."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: Array | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name = self.inputs[0]
        channels, height, width = self.blobs[name].shape[1:]
        if context_pad and not 0 < 2 * context_pad < min(height, width):
            raise InputError(f"a context_pad of {context_pad} does not fit in an input of {height} x {width}")
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        # The picture that the net sees as zeros, which fills a margin that runs over the edge.
        self.crop_mean = self.transformer.deprocess(name, np.zeros((channels, height, width), np.float32))

    def crop(self, im: Array, window: ArrayLike) -> Array:
        """The window's pixels. With a `context_pad` they include the margin, and are stretched to the net's size."""
        start, stop = np.reshape(window, (2, 2))
        if np.any((stop <= np.maximum(start, 0)) | (start >= im.shape[:2])):
            raise InputError(f"the window {np.ravel(window)} is empty, or lies outside a picture of shape {im.shape}")
        if not self.context_pad:
            return _cut(im, np.maximum(start, 0), stop)
        size, half = self.crop_dims[:2], (stop - start + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        start, stop = np.round(start + half - reach), np.round(start + half + reach)
        zoom = size / (stop - start + 1)
        inner_start, inner_stop = np.maximum(start, 0), np.minimum(stop, im.shape[:2])
        corner = np.round((inner_start - start) * zoom).astype(int)
        extent = np.minimum(np.round((inner_stop - inner_start + 1) * zoom).astype(int), size - corner)
        canvas = self.crop_mean.copy()
        _cut(canvas, corner, corner + extent)[...] = io.resize_image(_cut(im, inner_start, inner_stop), extent)
        return canvas

    def detect_windows(self, images_windows: Iterable[tuple[StrPath, Iterable[ArrayLike]]]) -> list[dict[str, Any]]:
        """Given (file, windows) pairs, gives each window's `filename`, `window` and `prediction`."""
        found: list[dict[str, Any]] = []

        def crops() -> Iterator[Array]:
            for filename, windows in images_windows:
                picture = io.load_image(filename, color=self.crop_dims[2] != 1)
                for window in windows:
                    found.append({"window": window, "filename": filename})
                    yield self.crop(picture, window)

        scores = self._isobrew_scores(crops())
        return [detection | {"prediction": row} for detection, row in zip(found, scores, strict=True)]

    def detect_selective_search(self, image_fnames: Iterable[StrPath]) -> list[dict[str, Any]]:
        """Takes the windows from the module `selective_search_ijcv_with_python`, which is installed separately."""
        search = importlib.import_module("selective_search_ijcv_with_python")
        paths = [os.path.abspath(name) for name in image_fnames]
        return self.detect_windows(zip(paths, search.get_windows(paths, cmd="selective_search_rcnn"), strict=True))


def _cut(picture: Array, start: Array, stop: Array) -> Array:
    return picture[int(start[0]) : int(stop[0]), int(start[1]) : int(stop[1])]
