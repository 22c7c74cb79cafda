"""The engine's net for an imported list of layers."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from isobrew.devices.base import Device
from isobrew.errors import InputError, ModelError, error_context
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.crop_alignment import align_crops
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition
from isobrew.frontends.caffe.layers.base import Layer
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW, DetectionOutput
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import layer_class
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import LayerStep
from isobrew.ir.arithmetic import choose_arithmetic
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.runtime.function import HostCall
from isobrew.runtime.variable import Variable
from isobrew.runtime.variant import Variant

from .custom_layers import CustomLayer, registered_class
from .dialect import engine_spec, engine_weights
from .importer import Imported
from .layer import LayerRecord


class EngineNet(Net):
    """Built at the first `forward`, since until then a script may set weights, register types and choose shapes."""

    @default_float_mode()
    def __init__(self, imported: Imported, shapes: Mapping[str, Shape], device: Device) -> None:
        self._layers = layers = imported.layers[1:]
        self._custom: dict[str, Callable[..., Layer]] = {}  # by a type made up for each layer
        self._silenced: dict[str, str] = {}  # OpenCV's Silence has tops, which are its bottoms
        net = pb.NetParameter()
        net.layer.add(type="Input", top=shapes, input_param={"shape": [{"dim": shape} for shape in shapes.values()]})
        for layer in layers:
            with error_context(imported.where(layer)):
                net.layer.append(self._spec(layer))
        definition = Definition(net, imported.path, (None, *(layer.line for layer in layers)))
        if not imported.says_how_to_crop:
            align_crops(net, definition.where)  # which can only warn
        state, arithmetic = pb.NetState(phase=pb.TEST), choose_arithmetic()
        super().__init__(definition, state, lambda: device, 0, device.real, self._layer_type, arithmetic=arithmetic)
        self._makers = {top: step for step in self.steps for top in step.output_names}
        for layer in layers:
            if layer.tops and layer.tops[0] not in self._silenced:
                with error_context(imported.where(layer)):
                    layer.weights = self._load(layer)
        self._loaded = [layer.weights for layer in layers]
        self._host_seconds: dict[str, float] = {}
        self._variants_run: list[Variant] = []
        self._kernel_seconds: dict[tuple[Variant, ...], dict[str, float]] = {}

    def _spec(self, layer: LayerRecord) -> Message:
        if not layer.is_part and (found := registered_class(layer.spec.type)):
            type_name = f"{layer.type} (custom layer {len(self._custom)})"
            self._custom[type_name] = functools.partial(CustomLayer, found, layer)
            return pb.LayerParameter(name=layer.name, type=type_name, bottom=layer.bottoms, top=layer.tops)
        if layer.type == "Silence":
            self._silenced |= zip(layer.tops, layer.bottoms, strict=True)
            return pb.LayerParameter(name=layer.name, type="Silence", bottom=layer.bottoms)
        return engine_spec(layer)

    def _layer_type(self, spec: Message, fork: Fork | None) -> Callable[..., Layer]:
        return self._custom.get(spec.type) or layer_class(spec.type)

    def _load(self, layer: LayerRecord) -> tuple[Array, ...]:
        """Returns the weights as views of the engine's copy where it can, so that the file's bytes are freed."""
        made = self.maker(layer.tops[0]).layer
        if made.ignores_weights or isinstance(made, CustomLayer):
            return layer.weights
        for blob, array in zip(made.blobs, engine_weights(layer, [blob.shape for blob in made.blobs]), strict=True):
            blob.storage.write(array)
        if len(made.blobs) != len(layer.weights) or self.real != np.float32:
            return layer.weights
        return tuple(blob.storage.peek(array.shape) for blob, array in zip(made.blobs, layer.weights, strict=True))

    @property
    def has_present_weights(self) -> bool:
        return all(layer.weights is loaded for layer, loaded in zip(self._layers, self._loaded, strict=True))

    def maker(self, top: str) -> LayerStep:
        return self._makers[self._silenced.get(top, top)]

    def blob(self, top: str) -> Blob:
        return self.blobs[self._silenced.get(top, top)]

    def reshape_to(self, shapes: Mapping[str, Shape]) -> None:
        for name, shape in shapes.items():
            self.blobs[name].reshape(*shape)
        self.reshape()

    def compute(self, inputs: Mapping[str, Array], tops: Sequence[str]) -> list[Array]:
        for name, array in inputs.items():
            self.blobs[name].reshape(*array.shape)
            self.blobs[name].storage.send(self.device(), array)
        self._host_seconds, self._variants_run = {}, []
        try:
            self.forward(0, 1 + max(self.maker(top).index for top in tops), frozenset(map(self.blob, tops)))
        except ModelError as error:
            shapes = ", ".join(f'"{name}" of shape {array.shape}' for name, array in inputs.items())
            raise InputError(f"the net cannot take {shapes}: {error}") from None
        return [self._output(top) for top in tops]

    def output_shape(self, top: str) -> Shape:
        """DetectionOutput has keep_top_k rows for each image, however many boxes it found."""
        step = self.maker(top)
        if isinstance(step.layer, DetectionOutput) and (rows := step.layer.settings.keep_top_k) > 0:
            return 1, 1, rows * step.bottoms[0].shape[0], ROW
        return self.blob(top).shape

    def _output(self, top: str) -> Array:
        blob = self.blob(top)
        array = blob.storage.copy(blob.shape)
        if not isinstance(self.maker(top).layer, DetectionOutput):
            return array
        padded = np.zeros(self.output_shape(top), array.dtype)
        if not (array[..., 1] == -1).all():  # which is how the fork says that it found nothing
            padded[:, :, : array.shape[2]] = array
        return padded

    def continue_forward(self, start: int, stop: int | None, keep: frozenset[Variable] | None = None) -> None:
        for stage in self.forward_function(start, stop, keep).stages(self.device()):
            if isinstance(stage, HostCall):
                self.device().synchronize()
                began = time.perf_counter()
                stage.run()
                self._host_seconds[stage.operation.name] = time.perf_counter() - began
            else:
                stage.run()
                self._variants_run.append(stage)

    def seconds_by_layer(self, total: float) -> dict[str, float]:
        """Divides the last pass's time among its layers. A kernel counts for the first layer that it computes.

        Scripts ask after every frame, so the kernels' shares are measured only when the programs have changed.
        """
        variants = tuple(self._variants_run)
        if variants not in self._kernel_seconds:
            measured: dict[str, float] = defaultdict(float)
            for found in variants if not self.carried else ():  # another run would advance a recurrent layer's state
                for label, timing in found.profile(1):
                    measured[label] += timing.seconds
            self._kernel_seconds = {variants: measured}
        kernels, on_device = self._kernel_seconds[variants], total - sum(self._host_seconds.values())
        scale = on_device / (sum(kernels.values()) or 1)
        return {name: scale * taken for name, taken in kernels.items()} | self._host_seconds
