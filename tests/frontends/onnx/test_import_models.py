"""Whole ONNX files: results, shapes that change, external data, and what is refused."""

import numpy as np
import pytest
from cli.cli_support import MODEL, WEIGHTS, fails, succeeds
from support import assert_same_bits, digest, symlink_or_skip

import isobrew

onnx = pytest.importorskip("onnx")

from graph_support import numbers  # noqa: E402

# The forms that PyTorch exports: a residual block, squeeze and excitation, a decoder and a detector's grid.
NET = """(float[n, 3, h, w] x) => (float[n, 4, cells] boxes, int64[n, h, w] classes) {
    c = Conv <pads = [0, 0, 1, 1], strides = [2, 2]> (x, w1, b)
    normal = BatchNormalization(c, b, b, b, variance)
    gate = Sigmoid(normal)
    silu = Mul(normal, gate)
    depthwise = Conv <pads = [1, 1, 1, 1], group = 4> (silu, w2)
    pooled = GlobalAveragePool(depthwise)
    hard = HardSigmoid(pooled)
    excited = Mul(depthwise, hard)
    block = Add(excited, silu)
    zero = Constant <value = int64 {0}> ()
    one = Constant <value = int64 {1}> ()
    two = Constant <value = int64[1] {2}> ()
    end = Constant <value = int64[1] {9223372036854775807}> ()
    front = Constant <value = int64[2] {0, 4}> ()
    shape = Shape(x)
    size = Slice(shape, two, end)
    up = Resize <mode = "linear", axes = [2, 3]> (block, , , size)
    classes = ArgMax <axis = 1, keepdims = 0> (up)
    small = Shape <start = 2> (block)
    count = ReduceProd(small)
    target = Concat <axis = 0> (front, count)
    flat = Reshape(block, target)
    limit = Gather(count, zero)
    steps = Range(zero, limit, one)
    grid = Cast <to = 1> (steps)
    boxes = Add(flat, grid)
}"""
SQUEEZE = """(float[n, c] x) => (float[n] y) {
    one = Constant <value = int64[1] {1}> ()
    extent = Shape <start = 1> (x)
    is_one = Equal(extent, one)
    y = If (is_one) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                     else_branch = b () => (float[] q) { q = Identity(x) }>
}"""
SCALE = "(float[n, 2] x) => (float[n, 2] y) { y = Mul(x, w) }"


def write(folder, graph, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> net {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path := folder / "net.onnx")
    return path


@pytest.fixture
def net(tmp_path):
    return write(tmp_path, NET, w1=numbers(4, 3, 3, 3), w2=numbers(4, 1, 3, 3), b=numbers(4), variance=abs(numbers(4)))


def test_agrees_with_onnx_runtime_as_the_size_changes(net):
    pytest.importorskip("onnxruntime")
    from isobrew.export.check import relative_error, run_onnxruntime

    model = isobrew.load(net)
    assert (model.inputs, model.outputs) == ({"x": (1, 3, 224, 224)}, ("boxes", "classes"))
    for x in numbers(2, 3, 8, 12), numbers(1, 3, 11, 7), numbers(2, 3, 8, 12):
        for got, expected in zip(model(x).values(), run_onnxruntime(net, {"x": x}), strict=True):
            assert got.dtype == expected.dtype
            assert relative_error(got, expected) < 1e-5


def test_same_bits_on_each_device_and_anywhere_in_a_batch(net, device):
    model, x = isobrew.load(net), numbers(3, 3, 8, 12)
    batch = model(x)
    assert digest(*batch.values()) == digest(*isobrew.load(net, device="reference")(x).values()) == "0016d5be999a27c9"
    assert_same_bits(model(x[2:])["boxes"], batch["boxes"][2:])


def test_an_exported_caffe_model_comes_back_with_its_bits_and_kernels(tmp_path):
    succeeds("export", MODEL, WEIGHTS, "-o", path := tmp_path / "digits.onnx")
    models = isobrew.load(MODEL, WEIGHTS), isobrew.load(path)
    assert_same_bits(*(y for model in models for y in model(numbers(2, *models[0].inputs["data"][1:])).values()))
    tables = (succeeds("time", *files, "--iterations", 1, "--only", "kernels").stdout for files in ([MODEL], [path]))
    from_caffe, from_onnx = (len(table.splitlines()) for table in tables)
    assert from_onnx == from_caffe - 3  # ONNX's Softmax is one kernel, and Caffe's is four


def test_run_takes_an_onnx_file(net, tmp_path):
    np.save(tmp_path / "x.npy", x := numbers(2, 3, 8, 12))
    assert not succeeds("run", net, tmp_path / "x.npy", "--save", tmp_path / "out").stderr
    assert_same_bits(np.load(tmp_path / "out" / "x.npz")["boxes"], isobrew.load(net)(x)["boxes"])
    assert "holds its own weights" in fails("run", net, WEIGHTS, tmp_path / "x.npy")


def test_a_squeeze_that_depends_on_the_shape(tmp_path):
    model = isobrew.load(write(tmp_path, SQUEEZE))
    assert [model(numbers(3, c))["y"].shape for c in (1, 2)] == [(3,), (3, 2)]


def test_an_input_may_decide_a_shape(tmp_path):
    model = isobrew.load(write(tmp_path, "(float[6] x, int64[2] to) => (float[a, b] y) { y = Reshape(x, to) }"))
    assert [model(numbers(6), to)["y"].shape for to in ([2, 3], [-1, 2], [2, 3])] == [(2, 3), (3, 2), (2, 3)]


def test_fixed_extents_hold_except_a_batch_that_stays_apart(tmp_path):
    graph = "(float[1, 2] x) => (float[1, 2] y) { y = Reshape(x, to) }"
    model = isobrew.load(write(tmp_path, graph, to=np.array([-1, 2])))
    assert_same_bits(model(numbers(3, 2))["y"], numbers(3, 2))
    with pytest.raises(isobrew.InputError, match="fixes the shape"):
        model(numbers(1, 4))
    with pytest.raises(isobrew.InputError, match="fixes the batch size as 1"):
        isobrew.load(write(tmp_path, graph, to=np.array([1, -1])))(numbers(3, 2))


def test_casts_truncate_and_wrap(tmp_path):
    graph = """(float[3] x) => (int32[3] i, uint8[3] u, bool[3] b, float[3] f) {
        i = Cast <to = 6> (x)  u = Cast <to = 2> (i)  b = Cast <to = 9> (x)  f = CastLike(i, x)
    }"""
    got = isobrew.load(write(tmp_path, graph))([-1.7, 0, 300.9])
    assert [y.tolist() for y in got.values()] == [[-1, 0, 300], [255, 0, 44], [True, False, True], [-1, 0, 300]]
    assert [y.dtype for y in got.values()] == [np.int32, np.uint8, np.bool_, np.float32]


@pytest.mark.parametrize(
    ("node", "x", "w", "expected"),
    [
        (
            "Pow(x, w)",
            np.int64([9, 8, 3, 2, -1, 0]),
            np.float64([0.5, 0.5, 39, -1, -3, -1]),
            np.int64([3, 2, 3**39, 0, -1, 0]),
        ),
        ("Pow(x, w)", np.float32([-1, -1, 2]), np.int64([2**24 + 1, 2**24, -3]), np.float32([-1, 1, 0.125])),
        ("Pow(x, w)", np.float32([2.0**120]), np.float64(0.1), np.float32([4096])),
        ("Pow(x, w)", np.int32([-3, 2]), np.uint8([3, 200]), np.int32([-27, 0])),
        ("BatchNormalization <epsilon = 3.0> (x, w, w, w, w)", np.float16([[5]]), np.float64([1]), np.float16([[3]])),
        ("ReduceMax(x, w)", np.uint64([]), np.int64([0]), np.uint64([0])),
        ("ReduceMin(x, w)", np.uint32([]), np.int64([0]), np.uint32([2**32 - 1])),
        ("Pad(x, w)", np.int8([]), np.int64([1, 0]), np.int8([0])),
        (
            "ConstantOfShape <value = uint64[1] {18446744073709551615}> (w)",
            np.int8([]),
            np.int64([1]),
            np.uint64([2**64 - 1]),
        ),
    ],
)
def test_mixed_types_and_empty_tensors(tmp_path, node, x, w, expected):
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    path = write(tmp_path, f"({kind}{list(x.shape)} x) => (float[] y) {{ y = {node} }}", w=np.asarray(w))
    np.testing.assert_array_equal(isobrew.load(path)(x)["y"], expected, strict=True)


def test_arg_max_is_exact_beyond_what_a_float_can_count(tmp_path):
    (x := np.zeros(2**24 + 4, np.uint8))[-3] = 1
    path = write(tmp_path, "(uint8[n] x) => (int64[1] y) { y = ArgMax <select_last_index = 1> (x) }")
    assert isobrew.load(path)(x)["y"].tolist() == [2**24 + 1]


def test_indices_are_checked(tmp_path):
    model = isobrew.load(write(tmp_path, "(int64[n] i) => (float[n] y) { y = Gather(w, i) }", w=numbers(3)))
    assert_same_bits(model([-1, 0])["y"], numbers(3)[[2, 0]])
    for bad, cause in (
        ([0, 3], "index 3"),
        ([0, -4], "index -4"),
        ([0, 2**32 + 1], "index 4294967297 .* outside the range"),
        ([0, 0.5], "whole"),
    ):
        with pytest.raises(isobrew.InputError, match=cause):
            model(bad)


def test_external_data_comes_from_the_models_folder_only(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = onnx.load(path := write(folder, SCALE, w=numbers(2)))
    onnx.save(model, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    assert_same_bits(isobrew.load(path)(np.ones((1, 2)))["y"][0], numbers(2))
    (folder / "w.bin").rename(tmp_path / "w.bin")
    symlink_or_skip(folder / "link", tmp_path / "w.bin")
    (folder / "short").write_bytes(b"1234")
    outside = dict.fromkeys(["../w.bin", str(tmp_path / "w.bin"), "link"], "lies outside")
    for location, cause in (outside | {"w.bin": "is not a file", "short": "is truncated"}).items():
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(isobrew.ModelError, match=f'initializer "w".*{cause}'):
            isobrew.load(path)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    graph = """(float[2, 2] x) => (float[2] y) {
        a = TfIdfVectorizer(x)  b = TfIdfVectorizer(a)  c = my.Own(b)  half = Cast <to = 16> (x)
        y = BatchNormalization <training_mode = 1> (c, x, x, x, x)
    }"""
    with pytest.raises(isobrew.ModelError) as caught:
        isobrew.load(write(tmp_path, graph))
    assert str(caught.value).splitlines()[1:] == [
        '  BatchNormalization with training_mode = 1: node "y"',
        '  operator Own of the domain my: node "c"',
        '  operator TfIdfVectorizer: node "a" and 1 more',
        '  tensors of type bfloat16: node "half"',
    ]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("Conv(x, w)", "do not fit an input"),
        ("Conv <strides = [0]> (x, x)", "strides"),
        ("Conv(x)", "input"),
        ("Add(x, w)", "does not fit"),
        ("Add(x, missing)", '"missing" is no input'),
        ("MatMul(x, w)", "cannot multiply"),
        ("Transpose <perm = [0, 0, 1]> (x)", "perm"),
        ("Softmax <axis = 3> (x)", "out of range"),
        ('Softmax <axis = "one"> (x)', "wrong type"),
        ("Relu <slope = 1> (x)", "no attribute"),
    ],
)
def test_an_inconsistent_node_is_named(tmp_path, node, cause):
    path = write(tmp_path, f"(float[n, 2, 4] x) => (float[n] y) {{ y = {node} }}", w=numbers(1, 3, 3))
    with pytest.raises(isobrew.ModelError, match=f'net.onnx: node "y".*{cause}'):
        isobrew.load(path)


def test_a_file_cut_anywhere_is_an_error(tmp_path):
    content = (path := write(tmp_path, SCALE, w=numbers(2))).read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(isobrew.ModelError, match=r"net\.onnx"):
            isobrew.load(path)


def test_python_layers_run_only_when_allowed(tmp_path):
    (path := tmp_path / "net.prototxt").write_text(
        'layer { name: "p" type: "Python" top: "y" python_param { module: "not_a_module" layer: "L" } }'
    )
    with pytest.raises(isobrew.ModelError, match="allow_python=True"):
        isobrew.load(path)
    for command in ["run", path, "x.npy"], ["export", path, "-o", tmp_path / "out.onnx"]:
        assert "--allow-python" in fails(*command)
        assert "there is no Python module" in fails(*command, "--allow-python")
