"""What a session tells of its model."""

from dataclasses import dataclass

from isobrew.ir.types import DType


def tensor_type(dtype: DType) -> str:
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(dtype.name, dtype.name) })"


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _axes: tuple[int | str | None, ...] = ()

    @property
    def shape(self) -> list[int | str | None]:
        """An int for a fixed axis, and its name or None for a dynamic one. Empty if the file states no shape."""
        return list(self._axes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]
