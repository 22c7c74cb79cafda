"""A loaded Caffe model as an ONNX model of standard operators."""

import itertools
import warnings
from collections.abc import Sequence

import onnx
from onnx import helper

from isobrew.errors import Error, ModelError, ModelWarning, error_context, require
from isobrew.files import StrPath, atomic_write
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import LayerStep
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
    pooling,
    recurrent,
    regions,
    resizing,
    shapes,
    yolo,
)
from .axes import BATCH, HEIGHT, WIDTH, Axes, find_axes, images_among
from .builder import FLOAT, Edge, ExportedLayer, GraphBuilder, NeedsFixedAxis, exporter_of, unique
from .builder import OPSET as OPSET

IR_VERSION = 8


def export(net: Net, outputs: Sequence[str], dynamic_size: bool = False) -> onnx.ModelProto:
    """The layers that lead to those blobs. The inputs' first axis is dynamic if the net allows.

    With `dynamic_size`, so are the height and the width, and it is an error if the net allows neither.
    """
    steps = _steps_for(net, outputs)
    _refuse_unknown(steps)
    has_images = images_among({name: net.blobs[name].shape for name in net.inputs})
    require(has_images or not dynamic_size, f"{net.path}: no input has the 4 axes of images")
    sides: list[tuple[str, ...]] = [(HEIGHT, WIDTH), (WIDTH,), (HEIGHT,)] if dynamic_size else [()]
    refusals: dict[tuple[str, ...], NeedsFixedAxis] = {}
    for chosen, batch in itertools.product(sides, [(BATCH,), ()]):
        try:
            exported = _export(net, outputs, steps, find_axes(net, steps, batch + chosen))
        except NeedsFixedAxis as error:
            refusals[batch + chosen] = error
            continue
        if not batch:
            warnings.warn(f"the batch size is fixed, because of {refusals[BATCH, *chosen]}", ModelWarning, stacklevel=2)
        for name in set(sides[0]) - set(chosen):
            warnings.warn(f"the {name} is fixed, because of {refusals[sides[0]]}", ModelWarning, stacklevel=2)
        return exported
    cause = refusals[sides[0]]
    raise ModelError(f"the height and width cannot be dynamic, because of {cause}") if dynamic_size else cause


def _export(net: Net, wanted: Sequence[str], steps: Sequence[LayerStep], axes: Axes) -> onnx.ModelProto:
    graph = GraphBuilder()
    read = {*wanted, *(name for step in steps for name in step.layer.spec.bottom)}
    inputs = {name: Edge(name) for name in net.inputs if name in read}
    held = {net.blobs[name]: edge for name, edge in inputs.items()}
    for step in (step for step in steps if not step.is_input):
        graph.scope, params = step.layer.name, [blob.storage.peek(blob.shape) for blob in step.layer.blobs]
        shapes_in, shapes_out = ([axes.extents[blob] for blob in blobs] for blobs in (step.bottoms, step.tops))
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
    for listed, edges in (exported.graph.input, inputs), (exported.graph.output, outputs):
        for name, edge in edges.items():
            listed.append(helper.make_tensor_value_info(names[edge], FLOAT, axes.stated[net.blobs[name]]))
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
    lines = [
        f"{step.where}: a layer of type {step.layer.type} cannot be exported"
        + f": it needs a class with an export method in the module {step.layer.added_by}" * bool(step.layer.added_by)
        for step in unknown
    ]
    bottoms = unknown[0].layer.spec.bottom
    advice = f'To stop before it, name the outputs with --blob, such as "{bottoms[0]}".' if bottoms else None
    raise ModelError("\n".join([*lines, advice or "Export the net's deploy version."]))
