"""Where a batch's pixels come from, and where its objects go. No pixel is touched here."""

from typing import NamedTuple

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.types import Array

from .draws import between, one_of
from .fitting import Fitting
from .objects import WHOLE, corners, mirror, project, twice
from .sampling import Sampler

MAX_EXPAND_RATIO = 1000


class Layout(NamedTuple):
    """For each picture, in pixels, as (x, y) or (width, height)."""

    window_start: Array  # from the stored picture's corner: negative on the canvas around it
    window_size: Array
    resized: Array
    padded: Array
    crop_start: Array
    crop_size: Array
    is_mirrored: Array


class Geometry:
    """Expand, sample, resize, crop and mirror."""

    DRAWS = 8

    def __init__(self, settings: Message, sampler: Sampler | None, is_training: bool) -> None:
        self.sampler = sampler if sampler and sampler.trials else None
        self._expansion = settings.expand_param if settings.HasField("expand_param") else None
        if self._expansion is not None:
            ratio = self._expansion.max_expand_ratio
            need = f"max_expand_ratio must be above 1 and at most {MAX_EXPAND_RATIO}, not {ratio:g}"
            require(1 < ratio <= MAX_EXPAND_RATIO, need)
            require(
                not settings.HasField("mean_file"), "expand_param fills with mean_value, and cannot use a mean_file"
            )
        self._emit = settings.emit_constraint if settings.HasField("emit_constraint") else None
        self._crop = [settings.crop_size or side for side in (settings.crop_w, settings.crop_h)]
        require(all(self._crop) or not any(self._crop), "give both crop_h and crop_w, or neither")
        self._mirrors, self._crops_at_random = settings.mirror, is_training

    def lay_out(
        self, sizes: Array, objects: Array, fitting: Fitting | None, draws: Array, trials: Array | None
    ) -> tuple[Layout, Array]:
        """`draws` is DRAWS x pictures, and `trials` is the sampler's. A crop may be larger than its picture."""
        start = np.zeros_like(sizes)
        if self._expansion is not None and self._expansion.max_expand_ratio >= 1.01:  # the fork's threshold
            start, sizes, objects = self._expand(self._expansion, sizes, objects, draws[:4])
        if self.sampler and trials is not None:
            windows, is_cut = self.sampler.windows(objects, trials, draws[4], bool(fitting and fitting.pads))
            windows[~is_cut] = WHOLE
            pixels = windows * twice(sizes).astype(np.float32)
            corner = np.minimum(pixels[:, :2].astype(np.int64), sizes - 1)
            start, sizes = start + corner, np.clip((pixels[:, 2:] - pixels[:, :2]).astype(np.int64), 1, sizes - corner)
            objects = project(objects, windows, self._emit, is_cut)
        resized = padded = exact = sizes
        if fitting:
            exact = fitting.exact_sizes(sizes)
            (resized, padded), objects = fitting.sizes(exact), fitting.move(objects, exact)
        crop = np.tile(self._crop, (len(sizes), 1)) if all(self._crop) else padded
        corner = one_of(draws[5:7].T, padded - crop + 1) if self._crops_at_random else (padded - crop) // 2
        crops, is_mirrored = _fractions(corner, crop, padded), (draws[7] < 0.5) & self._mirrors
        objects = mirror(project(objects, crops, self._emit), is_mirrored)
        objects = fitting.extrapolate(objects, exact, crops) if fitting else objects
        return Layout(start, sizes, resized, padded, corner, crop, is_mirrored), objects

    def _expand(self, settings: Message, sizes: Array, objects: Array, draws: Array) -> tuple[Array, Array, Array]:
        expands = draws[0] < np.float32(settings.prob)
        ratios = np.where(expands, between(draws[1], 1, settings.max_expand_ratio), np.float32(1))
        canvas = np.maximum((sizes.astype(np.float32) * ratios[:, None]).astype(np.int64), sizes)
        start = -one_of(draws[2:].T, canvas - sizes)
        return start, canvas, project(objects, _fractions(start, canvas, sizes), self._emit, expands)


def _fractions(start: Array, size: Array, whole: Array) -> Array:
    return np.asarray(corners(start, size).astype(np.float32) / twice(whole).astype(np.float32))
