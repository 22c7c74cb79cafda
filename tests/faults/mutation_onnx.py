"""The onnx package's own one-node models, spoiled."""

import functools
import signal

import numpy as np
import onnx
from mutations import REAL, WHOLE, mutate_bytes, mutate_message
from onnx.backend.test.case.node import collect_testcases

from isobrew.frontends.onnx.operator import OPERATORS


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


def _spoiled_array(rng, array):
    if rng.random() < 0.3:
        return np.resize(array, rng.choice([(), (0,), (1,), (2, 1), (*array.shape, 1), (array.size + 1,)]))
    array = array.copy()
    if array.size and array.dtype.kind in "if":
        array.flat[rng.randrange(array.size)] = np.array(rng.choice(WHOLE if array.dtype.kind == "i" else REAL))
    return array


def spoiled_model(rng):
    """The file's content and its inputs. Operands after the first become initializers, as in real models."""
    content, inputs = rng.choice(rng.choice(_by_operator()))
    model, inputs, roll = onnx.ModelProto.FromString(content), list(inputs), rng.random()
    graph, node = model.graph, model.graph.node[0]
    if inputs and roll < 0.4:
        k = rng.randrange(len(inputs))
        inputs[k] = _spoiled_array(rng, inputs[k])
        graph.input[k].type.tensor_type.ClearField("shape")
    if rng.random() < 0.8:
        while len(inputs) > 1:
            graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(), graph.input[len(inputs)].name))
    if 0.4 <= roll < 0.7:
        kinds = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).attributes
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
    return mutate_bytes(rng, content) if roll >= 0.9 else content, inputs
