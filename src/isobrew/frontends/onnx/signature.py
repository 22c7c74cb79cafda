"""The shapes that an .onnx file states for its tensors, with the names of their dynamic axes."""

import onnx

from .file import read_model


def _extent(axis: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value") and axis.dim_value >= 0:
        return int(axis.dim_value)
    name: str | bytes = axis.dim_param  # protobuf gives bytes for what is not UTF-8
    return name if name and isinstance(name, str) else None


def stated_shapes(path: str) -> dict[str, tuple[int | str | None, ...]]:
    graph = read_model(path).graph
    tensors = ((each.name, each.type.tensor_type) for each in (*graph.value_info, *graph.output, *graph.input))
    return {name: tuple(map(_extent, stated.shape.dim)) for name, stated in tensors if stated.HasField("shape")}
