"""Maps that are not computed yet, so that a sum can take in a term far larger than any array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from isobrew.errors import require
from isobrew.ir import primitives
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Operand, Scalar, constant, rewrite
from isobrew.ir.tensor import Shape, Tensor


def substituted(body: Scalar, elements: Sequence[Scalar]) -> Scalar:
    """With elements[k] in place of operand k."""
    return rewrite((body,), lambda node: elements[node.detail] if node.op == "load" else node)[0]


@dataclass(eq=False)
class Expression:
    """A float at each position: `body`, of the elements of operands that all have one shape."""

    body: Scalar
    operands: tuple[Tensor, ...]
    _computed: Tensor | None = None

    @classmethod
    def of(cls, x: Tensor) -> Expression:
        return cls(primitives.loads([x])[0], (x,))

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    def __call__(self, *elements: Scalar) -> Scalar:
        return substituted(self.body, elements)

    @property
    def tensor(self) -> Tensor:
        if self._computed is None:
            is_plain = self.body.op == "load"
            self._computed = self.operands[self.body.detail] if is_plain else primitives.map(self, *self.operands)
        return self._computed

    def viewed(self, view: Callable[[Tensor], Tensor]) -> Expression:
        return Expression(self.body, tuple(map(view, self.operands)))

    def total(self, axes: Sequence[int]) -> Expression:
        """The axes stay, with extent 1."""
        return Expression.of(sum_of(self, *self.operands, axes=axes)) if axes else self

    def summed_to(self, shape: Shape) -> Expression:
        """The transpose of broadcasting from that shape."""
        added = len(self.shape) - len(shape)
        repeated = [*range(added), *(k for k, n in enumerate(shape, added) if n != self.shape[k])]
        return self.total(repeated).viewed(lambda x: x.transpose(*range(added, x.ndim)))


def combined(function: Callable[..., Operand], *terms: Expression) -> Expression:
    """`function` of the terms' elements. They broadcast as in NumPy."""
    shape = primitives.common_shape([term.operands[0] for term in terms])
    require(
        all(n in (1, m) for term in terms for n, m in zip(term.shape[::-1], shape[::-1], strict=False)),
        f"shapes {' and '.join(dict.fromkeys(str(term.shape) for term in terms))} do not broadcast",
    )
    operands = {id(x): x for term in terms for x in term.operands}  # comparing tensors would compare their sizes
    loads = dict(zip(operands, primitives.loads(list(operands.values())), strict=True))
    body = function(*(term(*(loads[id(x)] for x in term.operands)) for term in terms))
    return Expression(constant(body), tuple(x.broadcast(shape) for x in operands.values()))
