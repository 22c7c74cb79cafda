"""Reads a model into checked nodes. Functions are written out, and each value gets a name of its own."""

import sys
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import onnx
from onnx import defs, helper

from isobrew.errors import error_context, require
from isobrew.ir.types import Array

from .bodies import Axes, Body, Types, argument_types, extents_of, read_in_bodies, result_types, stated_axes
from .checking import attributes_of, checked_node, constant_of, lacking, text
from .file import TYPES, Type, read_sparse_tensor, read_tensor
from .functions import Opsets, bound, defining_schema, domain_of, opsets_of, standard_body
from .operator import OPERATORS
from .ordering import defined_names, in_order, names_read
from .quantized_graphs import widen_4_bits, with_integer_sums
from .schemas import operator_key, schema_of
from .size import check_size, within_limits
from .value_types import ValueType, ValueTypes

_NO_OPSET = "it names no opset of the standard operators, so it may be truncated"


class _Scope(NamedTuple):
    """A graph, or one call of a function."""

    body: Body
    opsets: Opsets
    names: ChainMap[str, str]  # from the file's names to the unique ones. An argument that is left out has "".
    prefix: str = ""
    results: Mapping[str, str] = {}  # the unique names that a function's caller has chosen

    def inner(self, **changes: object) -> "_Scope":
        within_limits(depth=len(self.names.maps))
        return self._replace(**{"names": self.names.new_child(), "results": {}, **changes})  # type: ignore[arg-type]


class Reader:
    def __init__(self, model: onnx.ModelProto, path: str, file: str | None) -> None:
        self._model, self._path, self._file, self._count = model, path, file, 0
        self._functions = {(domain_of(each), each.name, each.overload): each for each in model.functions}
        self._taken = defined_names(model.graph)
        self._unwritten: set[str] = set()  # the outputs of the nodes whose bodies are being read
        self.constants: dict[str, Array] = {}
        self.types, self.dtypes = ValueTypes(self.constants), dict[str, Type]()
        self.axes: dict[str, Axes | None] = {}

    def main(self) -> Body:
        graph, opsets = self._model.graph, opsets_of(self._model)
        require("" in opsets or set(opsets) & {node.domain for node in graph.node}, _NO_OPSET)
        check_size(graph, self._functions)
        described = *graph.value_info, *graph.output, *graph.input
        self.axes.update({value.name: stated_axes(value.type) for value in described})
        scope = _Scope(Body(), opsets, ChainMap(), results={name: name for name in self._taken})
        return self._graph(graph, scope, None)

    def _unique(self, name: str) -> str:
        found = name if name not in self._taken else f"{name}#{len(self._taken)}"
        while found in self._taken:
            found += "#"
        self._taken.add(found)
        return found

    def _define(self, scope: _Scope, name: str) -> str:
        require(text(name) and name not in scope.names.maps[0], f'the tensor "{name}" is defined twice, or has no name')
        scope.names[name] = unique = scope.results.get(name) or self._unique(scope.prefix + name)
        return unique

    def _is_readable(self, scope: _Scope, name: str) -> bool:
        return name in scope.names and scope.names[name] not in self._unwritten

    def _give_type(self, scope: _Scope, name: str, found: ValueType | None, place: str) -> None:
        if found and (what := found.lacking()):
            scope.body.unsupported.append((what, place))
        elif found:
            self.types[name], self.dtypes[name] = found, TYPES[found.code]
            if (axes := self.axes.get(name)) is not None:
                self.types.state(name, (None,) * len(axes))

    def _graph(self, graph: onnx.GraphProto, scope: _Scope, arguments: Types | None) -> Body:
        body = scope.body
        widen_4_bits(graph, self._file)
        dense = ((tensor, partial(read_tensor, tensor)) for tensor in graph.initializer)
        for tensor, read in *dense, *((x.values, partial(read_sparse_tensor, x)) for x in graph.sparse_initializer):
            name, place = self._define(scope, tensor.name), f'initializer "{tensor.name}"'
            self._give_type(scope, name, ValueType(tensor.data_type), place)
            if name in self.types:
                with error_context(place):
                    self.constants[name] = read(self._file)
        inputs = [value for value in graph.input if value.name not in scope.names.maps[0]]
        if arguments is not None:
            require(len(inputs) == len(arguments), f"it takes {len(inputs)} inputs, but is given {len(arguments)}")
        for k, value in enumerate(inputs):
            body.inputs.append(name := self._define(scope, value.name))
            self.axes[name], stated = stated_axes(value.type), ValueType.of(value.type)
            given = stated if arguments is None else arguments[k]
            self._give_type(scope, name, stated if given and stated.agrees_with(given) else given, f'input "{name}"')
            if arguments is None and (extents := extents_of(self.axes[name])):
                self.types.state(name, (None, *extents[1:]))  # a caller may choose another batch size
        self._nodes(graph.node, scope, [value.name for value in graph.output])
        for value in graph.output:
            is_written = self._is_readable(scope, text(value.name)) and scope.names[value.name]
            require(is_written, f'no node writes its output "{value.name}"')
            body.outputs.append(scope.names[value.name])
            body.output_axes.append(stated_axes(value.type))
        body.nodes = with_integer_sums(body.nodes, self.dtypes, {*body.outputs, *read_in_bodies(body)})
        return body

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: _Scope, outputs: Iterable[str]) -> None:
        self._count += len(nodes)
        within_limits(nodes=self._count)  # which now includes the bodies of standard operators
        read = {*outputs, *(name for proto in nodes for name in names_read(proto))}
        for proto in in_order(nodes):
            if proto.op_type in ("Dropout", "MaxPool") and read.isdisjoint(proto.output[1:]):
                del proto.output[1:]  # exporters name the mask and the indices even if nothing reads them
            name = scope.prefix + text(proto.name or next(filter(None, proto.output), ""))
            with error_context(f'node "{name}" ({text(proto.op_type)})'):
                for given in filter(None, proto.input):
                    need = f'its input "{given}" is no input, initializer or node\'s output'
                    require(self._is_readable(scope, given), need)
                inputs = [given and scope.names[given] for given in proto.input]
                outputs = [output and self._define(scope, output) for output in proto.output]
                require(any(outputs), "it has no output")
                ruled = OPERATORS.get(operator_key(proto))
                while not outputs[-1] and not (ruled and ruled.outputs == sys.maxsize):  # Split counts them all
                    outputs.pop()
                proto.input[:], proto.output[:] = inputs, outputs
                self._unwritten.update(filter(None, outputs))
                self._node(proto, scope, name)
                self._unwritten.difference_update(outputs)

    def _node(self, proto: onnx.NodeProto, scope: _Scope, name: str) -> None:
        """Its inputs and outputs have their unique names."""
        kind, place, opset = operator_key(proto), f'node "{name}"', scope.opsets.get("", defs.onnx_opset_version())
        require(domain_of(proto) or "" in scope.opsets, _NO_OPSET)
        require(0 < opset <= defs.onnx_opset_version(), f"this version of the onnx package has no opset {opset}")
        is_typed = all(given in self.types for given in proto.input if given)
        if function := self._functions.get((domain_of(proto), proto.op_type, proto.overload)):
            return self._call(function, proto, scope, name)
        if kind not in OPERATORS and (schema := defining_schema(proto, scope.opsets)):
            if is_typed:
                self._standard_call(schema, proto, scope, name)
            return None
        found = list(lacking(proto, opset))
        scope.body.unsupported += [(what, place) for what in dict.fromkeys(found)]
        if kind == "Constant" and not found:
            self.constants[proto.output[0]] = array = constant_of(proto, self._file)
            self._give_type(scope, proto.output[0], ValueType(helper.np_dtype_to_tensor_dtype(array.dtype)), place)
        elif not found and (is_typed or any(attribute.HasField("g") for attribute in proto.attribute)):
            self._ruled(proto, scope, name, opset)
        return None

    def _ruled(self, proto: onnx.NodeProto, scope: _Scope, name: str, opset: int) -> None:
        kind, place = operator_key(proto), f'node "{name}"'
        proto.output[:] = [output or self._unique(f"{name}/output {k}") for k, output in enumerate(proto.output)]
        schema, attributes = schema_of(kind, opset), attributes_of(proto, opset, self._file)
        graphs = [key for key, formal in schema.attributes.items() if formal.type == defs.OpSchema.AttrType.GRAPH]
        if graphs:
            arguments = argument_types(kind, schema.since_version, [self.types.get(given) for given in proto.input])
            optional = sum(formal.option == formal.option.Optional for formal in schema.inputs)  # which come first
            require(all(proto.input[optional:]), "one of its inputs has no name")
            for key in graphs:
                require(attributes[key] is not None, f'it lacks the attribute "{key}"')
                with error_context(key):
                    attributes[key] = self._graph(attributes[key], scope.inner(body=Body()), arguments)
            inner = [[self.types.get(output) for output in attributes[key].outputs] for key in graphs]
            results = result_types(kind, arguments, inner, attributes.get("num_scan_inputs") or 0)
            require(len(proto.output) <= len(results), f"it has {len(proto.output)} outputs, not {len(results)}")
        else:
            found = self.types.results(proto, opset)
            results = [found.get(output, ValueType(0)) for output in proto.output]
        for output, result in zip(proto.output, results, strict=False):
            self._give_type(scope, output, result, place)
        if not all(value in self.types for value in (*filter(None, proto.input), *proto.output)):
            scope.body.unsupported += [each for key in graphs for each in attributes[key].all_unsupported()]
            return
        node = checked_node(proto, opset, name, f"{self._path}: {place} ({proto.op_type})", attributes, self.dtypes)
        floats_only = OPERATORS[kind].floats_only
        if floats_only and node.result_type.kind != "f" and (setting := floats_only(attributes)):
            scope.body.unsupported.append((f"{proto.op_type} of {node.result_type} with {setting}", place))
        else:
            scope.body.nodes.append(node)

    def _standard_call(self, schema: defs.OpSchema, proto: onnx.NodeProto, scope: _Scope, name: str) -> None:
        opset, unsupported = scope.opsets[domain_of(proto)], scope.body.unsupported
        if not domain_of(proto) and not any(attribute.HasField("g") for attribute in proto.attribute):
            results = self.types.results(proto, opset).values()
            if lacks := {what for found in results if found.code and (what := found.lacking())}:
                unsupported += [(what, f'node "{name}"') for what in sorted(lacks)]
                return
        if function := standard_body(schema, proto, opset, self.types.described):
            self._call(function, proto, scope, name)
        else:
            unsupported.append((f"{proto.op_type} with these attributes, or inputs of unknown rank", f'node "{name}"'))

    def _call(self, function: onnx.FunctionProto, call: onnx.NodeProto, scope: _Scope, name: str) -> None:
        require(len(call.input) <= len(function.input), f"its function takes {len(function.input)} inputs")
        require(len(call.output) <= len(function.output), f"its function gives {len(function.output)} outputs")
        results = {formal: output for formal, output in zip(function.output, call.output, strict=False) if output}
        inner = scope.inner(opsets={**scope.opsets, **opsets_of(function)}, prefix=f"{name}/", results=results)
        inner.names.update(zip(function.input, [*call.input, *[""] * len(function.input)], strict=False))
        self._nodes(bound(function, call).node, inner, results)
        for formal, output in zip(function.output, call.output, strict=False):
            if output and inner.names.maps[0].get(formal) != output:  # it is an input, or is given twice
                require(inner.names.maps[0].get(formal), f'no node of its function writes the output "{formal}"')
                self._node(helper.make_node("Identity", [inner.names[formal]], [output]), inner, name)
