"""Draws the window that is cut from each picture of a batch."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.types import Array
from isobrew.limits import MAX_COUNT, require_memory, within

from .draws import between, one_of
from .objects import BOX, area, corners, images_of, intersection, share

MEASURES = "jaccard_overlap", "sample_coverage", "object_coverage"
RANGES = "min_scale", "max_scale", "min_aspect_ratio", "max_aspect_ratio"


class Sampler(Protocol):
    trials: int

    def windows(self, objects: Array, draws: Array, choices: Array, keeps_aspect: bool) -> tuple[Array, Array]:
        """Each image's window, and whether it has one. `draws` is 4 x images x trials; `choices` has one an image."""


class BatchSamplers:
    """One of the windows that the samplers accept. All trials are made at once, and any past `max_sample` dropped."""

    def __init__(self, samplers: Sequence[Message]) -> None:
        samplers = [each for each in samplers if each.use_original_image]
        for each in samplers:
            low, high, narrow, wide = (getattr(each.sampler, name) for name in RANGES)
            require(0 < low <= high <= 1, f"a sampler needs 0 < min_scale <= max_scale <= 1, not {low:g} and {high:g}")
            need = "a sampler needs 0 < min_aspect_ratio <= max_aspect_ratio"
            require(0 < narrow <= wide < np.inf, f"{need}, not {narrow:g} and {wide:g}")
        counts = np.array([each.max_trials for each in samplers], np.int64)
        self.trials = int(counts.sum())
        within(self.trials, MAX_COUNT, "the sum of max_trials")

        def by_trial(values: Sequence[float] | Array, dtype: type = np.float32) -> Array:
            return np.repeat(np.asarray(values, dtype), counts)

        def bound(name: str, default: float) -> Array:
            constraints = (each.sample_constraint for each in samplers)
            return by_trial([getattr(each, name) if each.HasField(name) else default for each in constraints])

        self._ranges = [by_trial([getattr(each.sampler, name) for each in samplers]) for name in RANGES]
        self._first = by_trial(counts.cumsum() - counts, np.intp)  # of the same sampler
        self._most = by_trial([each.max_sample if each.HasField("max_sample") else np.inf for each in samplers])
        self._is_free = by_trial([not each.sample_constraint.ListFields() for each in samplers], bool)
        bounds = {name: (bound(f"min_{name}", -np.inf), bound(f"max_{name}", np.inf)) for name in MEASURES}
        self._bounds = {name: pair for name, pair in bounds.items() if np.isfinite(pair).any()}

    def windows(self, objects: Array, draws: Array, choices: Array, keeps_aspect: bool) -> tuple[Array, Array]:
        """A trial is a window of s sqrt(a) by s / sqrt(a), with the aspect a clamped to [s^2, 1 / s^2]."""
        scale, aspect = between(draws[0], *self._ranges[:2]), between(draws[1], *self._ranges[2:])
        square = np.maximum(scale * scale, np.finfo(np.float32).tiny)
        root = np.sqrt(np.minimum(np.maximum(aspect, square), 1 / square))
        size = np.minimum(np.array([scale * root, scale / root]), 1)
        start = draws[2:] * (1 - size)
        trials = np.concatenate([start, np.minimum(start + size, 1)])
        accepted = self._is_free | self._meet_an_object(trials, objects)
        so_far = accepted.cumsum(1)
        so_far = (accepted & (so_far - (so_far - accepted)[:, self._first] <= self._most)).cumsum(1)
        chosen = (so_far > one_of(choices, so_far[:, -1])[:, None]).argmax(1)
        return trials[:, np.arange(len(chosen)), chosen].T, so_far[:, -1] > 0

    def _meet_an_object(self, trials: Array, objects: Array) -> Array:
        met = np.zeros(trials.shape[1:], bool)
        if not len(objects) or not self._bounds:
            return met
        require_memory(40 * len(objects) * self.trials)
        images, boxes = images_of(objects), objects[:, None, BOX]
        windows = trials[:, images].transpose(1, 2, 0)
        common, meets = intersection(windows, boxes), np.ones((len(objects), self.trials), bool)
        wholes = {"sample_coverage": area(windows), "object_coverage": area(boxes)}
        wholes["jaccard_overlap"] = wholes["sample_coverage"] + wholes["object_coverage"] - common
        for name, (low, high) in self._bounds.items():
            measure = share(common, wholes[name])
            meets &= (measure >= low) & (measure <= high)
        present, firsts = np.unique(images, return_index=True)
        met[present] = np.logical_or.reduceat(meets, firsts)
        return met


class Jitter:
    """MobileNet-YOLO's: each side loses up to nothing, half the jitter or all of it, with chances 0.2, 0.2 and 0.6."""

    trials = 1

    def __init__(self, jitter: float) -> None:
        require(0 <= jitter <= 1, f"yolo_data_jitter must be from 0 to 1, not {jitter:g}")
        self._jitter = np.float32(jitter)

    def windows(self, objects: Array, draws: Array, choices: Array, keeps_aspect: bool) -> tuple[Array, Array]:
        most = self._jitter * np.array([0, 0.5, 1, 1, 1], np.float32)[one_of(choices, 5)]
        size = 1 - most * draws[[0, 0 if keeps_aspect else 1], :, 0]
        windows = corners((draws[2:, :, 0] * (1 - size)).T, size.T)
        return np.minimum(windows, 1), np.ones(len(windows), bool)
