"""The ways in which a model may be written and given."""

import pickle

import numpy as np
import pytest
from cli.cli_support import succeeds
from support import assert_same_bits

import isobrew
from isobrew.devices import open_device
from isobrew.frontends.opening import open_net
from isobrew.identify import Kind, identify

onnx = pytest.importorskip("onnx")

from frontends.onnx.graph_support import check, numbers, parsed  # noqa: E402

SCALE = "(float[n, 2] x) => (float[n, 2] y) { y = Mul(x, w) }"
FUNCTIONS = """(float[n, 2] x) => (float[n, 2] y, float[n, 2] z) {
    y, same = my.Twice <slope = 0.5> (x, w)
    z = my.Twice(same)
}
<domain: "my", opset_import: ["": 18, "my": 1]> Twice <slope: float = 0.25> (x, low) => (y, copy) {
    t = my.Leaky <slope: float = @slope> (x)
    u = my.Leaky(t)
    y = Clip(u, low)
    copy = Identity(x)
}
<domain: "my", opset_import: ["": 18]> Leaky <slope> (x) => (t) { t = LeakyRelu <alpha: float = @slope> (x) }"""


def test_nodes_may_be_in_any_order():
    text = """(float[2] x, bool c) => (float[2] y) {
        y = If (c) <then_branch = a () => (float[2] p) { p = Neg(q)  q = Mul(late, x) },
                    else_branch = b () => (float[2] r) { r = Abs(x) }>
        late = Add(early, x)
        early = Relu(x)
    }"""
    assert isobrew.load(parsed(text))([-1, 2], True)["y"].tolist() == [-1, -8]
    with pytest.raises(isobrew.ModelError, match="form a cycle"):
        isobrew.load(parsed("(float[2] x) => (float[2] y) { y = Add(x, z)  z = Neg(y) }"))


def test_functions_take_attributes_defaults_and_missing_arguments():
    y, z = isobrew.load(parsed(FUNCTIONS, w=np.float32(-1)))([[-100, 3], [-400, -1]]).values()
    np.testing.assert_allclose(y, [[-0.5, 3], [-1, -0.005]], 1e-6)
    np.testing.assert_allclose(z, [[-0.25, 3], [-1, -0.0025]], 1e-6)


def test_a_function_that_calls_itself_is_refused():
    text = """(float[2] x) => (float[2] y) { y = my.Again(x) }
        <domain: "my", opset_import: ["my": 1]> Again (x) => (y) { y = my.Again(x) }"""
    with pytest.raises(isobrew.ModelError, match="depth of sub-graphs and functions is 33"):
        isobrew.load(parsed(text))


@pytest.mark.parametrize("kind", ["Softmax", "Selu"])  # the first's body is built for each node
def test_an_operator_without_a_rule_runs_through_its_body(kind, monkeypatch):
    from isobrew.frontends.onnx.operator import OPERATORS

    monkeypatch.delitem(OPERATORS, kind)
    check(parsed(f"(float[n, 3] x) => (float[n, 3] y) {{ y = {kind}(x) }}"), [numbers(2, 3)])


def test_an_output_in_the_middle_may_be_unnamed():
    model = parsed("(int64[n] x) => (int64[k] y, int64[k] counts) { y, a, b, counts = Unique(x) }")
    model.graph.node[0].output[1:3] = "", ""
    assert [y.tolist() for y in isobrew.load(model)([5, 2, 5]).values()] == [[2, 5], [1, 2]]


def test_a_model_may_be_bytes_a_proto_or_a_file_of_any_name(tmp_path):
    proto, x = parsed(SCALE, w=numbers(2)), numbers(3, 2)
    (path := tmp_path / "model.bin").write_bytes(content := proto.SerializeToString())
    for source in proto, content, bytearray(content), path:
        model = pickle.loads(pickle.dumps(isobrew.load(source)))
        assert_same_bits(model(x)["y"], x * numbers(2))
    assert proto.SerializeToString() == content
    assert "onnx::Mul" in succeeds("inspect", path).stdout
    assert identify(b"\x08\x05\x12\x01a\x1a\x00\x20\x00") is Kind.STATE
    for bad, cause in (b"text", "this is a text file"), (content[:40], "truncated"), (3, "not int"):
        with pytest.raises(isobrew.ModelError, match=cause):
            isobrew.load(bad)


def test_a_model_in_memory_has_no_folder_for_external_data(tmp_path):
    onnx.save(parsed(SCALE, w=numbers(2)), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(isobrew.ModelError, match="load the model by its path"):
        isobrew.load((tmp_path / "m.onnx").read_bytes())


def test_an_initializer_that_is_an_input_is_folded_unless_it_is_given():
    proto = parsed("(float[n] x, float[1] w) => (float[n] y) { v = Neg(w)  y = Mul(x, v) }", w=np.float32([2]))
    assert [step.type for step in open_net(proto, None, open_device("cpu")).steps] == ["Input", "onnx::Mul"]
    model = isobrew.load(proto)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert list(each.inputs) == ["x"]
        assert [each([1], **given)["y"].item() for given in ({}, {"w": [3]}, {"w": [4]}, {})] == [-2, -3, -4, -2]
    with pytest.raises(isobrew.InputError, match="takes the input"):
        model([1], v=[3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    def with_sparse(indices):
        model, tensor = parsed("(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }"), onnx.numpy_helper.from_array
        parts = tensor(np.float32([4, 7]), "w"), tensor(np.int64(indices))
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
        return isobrew.load(model)

    assert with_sparse(indices)(np.ones((2, 3)))["y"].tolist() == [[1, 5, 1], [1, 1, 8]]
    with pytest.raises(isobrew.ModelError, match=r'initializer "w".*do not fit'):
        with_sparse(np.add(indices, 1))


def test_metadata_is_kept():
    proto = parsed(SCALE, w=numbers(2))
    proto.producer_name, proto.model_version = "maker", 3
    onnx.helper.set_model_props(proto, {"labels": "a,b"})
    found = open_net(proto, None, open_device("cpu")).metadata
    assert (found.producer_name, found.model_version, found.metadata_props) == ("maker", 3, {"labels": "a,b"})


def test_one_error_lists_what_sub_graphs_and_functions_lack():
    text = """(float[2] x, bool c, string[2] s, map(int64, float) m) => (float[2] y) {
        a = ai.onnx.ml.Scaler(x)  t = StringNormalizer(s)  g = ai.onnx.preview.training.Gradient(x)  f = my.Known(x)
        y = If (c) <then_branch = a () => (float[2] p) { p = my.Inner(a) },
                    else_branch = b () => (float[2] q) { r = RandomNormalLike(x)  q = my.Inner(r) }>
        z = Loop (, c, x) <body = body (int64 i, bool go, float[2] v) => (bool go, float[2] u) {
            u = RandomUniformLike(v)
        }>
    }
    <domain: "my", opset_import: ["my": 1]> Known (x) => (y) { y = my.Unknown(x) }"""
    with pytest.raises(isobrew.ModelError) as caught:
        isobrew.load(parsed(text))
    assert str(caught.value).splitlines()[1:] == [
        '  RandomUniformLike inside a Loop: node "u"',
        '  operator Gradient of the domain ai.onnx.preview.training: node "g"',
        '  operator Inner of the domain my: node "q" and 1 more',
        '  operator Scaler of the domain ai.onnx.ml: node "a"',
        '  operator StringNormalizer: node "t"',
        '  operator Unknown of the domain my: node "f/y"',
        '  tensors of type string: input "s"',
        '  values of type map: input "m"',
    ]
