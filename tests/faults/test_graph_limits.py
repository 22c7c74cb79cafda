"""The limits on an ONNX model's nesting, loops and sequences."""

import numpy as np
import pytest

import isobrew
from isobrew import limits
from isobrew.runtime.function import Function

pytest.importorskip("onnx")

from frontends.onnx.graph_support import parsed

LOOP = """(float[1] x, int64 most) => (y) {{ y = Loop ({}, yes, x) <body = body (int64 i, bool go, float[] a)
    => (bool on, float[] b) {{ {} }}> }}"""
FUNCTION = '<domain: "my", opset_import: ["": 18, "my": 1]> F{} (p) => (q) {{ {} }}'
ONE = np.float32([1])


def loop(count, body):
    return isobrew.load(parsed(LOOP.format(count, body), yes=True, one=ONE, five=5 * ONE, three=3))


def calling(*bodies):
    return parsed("(float[1] x) => (y) { y = my.F0(x) }" + "".join(map(FUNCTION.format, range(99), bodies)))


def nested(depth):
    model = parsed("(float[1] x, bool c) => (y) { y = Neg(x) }")
    graph = model.graph
    for k in range(depth):
        (node,) = graph.node
        node.op_type, node.input[0] = "If", "c"
        for name in "else_branch", "then_branch":
            graph = node.attribute.add(name=name, type="GRAPH").g
            graph.output.add(name=graph.node.add(op_type="Neg", input=["x"], output=[f"{name}{k}"]).output[0])
    return model


def test_the_deepest_nesting_runs():
    assert isobrew.load(nested(32).SerializeToString(), device="reference")(ONE, True)["y"] == -1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nested(33), "depth of sub-graphs and functions is 33"),
        (lambda: nested(1500), "depth of sub-graphs and functions is 33"),
        (lambda: nested(40).SerializeToString(), "nested deeper than protobuf reads"),
        (lambda: calling("q = my.F0(p)"), "depth of sub-graphs and functions is 33"),
        (lambda: calling(*(f"r = my.F{k}(p)  q = my.F{k}(r)" for k in range(1, 31)), "q = Neg(p)"), "is 3,221,225,471"),
        (lambda: calling("q = Neg(y)"), 'its input "y" is no input'),
        (lambda: parsed(f"({'seq(' * 33}float[1]{')' * 33} x) => (y) {{ y = Identity(x) }}"), "depth of a type|deeper"),
    ],
    ids=range(7),
)
def test_a_model_is_refused_before_it_is_written_out(make, cause):
    with pytest.raises(isobrew.ModelError, match=cause):
        isobrew.load(make())


@pytest.mark.parametrize("condition", ["Identity(go)", "Identity(yes)", "Less(x, five)"])
@pytest.mark.parametrize(("count", "cause"), [('""', "it never ends"), ("most", "iterations.* is 1,048,577, over")])
def test_a_loop_that_cannot_stop_in_time_is_refused_after_one_iteration(condition, count, cause, monkeypatch):
    model, calls, call = loop(count, f"on = {condition}  b = Add(a, one)"), [], Function.__call__
    monkeypatch.setattr(Function, "__call__", lambda *arguments: (calls.append(1), call(*arguments)))
    with pytest.raises(isobrew.Error, match=cause):
        model(ONE, 2**20 + 1)
    assert len(calls) <= 2


@pytest.mark.parametrize(("condition", "last"), [("Less(b, five)", 5), ("Less(i, three)", 5), ("Less(five, x)", 2)])
def test_a_loop_that_can_stop_may_have_any_trip_count(condition, last):
    assert loop("most", f"b = Add(a, one)  on = {condition}")(ONE, 2**63 - 1)["y"] == last


def test_nested_loops_count_together_and_each_call_anew(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ITERATIONS", 12)
    inner = "inner (int64 j, bool more, float[] c) => (bool more, float[] d) { d = Add(c, one) }"
    model = loop("most", f"b = Loop (three, yes, a) <body = {inner}>  on = Less(one, b)")
    for _ in range(2):
        assert model(ONE, 3)["y"] == 10
        with pytest.raises(isobrew.Error, match="is 13, over isobrew's limit of 12"):
            model(ONE, 2**63 - 1)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("SplitToSequence(x)", "parts"),
        ("Scan (x) <num_scan_inputs = 1, body = body (float[] a) => (float[] b) { b = Neg(a) }>", "iterations"),
    ],
)
def test_an_empty_tensor_with_a_long_axis(node, cause):
    with pytest.raises(isobrew.Error, match=f"number of {cause}.* is 1,073,741,824"):
        isobrew.load(parsed(f"(float[n, m] x) => (y) {{ y = {node} }}"))(np.zeros((2**30, 0), np.float32))


def test_a_dynamic_first_axis_need_not_take_one():
    model = isobrew.load(parsed("(float[n, 2] x) => (y) { y = Gather(x, three) }", three=3))
    assert model(np.arange(8).reshape(4, 2))["y"].tolist() == [6, 7] and model.inputs["x"][0] > 3
    text = "(float[n] x, float[m] z) => (y) { longer = Concat <axis = 0> (x, x, x)  two = Concat <axis = 0> (z, z)"
    assert isobrew.load(parsed(text + " y = Add(longer, two) }"))([1, 2], [1, 2, 3])["y"].tolist() == [2, 4, 4, 3, 3, 5]
