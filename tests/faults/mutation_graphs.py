"""Trials of ONNX models with sub-graphs, loops, functions, sequences and shapes that depend on data."""

import functools
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import test_onnx_graph_digests as pinned
from frontends.onnx import test_control_flow as control
from frontends.onnx import test_data_dependent_shapes as shapes
from frontends.onnx.graph_support import numbers, parsed
from mutation_onnx import spoil_initializer, spoiled_array
from mutations import WHOLE, command, mutate_bytes, mutate_message
from support import assert_same_bits

import isobrew
from isobrew import limits
from isobrew.frontends.onnx.host_operator import HOST_RULES

CONSTANTS = pinned.CONSTANTS | {name: np.float32(value) for name, value in pinned.FRACTIONS.items()}
NESTED = """(float[n, 3] x, int64 most) => (float[] y) {
    y = Loop (most, yes, x) <body = outer (int64 i, bool go, float[] a) => (bool go, float[] b) {
        b = Loop (i, yes, a) <body = inner (int64 j, bool on, float[] c) => (bool on, float[] d) {
            d = my.Twice <axis = 0> (c)
        }>
    }>
}
<domain: "my", opset_import: ["": 18, "my": 1]> Twice <axis> (p) => (q) {
    h = my.Turn(p)  q = Softmax <axis: int = @axis> (h)
}
<domain: "my", opset_import: ["": 18]> Turn (p) => (q) { q = Neg(p) }"""
BY_SHAPE = """(float[n, m] x, bool flag) => (float[] y) {
    size = Size(x)  is_small = Less(size, three)
    y = If (is_small) <then_branch = a () => (float[] p) { p = Reshape(x, all) },
        else_branch = b () => (float[] q) { q = If (flag) <
            then_branch = c () => (float[] r) { places = NonZero(x)  at = Transpose(places)  r = GatherND(x, at) },
            else_branch = d () => (float[] s) { s = Gather(x, one) }> }>
}"""
OLD_SCAN = """(int64[n] lengths, float[n, 2] h, float[n, 3, 2] x) => (float[] last, float[] y) {
    last, y = Scan (lengths, h, x) <num_scan_inputs = 1, directions = [1],
        body = body (float[] a, float[] row) => (float[] b, float[] out) { b = Add(a, row)  out = Neg(b) }>
}"""
OTHERS = ["Identity", "Shape", "Size", "Not", "Add", "Less", "Concat", "Gather", "Reshape", "Expand", "Range", "Twice"]


@functools.cache
def _families():
    starts = shapes.FROM_DATA, shapes.FROM_INPUT
    return [
        [(control.LOOP, 18, control.LOOP_CONSTANTS)],
        [(control.SEQUENCES, 18, {"back": -1})],
        *([(text, 18, CONSTANTS)] for text in (NESTED, BY_SHAPE)),
        [(OLD_SCAN, 8, {})],
        *[[(f"(float[n, 4] x) => (y) {{ {nodes} }}", 18, CONSTANTS) for nodes in pinned.CASES.values()]] * 3,
        *([(f"{start} {nodes} }}", 18, shapes.CONSTANTS) for nodes in shapes.USES.values()] for start in starts),
    ]


def _holders(holder):
    """The graph or the function, and the graphs in it."""
    yield holder
    for attribute in (attribute for node in holder.node for attribute in node.attribute if attribute.HasField("g")):
        yield from _holders(attribute.g)


def _spoil_list(rng, items):
    if items:
        k, other = rng.randrange(len(items)), rng.choice(items)
        other = other if isinstance(other, str) else type(other).FromString(other.SerializeToString())
        if (roll := rng.random()) < 0.7:
            del items[k]
        if roll > 0.3:
            items.insert(k, other)


def _spoil(rng, model):
    holders = [each for root in (model.graph, *model.functions) for each in _holders(root) if each.node]
    holder = rng.choice(holders or [model.graph])
    node = rng.choice(holder.node) if holder.node else holder.node.add()
    names = [name for each in holders for inner in each.node for name in (*inner.input, *inner.output)]
    match rng.randrange(9):
        case 0 | 1 if node.input:
            node.input[rng.randrange(len(node.input))] = rng.choice(["", *names])
        case 2:
            node.op_type = rng.choice([*sorted(HOST_RULES), *OTHERS])
        case 3:
            _spoil_list(rng, rng.choice([node.input, node.output, node.attribute, holder.input, holder.output]))
        case 4 if isinstance(holder, onnx.GraphProto) and holder.output:
            rng.choice(holder.output).name = rng.choice(["", *names])
        case 5 | 6 if model.graph.initializer:
            spoil_initializer(rng, model.graph)
        case 7:
            numeric = [each for each in node.attribute if each.type in (each.INT, each.INTS)]
            mutate_message(rng, rng.choice(numeric or [node]), spare=["name", "type"], present=0.9)
        case _:
            mutate_message(rng, holder, present=0.9)


def _value(rng, stated, sizes):
    if stated.HasField("optional_type"):
        return rng.choice([None, _value(rng, stated.optional_type.elem_type, sizes)])
    if stated.HasField("sequence_type"):
        return [_value(rng, stated.sequence_type.elem_type, sizes) for _ in range(rng.choice([0, 1, 2, 2, 2]))]
    tensor = stated.tensor_type
    shape = [
        axis.dim_value or sizes.setdefault(axis.dim_param, rng.choice([0, 1, 4, 6, 7])) for axis in tensor.shape.dim
    ]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    number = rng.choice(WHOLE) if rng.random() < 0.2 else rng.randrange(4)
    array = np.asarray(numbers(*shape) if dtype.kind == "f" else np.full(shape, number).astype(dtype))
    return spoiled_array(rng, array) if rng.random() < 0.1 else array


def _flat(outputs):
    return [x for y in outputs.values() for x in (y if isinstance(y, list) else [y]) if x is not None]


@mock.patch.object(limits, "MAX_ITERATIONS", 300)  # the real limit takes longer than a trial may
def graphs(rng):
    """A model takes several sizes in turn, also after a refusal. A result must be the reference device's."""
    text, opset, constants = rng.choice(rng.choice(_families()))
    model, feeds = parsed(text, opset, **{name: value for name, value in constants.items() if name in text}), []
    for sizes in {}, {}, {}:
        feeds.append([_value(rng, given.type, sizes) for given in model.graph.input])
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        _spoil(rng, model)
    content = model.SerializeToString()
    Path("net.onnx").write_bytes(mutate_bytes(rng, content) if rng.random() < 0.05 else content)
    if rng.random() < 0.15:
        command(*rng.choice([["inspect"], ["fingerprint", "-o", "new.json"], ["time", "-iterations", "1"]]), "net.onnx")
    loaded, refusals = isobrew.load("net.onnx", device="cpu"), []
    for feed in feeds:
        try:
            results = _flat(loaded(*feed))
        except isobrew.Error as error:
            refusals.append(error)
            continue
        if sum(result.size for result in results) < 10_000:
            try:
                expected = _flat(isobrew.load("net.onnx", device="reference")(*feed))
            except isobrew.Error as error:
                raise AssertionError(f"only the reference device refuses it: {error}") from None
            for pair in zip(results, expected, strict=True):
                assert_same_bits(*pair)
    if len(refusals) == len(feeds):
        raise refusals[0]
