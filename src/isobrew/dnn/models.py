"""OpenCV's `Model` classes: a net, how to make its input from a picture, and how to read its output."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from isobrew.errors import InputError, ModelError
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import exp
from isobrew.ir.types import Array
from isobrew.nn.suppression import most_confident, suppress

from .blobs import Scalar, Size, blobFromImage
from .errors import raises_cv2_errors
from .layer import as_array
from .net import Net
from .opencv import original
from .reading import caffe_files, readNet

IMAGE_INFO = "im_info"  # Faster R-CNN's second input: height, width and zoom
IMAGE_ZOOM = 1.6  # what OpenCV always gives for the last


class Model:
    """Takes a Net, or the files for `readNet`. For a net that is not Caffe's, it makes OpenCV's own class instead."""

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        first = arguments[0] if arguments else named.get("network")
        if cls.__module__ != __name__ or isinstance(first, Net) or caffe_files(*arguments, **named):
            return super().__new__(cls)
        return original(cls.__name__, "a model that is not Caffe's")(*arguments, **named)

    def __init__(self, model: Any = None, config: Any = "", *, network: Any = None) -> None:
        given = model if network is None else network
        self._net: Net = given if hasattr(given, "forward") else readNet(given, config)
        self._outputs = self._net.getUnconnectedOutLayersNames()
        shape = self._net._declared_shape() if isinstance(self._net, Net) else ()
        self.setInputParams(size=shape[:1:-1] if len(shape) == 4 else None)

    def setInputParams(
        self, scale: float = 1.0, size: Size | None = None, mean: Scalar = 0.0, swapRB: bool = False, crop: bool = False
    ) -> None:
        """Sets all five, so one that is left out gets its default."""
        self._scale: Scalar = scale
        self._size, self._mean, self._swap, self._crop = size, mean, swapRB, crop

    def setInputSize(self, *extents: Any, size: Size | None = None, width: int = 0, height: int = 0) -> Self:
        """Takes a width and a height, or one pair of them."""
        self._size = extents[0] if len(extents) == 1 else extents or size or (width, height)
        return self

    def setInputMean(self, mean: Scalar) -> Self:
        self._mean = mean
        return self

    def setInputScale(self, scale: Scalar) -> Self:
        self._scale = scale
        return self

    def setInputCrop(self, crop: bool) -> Self:
        self._crop = crop
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        self._swap = swapRB
        return self

    def setOutputNames(self, outNames: list[str]) -> Self:
        self._outputs = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        self._net.enableWinograd(useWinograd)
        return self

    @raises_cv2_errors
    def predict(self, frame: ArrayLike) -> tuple[Array, ...]:
        width, height = self._input_size()
        self._net.setInput(blobFromImage(frame, self._scale, (width, height), self._mean, self._swap, self._crop))
        if self._takes_image_info():
            self._net.setInput(np.array([[height, width, IMAGE_ZOOM]], np.float32), IMAGE_INFO)
        return tuple(self._net.forward(self._outputs))

    def _input_size(self) -> Size:
        if self._size is None or min(self._size) < 1:
            raise InputError("the input's size is not known: call setInputSize, or give setInputParams a size")
        return self._size

    def _takes_image_info(self) -> bool:
        return self._net.getLayer(0).outputNameToIndex(IMAGE_INFO) != -1

    def _only_output(self, frame: ArrayLike) -> Array:
        if len(self._outputs) != 1:
            raise ModelError(f"the net has the outputs {', '.join(self._outputs)}: choose one with setOutputNames")
        return self.predict(frame)[0]


class ClassificationModel(Model):
    _applies_softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._applies_softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._applies_softmax

    @raises_cv2_errors
    def classify(self, frame: ArrayLike) -> tuple[int, float]:
        """The best class and its score."""
        scores = self._only_output(frame).ravel()
        best = int(scores.argmax())
        if self._applies_softmax:
            return best, float(np.float32(1 / math.fsum(compute(exp, scores - scores[best]).tolist())))
        return best, float(scores[best])


class KeypointsModel(Model):
    @raises_cv2_errors
    def estimate(self, frame: ArrayLike, thresh: float = 0.5) -> Array:
        """The peak of each heat map but the last, as x and y in the frame, or -1 and -1 if it is not above `thresh`.

        An output that is not of maps is the points themselves.
        """
        output = self._only_output(frame)
        if output.ndim == 3 and output.shape[2] > 1:
            return output[0, :, :2]
        if output.ndim != 4:
            raise ModelError(f"an output of shape {output.shape} holds neither heat maps nor points")
        size, maps = output.shape[2:], output[0, :-1].reshape(output.shape[1] - 1, math.prod(output.shape[2:]))
        zoom = np.array(as_array(frame, "the frame").shape[:2], np.float32) / np.array(size, np.float32)
        peaks = np.column_stack(np.unravel_index(maps.argmax(axis=1), size)).astype(np.float32) * zoom
        return np.where(maps.max(axis=1, keepdims=True) > np.float32(thresh), peaks[:, ::-1], np.float32(-1))


class SegmentationModel(Model):
    @raises_cv2_errors
    def segment(self, frame: ArrayLike, mask: Any = None) -> Array:
        """The best class at each pixel of the first output, as bytes."""
        scores = self.predict(frame)[0]
        if scores.ndim != 4 or scores.shape[1] > 256:
            raise ModelError(f"an output of shape {scores.shape} is not a map for each of up to 256 classes")
        return np.asarray(scores[0].argmax(axis=0), np.uint8)


class DetectionModel(Model):
    _across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    @raises_cv2_errors
    def detect(self, frame: ArrayLike, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Classes, confidences, and boxes as left, top, width and height. With none found, three empty tuples."""
        kind = self._net.getLayer(len(self._net.getLayerNames())).type
        if kind not in ("DetectionOutput", "Region"):
            raise ModelError(f"a DetectionModel needs a net that ends in DetectionOutput or Region, not in {kind}")
        outputs = self.predict(frame)
        size = np.array(self._input_size() if self._takes_image_info() else as_array(frame, "the frame").shape[1::-1])
        with np.errstate(invalid="ignore"):
            classes, scores, corner, extent = (_read_regions if kind == "Region" else _read_detections)(outputs, size)
        corner = corner.clip(0, size - 1)
        boxes = np.hstack([corner, extent.clip(1, size - corner)]).astype(np.int32)
        (kept,) = np.nonzero(scores >= np.float32(confThreshold))
        if kind == "Region" and nmsThreshold:  # DetectionOutput has suppressed overlaps by itself
            kept = kept[scores[kept] > np.float32(confThreshold)]
            groups = [kept] if self._across_classes else [kept[classes[kept] == k] for k in np.unique(classes[kept])]
            kept = np.array([k for group in groups for k in _best_apart(group, boxes, scores, nmsThreshold)], np.intp)
        return (classes[kept].astype(np.int32), scores[kept], boxes[kept]) if len(kept) else ((), (), ())


def _read_detections(outputs: tuple[Array, ...], size: Array) -> tuple[Array, ...]:
    """A box that would be at most two pixels across is taken to be in fractions of the frame."""
    rows = np.vstack([output.reshape(-1, ROW) for output in outputs])
    as_pixels, as_fractions = rows[:, 3:].astype(int), (rows[:, 3:] * np.tile(size, 2).astype(np.float32)).astype(int)
    is_small = (as_pixels[:, 2:] - as_pixels[:, :2] < 2).any(axis=1, keepdims=True)
    corners = np.where(is_small, as_fractions, as_pixels)
    return rows[:, 1], rows[:, 2], corners[:, :2], corners[:, 2:] - corners[:, :2] + 1


def _read_regions(outputs: tuple[Array, ...], size: Array) -> tuple[Array, ...]:
    rows = np.vstack(outputs)
    centre, extent = np.hsplit((rows[:, :4] * np.tile(size, 2).astype(np.float32)).astype(int), 2)
    return rows[:, 5:].argmax(axis=1), rows[:, 5:].max(axis=1), centre - extent // 2, extent


def _best_apart(candidates: Array, boxes: Array, scores: Array, threshold: float) -> Array:
    best = candidates[most_confident(scores[candidates], -1)]
    corners = np.hstack([boxes[best, :2], boxes[best, :2] + boxes[best, 2:]]).astype(np.float32)
    return best[suppress(corners, threshold)]
