"""A loaded Caffe model as an ONNX model of standard operators."""

import warnings
from collections.abc import Sequence

import onnx
from onnx import helper

from isobrew.errors import Error, ModelError, ModelWarning, error_context
from isobrew.files import StrPath, atomic_write
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.layers.forks.faster_rcnn.proposal import Proposal
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import ROW
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import LayerStep
from isobrew.ir.tensor import Shape
from isobrew.version import __version__

# Importing them fills EXPORTERS.
from . import (  # noqa: F401
    convolution,
    detection,
    elementwise,
    faces,
    normalization,
    ocr,
    opencv,
    plugins,
    recurrent,
    regions,
    shapes,
    yolo,
)
from .builder import FLOAT, Edge, ExportedLayer, Extents, GraphBuilder, NeedsFixedBatch, exporter_of, unique
from .builder import OPSET as OPSET

IR_VERSION = 8
BATCH = "batch"


def export(net: Net, outputs: Sequence[str]) -> onnx.ModelProto:
    """The layers that lead to those blobs. The first axis of the inputs is left open if the net allows."""
    steps, inputs = _steps_for(net, outputs), {name: net.blobs[name].shape for name in net.inputs}
    _refuse_unknown(steps)
    try:
        return _export(net, outputs, steps, _extents(net, steps, inputs, growth=2))
    except NeedsFixedBatch as error:
        exported = _export(net, outputs, steps, _extents(net, steps, inputs, growth=1))
        warnings.warn(f"the batch size is fixed, because of {error}", ModelWarning, stacklevel=2)
        return exported


def _export(
    net: Net, wanted: Sequence[str], steps: Sequence[LayerStep], extents: dict[Blob, Extents]
) -> onnx.ModelProto:
    graph = GraphBuilder()
    read = {*wanted, *(name for step in steps for name in step.layer.spec.bottom)}
    inputs = {name: Edge(name) for name in net.inputs if name in read}
    held = {net.blobs[name]: edge for name, edge in inputs.items()}
    for step in (step for step in steps if not step.is_input):
        graph.scope, params = step.layer.name, [blob.storage.peek(blob.shape) for blob in step.layer.blobs]
        shapes_in, shapes_out = ([extents[blob] for blob in blobs] for blobs in (step.bottoms, step.tops))
        use = ExportedLayer(step.layer, [held[blob] for blob in step.bottoms], shapes_in, shapes_out, params)
        with error_context(step.where):
            exporter = exporter_of(type(step.layer))
            assert exporter
            tops = exporter(graph, use)
        held.update(zip(step.tops, [tops] if isinstance(tops, Edge) else tops, strict=True))

    names, taken, outputs = {edge: name for name, edge in inputs.items()}, set(inputs), {}
    for name in dict.fromkeys(wanted):
        edge = held[net.blobs[name]]
        outputs[name] = edge = graph("Identity", edge) if edge in names or not edge.node else edge
        names[edge] = unique(name, taken)
    for name, blob in net.blobs.items():
        if blob in held and held[blob] not in names and name not in taken:
            names[held[blob]] = unique(name, taken)

    exported = helper.make_model(
        helper.make_graph([], net.name or "net", [], []),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="isobrew",
        producer_version=__version__,
    )
    graph.write(exported.graph, names, outputs.values())
    batch = next((net.blobs[name].shape[:1] for name in net.inputs), ())
    for listed, edges in (exported.graph.input, inputs), (exported.graph.output, outputs):
        for name, edge in edges.items():
            blob = net.blobs[name]
            is_batch = blob.shape[:1] == batch and extents[blob][:1] == (None,)
            shape = [BATCH, *extents[blob][1:]] if is_batch else extents[blob]
            listed.append(helper.make_tensor_value_info(names[edge], FLOAT, shape))
    return exported


def save(exported: onnx.ModelProto, path: StrPath) -> None:
    """Writes the model once the ONNX checker has passed it."""
    content = exported.SerializeToString()
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise Error(f"the ONNX checker refuses the exported model: {error}") from None
    with atomic_write(path) as file:
        file.write(content)


def _steps_for(net: Net, outputs: Sequence[str]) -> list[LayerStep]:
    needed, steps = {net.blobs[name] for name in outputs}, []
    for step in reversed(net.steps):
        if not needed.isdisjoint(step.tops):
            needed.update(step.bottoms)
            steps.append(step)
    weights = sum(4 * blob.count for step in steps for blob in step.layer.blobs)
    if weights >= onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError(f"{net.path}: its weights of {weights / 2**30:.1f} GiB do not fit the 2 GiB of an ONNX file")
    return steps[::-1]


def _refuse_unknown(steps: Sequence[LayerStep]) -> None:
    unknown = [step for step in steps if not step.is_input and not exporter_of(type(step.layer))]
    if not unknown:
        return
    lines = [f"{step.where}: a layer of type {step.layer.type} cannot be exported" for step in unknown]
    bottoms = unknown[0].layer.spec.bottom
    advice = f'To stop before it, name the outputs with --blob, such as "{bottoms[0]}".' if bottoms else None
    raise ModelError("\n".join([*lines, advice or "Export the net's deploy version."]))


def _extents(net: Net, steps: Sequence[LayerStep], inputs: dict[str, Shape], growth: int) -> dict[Blob, Extents]:
    """Each blob's shape, without the extents that change with the data or when the batch grows by that factor."""
    batch = next(iter(inputs.values()), ())[:1]

    def shapes_at(factor: int, rows: int) -> dict[Blob, Shape]:
        for name, shape in inputs.items():
            is_batched = shape and shape[:1] == batch
            net.blobs[name].reshape(*((factor * shape[0], *shape[1:]) if is_batched else shape))
        for step in (step for step in steps if not step.is_input):
            net.reshape([step])
            if step.layer.type == "DetectionOutput":
                step.tops[0].reshape(1, 1, rows, ROW)
            elif isinstance(step.layer, Proposal):
                step.layer.shape_tops(step.tops, rows)
        return {blob: blob.shape for step in steps for blob in step.tops}

    try:
        other = shapes_at(growth, rows=2)
    except Error as error:
        raise NeedsFixedBatch(str(error)) from None
    return {
        blob: tuple(n if n == m else None for n, m in zip(shape, other[blob], strict=True))
        for blob, shape in shapes_at(1, rows=1).items()
    }
