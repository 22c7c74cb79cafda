"""Some of a net's layers as a model of their own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from isobrew.errors import Error
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.graph import Step
from isobrew.ir.tensor import Shape

from .flow import Activation, Flow, layer_spec

if TYPE_CHECKING:
    import onnx


def distinct_names(flow: Flow) -> dict[Activation, str]:
    """A blob's name goes to its final value, and each earlier one gets its layer's number too."""
    names, taken = {}, set(flow.net.variables)
    for value in flow.values:
        name = value.blob
        while name in taken and flow.final[value.blob] != value:
            name += f"_{value.step}"
        names[value] = name
        taken.add(name)
    return names


def caffe_excerpt(flow: Flow, steps: Sequence[Step], shapes: dict[Activation, Shape]) -> Message:
    """A NetParameter with inputs of these shapes, in which nothing works in place. It holds no weights."""
    names, net = distinct_names(flow), pb.NetParameter(name=flow.net.name)
    for value, shape in shapes.items():
        net.layer.add(name=names[value], type="Input", top=[names[value]]).input_param.shape.add(dim=shape)
    for step in (step for step in steps if not step.is_input):
        spec = net.layer.add()
        spec.CopyFrom(layer_spec(step))
        for field in "blobs", "include", "exclude", "loss_weight":
            spec.ClearField(field)
        spec.bottom[:] = [names[value] for value in flow.reads[step.index]]
        spec.top[:] = [names[value] for value in flow.writes[step.index]]
    return net


def onnx_excerpt(flow: Flow, shapes: dict[Activation, Shape], outputs: Sequence[Activation]) -> "onnx.ModelProto":
    """The file's own nodes between these tensors, with any external data taken in."""
    from onnx import TensorProto, helper, numpy_helper

    from isobrew.frontends.onnx.file import read_model, read_tensor
    from isobrew.frontends.onnx.ordering import in_order, names_read

    for value in *shapes, *outputs:
        if not flow.net.is_in_file(value.blob):
            raise Error(f'"{value.blob}" lies inside a function or a branch, so the model cannot be cut there')
    model, given = read_model(flow.net.path)[0], {value.blob: shape for value, shape in shapes.items()}
    needed, nodes = {value.blob for value in outputs}, []
    for node in reversed(in_order(model.graph.node)):
        if any(name in needed and name not in given for name in node.output):
            needed.update(names_read(node))
            nodes.append(node)
    stored = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    for tensor in *stored, *(attribute.t for node in nodes for attribute in node.attribute):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, flow.net.path), tensor.name))

    def described(name: str, shape: Sequence[int | None]) -> "onnx.ValueInfoProto":
        dtype = flow.net.variables[name].storage.dtype
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    inputs = [described(name, shape) for name, shape in given.items()]
    results = [described(value.blob, [None] * len(flow.net.variables[value.blob].shape)) for value in outputs]
    graph = helper.make_graph(nodes[::-1], model.graph.name or "net", inputs, results, stored)
    graph.sparse_initializer.extend(each for each in model.graph.sparse_initializer if each.values.name in needed)
    origin = {"producer_name": model.producer_name, "producer_version": model.producer_version}  # OpenCV goes by it
    version, opsets = max(model.ir_version, 4), model.opset_import
    return helper.make_model(graph, ir_version=version, opset_imports=opsets, functions=model.functions, **origin)
