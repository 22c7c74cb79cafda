"""RNN, LSTM and GRU: ONNX Runtime's values, the same bits on every device and at every size, and refusals."""

import numpy as np
import pytest
from support import assert_same_bits

import isobrew
from isobrew.devices.base import KernelDevice

onnx = pytest.importorskip("onnx")

ROLES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ALL = "B sequence_lens initial_h initial_c P"
BOTH = {"direction": "bidirectional"}


class Layer:
    """A file of one node, with its weights as initializers and a dynamic length and batch."""

    def __init__(self, folder, kind, given=ALL, outputs=None, width=5, dtype=np.float32, constants=(), **attributes):
        helper, rng = onnx.helper, np.random.default_rng(1)
        self.directions, self.width, self.dtype = 1 + (attributes.get("direction") == "bidirectional"), width, dtype
        self.layout, rows = attributes.get("layout", 0), GATES[kind] * width
        roles = [r if r in f"X W R {given}".split() else "" for r in ROLES[: 8 if kind == "LSTM" else 6]]
        shapes = {"W": (rows, 3), "R": (rows, width), "B": (2 * rows,), "P": (3 * width,)}
        weights = {
            r: (rng.standard_normal((self.directions, *s)) / width**0.5).astype(dtype) for r, s in shapes.items()
        }
        weights = {role: array for role, array in (weights | dict(constants)).items() if role in roles}
        self.fed = [role for role in roles if role and role not in weights]
        outputs = outputs or ["Y", "Y_h", "Y_c"][: 2 + (kind == "LSTM")]
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        graph = helper.make_graph(
            [helper.make_node(kind, roles, outputs, **{"hidden_size": width} | attributes)],
            "layer",
            [helper.make_tensor_value_info(r, onnx.TensorProto.INT32 if "lens" in r else code, None) for r in self.fed],
            [helper.make_tensor_value_info(name, code, None) for name in outputs if name],
            [onnx.numpy_helper.from_array(array, role) for role, array in weights.items()],
        )
        self.path = str(folder / f"{len(list(folder.iterdir()))}.onnx")
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8), self.path)

    def inputs(self, time, batch):
        rng, state = np.random.default_rng([time, batch]), (self.directions, batch, self.width)
        shapes = {"X": (time, batch, 3), "initial_h": state, "initial_c": state}
        arrays = {r: rng.standard_normal(s).astype(self.dtype).swapaxes(0, self.layout) for r, s in shapes.items()}
        arrays["sequence_lens"] = np.resize([time, time // 2, 0, min(time, 1)], batch).astype(np.int32)
        return {role: arrays[role] for role in self.fed}

    def load(self, device="cpu", **options):
        return isobrew.load(self.path, device=device, **options)

    def check_values(self, got, inputs, tolerance=2e-5):
        expected = pytest.importorskip("onnxruntime").InferenceSession(self.path).run(list(got), inputs)
        for ours, theirs in zip(got.values(), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def assert_all_same(got, expected):
    assert list(got) == list(expected)
    for name in got:
        assert_same_bits(got[name], expected[name])


def numbered(names, alphas, betas=()):
    return {"activations": names.split(), "activation_alpha": alphas} | ({"activation_beta": betas} if betas else {})


SETTINGS = [
    ("RNN", {"given": ""}),
    ("RNN", {"direction": "reverse", "clip": 0.5}),
    ("RNN", BOTH | numbered("Relu Affine", [0.5], [0.25])),
    ("LSTM", {"given": ""}),
    ("LSTM", BOTH),
    ("LSTM", {"direction": "reverse", "given": "B initial_c", "input_forget": 1}),
    ("LSTM", {"clip": 0.4}),
    ("LSTM", BOTH | numbered("HardSigmoid Softsign Elu Sigmoid ScaledTanh Tanh", [0.3, 0.7, 1.5], [0.4, 0.6])),
    ("LSTM", {"activations": ["HardSigmoid", "LeakyRelu", "Softplus"]}),
    ("GRU", {"given": "", "linear_before_reset": 1}),
    ("GRU", BOTH),
    ("GRU", BOTH | {"linear_before_reset": 1, "clip": 0.6}),
    ("GRU", numbered("Sigmoid ThresholdedRelu", [0.1])),
]


@pytest.mark.parametrize("kind, settings", SETTINGS)
def test_the_values_are_onnx_runtimes(tmp_path, kind, settings):
    layer = Layer(tmp_path, kind, **settings)
    for time in 6, 1:
        layer.check_values(layer.load("reference")(**(inputs := layer.inputs(time, 4))), inputs)


@pytest.mark.parametrize("kind, settings", [SETTINGS[k] for k in (2, 4, 10, 11)])
def test_sizes_change_no_bit_and_compile_nothing(tmp_path, monkeypatch, kind, settings):
    layer = Layer(tmp_path, kind, **settings)
    model, reference = layer.load(), layer.load("reference")
    for number, size in enumerate([(5, 3), (7, 4), (2, 9), (34, 2), (3, 3)]):
        assert_all_same(model(**layer.inputs(*size)), reference(**layer.inputs(*size)))
        if number == 1:
            monkeypatch.setattr(KernelDevice, "compile", None)


def test_a_device_has_the_references_bits_over_several_chunks(tmp_path, device):
    layer = Layer(tmp_path, "LSTM", "B", direction="reverse")
    model, reference = layer.load(device.name), layer.load("reference")
    for time in 35, 35, 64, 3, 70:
        assert_all_same(model(**layer.inputs(time, 2)), reference(**layer.inputs(time, 2)))


@pytest.mark.parametrize("settings", [{}, BOTH])
def test_threads_and_the_batch_change_no_bit(tmp_path, settings):
    layer = Layer(tmp_path, "LSTM", "B", width=272, **settings)
    inputs = layer.inputs(40, 3)
    expected, model = layer.load(threads=1)(**inputs), layer.load(threads=5)
    layer.check_values(expected, inputs)
    for _ in range(3):
        assert_all_same(model(**inputs), expected)
    assert_same_bits(model(inputs["X"][:, 1:2])["Y"], expected["Y"][:, :, 1:2])


def test_a_padded_sample_has_the_bits_that_it_has_alone(tmp_path):
    layer = Layer(tmp_path, "GRU", "B sequence_lens", **BOTH)
    model, inputs = layer.load("reference"), layer.inputs(8, 2)
    inputs["X"][4:, 1] = np.nan
    padded, alone = model(**inputs), model(inputs["X"][:4, 1:], np.array([4]))
    assert_same_bits(padded["Y"][:4, :, 1:], alone["Y"])
    assert_same_bits(padded["Y_h"][:, 1:], alone["Y_h"])
    assert not padded["Y"][4:, :, 1].any()


def test_a_stream_of_single_steps_has_the_bits_of_one_call(tmp_path):
    layer = Layer(tmp_path, "LSTM", "B initial_h initial_c")
    model, (x, h, c) = layer.load(), layer.inputs(4, 2).values()
    whole = model(x, h, c)
    for t in range(4):
        _, h, c = model(x[t : t + 1], h, c).values()
        assert_same_bits(h, whole["Y"][t])


def test_the_batch_may_come_first(tmp_path):
    first, second = (Layer(tmp_path, "LSTM", layout=layout, **BOTH) for layout in (1, 0))
    y, h, c = second.load("reference")(**second.inputs(4, 3)).values()
    expected = {"Y": y.transpose(2, 0, 1, 3), "Y_h": h.swapaxes(0, 1), "Y_c": c.swapaxes(0, 1)}
    assert_all_same(first.load()(**first.inputs(4, 3)), expected)


@pytest.mark.parametrize("outputs", [["Y"], ["", "Y_h"], ["", "", "Y_c"], ["Y", "", "Y_c"], ["", "Y_h", ""]])
def test_any_outputs_may_be_left_out(tmp_path, outputs):
    layer = Layer(tmp_path, "LSTM", "B", outputs)
    got = layer.load()(**(inputs := layer.inputs(4, 2)))
    assert list(got) == list(filter(None, outputs))
    layer.check_values(got, inputs)


@pytest.mark.parametrize("dtype, tolerance", [(np.float16, 2e-3), (np.float64, 1e-5)])
def test_other_types_are_kept(tmp_path, dtype, tolerance):
    layer, plain = Layer(tmp_path, "GRU", "B initial_h", dtype=dtype), Layer(tmp_path, "GRU", "B initial_h")
    got, same = (layer.load(name)(**layer.inputs(5, 2)) for name in ("cpu", "reference"))
    for name, expected in plain.load("reference")(**plain.inputs(5, 2)).items():
        assert got[name].dtype == dtype and got[name].tobytes() == same[name].tobytes()
        np.testing.assert_allclose(got[name], expected, tolerance, tolerance)


@pytest.mark.parametrize("time, batch", [(0, 2), (3, 0)])
def test_an_empty_input_gives_zeros(tmp_path, time, batch):
    layer = Layer(tmp_path, "RNN", "initial_h")
    y, h = layer.load()(**layer.inputs(time, batch)).values()
    assert (y.shape, h.shape, h.any()) == ((time, 1, batch, 5), (1, batch, 5), False)


@pytest.mark.parametrize(
    "settings, changed, message",
    [
        ({"direction": "sideways"}, {}, "LSTM with direction = sideways"),
        ({"activations": ["Sigmoid", "Tanh", "Gelu"]}, {}, 'no activation "Gelu"'),
        ({"activations": ["Tanh"]}, {}, "takes 3 activations, but has 1"),
        ({"activations": ["Tanh", "Tanh", "ScaledTanh"]}, {}, "ScaledTanh needs an activation_alpha"),
        ({"clip": -1.0}, {}, "clip must be positive"),
        ({"hidden_size": 4}, {}, r"R must have shape \(1, 16, 4\)"),
        ({}, {"X": np.zeros((4, 2, 7))}, r"W must have shape \(1, 20, 7\)"),
        ({}, {"X": np.zeros((4, 2))}, "X must have 3 axes"),
        ({}, {"initial_c": np.zeros((1, 1, 5))}, r"initial_c must have shape \(1, 2, 5\)"),
        ({}, {"sequence_lens": np.array([1, 5])}, "5 .*sequence_lens.* outside the range 0 to 4"),
        ({}, {"sequence_lens": np.array([-1, 2])}, "-1 .*sequence_lens.* outside the range 0 to 4"),
        ({"constants": {"sequence_lens": np.int32([1, 5])}}, {}, "5 is out of range"),
        ({"constants": {"sequence_lens": np.int32([-1, 2])}}, {}, "holds a negative number"),
    ],
)
def test_a_bad_node_or_input_is_refused_by_name(tmp_path, settings, changed, message):
    layer = Layer(tmp_path, "LSTM", **settings)
    with pytest.raises(isobrew.Error, match=message):
        layer.load("reference")(**layer.inputs(4, 2) | changed)
