"""`Net`, with the methods of cv2.dnn.Net that scripts call."""

import operator
import sys
import time
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from isobrew.audit.traits import flops
from isobrew.devices.base import Device
from isobrew.errors import Error, InputError
from isobrew.frontends.caffe.formats.prototxt import suggest
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array
from isobrew.locks import ProcessLock

from .blobs import Scalar, normalized
from .engine import EngineNet
from .errors import raises_cv2_errors
from .importer import Imported
from .layer import Layer, LayerRecord, as_floats, as_mat
from .targets import BACKENDS, TARGETS, choose_device

INPUT_TYPE = "__NetInputLayer__"
LayerKey = int | str  # an id or a name
InputShapes = Sequence[int] | Sequence[Sequence[int]]


class Net:
    """Made by `readNetFromCaffe` or `readNet`."""

    def __init__(self, imported: Imported) -> None:
        self._imported, self._layers = imported, imported.layers
        # OpenCV names a convolution after its top. Early 4.x releases took the layer's name, so that works too.
        self._ids = {layer.spec.name: k for k, layer in reversed(list(enumerate(self._layers))[1:])}
        self._ids |= {layer.name: k for k, layer in enumerate(self._layers)}
        self._read = {bottom for layer in self._layers for bottom in layer.bottoms}
        self._inputs: dict[str, Array] = {}
        self._backend, self._target = BACKENDS["DEFAULT"], TARGETS["CPU"]
        self._device: Device | None = None
        self._engine: EngineNet | None = None
        self._seconds = 0.0  # that the last `forward` took
        self._lock = ProcessLock()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Net cannot be pickled or copied: read it again where it is needed")

    @raises_cv2_errors
    def setInput(self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: Scalar = 0.0) -> None:
        """The input of that name, by default the first, gets (blob - mean) * scalefactor."""
        names = self._layers[0].tops
        if not names or (name and name not in names):
            raise InputError(
                f'{self._imported.path} has no input "{name}"; its inputs are {", ".join(names) or "none"}'
            )
        array = as_mat(as_floats(blob, "the input"))
        if not array.size:
            raise InputError(f"the input is empty: its shape is {array.shape}")
        self._inputs[name or names[0]] = normalized(array, mean, scalefactor)

    @raises_cv2_errors
    def forward(self, *names: Any, outputName: Any = None, outBlobNames: Any = None, outputBlobs: Any = None) -> Any:
        """The first output of the layer with that name, or of the last layer. For a list of names, a tuple of them."""
        if len(names) > 2:
            raise TypeError(f"forward takes at most 2 arguments, but got {len(names)}")
        wanted = names[0] if names else outputName if outBlobNames is None else outBlobNames
        if wanted is not None and not isinstance(wanted, str) and len(wanted) and isinstance(wanted[0], str):
            return self._compute([self._output_layer(name).tops[0] for name in wanted])
        if isinstance(wanted, str) or (wanted is None and len(names) < 2 and outputName is None):
            tops = self._output_layer(wanted or "").tops
            return self._compute(tops[:1])[0] if outputBlobs is None else self._compute(tops)
        return self._compute(self._output_layer(names[1] if names[1:] else outputName or "").tops)

    @raises_cv2_errors
    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Array, ...], ...]:
        """All the outputs of each layer."""
        layers = [self._output_layer(name) for name in outBlobNames]
        arrays = iter(self._compute([top for layer in layers for top in layer.tops]))
        return tuple(tuple(next(arrays) for _ in layer.tops) for layer in layers)

    def _output_layer(self, name: str) -> LayerRecord:
        layer = self._layer(name or len(self._layers) - 1)
        if not layer.tops:
            raise InputError(f"{self._imported.where(layer)} has no output")
        return layer

    def _compute(self, tops: Sequence[str]) -> tuple[Array, ...]:
        with self._lock.own():
            inputs = {name: self._inputs.get(name) for name in self._layers[0].tops}
            for name, array in inputs.items():
                if array is None and (name in self._read or name in tops):
                    raise InputError(f'the input "{name}" has not been set: call setInput(blob, "{name}") first')
            given = {name: array for name, array in inputs.items() if array is not None}
            engine = self._built({name: array.shape for name, array in given.items()})
            start = time.perf_counter()
            outputs = engine.compute(given, tops)
            self._seconds = time.perf_counter() - start
            return tuple(map(as_mat, outputs))

    def _built(self, shapes: dict[str, Shape]) -> EngineNet:
        self._device = self._device or choose_device(self._backend, self._target)
        if not (self._engine and self._engine.has_present_weights and self._engine.device() is self._device):
            self._engine, self._seconds = None, 0.0
            shapes = dict.fromkeys(self._layers[0].tops, ()) | shapes
            self._engine = EngineNet(self._imported, shapes, self._device)
        return self._engine

    @raises_cv2_errors
    def getPerfProfile(self) -> tuple[int, Array]:
        """The last `forward`'s time, and that of each layer from id 1 on, in ticks of `cv2.getTickFrequency`."""
        with self._lock.own():
            seconds = self._engine.seconds_by_layer(self._seconds) if self._engine and self._seconds else {}
            frequency = cv2.getTickFrequency() if (cv2 := sys.modules.get("cv2")) else 1e9
            ticks = np.floor([seconds.get(layer.name, 0.0) * frequency for layer in self._layers[1:]])
            return int(self._seconds * frequency), ticks

    @raises_cv2_errors
    def setPreferableBackend(self, backendId: int) -> None:
        self._backend, self._device = _one_of(BACKENDS, backendId, "back end"), None

    @raises_cv2_errors
    def setPreferableTarget(self, targetId: int) -> None:
        self._target, self._device = _one_of(TARGETS, targetId, "target"), None

    def enableFusion(self, fusion: bool) -> None:
        """Changes nothing: fusion alters no bit here, and hides no layer's output."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Changes nothing: the arithmetic decides where Winograd's method is used."""

    def empty(self) -> bool:
        return len(self._layers) == 1

    def getLayerNames(self) -> tuple[str, ...]:
        """From id 1 on."""
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        """-1 if there is no such layer."""
        return self._ids.get(layer, -1)

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or INPUT_TYPE for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum((layer.type or INPUT_TYPE) == layerType for layer in self._layers)

    def getUnconnectedOutLayers(self) -> Array:
        """The ids of the layers whose outputs no other layer reads."""
        layers = list(enumerate(self._layers))[1:]
        return np.array([k for k, layer in layers if self._read.isdisjoint(layer.tops) and not layer.is_part], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[k].name for k in self.getUnconnectedOutLayers())

    @raises_cv2_errors
    def getLayer(self, layerId: LayerKey | None = None, *, layerName: str = "") -> Layer:
        return Layer(self._layer(layerName if layerId is None else layerId), self._target)

    @raises_cv2_errors
    def getParam(self, layer: LayerKey | None = None, numParam: int = 0, *, layerName: str = "") -> Array:
        """A copy of one of a layer's blobs."""
        found = self._layer(layerName if layer is None else layer)
        return Layer(found, self._target).blobs[self._blob_index(found, numParam)]

    @raises_cv2_errors
    def setParam(
        self, layer: LayerKey | None = None, numParam: int = 0, blob: Any = None, *, layerName: str = ""
    ) -> None:
        found = self._layer(layerName if layer is None else layer)
        weights = list(found.weights)
        weights[self._blob_index(found, numParam)] = as_floats(blob, "the blob")
        found.weights = tuple(weights)

    def _declared_shape(self) -> Shape:
        """Of the first input; empty if the file gives none."""
        return next((self._imported.declared.get(name, ()) for name in self._layers[0].tops), ())

    def _blob_index(self, layer: LayerRecord, index: int) -> int:
        if not 0 <= index < len(layer.weights):
            raise InputError(f"{self._imported.where(layer)} has {len(layer.weights)} blob(s), so no blob {index}")
        return index

    def _layer(self, key: Any) -> LayerRecord:
        if isinstance(key, str) and key not in self._ids:
            writers = [layer.name for layer in self._layers[1:] if key in layer.spec.top]
            hint = f'; that is a blob, which layer "{writers[-1]}" writes' if writers else suggest(key, self._ids)
            raise InputError(f'{self._imported.path} has no layer "{key}"{hint}')
        index = self._ids[key] if isinstance(key, str) else operator.index(key)
        if not 0 <= index < len(self._layers):
            raise InputError(f"{self._imported.path} has no layer of id {index}: its last is {len(self._layers) - 1}")
        return self._layers[index]

    @raises_cv2_errors
    def getLayersShapes(self, netInputShapes: InputShapes) -> tuple[Array, Any, Any]:
        """The layers' ids, the shapes of each one's inputs, and those of its outputs."""
        with self._lock.own():
            engine = self._shaped(netInputShapes)

            def shapes(names: Sequence[str]) -> tuple[Array, ...]:
                return tuple(np.array(engine.output_shape(name), np.int32) for name in names)

            inputs = tuple(shapes(layer.bottoms if layer.spec else layer.tops) for layer in self._layers)
            outputs = tuple(shapes(layer.tops) for layer in self._layers)
            return np.arange(len(self._layers), dtype=np.int32), inputs, outputs

    @raises_cv2_errors
    def getFLOPS(self, *arguments: Any) -> int:
        """Takes the inputs' shapes, after a layer's id if only that counts. Two for each product with a weight."""
        *layer_id, shapes = arguments
        with self._lock.own():
            engine = self._shaped(shapes)
            layers = [self._layer(*layer_id)] if layer_id else self._layers
            return sum(flops(engine.maker(layer.tops[0])) for layer in layers if layer.weights)

    def _shaped(self, given: Any) -> EngineNet:
        names, shapes = self._layers[0].tops, given if len(given) and np.ndim(given[0]) else [given]
        if len(shapes) != len(names):
            raise InputError(f"give a shape for each of the inputs {', '.join(names)}")
        by_name = {name: tuple(map(operator.index, shape)) for name, shape in zip(names, shapes, strict=True)}
        engine = self._built(by_name)
        engine.reshape_to(by_name)
        return engine


def _one_of(known: dict[str, int], number: int, what: str) -> int:
    if number not in known.values():
        raise Error(f"OpenCV has no {what} with the number {number}")
    return int(number)
