"""What `distort_param` and `noise_param` do to a picture's colours."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from isobrew.errors import InputError, require
from isobrew.frontends.caffe.data.source import RandomStream, below
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.types import Array
from isobrew.pictures import colours, filters

from .draws import between, one_of
from .fitting import colour

ORDERS = np.array(list(itertools.permutations(range(3))))


class Distortions:
    DRAWS = 11

    def __init__(self, settings: Message) -> None:
        self._changes = []  # the chance, the range, and the amount that changes nothing
        for name in "brightness", "contrast", "saturation", "hue":
            chance = getattr(settings, f"{name}_prob")
            if name in ("brightness", "hue"):
                high = getattr(settings, f"{name}_delta")
                require(chance <= 0 or 0 <= high < np.inf, f"{name}_delta must be 0 or more, not {high:g}")
                self._changes.append((chance, -high, high, 0))
            else:
                low, high = getattr(settings, f"{name}_lower"), getattr(settings, f"{name}_upper")
                need = f"distort_param needs 0 <= {name}_lower <= {name}_upper, not {low:g} and {high:g}"
                require(chance <= 0 or 0 <= low <= high < np.inf, need)
                self._changes.append((chance, low, high, 1))
        self._shuffles = np.float32(settings.random_order_prob)

    def draw(self, draws: Array) -> tuple[Array, Array]:
        """For each picture, the fields of a `Distortion` and an order of its channels."""
        chances, low, high, neutral = np.array(self._changes, np.float32).T[:, :, None]
        brightness, contrast, saturation, hue = np.where(draws[:4] < chances, between(draws[4:8], low, high), neutral)
        first, last = np.where([draws[8] < 0.5, draws[8] >= 0.5], contrast, 1)
        orders = ORDERS[np.where(draws[9] < self._shuffles, one_of(draws[10], len(ORDERS)), 0)]
        return np.array([brightness, first, saturation, hue, last]).T, orders


class Noise:
    """Every filter that is asked for changes every picture: the fork never reads `prob`."""

    def __init__(self, settings: Message, stream: RandomStream) -> None:
        why = "the fork reads its floats as bytes, so no net can have learned from it"
        require(not settings.convert_to_lab, f"isobrew does not have noise_param's convert_to_lab: {why}")
        salt = settings.saltpepper_param
        require(not settings.saltpepper or salt.value, "saltpepper needs a value in saltpepper_param")
        require(0 <= salt.fraction <= 1, f"saltpepper_param's fraction must be from 0 to 1, not {salt.fraction:g}")
        quality = int(min(settings.jpeg, 100)) if settings.jpeg > 0 else 0
        steps: list[tuple[bool, Callable[[Array], Array]]] = [
            (settings.decolorize, lambda planes: filters.decolorize(planes) if len(planes) == 3 else planes),
            (settings.gauss_blur, filters.blur),
            (settings.hist_eq, filters.equalize),
            (settings.clahe, filters.equalize_locally),
            (settings.jpeg > 0, functools.partial(filters.through_jpeg, quality=quality)),
            (settings.erode, filters.erode),
            (settings.posterize, filters.posterize),
            (settings.inverse, np.invert),
        ]
        self._steps, self._settings, self._stream = [step for is_on, step in steps if is_on], settings, stream

    def __call__(self, planes: Array, position: int) -> Array:
        settings, (channels, height, width) = self._settings, planes.shape
        if channels != 3 and (channels != 1 or settings.convert_to_hsv):
            raise InputError(f"noise_param cannot take its {channels} channel(s): set force_color")
        for step in self._steps:
            planes = step(planes)
        if settings.saltpepper:
            salt, planes = settings.saltpepper_param, planes.copy()
            count = int(np.float32(salt.fraction) * np.float32(width) * np.float32(height))
            x, y, *_ = self._stream.words("salt", position, count)
            value = colour(np.trunc(salt.value), channels, "saltpepper_param's value")
            planes[:, below(y, height), below(x, width)] = value[:, None]
        return colours.convert(colours.to_hsv, planes) if settings.convert_to_hsv else planes
