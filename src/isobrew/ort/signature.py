"""A model's inputs and outputs. ONNX Runtime is stricter about them than `isobrew.load`, and code relies on that."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from isobrew.frontends.graph import Container
from isobrew.ir.types import DType

from .capi.onnxruntime_pybind11_state import InvalidArgument
from .descriptions import ModelMetadata, NodeArg, tensor_type
from .values import unwrapped

if TYPE_CHECKING:
    from isobrew.frontends.onnx.graph import OnnxGraph


class Signature:
    def __init__(self, graph: "OnnxGraph", extents: Mapping[str, int]) -> None:
        """`extents` fix dynamic axes by their names."""
        variables = {name: graph.variables[name] for name in (*graph.inputs, *graph.outputs)}
        self._types: dict[str, DType] = graph.overridable | {name: x.storage.dtype for name, x in variables.items()}
        containers = {name: x for name, x in variables.items() if isinstance(x, Container)}
        self._sequences = {name for name, x in containers.items() if x.is_sequence}
        self._optionals = {name for name, x in containers.items() if x.is_optional}

        def described(name: str) -> NodeArg:
            kind = tensor_type(self._types[name])
            kind = f"seq({kind})" if name in self._sequences else kind
            axes = (extents.get(n, n) if isinstance(n, str) else n for n in graph.stated_axes(name) or ())
            return NodeArg(name, f"optional({kind})" if name in self._optionals else kind, tuple(axes))

        self.inputs, self.outputs, self.initializers = (
            {name: described(name) for name in names} for names in (graph.inputs, graph.outputs, graph.overridable)
        )
        self._accepted = self.inputs | self.initializers
        self._passed: list[tuple[str, tuple[int, ...], DType]] = []
        about = graph.metadata
        self.metadata = ModelMetadata(
            producer_name=about.producer_name,
            graph_name=about.graph_name,
            domain=about.domain,
            description=about.doc_string,
            graph_description=about.graph_doc_string,
            version=about.model_version,
            custom_metadata_map=dict(about.metadata_props),
        )

    def require_input(self, name: str) -> None:
        if name not in self._accepted:
            raise InvalidArgument(f"Invalid input name: {name}. The inputs are {', '.join(self.inputs) or 'none'}")

    def output_names(self, names: Sequence[str] | None) -> Sequence[str]:
        if isinstance(names, str):
            raise TypeError(f'output_names must be a list, such as ["{names}"]')
        for name in names or ():
            if name not in self.outputs:
                raise InvalidArgument(f"Invalid output name: {name}. The outputs are {', '.join(self.outputs)}")
        return names or list(self.outputs)

    def is_like_the_last(self, feed: Mapping[str, Any]) -> bool:
        """Whether it has NumPy's arrays, of the names, shapes and types of a feed that has passed the checks."""
        passed = self._passed
        if not passed or len(feed) != len(passed):
            return False
        for name, shape, dtype in passed:
            if type(array := feed.get(name)) is not np.ndarray or array.shape != shape or array.dtype != dtype:
                return False
        return True

    def checked(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self.inputs if name not in feed and name not in self._optionals]:
            raise ValueError(f"Required inputs ({missing}) are missing from the feed ({list(feed)})")
        values = {name: self._value(name, unwrapped(value)) for name, value in feed.items()}
        if all(type(value) is np.ndarray for value in values.values()):
            self._passed = [(name, value.shape, value.dtype) for name, value in values.items()]
        return values

    def _value(self, name: str, value: Any) -> Any:
        self.require_input(name)
        if value is None and name in self._optionals:
            return None
        if name in self._sequences and isinstance(value, list):
            return [self._tensor(name, unwrapped(each)) for each in value]
        array, stated = self._tensor(name, value), self._accepted[name]._axes
        if stated and len(stated) != array.ndim:
            raise InvalidArgument(f"Invalid rank for input: {name} has shape {array.shape}, but needs {list(stated)}")
        for fixed, n in zip(stated, array.shape, strict=False):
            if fixed != n and isinstance(fixed, int):
                raise InvalidArgument(f"Got invalid dimensions for input: {name} is {array.shape}, not {list(stated)}")
        return array

    def _tensor(self, name: str, value: Any) -> Any:
        """A list takes the input's type. An array must have it."""
        dtype = self._types[name]
        if isinstance(value, list):
            try:
                return np.array(value, dtype)
            except (TypeError, ValueError, OverflowError) as error:
                raise InvalidArgument(f'input "{name}" is no array of {dtype}: {error}') from None
        if not isinstance(getattr(value, "dtype", None), np.dtype):
            raise InvalidArgument(f'input "{name}" must be a NumPy array, a list or an OrtValue, not {type(value)}')
        if value.dtype != dtype:
            found, wanted = tensor_type(value.dtype), tensor_type(dtype)
            raise InvalidArgument(f'Unexpected input data type: "{name}" is {found}, but must be {wanted}')
        return value
