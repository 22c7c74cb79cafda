"""A YOLO head and the objects that it should find, on the device.

A slot is one anchor of one cell. What belongs to slots has the axes (image, anchor, plane, cell), and what belongs to
objects has (image, anchor, plane, object), so `gather` takes a value from either kind to the other. Darknet loops over
the objects and writes to their slots; here each slot folds over the objects, so no two threads write to one place.
"""

from collections.abc import Sequence

from isobrew.ir import primitives
from isobrew.ir.functions import exp, log, sigmoid
from isobrew.ir.primitives import coordinate, fold, gather, map_many, reshape
from isobrew.ir.reduction import last_where
from isobrew.ir.scalar import Scalar, is_finite, minimum, select, to_float, to_int
from isobrew.ir.tensor import Tensor

from .losses import known_count
from .overlaps import Box, Overlap, Pair, box, centred

OBJECTNESS, CLASSES = 4, 5  # planes, after x, y, width and height
OBJECT = 5  # class, centre x, centre y, width, height
NONE = -1.0  # in place of an index


def _across(x: Tensor) -> Tensor:
    """With a new last axis, along which a fold runs over something else."""
    return x.arranged((*x.shape, 1), [*range(x.ndim), None])


def _along(x: Tensor) -> Tensor:
    """With its last axis moved on by one, for a fold to run over."""
    return x.arranged((*x.shape[:-1], 1, x.shape[-1]), [*range(x.ndim - 1), None, x.ndim - 1])


def by_anchor(values: Sequence[float]) -> Tensor:
    return primitives.literal([[[value]] for value in values])


def pair(*elements: Scalar) -> Pair:
    """From the fields of two boxes."""
    return Pair(Box(*elements[: len(Box._fields)]), Box(*elements[len(Box._fields) :]))


class Objects:
    """Each image's rows, up to the first of width 0."""

    def __init__(self, rows: Tensor) -> None:
        """The rows have shape (images, objects, OBJECT)."""
        self.rows, (images, count, _) = rows, rows.shape
        self.label, *fields = (rows.at(2, k).arranged((images, 1, 1, count), (0, None, None, 1)) for k in range(OBJECT))
        self.index = primitives.map(to_float, coordinate((count,), 0))
        self.box = map_many(box, *fields)
        (self.end,) = fold(
            lambda end, k, width: [select(width.equals(0), minimum(end, k), end)],
            [float("inf")],
            *map(_along, (self.index, fields[2])),
            axes=1,
        )

    def faults(self, classes: int) -> tuple[Tensor, Tensor]:
        """The row-major positions of a class out of range and of an impossible box; negative where there is none."""

        def wrong(x: Scalar, row: Scalar, field: Scalar, end: Scalar) -> list[Scalar]:
            is_class, is_used = field.equals(0), to_float(row) < end
            fits = (x >= 0) & select(is_class, x < classes, select(field < 3, x <= 1, is_finite(x)))
            return [to_float(is_used & ~fits & kind) for kind in (is_class, ~is_class)]

        shape = self.rows.shape
        flags = map_many(wrong, self.rows, coordinate(shape, 1), coordinate(shape, 2), self.end.at(3, 0))
        label, place = (last_where(lambda flag: flag > 0, reshape(x, (x.size,)), axis=0) for x in flags)
        return label, place


class Head:
    """In its cell, a box has the centre sigmoid(x), sigmoid(y), and the size of its anchor times exp(w), exp(h)."""

    def __init__(self, x: Tensor, anchors: Sequence[Sequence[float]], cell_size: int, objects: Objects) -> None:
        """x is (images, anchors * planes, height, width). A cell's side is `cell_size` in the anchors' unit."""
        images, channels, height, width = x.shape
        self.raw = reshape(x, (images, len(anchors), channels // len(anchors), height * width))
        self.objects, self.grid = objects, (known_count(width), known_count(height))
        self.units = known_count(width * cell_size), known_count(height * cell_size)
        self.anchor = self.sizes(*map(by_anchor, zip(*anchors, strict=True)))
        self.index = primitives.map(to_float, coordinate((height * width,), 0))
        cells = map_many(lambda *ks: [*map(to_float, ks)], *(coordinate((height, width), axis) for axis in (1, 0)))

        def decode(*elements: Scalar) -> Box:
            x, y, w, h, column, row, columns, rows, width, height = elements
            return box((column + sigmoid(x)) / columns, (row + sigmoid(y)) / rows, exp(w) * width, exp(h) * height)

        def locate(x: Scalar, y: Scalar, columns: Scalar, rows: Scalar) -> list[Scalar]:
            column, row = (minimum(to_float(to_int(at * n)), n - 1) for at, n in ((x, columns), (y, rows)))
            return [row * columns + column, x * columns - column, y * rows - row]

        planes = [self.plane(k) for k in range(OBJECTNESS)]
        self.box = map_many(decode, *planes, *(reshape(k, self.index.shape) for k in cells), *self.grid, *self.anchor)
        self.cell, *self.offset = map_many(locate, *objects.box[:2], *self.grid)
        self.own_raw, self.own_box = ([self.of_objects(x) for x in tensors] for tensors in (planes, self.box))

    def sizes(self, widths: Tensor, heights: Tensor) -> list[Tensor]:
        """Of anchors, as fractions of the picture."""
        return [primitives.map(Scalar.__truediv__, *both) for both in zip((widths, heights), self.units, strict=True)]

    def plane(self, k: int) -> Tensor:
        return self.raw.part(2, k, 1)

    @property
    def classes(self) -> Tensor:
        return self.raw.part(2, CLASSES, self.raw.shape[2] - CLASSES)

    def of_objects(self, x: Tensor) -> Tensor:
        """What the slots in each object's cell have."""
        return gather(x, 3, self.cell)

    def errors(self) -> list[Tensor]:
        """For each object and anchor: sigmoid(x), sigmoid(y), w and h, less what would decode to the object."""
        offsets = zip(self.own_raw[:2], self.offset, strict=True)
        sizes = zip(self.own_raw[2:], self.objects.box[2:4], self.anchor, strict=True)
        return [primitives.map(lambda raw, offset: sigmoid(raw) - offset, *both) for both in offsets] + [
            primitives.map(lambda raw, size, anchor: raw - log(size / anchor), *three) for three in sizes
        ]

    def best_overlap(self, kind: Overlap) -> Tensor:
        """Of each slot's box with any object, and at least 0."""

        def step(best: Scalar, k: Scalar, end: Scalar, *boxes: Scalar) -> list[Scalar]:
            overlap = pair(*boxes).overlap(kind)
            return [select((k < end) & (overlap > best), overlap, best)]

        objects = self.objects
        operands = objects.index, _across(objects.end), *map(_across, self.box), *map(_along, objects.box)
        return fold(step, [0.0], *operands, axes=1, inner=3)[0]

    def shape_overlap(self, widths: Tensor, heights: Tensor, kind: Overlap) -> Tensor:
        """Of each object with boxes of those sizes around its centre; 0 past the last object."""

        def overlap(k: Scalar, end: Scalar, *sizes: Scalar) -> Scalar:
            return select(k < end, Pair(centred(*sizes[:2]), centred(*sizes[2:])).overlap(kind), 0.0)

        return primitives.map(overlap, self.objects.index, self.objects.end, widths, heights, *self.objects.box[2:4])

    def holder(self, is_assigned: Tensor, last: bool = True) -> Tensor:
        """The index of the last object that is assigned to each slot, or of the first; NONE if there is none."""

        def step(found: Scalar, own: Scalar, cell: Scalar, k: Scalar) -> list[Scalar]:
            return [select(cell.equals(own) if last else cell.equals(own) & (found < 0), k, found)]

        cells = primitives.map(lambda assigned, cell: select(assigned > 0, cell, NONE), is_assigned, self.cell)
        return fold(step, [NONE], _across(self.index), _along(cells), self.objects.index, axes=1, inner=3)[0]

    def joined(self, planes: Sequence[Tensor], shape: Sequence[int]) -> Tensor:
        return reshape(primitives.concatenate(planes, 2), shape)


def best_anchor(overlaps: Tensor) -> Tensor:
    """For each object, the first anchor of the highest overlap; NONE unless that is above 0."""

    def step(best: Scalar, found: Scalar, overlap: Scalar, k: Scalar) -> list[Scalar]:
        return [select(overlap > best, overlap, best), select(overlap > best, to_float(k), found)]

    images, anchors, _, count = overlaps.shape
    moved = overlaps.arranged((images, 1, 1, count, anchors), (0, None, None, 3, 1))
    return fold(step, [0.0, NONE], moved, coordinate((anchors,), 0), axes=1)[1]
