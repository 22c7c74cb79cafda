"""Trials of single operators: the onnx package's own models, and those of the quantized and fused operators."""

import functools
import signal
from pathlib import Path

import numpy as np
import onnx
import quant_cases
from mutations import REAL, WHOLE, mutate_bytes, mutate_message
from onnx.backend.test.case.node import collect_testcases

import isobrew
from isobrew.frontends.onnx.operator import OPERATORS
from isobrew.frontends.onnx.schemas import operator_key, schema_of


@functools.cache
def _by_operator():
    left, _ = signal.setitimer(signal.ITIMER_PROF, 0)  # collecting is slow, and is not on trial
    found = {}
    for case in collect_testcases():
        nodes, inputs = case.model.graph.node, case.data_sets[0][0]
        if len(nodes) == 1 and nodes[0].op_type in OPERATORS and all(isinstance(x, np.ndarray) for x in inputs):
            found.setdefault(nodes[0].op_type, []).append((case.model.SerializeToString(), inputs))
    signal.setitimer(signal.ITIMER_PROF, left)
    return [found[name] for name in sorted(found)]


def spoiled_array(rng, array):
    if rng.random() < 0.3:
        return np.resize(array, rng.choice([(), (0,), (1,), (2, 1), (*array.shape, 1), (array.size + 1,)]))
    array = array.copy()
    if array.size and array.dtype.kind in "if":
        array.flat[rng.randrange(array.size)] = np.array(rng.choice(WHOLE if array.dtype.kind == "i" else REAL))
    return array


def operators(rng):
    content, inputs = rng.choice(rng.choice(_by_operator()))
    _spoil(rng, onnx.ModelProto.FromString(content), list(inputs))


def quantized(rng):
    case = rng.choice([case for case in quant_cases.CASES if case.opset <= onnx.defs.onnx_opset_version()])
    model = quant_cases.model_of(case)
    if model.graph.initializer and rng.random() < 0.3:
        spoil_initializer(rng, model.graph)
    _spoil(rng, model, list(quant_cases.feeds(case).values()))


def spoil_initializer(rng, graph):
    tensor = rng.choice(graph.initializer)
    tensor.CopyFrom(onnx.numpy_helper.from_array(spoiled_array(rng, onnx.numpy_helper.to_array(tensor)), tensor.name))


def _spoil(rng, model, inputs):
    """Operands after the first become initializers, as in real models."""
    graph, node, roll = model.graph, model.graph.node[-1], rng.random()
    if inputs and roll < 0.4:
        k = rng.randrange(len(inputs))
        inputs[k] = spoiled_array(rng, inputs[k])
        graph.input[k].type.tensor_type.ClearField("shape")
    if rng.random() < 0.8:
        while len(inputs) > 1:
            graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(), graph.input[len(inputs)].name))
    if 0.4 <= roll < 0.7:
        kinds = schema_of(operator_key(node), model.opset_import[0].version).attributes
        for name in rng.sample(sorted(kinds), min(len(kinds), rng.randint(1, 2))):
            given = next((attribute for attribute in node.attribute if attribute.name == name), None)
            if given is None:
                given = node.attribute.add(name=name, type=int(kinds[name].type))
            given.i, given.f = rng.choice(WHOLE) * (given.type == given.INT), rng.choice(REAL)
            for unused in {given.INT: ["f"], given.FLOAT: ["i"]}.get(given.type, ["f", "i"]):
                given.ClearField(unused)
            if given.type == given.INTS:
                given.ints.extend([] if given.ints else [1] * rng.choice([1, 2, 2, 4]))
                given.ints[rng.randrange(len(given.ints))] = rng.choice(WHOLE)
    elif 0.7 <= roll < 0.9:
        mutate_message(rng, rng.choice([model, graph, graph, node]), present=0.9)
    content = model.SerializeToString()
    Path("net.onnx").write_bytes(mutate_bytes(rng, content) if roll >= 0.9 else content)
    isobrew.load("net.onnx")(*inputs)
