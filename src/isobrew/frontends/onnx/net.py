"""A net with a layer for each node that works on data, and a blob for each tensor that such a node writes."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from isobrew.devices.base import Device
from isobrew.errors import Error, ModelError, error_context, require
from isobrew.files import StrPath
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import Learnable, Step
from isobrew.frontends.caffe.net.wiring import Entry
from isobrew.ir.primitives import literal
from isobrew.ir.tensor import Shape, Tensor

from .checking import CheckedModel
from .folding import Folded, as_type
from .operator import OPERATORS, NodeCall, OnnxNode

STARTING_SIZES = (224, 256, 640)  # for open extents after the first: the earliest that the net can take


class NodeLayer(DeviceLayer):
    """Its bottoms are the node's data, and then any blobs whose shapes decide its other inputs."""

    def __init__(self, node: OnnxNode, folded: Folded) -> None:
        bottoms = folded.blobs_behind(node.inputs)
        spec = pb.LayerParameter(name=node.name, type=f"onnx::{node.type}", bottom=bottoms, top=node.outputs)
        super().__init__(spec, pb.TEST)
        self.node, self._folded = node, folded
        self.parameters = list(dict.fromkeys(name for name in node.operands if name in folded.constants))

    def forward(self, call: Call) -> Sequence[Tensor]:
        bottoms = list(self.spec.bottom)
        tensors = dict(zip([*bottoms, *self.parameters], [*call.bottoms, *call.params], strict=True))
        known = self._folded.values(self.node.inputs, {name: tensor.shape for name, tensor in tensors.items()})
        tensors |= {name: literal(known[name]) for name in self.node.operands if name and name not in tensors}

        def check_indices(name: str, indices: Tensor, extent: int) -> None:
            seeing_indices = dataclasses.replace(call, bottoms=[indices] * len(bottoms))  # it shares the list of checks
            seeing_indices.check_indices(bottoms.index(name), extent, "index")

        found = OPERATORS[self.node.type].rule(NodeCall(self.node, tensors, known, check_indices))
        assert not isinstance(found, np.ndarray)
        return [found] if isinstance(found, Tensor) else found


class OnnxNet(Net):
    def __init__(self, path: StrPath, device: Device) -> None:
        graph = self._graph = CheckedModel(os.fspath(path))
        self._folded = Folded(graph)
        self._refuse_unsupported()
        self._parameters: dict[str, Learnable] = {}
        self._accepted: set[tuple[Shape, ...]] = set()
        definition = Definition(pb.NetParameter(name=graph.name), graph.path, ())
        super().__init__(definition, pb.NetState(phase=pb.TEST), lambda: device, 0, device.dtype)
        graph.constants.clear()
        data = (name for name in self.blobs if name not in self._folded.settings)
        self.integer_dtypes = {name: graph.types[name] for name in data if graph.types[name].kind != "f"}
        self._find_starting_shapes()

    def _refuse_unsupported(self) -> None:
        graph, folded = self._graph, self._folded
        places = {name: f'input "{name}"' for name in graph.inputs if name in graph.types}
        for node in folded.layers:
            places[node.outputs[0]] = place = f'node "{node.name}"'
            for role in (role for role, name in node.settings.items() if name not in folded):
                graph.lacks(f"{node.type} with its {role} computed from data", place)
        for name, place in places.items():
            if graph.types[name] in (np.float16, np.float64):
                graph.lacks(f"arithmetic in {graph.types[name]}", place)
        graph.refuse_unsupported()

    def _build(self, definition: Definition, state: Message) -> list[str]:
        graph = self._graph
        for name in graph.inputs:
            self._add(Entry(pb.LayerParameter(name=name, type="Input", top=[name]), f'{self.path}: input "{name}"'))
        for node in self._folded.layers:
            self._add_node(node)
        for name in graph.outputs:
            if name not in self.blobs:  # the host knows it
                where = f'{self.path}: output "{name}"'
                self._add_node(OnnxNode(name, "Identity", 1, where, [name], [name], {}, {}, [name], graph.types[name]))
        return graph.outputs

    def _add_node(self, node: OnnxNode) -> None:
        layer = NodeLayer(node, self._folded)
        self.blobs.update({name: Blob((), self.dtype) for name in node.outputs})
        bottoms, tops = ([self.blobs[name] for name in names] for names in (layer.spec.bottom, node.outputs))
        step = Step(len(self.steps), layer, node.where, bottoms, tops, list(node.outputs), [0.0] * len(tops))
        with error_context(node.where):
            step.learnables = [self._constant(name, node) for name in layer.parameters]
        layer.blobs = [learnable.blob for learnable in step.learnables]
        step.param_needs_gradient = [False] * len(layer.blobs)
        self.steps.append(step)

    def _constant(self, name: str, reader: OnnxNode) -> Learnable:
        if name not in self._parameters:
            array = self._folded.constants[name]
            blob = Blob(array.shape, self.dtype, is_parameter=True)
            blob.storage.write(array)
            if array.dtype == self.dtype:  # so that weights are held once
                self._folded.constants[name] = blob.storage.peek(blob.shape)
            self._parameters[name] = Learnable(blob, reader.name, 0.0, 0.0)
            self.learnables.append(self._parameters[name])
        return self._parameters[name]

    def _find_starting_shapes(self) -> None:
        """A net that can take none of the guesses is at fault only if there was nothing but the batch to guess."""
        stated = self._graph.inputs
        is_open = self._folded.settings or any(extents is None or None in extents[1:] for extents in stated.values())
        for size in STARTING_SIZES:
            for name, extents in stated.items():
                shape = [(size if axis else 1) if n is None else n for axis, n in enumerate(extents or ())]
                try:
                    self.blobs[name].reshape(*shape)
                except Error as error:
                    require(is_open, f'{self.path}: input "{name}": {error}')
            try:
                return self.reshape()
            except ModelError:
                if not is_open:
                    raise
        return None

    def begin_pass(self, start: int = 0, stop: int | None = None) -> None:
        blobs, types = self.blobs, self._graph.types
        settings = {n: as_type(blobs[n].storage.copy(blobs[n].shape), types[n]) for n in self._folded.settings}
        if self._folded.give(settings):
            self.passes.clear()
            self._shaped_for.clear()
        if (shapes := tuple(blobs[name].shape for name in self.inputs)) not in self._accepted:
            self._check_inputs()
            self._accepted.add(shapes)
        super().begin_pass(start, stop)

    def _check_inputs(self) -> None:
        """An exporter may have worked the extents that it fixed into any constant, so they cannot change freely."""
        fixed_batches = {}
        for name, stated in self._graph.inputs.items():
            blob = self.blobs[name]
            if stated is None:
                continue
            pairs = zip(stated[1:], blob.shape[1:], strict=False)
            require(
                len(stated) == len(blob.shape) and all(fixed in (None, n) for fixed, n in pairs),
                f'{self.path} fixes the shape of "{name}" as {stated}'.replace("None", "any")
                + ": export it with dynamic axes to take others",
            )
            if stated and stated[0] is not None and stated[0] != blob.shape[0]:
                fixed_batches[blob] = stated[0]
        if fixed_batches:
            self._check_other_batch(fixed_batches)

    def _check_other_batch(self, fixed: dict[Blob, int]) -> None:
        """Another batch size is safe if every tensor keeps the samples along its first axis."""
        given = {blob: blob.shape for blob in fixed}
        old, new = next((fixed[blob], given[blob][0]) for blob in fixed)
        advice = f"{self.path} fixes the batch size as {old}: export it with a dynamic batch to take {new}"
        try:
            for blob, batch in fixed.items():
                blob.reshape(batch, *blob.shape[1:])
            self.reshape()
            before = {blob: blob.shape for blob in self.blobs.values()}
        finally:
            for blob, shape in given.items():
                blob.shape = shape
        for step in self.steps:
            try:
                self._shape(step)
            except ModelError as error:
                raise ModelError(f'{advice} (node "{step.layer.name}": {error})') from None
            if any(blob.shape != before[blob] for blob in step.bottoms):
                for top in step.tops:
                    scaled = before[top] and top.shape and top.shape[0] * old == before[top][0] * new
                    require(
                        scaled and top.shape[1:] == before[top][1:],
                        f'{advice} (node "{step.layer.name}" mixes samples)',
                    )
