"""Einstein's summation, as matrix products of the operands from left to right."""

import math
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.casts import converted
from isobrew.ir.primitives import reshape
from isobrew.ir.reduction import Tree, total
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Tensor, row_major_strides

from .matrices import matrix_product
from .reductions import without_axes

Label = str | int  # a letter, or an axis under the ellipsis, counted from its end
TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class Labelled(NamedTuple):
    tensor: Tensor
    labels: Sequence[Label]

    def extents(self, labels: Sequence[Label]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        """With those axes. One that it lacks has extent 1."""
        axes = [self.labels.index(label) if label in self.labels else None for label in labels]
        return self.tensor.arranged(self.extents(labels), axes)


def _labels(term: str, hidden: int) -> list[Label]:
    before, dots, after = term.partition("...")
    return [*before, *range(-hidden if dots else 0, 0), *after]


def _parsed(equation: str, tensors: Sequence[Tensor]) -> tuple[list[Labelled], list[Label]]:
    text = equation.replace(" ", "")
    require(re.fullmatch(f"{TERM}(?:,{TERM})*(?:->{TERM})?", text), f'"{equation}" is not an equation')
    given, arrow, wanted = text.partition("->")
    require(given.count(",") + 1 == len(tensors), f'"{equation}" must have a term for each of {len(tensors)} inputs')
    operands = []
    for term, x in zip(given.split(","), tensors, strict=True):
        operands.append(Labelled(x, _labels(term, x.ndim - len(term.replace("...", "")))))
        require(len(operands[-1].labels) == x.ndim, f'the term "{term}" does not fit shape {x.shape}')
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    letters = wanted.replace("...", "")
    require(
        len(set(letters)) == len(letters) and set(letters) <= set(given),
        f'each letter of the output in "{equation}" must be an input\'s, and stand there once',
    )
    return operands, _labels(wanted, max(sum(isinstance(label, int) for label in x.labels) for x in operands))


def _diagonal(operand: Labelled) -> Labelled:
    (x, labels), distinct = operand, list(dict.fromkeys(operand.labels))
    if len(distinct) == len(labels):
        return operand
    require(list(x.shape) == operand.extents(labels), f"the axes of a diagonal of shape {x.shape} differ in extent")
    strides = list(zip(labels, row_major_strides(x.shape), strict=True))
    steps = [(0, sum(stride for own, stride in strides if own == label)) for label in distinct]
    return Labelled(reshape(x, (x.size,)).view(operand.extents(distinct), steps), distinct)


def _summed(operand: Labelled, kept: Container[Label], tree: Tree) -> Labelled:
    (x, labels), axes = operand, [axis for axis, label in enumerate(operand.labels) if label not in kept]
    y = converted(without_axes(total(x, axes, tree), axes), x.dtype) if axes else x
    return Labelled(y, [label for label in labels if label in kept])


def _product(a: Labelled, b: Labelled, kept: Container[Label]) -> Labelled:
    shared = [label for label in a.labels if label in b.labels]
    batch, depth = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    labels = [*batch, *rows, *columns]
    for label, first, second in zip(shared, a.extents(shared), b.extents(shared), strict=True):
        require(first == second or 1 in (first, second), f'axis "{label}" has the extents {first} and {second}')
    if not depth:
        y = primitives.map(Scalar.__mul__, a.arranged(labels), b.arranged(labels), dtype=a.tensor.dtype)
        return Labelled(y, labels)
    lengths = primitives.common_shape([a.arranged(depth), b.arranged(depth)])

    def matrices(x: Labelled, own: Sequence[Label]) -> Tensor:
        whole = x.arranged([*batch, *own, *depth]).broadcast((*x.extents([*batch, *own]), *lengths))
        return reshape(whole, (*x.extents(batch), math.prod(x.extents(own)), math.prod(lengths)))

    last = len(batch)
    y = matrix_product(matrices(a, rows), matrices(b, columns).transpose(*range(last), last + 1, last))
    return Labelled(reshape(y, (*y.shape[:last], *a.extents(rows), *b.extents(columns))), labels)


def einsum(equation: str, tensors: Sequence[Tensor], tree: Tree) -> Tensor:
    """An axis that only one operand has is summed first, in that tree. Axes of extent 1 broadcast."""
    operands, wanted = _parsed(equation, tensors)

    def needed(others: Sequence[Labelled]) -> set[Label]:
        return {*wanted, *(label for other in others for label in other.labels)}

    y, *rest = (
        _summed(_diagonal(x), needed([*operands[:k], *operands[k + 1 :]]), tree) for k, x in enumerate(operands)
    )
    for k, x in enumerate(rest):
        y = _product(y, x, needed(rest[k + 1 :]))
    return y.arranged(wanted)
