"""The tensors that follow from shapes, for one trace.

The host works out those that it can without fixing a symbolic extent. The others, such as a mask as long as the
text, are computed on the device.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from isobrew.errors import error_context
from isobrew.ir.size_trace import CURRENT
from isobrew.ir.size_values import follows_extents, size_values
from isobrew.ir.tensor import Tensor, Value
from isobrew.ir.types import Array

from .applying import apply_rule
from .folding import Folded, branch_of
from .host_values import as_tensor, on_reference, require_indices
from .operator import NodeCall, OnnxNode

IndexCheck = Callable[[str, Tensor, int], None]


class Measurements(Mapping[str, Array]):
    """Maps the name of a constant or of such a tensor to its value, which may hold symbolic extents."""

    def __init__(self, folded: Folded, read: Callable[[str], Array]) -> None:
        """`read` gives the value of a static input."""
        self._folded, self._read, self.sizes = folded, read, CURRENT.get()
        self._measured: dict[str, Tensor] = {}
        self._tensors: dict[str, Tensor] = {}
        self._arrays: dict[str, Array] = {}
        self.unchecked: list[tuple[Tensor, int]] = []  # indices that only the device will know, and their limits

    def measure(self, variables: Mapping[str, Tensor]) -> bool:
        """Takes the variables' shapes, and says whether they agree with those that it has."""
        for name, tensor in variables.items():
            if name not in self._measured:
                self._measured[name] = Value(tensor.shape, dtype=tensor.dtype).whole()
            elif self._measured[name].shape != tensor.shape:
                return False
        return True

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._folded

    def __iter__(self) -> Iterator[str]:
        return iter([*self._folded.constants, *self._folded.static_inputs, *self._folded.makers])

    def __len__(self) -> int:
        return len(list(self))

    def __getitem__(self, name: str) -> Array:
        if name not in self:
            raise KeyError(name)
        if (array := self.if_known(name)) is None:
            self._arrays[name] = array = on_reference([self._tensors[name]], {})[0]
        return array

    def if_known(self, name: str) -> Array | None:
        """The value, unless finding it would fix an extent."""
        folded = self._folded
        if name not in folded.makers:
            return folded.constants[name] if name in folded.constants else self._read(name)
        waiting = [name]
        while waiting:
            node = folded.makers[waiting[-1]]
            if node.outputs[0] in self._tensors:
                waiting.pop()
            elif missing := self._missing(node.inputs) or self._missing(self._branch_outputs(node)):
                waiting += missing
            else:
                with error_context(f'through node "{node.name}" ({node.type})'):
                    self._trace(node)
        return self._arrays.get(name)

    def _missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self._folded.makers and name not in self._tensors]

    def _branch_outputs(self, node: OnnxNode) -> Sequence[str]:
        """Of an If, the branch that is not taken is never looked at."""
        return branch_of(node, self[node.inputs[0]]).outputs if node.type == "If" else ()

    def tensor(self, name: str) -> Tensor:
        array = self.if_known(name)
        if name not in self._tensors:
            assert array is not None
            self._tensors[name] = as_tensor(array, self._folded.types[name])
        return self._tensors[name]

    def check_indices(self, name: str, indices: Tensor, limit: int) -> None:
        if (known := self.if_known(name)) is None:
            self.unchecked.append((indices, limit))
        else:
            require_indices(known, limit)

    def _trace(self, node: OnnxNode) -> None:
        if chosen := self._branch_outputs(node):
            for name, source in zip(node.outputs, chosen, strict=False):
                self._tensors[name] = self.tensor(source)
                if (array := self.if_known(source)) is not None:
                    self._arrays[name] = array
            return
        operands = {name: self.tensor(name) if name in self else self._measured[name] for name in node.operands if name}
        found = apply_rule(NodeCall(node, self._folded.arithmetic_of(node), operands, self, self.check_indices))
        arrays = size_values(found) if follows_extents(found) else on_reference(found, {})
        if arrays:
            self._arrays.update(zip(node.outputs, arrays, strict=True))
            found = [as_tensor(array, tensor.dtype) for array, tensor in zip(arrays, found, strict=True)]
        self._tensors.update(zip(node.outputs, found, strict=True))


class LatestMeasurements:
    """Lets the steps of one trace share their shape arithmetic."""

    def __init__(self, folded: Folded) -> None:
        self.folded = folded
        self._latest: Measurements | None = None

    def of(self, variables: Mapping[str, Tensor], read: Callable[[str], Array]) -> Measurements:
        if self._latest is None or self._latest.sizes is not CURRENT.get() or not self._latest.measure(variables):
            self._latest = Measurements(self.folded, read)
            self._latest.measure(variables)
        return self._latest
