"""For passes that move expressions from one loop into another."""

from isobrew.ir.nodes import Loop
from isobrew.ir.scalar import Scalar, load, rewrite, state
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import KINDS


class Operands:
    """A loop's list of operands, to which `load` adds a tensor unless it is there already."""

    def __init__(self, loop: Loop) -> None:
        self.tensors = list(loop.operands)
        self._numbers = {tensor: i for i, tensor in enumerate(loop.operands) if i not in loop.lookups}

    def load(self, tensor: Tensor) -> Scalar:
        if tensor not in self._numbers:
            self._numbers[tensor] = len(self.tensors)
            self.tensors.append(tensor)
        return load(self._numbers[tensor], KINDS[tensor.dtype])


def substitute(roots: tuple[Scalar, ...], loads: dict[int, Scalar], first_state: int = 0) -> tuple[Scalar, ...]:
    """Replaces the loads of some operands, and numbers the states from `first_state` on."""

    def change(node: Scalar) -> Scalar:
        if node.op == "state":
            return state(first_state + node.detail, node.kind)
        return loads.get(node.detail, node) if node.op == "load" else node

    return rewrite(roots, change)
