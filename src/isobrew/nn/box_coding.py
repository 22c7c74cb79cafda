"""Boxes on the device, as four scalars or tensors each: their overlap, their offsets from priors, and suppression."""

from collections.abc import Sequence
from typing import Literal

from isobrew.ir import primitives
from isobrew.ir.functions import exp, log
from isobrew.ir.primitives import integers
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, maximum, minimum, select, to_float, to_int
from isobrew.ir.sequential import Reader, Step, repeat_while
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL

from .ranking import one_if, sorted_indices

Box = Sequence[Scalar]  # xmin, ymin, xmax, ymax
Coding = Literal["CORNER", "CENTER_SIZE", "CORNER_SIZE"]
LEAST_AREA = 1e-5  # of a box that suppression may keep


def _sizes(box: Box) -> list[Scalar]:
    return [box[2] - box[0], box[3] - box[1]]


def _centre(box: Box) -> list[Scalar]:
    return [(box[0] + box[2]) * 0.5, (box[1] + box[3]) * 0.5]


def area(box: Box) -> Scalar:
    width, height = _sizes(box)
    return select((width > 0) & (height > 0), width * height, 0.0)


def overlap(a: Box, b: Box) -> Scalar:
    """Intersection over union."""
    shared = area([*map(maximum, a[:2], b[:2]), *map(minimum, a[2:], b[2:])])
    return select(shared > 0, shared / (area(a) + area(b) - shared), 0.0)


def encode(coding: Coding, box: Box, prior: Box) -> list[Scalar]:
    """The offsets that take a prior to a box."""
    sizes = _sizes(prior)
    if coding == "CENTER_SIZE":
        moves = [(to - start) / size for to, start, size in zip(_centre(box), _centre(prior), sizes, strict=True)]
        return moves + [log(wanted / size) for wanted, size in zip(_sizes(box), sizes, strict=True)]
    moves = [to - start for to, start in zip(box, prior, strict=True)]
    return moves if coding == "CORNER" else [move / size for move, size in zip(moves, sizes * 2, strict=True)]


def decode(coding: Coding, offsets: Sequence[Scalar], prior: Box) -> list[Scalar]:
    sizes = _sizes(prior)
    if coding == "CENTER_SIZE":
        x, y = (move * size + start for move, size, start in zip(offsets[:2], sizes, _centre(prior), strict=True))
        across, down = (exp(growth) * size * 0.5 for growth, size in zip(offsets[2:], sizes, strict=True))
        return [x - across, y - down, x + across, y + down]
    moves = offsets if coding == "CORNER" else [move * size for move, size in zip(offsets, sizes * 2, strict=True)]
    return [start + move for start, move in zip(prior, moves, strict=True)]


def survivors(keys: Tensor, boxes: Sequence[Tensor], threshold: float, most: Tensor) -> Tensor:
    """Which of each image's boxes are the first `most` to be kept by non-maximum suppression.

    They are taken by falling key, and one with a negative key never. `most` is (images, 1).
    """

    def step(
        kept: Reader, order: Reader, corners: Reader, taken: Scalar, compared: Scalar, count: Scalar, *given: Scalar
    ) -> Step:
        start, available, most = given
        candidate = to_int(order(start + taken))
        box, earlier = (
            [corners((start + each) * 4 + k) for k in range(4)] for each in (candidate, to_int(kept(compared)) - 1)
        )
        has_passed = compared.equals(count)
        is_dropped = (area(box) < LEAST_AREA) | (~has_passed & (overlap(box, earlier) > threshold))
        keeps, decides = has_passed & ~is_dropped, has_passed | is_dropped
        states = [taken + one_if(decides), select(decides, 0, compared + 1), count + one_if(keeps)]
        return Step((taken < available) & (count < most), select(keeps, count, -1), to_float(candidate + 1), states)

    images, length = keys.shape
    corners = primitives.concatenate(
        [each.broadcast(keys.shape).broadcast((images, length, 1), 0) for each in boxes], 2
    )
    given = integers((images,), (length,)), sum_of(lambda key: one_if(key >= 0), keys, axes=[1]).at(1, 0), most.at(1, 0)
    kept = repeat_while(step, ["int"] * 3, length, [sorted_indices(keys), corners], *given)
    marks = primitives.scatter_add(primitives.full(keys.shape, 1), 1, primitives.map(lambda k: k - 1, kept), length)
    return primitives.map(lambda mark: mark > 0, marks, dtype=BOOL)
