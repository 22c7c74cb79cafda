"""ONNX Runtime and OpenCV's DNN module, as runtimes to compare against."""

import contextlib
import importlib.util
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from isobrew.errors import Error, ModelWarning
from isobrew.extras import needs
from isobrew.frontends.caffe.definitions import net_from_message
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import save_weights
from isobrew.frontends.opening import is_onnx
from isobrew.stand_in import real_onnxruntime
from isobrew.temporaries import temporary_folder

from .excerpt import caffe_excerpt, distinct_names, onnx_excerpt
from .flow import Activation, Arrays, Flow, Inputs, parameters
from .runtimes import Runtime, as_found, layer_names

if TYPE_CHECKING:
    import onnx


@contextlib.contextmanager
def _failing_as(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # theirs have no common base
        raise Error(f"{name} cannot run the model: {str(error).strip()}") from None


def _with_outputs(flow: Flow, inputs: Inputs, wanted: Sequence[Activation]) -> "onnx.ModelProto":
    """The model as ONNX, with these values as its outputs. A Caffe model is exported with no layer in place."""
    shapes = {value: inputs[value.blob].shape for value in flow.inputs}
    if is_onnx(flow.net.path):
        return onnx_excerpt(flow, shapes, wanted)
    from isobrew.export.model import export

    assert isinstance(flow.net, Net)
    steps, names = flow.behind(wanted, flow.inputs)[0], distinct_names(flow)
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # they were given when the model was opened
        definition = net_from_message(caffe_excerpt(flow, steps, shapes), flow.net.path, flow.net.fork)
        net = Net(definition, pb.NetState(phase=pb.TEST), flow.net.device, 0, arithmetic=flow.net.arithmetic)
        copy = Flow(net)
        for step, twin in zip(steps, copy.steps[len(shapes) :], strict=True):
            for array, blob in zip(parameters(step), twin.parameters, strict=True):
                blob.storage.write(array)
        return export(net, [names[value] for value in wanted])


def _exportable(flow: Flow) -> set[Activation]:
    """What ONNX can compute from the inputs."""
    from isobrew.export import model as export  # noqa: F401  (it fills EXPORTERS)
    from isobrew.export.builder import exporter_of

    found = set(flow.inputs)
    for step in flow.steps:
        if (is_onnx(flow.net.path) or exporter_of(type(step.traits))) and found.issuperset(flow.reads[step.index]):
            found.update(flow.writes[step.index])
    if left := [step.name for step in flow.steps if not found.issuperset(flow.writes[step.index])]:
        message = f'layer "{left[0]}" cannot be exported, so {len(left)} layer(s) are left out of the comparison'
        if found == set(flow.inputs):
            raise Error(message)
        warnings.warn(message, ModelWarning, stacklevel=2)
    return {value for value in found - set(flow.inputs) if flow.net.is_in_file(value.blob)}


class OnnxRuntime(Runtime):
    def __init__(self, flow: Flow, inputs: Inputs, provider: str) -> None:
        if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
            raise Error(needs("a comparison with ONNX Runtime", "onnx"))
        onnxruntime = real_onnxruntime()

        def short(name: str) -> str:
            return name.lower().removesuffix("executionprovider")

        providers = {short(name): name for name in onnxruntime.get_available_providers()}
        if short(provider) not in providers:
            raise Error(f'this ONNX Runtime has no provider "{provider}", only {", ".join(providers)}')
        self._flow, self._inputs, self._provider = flow, inputs, providers[short(provider)]
        self._offered = _exportable(flow)
        self.name = f"ONNX Runtime {onnxruntime.__version__} ({self._provider})"

    def run(self) -> Arrays:
        return self.run_fused(self._flow.values)

    def run_fused(self, wanted: Sequence[Activation]) -> Arrays:
        from onnx.helper import tensor_dtype_to_np_dtype

        if not (wanted := [value for value in wanted if value in self._offered]):
            return {}
        model, names = _with_outputs(self._flow, self._inputs, wanted), distinct_names(self._flow)
        arrays = {names[value]: self._inputs[value.blob] for value in self._flow.inputs}
        types = {each.name: tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in model.graph.input}
        onnxruntime = real_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        with _failing_as(self.name):
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[self._provider])
            if self._provider not in session.get_providers():
                raise Error("the provider does not start")  # it would quietly fall back on the CPU
            results = session.run(None, {name: arrays[name].astype(dtype) for name, dtype in types.items()})
        return {value: np.asarray(array) for value, array in zip(wanted, results, strict=True)}


class OpenCV(Runtime):
    """It reads the model's own files, since its importers are where many of its faults lie."""

    def __init__(self, flow: Flow, inputs: Inputs, weights: Path | None) -> None:
        if not importlib.util.find_spec("cv2"):
            raise Error('a comparison with OpenCV needs one to be installed: pip install "opencv-python-headless<5"')
        import cv2

        if not is_onnx(flow.net.path) and not hasattr(cv2.dnn, "readNetFromCaffe"):
            raise Error(f"OpenCV {cv2.__version__} reads no Caffe models: install version 4, or compare an export")
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        self.name, self._flow, self._inputs, self._weights = f"OpenCV {cv2.__version__}", flow, inputs, weights
        self._has_types = int(cv2.__version__.partition(".")[0]) > 4  # before, it holds every tensor as float32

    def run(self) -> Arrays:
        flow = self._flow
        return self._run([v for v in flow.values if v not in flow.inputs and flow.net.is_in_file(v.blob)], fused=False)

    def run_fused(self, wanted: Sequence[Activation]) -> Arrays:
        return self._run(wanted, fused=True)

    def _run(self, wanted: Sequence[Activation], fused: bool) -> Arrays:
        flow = self._flow
        with _failing_as(self.name):
            net = self._load(wanted)
            net.enableFusion(fused)
            for name, array in self._inputs.items():
                net.setInput(array if self._has_types else array.astype(np.float32), name)
            tops = {value.blob: [value] for value in wanted} if is_onnx(flow.net.path) else layer_names(flow)
            present = set(net.getLayerNames())
            names = [name for name, values in tops.items() if name in present and not set(values).isdisjoint(wanted)]
            results = net.forwardAndRetrieve(names) if names else []
        pairs = (pair for name, arrays in zip(names, results, strict=True) for pair in zip(tops[name], arrays))  # noqa: B905
        return {value: as_found(flow, value, array) for value, array in pairs if value in wanted}

    def _load(self, wanted: Sequence[Activation]) -> Any:
        import cv2

        net, path = self._flow.net, self._flow.net.path
        if not isinstance(net, Net):
            content = _with_outputs(self._flow, self._inputs, wanted).SerializeToString()
            return cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))
        if self._weights and self._weights.suffix.lower() == ".caffemodel":
            return cv2.dnn.readNetFromCaffe(path, os.fspath(self._weights))
        with temporary_folder() as folder:  # it reads no HDF5, and has no fillers
            save_weights(net, weights := os.path.join(folder, "weights.caffemodel"))
            return cv2.dnn.readNetFromCaffe(path, weights)
