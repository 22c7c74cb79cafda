"""A net's blobs, layers and parameters, under pycaffe's names.

Scripts set attributes of their own on nets, solvers, layers and blobs, so every other name starts with `_isobrew_`.
"""

from collections import OrderedDict

from isobrew.errors import ModelError
from isobrew.frontends.caffe.layers.core.python import Python
from isobrew.frontends.caffe.layers.core.python import UserLayer as Layer
from isobrew.frontends.caffe.layers.core.user_blob import BlobList
from isobrew.frontends.caffe.layers.core.user_blob import UserBlob as Blob
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import LayerStep
from isobrew.frontends.caffe.net.weights import replace_storages
from isobrew.locks import cached_property


def _parameters(net: Net, step: LayerStep) -> BlobList:
    """Assigning another blob to one of these makes the two share their values."""

    def share(index: int, own: Blob, given: Blob) -> None:
        if not (isinstance(own, Blob) and isinstance(given, Blob)):
            raise TypeError("a parameter can be replaced only by a blob; to write values, assign to its data[...]")
        if own.shape != given.shape:
            raise ModelError(f"{step.where}: its parameter {index} has shape {own.shape}, not {given.shape}")
        replace_storages(net, {own._isobrew_blob.storage: given._isobrew_blob.storage})

    blobs = BlobList(map(Blob, step.layer.blobs))
    blobs._isobrew_assign = share
    return blobs


class BuiltInLayer(Layer):
    """How a layer that is not written in Python shows itself."""

    def __init__(self, net: Net, step: LayerStep) -> None:
        self._isobrew_net, self._isobrew_step = net, step
        self.type, self.phase, self.blobs = step.layer.type, step.layer.phase, _parameters(net, step)

    def reshape(self, bottom: list[Blob], top: list[Blob]) -> None:
        self._isobrew_net.reshape([self._isobrew_step])


def layer_of(net: Net, step: LayerStep) -> Layer:
    """A Python layer is the user's own object, so that a script can call its methods."""
    return step.layer.instance if isinstance(step.layer, Python) else BuiltInLayer(net, step)


class Structure:
    _isobrew_net: Net

    @cached_property
    def blobs(self) -> OrderedDict[str, Blob]:
        return OrderedDict(zip(self._blob_names, self._blobs, strict=True))

    @cached_property
    def layers(self) -> list[Layer]:
        return [layer_of(self._isobrew_net, step) for step in self._isobrew_net.steps]

    @cached_property
    def layer_dict(self) -> OrderedDict[str, Layer]:
        return OrderedDict(zip(self._layer_names, self.layers, strict=True))

    @cached_property
    def params(self) -> OrderedDict[str, list[Blob]]:
        named = zip(self._layer_names, self.layers, strict=True)
        return OrderedDict((name, layer.blobs) for name, layer in named if layer.blobs)

    @cached_property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        weights = dict(self._isobrew_net.losses)
        return OrderedDict((name, weights.get(blob, 0.0)) for name, blob in self._isobrew_net.blobs.items())

    @cached_property
    def top_names(self) -> OrderedDict[str, list[str]]:
        return OrderedDict((step.layer.name, list(step.output_names)) for step in self._isobrew_net.steps)

    @cached_property
    def bottom_names(self) -> OrderedDict[str, list[str]]:
        return OrderedDict((step.layer.name, list(step.layer.spec.bottom)) for step in self._isobrew_net.steps)

    @cached_property
    def inputs(self) -> list[str]:
        return list(self._isobrew_net.inputs)

    @cached_property
    def outputs(self) -> list[str]:
        return list(self._isobrew_net.outputs)

    @cached_property
    def _layer_names(self) -> list[str]:
        return [step.layer.name for step in self._isobrew_net.steps]

    @cached_property
    def _blob_names(self) -> list[str]:
        return list(self._isobrew_net.blobs)

    @cached_property
    def _blobs(self) -> list[Blob]:
        return BlobList(map(Blob, self._isobrew_net.blobs.values()))

    @property
    def _blob_loss_weights(self) -> list[float]:
        return list(self.blob_loss_weights.values())

    @property
    def _inputs(self) -> list[int]:
        return [self._blob_names.index(name) for name in self._isobrew_net.inputs]

    @property
    def _outputs(self) -> list[int]:
        return [self._blob_names.index(name) for name in self._isobrew_net.outputs]

    def _top_ids(self, layer: int) -> list[int]:
        return [self._blob_names.index(name) for name in self._isobrew_net.steps[layer].output_names]

    def _bottom_ids(self, layer: int) -> list[int]:
        return [self._blob_names.index(name) for name in self._isobrew_net.steps[layer].layer.spec.bottom]
