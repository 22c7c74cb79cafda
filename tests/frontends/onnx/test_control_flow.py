"""If, Loop, Scan, sequences and optionals, and the commands on models that have them."""

import json
import pickle

import numpy as np
import pytest
from cli.cli_support import call, succeeds
from support import assert_same_bits

import isobrew
from isobrew.devices import open_device
from isobrew.frontends.opening import open_net

onnx = pytest.importorskip("onnx")

from frontends.onnx.graph_support import check, numbers, parsed, tracing_nothing  # noqa: E402

# A state that grows, two that swap, a scan output, and an If that reads values of both graphs around it.
LOOP = """(float[n] x, int64 most) => (float[m] grown, float[n] a, float[n] b, float[k] sums) {
    twice = Add(x, x)
    grown, a, b, sums = Loop (most, yes, x, x, twice) <body = body
        (int64 i, bool go, float[] past, float[] p, float[] q)
        => (bool on, float[] all, float[] q2, float[] p2, float s) {
        s = ReduceSum <keepdims = 0> (p)
        is_low = Less(s, zero)
        more = If (is_low) <then_branch = low () => (float[] t) { t = Mul(twice, q) },
                            else_branch = high () => (float[] t) { t = Neg(x) }>
        all = Concat <axis = 0> (past, more)
        size = Size(all)
        on = Less(size, limit)
        q2 = Identity(q)
        p2 = Neg(p)
    }>
}"""
LOOP_CONSTANTS = {"yes": True, "zero": np.float32(0), "limit": 40}
SEQUENCES = """(seq(float[n]) given, float[a, n] x, optional(float[n]) extra) => (seq(float[n]) all, float[b, n] y) {
    rows = SplitToSequence <keepdims = 0> (x)
    last = SequenceAt(given, back)
    has = OptionalHasElement(extra)
    added = If (has) <then_branch = a () => (float[n] p) { p = OptionalGetElement(extra) },
                      else_branch = b () => (float[n] q) { q = Neg(last) }>
    longer = SequenceInsert(rows, added, back)
    shorter = SequenceErase(longer)
    all = SequenceMap (shorter, last) <body = each (float[n] row, float[n] other) => (float[n] r) {
        r = Mul(row, other)
    }>
    y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
}"""


def test_a_loop_agrees_with_onnx_runtime():
    check(parsed(LOOP, **LOOP_CONSTANTS), *((numbers(n), most) for n, most in ((3, 5), (7, 99), (3, 0), (1, 1))))


def test_a_loop_has_the_same_bits_on_each_device(device):
    models = (isobrew.load(parsed(LOOP, **LOOP_CONSTANTS), device=name) for name in (None, "reference"))
    for got, expected in zip(*(pickle.loads(pickle.dumps(m))(numbers(3), 3).values() for m in models), strict=True):
        assert_same_bits(got, expected)


def test_later_iterations_are_not_traced():
    text = """(float[99] x, int64 most) => (float[k] y) {
        y = Loop (most, yes) <body = body (int64 i, bool go) => (bool on, float s) {
            on = Identity(go)  stop = Unsqueeze(i, first)  part = Slice(x, first, stop)
            s = ReduceSum <keepdims = 0> (part)
        }>
    }"""
    model = check(parsed(text, yes=True, first=[0]), (numbers(99), 6))
    with tracing_nothing():
        assert model(numbers(99), 14)["y"].shape == (14,)


def test_a_scan_output_must_keep_its_shape():
    text = """(int64 most) => (int64[] y) {
        y = Loop (most, ) <body = body (int64 i, bool go) => (bool go, int64[] r) { r = Range(i, two, one) }>
    }""".replace("(most, )", '(most, "")')
    with pytest.raises(isobrew.InputError, match=r'node "y".*must keep its shape'):
        isobrew.load(parsed(text, two=2, one=1))(2)


def test_scan_takes_axes_and_directions():
    text = """(float[2] h, float[2, n] x, float[n, 2] z) => (float[2] last, float[2, n] y) {
        last, y = Scan (h, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] old, float[2] a, float[2] b) => (float[2] new, float[2] out) {
                t = Mul(old, a)  new = Add(t, b)  out = Sub(new, h)
            }>
    }"""
    model = check(parsed(text), (numbers(2), numbers(2, 5), numbers(5, 2)))
    assert model(numbers(2), numbers(2, 0), numbers(0, 2))["y"].shape == (2, 0)
    with pytest.raises(isobrew.InputError, match=r"lengths \[4, 5\]"):
        model(numbers(2), numbers(2, 5), numbers(4, 2))


def test_scan_of_opset_8_has_a_batch_and_lengths():
    text = """(int64[2] lengths, float[2, 1] h, float[2, 3, 1] x) => (float[2, 1] last, float[2, 3, 1] y) {
        last, y = Scan (lengths, h, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[1] old, float[1] a) => (float[1] new, float[1] out) {
                new = Add(old, a)  out = Neg(new)
            }>
    }"""
    check(parsed(text, 8), (np.int64([3, 2]), numbers(2, 1), numbers(2, 3, 1)))


def test_a_branch_that_follows_from_shapes_is_traced_alone():
    text = """(float[n, c] x) => (float[] y) {
        extent = Shape <start = 1> (x)  is_two = Equal(extent, two)
        to = If (is_two) <then_branch = a () => (int64[] p) { p = Concat <axis = 0> (rest, extent) },
                          else_branch = b () => (int64[] q) { q = Identity(rest) }>
        z = If (is_two) <then_branch = c () => (float[] p) { p = MatMul(x, w) },
                         else_branch = d () => (float[] q) { q = Neg(x) }>
        y = Reshape(z, to)
    }"""
    proto = parsed(text, two=[2], rest=[-1], w=numbers(2, 2))
    assert not any(step.on_host for step in open_net(proto, None, open_device("cpu")).steps[1:])
    check(proto, *([numbers(3, c)] for c in (2, 5, 7, 2)))


def test_a_branch_that_is_not_taken_cannot_fail():
    text = """(float[2] x, bool c) => (float[2] y) {
        z = If (yes) <then_branch = a () => (float[2] p) { p = Neg(x) },
                      else_branch = b () => (float[2] q) { q = my.Unknown(x) }>
        y = If (c) <then_branch = c () => (float[2] p) { p = Abs(z) },
                    else_branch = d () => (float[2] q) { bad = Reshape(w, five)  q = Add(z, bad) }>
    }"""
    model = isobrew.load(parsed(text, yes=True, w=numbers(2), five=[5]))
    assert model([1, -2], True)["y"].tolist() == [1, 2]
    with pytest.raises(isobrew.InputError, match=r'node "bad".*cannot become'):
        model([1, -2], False)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("If (x) <then_branch = a () => (float[] x) {}, else_branch = b () => (float[] x) {}>", "must be of type bool"),
        ("If (c) <then_branch = a () => (float[] x) {}>", "lacks the attribute"),
        ("If (c) <then_branch = a () => (float[] x) {}, else_branch = b () => (bool c) {}>", "second branch"),
        ("Loop (, c, x) <body = a (int64 i, bool go) => (bool go) {}>", "takes 2 inputs, but is given 3"),
        ("Loop (, c, x) <body = a (int64 i, bool go, float v) => (bool go, int64 i) {}>", "carried value 0"),
        ("Scan (x) <num_scan_inputs = 2, body = a (float v) => (float v) {}>", "num_scan_inputs is 2"),
    ],
)
def test_an_inconsistent_body_is_named(node, cause):
    with pytest.raises(isobrew.ModelError, match=f'node "y".*{cause}'):
        isobrew.load(parsed(f"(float[2] x, bool c) => (float[] y) {{ y = {node} }}"))


def test_sequences_and_optionals_are_lists_and_none():
    given, x = [numbers(3), -numbers(3)], numbers(4, 3)
    model = check(parsed(SEQUENCES, back=-1), (given, x, numbers(3)), (given, x, None))
    assert_same_bits(model(given, x)["y"], model(given, x, None)["y"])
    with pytest.raises(isobrew.InputError, match="takes a list of arrays"):
        model(x, x)
    with pytest.raises(isobrew.InputError, match="position -1 is outside a sequence of length 0"):
        model([], x)


@pytest.mark.parametrize("split", ["two", "lengths"])
def test_sequences_are_built_split_and_joined(split):
    text = f"""(float[2, 5] x) => (float[] y, int64 n, seq(float[]) none, optional(float[2, 5]) same) {{
        parts = SplitToSequence <axis = -1> (x, {split})  fewer = SequenceErase(parts, one)  n = SequenceLength(fewer)
        joined = ConcatFromSequence <axis = 1> (fewer)  pair = SequenceConstruct(joined, x)
        y = ConcatFromSequence <axis = -1> (pair)  none = SequenceEmpty()  same = Optional(x)
    }}"""
    check(parsed(text, two=2, one=1, lengths=[1, 3, 0, 1]), [numbers(2, 5)])


def test_the_commands_take_control_flow_and_functions(tmp_path):
    pytest.importorskip("onnxruntime")
    text = LOOP.replace("Add(x, x)", "my.Twice(x)")
    text += '<domain: "my", opset_import: ["": 18]> Twice (x) => (y) { t = Neg(x)  y = Sub(x, t) }'
    onnx.save(parsed(text, **LOOP_CONSTANTS), path := tmp_path / "loop.onnx")
    np.savez(given := tmp_path / "given.npz", x=numbers(3), most=3)
    assert "grown" in succeeds("run", path, given).stdout
    layers = json.loads(succeeds("inspect", path, "--json").stdout)["layers"]
    assert [layer["tops"][0]["shape"] for layer in layers[-2:]] == [[1], None]
    succeeds("fingerprint", path, "--input", given, "-o", record := tmp_path / "loop.json")
    succeeds("verify", record)
    succeeds("compare", path, "--input", given, "--against", "onnxruntime")
    assert "ms on" in succeeds("time", path, "--iterations", 1).stdout


def test_the_commands_refuse_sequences_that_they_would_have_to_read_or_write(tmp_path):
    onnx.save(parsed(SEQUENCES, back=-1), path := tmp_path / "lists.onnx")
    np.save(given := tmp_path / "x.npy", numbers(2, 3))
    record = ["-o", tmp_path / "record.json"]
    assert "onnx::SequenceAt" in succeeds("inspect", path).stdout
    for command, *rest in ["run", given], ["time"], ["fingerprint", *record], ["compare", "--against", "float64"]:
        assert '"given" is a sequence or an optional' in call(command, path, *rest).stderr
    text = "(float[2, 3] x) => (float[3] y) { rows = SplitToSequence <keepdims = 0> (x)  y = SequenceAt(rows, one) }"
    onnx.save(parsed(text, one=1), path)
    succeeds("run", path, given)
    succeeds("fingerprint", path, *record)
