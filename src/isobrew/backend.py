"""ONNX's standard back-end interface: hand this module to `onnx.backend.test.BackendTest`, or call it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .devices import open_device, requested_device
from .errors import DeviceError, InputError, ModelError
from .extras import needs
from .model import Model, load

try:
    import onnx
    from onnx import helper
    from onnx.backend.base import BackendRep, namedtupledict
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: {needs('isobrew.backend', 'onnx')}", name=error.name) from None

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, model: Model, outputs: list[str]) -> None:
        self._model, self._outputs = model, outputs
        self._results = namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **ignored: Any) -> tuple[Any, ...]:
        """Takes a list of inputs, a dict of them, or one array. The outputs can be indexed by position or by name."""
        if isinstance(inputs, Mapping):
            outputs = self._model(**inputs)
        else:
            outputs = self._model(*inputs) if isinstance(inputs, list | tuple) else self._model(inputs)
        results: tuple[Any, ...] = self._results(*(outputs[name] for name in self._outputs))
        return results


def _device_name(device: str) -> str:
    """ONNX's "CPU" and "CUDA:1" are isobrew's names too. Its default stands for isobrew's."""
    return (requested_device() or "cpu") if device == "CPU" else device


def supports_device(device: str) -> bool:
    try:
        open_device(_device_name(device))
    except DeviceError:
        return False
    return True


def prepare(
    model: onnx.ModelProto,
    device: str = "CPU",
    threads: int | None = None,
    arithmetic: str | None = None,
    **ignored: Any,
) -> BackendRep:
    loaded = load(model, device=_device_name(device), threads=threads, arithmetic=arithmetic)
    outputs = [value.name for value in model.graph.output] if isinstance(model, onnx.ModelProto) else loaded.outputs
    return _Prepared(loaded, list(outputs))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    try:
        prepare(model, device, **options)
    except (ModelError, DeviceError):
        return False
    return True


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any] | Mapping[str, Any],
    device: str = "CPU",
    outputs_info: Any = None,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Takes an array for each input that the node names. The outputs' types follow from theirs."""
    names = [name for name in node.input if name]
    given = [inputs[name] for name in names if name in inputs] if isinstance(inputs, Mapping) else inputs
    if len(given) != len(names):
        raise InputError(f"this {node.op_type} takes the input(s) {', '.join(names)}, but got {len(given)}")
    arrays = {name: np.asarray(array) for name, array in zip(names, given, strict=True)}
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for k, x in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = {node.domain: 1, "": opset_version or onnx.defs.onnx_opset_version()}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()])
    return run_model(model, arrays, device, **options)
