"""A model whose nodes have passed their schemas, apart from its file."""

import copy
from collections.abc import Collection, Mapping

from isobrew.errors import error_context
from isobrew.ir.types import Array

from .bodies import extents_of
from .checking import text
from .file import Metadata, Source, read_model
from .ordering import defined_names
from .reading import Reader


class CheckedModel:
    def __init__(self, source: Source) -> None:
        model, self.path, file = read_model(source)
        graph, reader = model.graph, Reader(model, self.path, file)
        self.metadata, self.own_names = Metadata.of(model), defined_names(graph)
        with error_context(self.path):
            self.name, self.body = text(graph.name), reader.main()
        self.outputs = list(dict.fromkeys(self.body.outputs))
        self.constants, self._constant_names, self.types = reader.constants, list(reader.constants), reader.dtypes
        self.containers = {name: each.containers for name, each in reader.types.items() if each.containers}
        self.axes = reader.axes
        self.inputs = {name: extents_of(self.axes[name]) for name in self.body.inputs}  # None if the rank is open too
        self.overridable = [value.name for value in graph.input if value.name in self.constants]

    def overriding(self, names: Collection[str], constants: Mapping[str, Array]) -> "CheckedModel":
        """The model in which those initializers are inputs."""
        other = copy.copy(self)
        other.constants = {name: constants[name] for name in self._constant_names if name not in names}
        other.inputs = self.inputs | {name: extents_of(self.axes[name]) for name in self.overridable if name in names}
        return other
