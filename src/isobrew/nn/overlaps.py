"""How well two boxes agree: intersection over union, its generalizations, and Darknet's steps that raise them."""

import enum
import math
from typing import NamedTuple

from isobrew.ir.functions import power
from isobrew.ir.scalar import Scalar, constant, maximum, minimum, select, to_float

from .circular import atan


class Overlap(enum.Enum):
    """With U the union, C the enclosing box, D its squared diagonal and S the squared distance of the centres."""

    IOU = enum.auto()
    GIOU = enum.auto()  # IoU - (C - U) / C
    DIOU = enum.auto()  # IoU - (S / D)^0.6
    CIOU = enum.auto()  # IoU - S / D - a term for unequal aspects


class Box(NamedTuple):
    x: Scalar  # of the centre
    y: Scalar
    width: Scalar
    height: Scalar
    angle: Scalar  # of the diagonal; a field, so that a loop over pairs of boxes need not work it out


def box(x: Scalar, y: Scalar, width: Scalar, height: Scalar) -> Box:
    return Box(x, y, width, height, atan(width / height))


def centred(width: Scalar, height: Scalar) -> Box:
    return box(constant(0.0), constant(0.0), width, height)


class _Axis:
    """A box and its target along one axis. A slope is a pair: by the box's centre, and by half its size."""

    def __init__(self, centre: Scalar, size: Scalar, target_centre: Scalar, target_size: Scalar) -> None:
        low, high = centre - size * 0.5, centre + size * 0.5
        start, end = target_centre - target_size * 0.5, target_centre + target_size * 0.5
        self.size, self.gap = size, target_centre - centre
        self.shared = minimum(high, end) - maximum(low, start)  # negative if they do not meet
        self.span = maximum(high, end) - minimum(low, start)
        self.shared_slope = self._slope(low > start, high < end)
        self.span_slope = self._slope(low < start, high > end)

    @staticmethod
    def _slope(follows_low: Scalar, follows_high: Scalar) -> tuple[Scalar, Scalar]:
        return to_float(follows_high) - to_float(follows_low), to_float(follows_high) + to_float(follows_low)


class Pair:
    def __init__(self, found: Box, target: Box) -> None:
        x = self.x = _Axis(found.x, found.width, target.x, target.width)
        y = self.y = _Axis(found.y, found.height, target.y, target.height)
        self.meet = (x.shared > 0) & (y.shared > 0)
        self.areas = found.width * found.height + target.width * target.height
        self.enclosure, self.diagonal = x.span * y.span, x.span * x.span + y.span * y.span
        self.distance = x.gap * x.gap + y.gap * y.gap
        self.turn = target.angle - found.angle
        self.aspect = self.turn * self.turn * (4 / math.pi**2)

    def _aspect_weight(self, iou: Scalar) -> Scalar:
        return self.aspect / (1 - iou + self.aspect + 1e-6)

    def overlap(self, kind: Overlap = Overlap.IOU) -> Scalar:
        shared = select(self.meet, self.x.shared * self.y.shared, 0.0)
        union = self.areas - shared
        iou = shared / union
        if kind is Overlap.GIOU:
            return iou - (self.enclosure - union) / self.enclosure
        if kind is Overlap.DIOU:
            return iou - power(self.distance / self.diagonal, 0.6)
        if kind is Overlap.CIOU:
            return iou - (self.distance / self.diagonal + self._aspect_weight(iou) * self.aspect)
        return iou

    def steps(self, kind: Overlap) -> list[Scalar]:
        """Darknet's direction of ascent in x, y, width and height. It is not quite the gradient of `overlap`."""
        (x, width), (y, height) = self._steps(kind, self.x, self.y, 1), self._steps(kind, self.y, self.x, -1)
        return [x, y, width, height]

    def _steps(self, kind: Overlap, own: _Axis, other: _Axis, turning: int) -> list[Scalar]:
        shared = own.shared * other.shared
        union, diagonal = self.areas - shared, self.diagonal
        d_shared = [slope * other.shared for slope in own.shared_slope]
        d_union = [-d_shared[0], other.size * 2 - d_shared[1]]
        counts = union > 0 if kind is Overlap.IOU else (union > 0) & self.meet
        steps = [select(counts, _quotient(shared, union, *d), 0.0) for d in zip(d_shared, d_union, strict=True)]
        if kind is Overlap.GIOU:
            for k, slope in enumerate(own.span_slope):
                steps[k] += _quotient(union, self.enclosure, d_union[k], slope * other.span)
        if kind in (Overlap.DIOU, Overlap.CIOU):
            steps[0] += (own.gap * diagonal - own.span * own.span_slope[0] * self.distance) * 2 / (diagonal * diagonal)
            steps[1] += own.span * own.span_slope[1] * self.distance / (diagonal * diagonal)
        if kind is Overlap.CIOU:
            steps[1] += self._aspect_weight(shared / union) * self.turn * other.size * (turning * 8 / math.pi**2)
        return steps


def _quotient(above: Scalar, below: Scalar, d_above: Scalar, d_below: Scalar) -> Scalar:
    """The slope of above / below."""
    return (below * d_above - above * d_below) / (below * below)
