"""Exports with a dynamic height and width, in ONNX Runtime against the reference device at other sizes."""

import numpy as np
import pytest
from test_export_layers import CASES, FIELDS, case, drawn

import isobrew

pytest.importorskip("onnxruntime")
import onnx
from click.testing import CliRunner

from isobrew.cli.export import command
from isobrew.export.check import run_onnxruntime
from isobrew.export.model import export, save

pytestmark = pytest.mark.filterwarnings("ignore:.*(outside the image|is fixed|state of zeros)")
SQUARE = [(2, 2, 7, 6)]
POOLS = [
    case("Pooling", f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} {more}", SQUARE)
    for method, more in [("MAX", ""), ("AVE", ""), ("AVE", "round_mode: FLOOR"), ("AVE", "avg_include_pad: false")]
    for kernel, stride, pad in [(3, 2, 0), (3, 2, 1), (2, 3, 1), (1, 2, 0)]
]
# The layers whose export reads the size, less the settings that are worked out for one size alone.
KINDS = "Pooling NdPooling Convolution Deconvolution Crop Interp Upsample MaxUnpool Resize Flatten Reshape PriorBox MVN"
KINDS += " ShuffleChannel ArgMax Correlation Yolov3DetectionOutput"
REFUSED = "pad_t: ", "stride: 2 pad_mode: SAME", "nearest zoom_factor: 1.5", "kernel_size: 3 axis: 2"
CHOSEN = [
    param
    for param in CASES + POOLS
    if param.values[0] in KINDS.split() and len(param.values[2][0]) > 3 and not any(s in param.id for s in REFUSED)
]
CHOSEN += [
    case("Deconvolution", "num_output: 2 kernel_size: 3 stride: 2 pad_mode: SAME"),
    case("Convolution", "num_output: 2 kernel_size: 2 pad_mode: SAME"),
    case("Pooling", "pool: MAX global_pooling: true", tops=2),
    case("Reshape", "shape { dim: [0, 2, -1, 0] }"),
]


def one_layer(folder, kind, settings, bottoms, tops=1):
    names = [f"x{k}" for k in range(len(bottoms))]
    text = "".join(f'input: "{x}" input_shape {{ dim: {list(s)} }}\n' for x, s in zip(names, bottoms, strict=True))
    settings = f"{FIELDS.get(kind, kind.lower())}_param {{ {settings} }}" if settings else ""
    text += f'layer {{ name: "it" type: "{kind}" bottom: {names} top: {[f"y{k}" for k in range(tops)]} {settings} }}'
    (folder / "net.prototxt").write_text(text)
    return isobrew.load(folder / "net.prototxt", device="reference")


def axes(value):
    return [axis.dim_param or axis.dim_value or None for axis in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize(("kind", "settings", "bottoms", "tops", "draw"), CHOSEN)
def test_layer_agrees_at_other_sizes(tmp_path, kind, settings, bottoms, tops, draw):
    model, rng = one_layer(tmp_path, kind, settings, bottoms, tops), np.random.default_rng(0)
    for blob in model._net.steps[-1].layer.blobs:
        blob.data[...] = drawn(rng, blob.shape, "positive" if draw == "positive" else "signed")
    exported = export(model._net, model.outputs, dynamic_size=True)
    save(exported, tmp_path / "net.onnx")
    stated, compared = {given.name: axes(given) for given in exported.graph.input}, 0
    for factor, more in (2, 0), (1, 1), (1, 2):
        inputs = {}
        for name, shape in model.inputs.items():
            pairs = zip(shape, stated.get(name, shape), strict=True)
            grown = [n * factor + more if axis in ("height", "width", None) else n for n, axis in pairs]
            inputs[name] = drawn(rng, tuple(grown), draw).astype(np.float32)
        try:
            wanted = model(**inputs).values()
        except isobrew.InputError:
            continue
        compared += 1
        for got, expected in zip(run_onnxruntime(tmp_path / "net.onnx", inputs), wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)
    assert compared


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("InnerProduct", "num_output: 2", "its weights take 84 inputs"),
        ("SPP", "pyramid_height: 2", "needs the extent"),
        ("Pooling", "kernel_size: 3 stride: 2 pad_mode: SAME", "needs the extent"),
        ("Resize", "interpolation: nearest zoom_factor: 1.5", "needs the extent"),
    ],
)
def test_the_layer_that_forbids_it_is_named(tmp_path, kind, settings, cause):
    model = one_layer(tmp_path, kind, settings, SQUARE)
    with pytest.raises(isobrew.ModelError, match=f'cannot be dynamic, because of .*layer "it": .*{cause}'):
        export(model._net, model.outputs, dynamic_size=True)
    assert axes(export(model._net, model.outputs).graph.input[0]) == ["batch", 2, 7, 6]


def test_one_side_may_stay_fixed(tmp_path):
    model = one_layer(tmp_path, "InnerProduct", "num_output: 2 axis: 3", SQUARE)
    with pytest.warns(isobrew.ModelWarning, match='the width is fixed, because of .*layer "it"'):
        graph = export(model._net, model.outputs, dynamic_size=True).graph
    assert (axes(graph.input[0]), axes(graph.output[0])) == (["batch", 2, "height", 6], ["batch", 2, None, 2])


def test_a_net_without_images_is_refused(tmp_path):
    model = one_layer(tmp_path, "ReLU", "", [(2, 3)])
    with pytest.raises(isobrew.ModelError, match="no input has the 4 axes"):
        export(model._net, model.outputs, dynamic_size=True)


def test_the_command_checks_a_second_size(tmp_path):
    one_layer(tmp_path, "Pooling", "pool: AVE kernel_size: 3 stride: 2 pad: 1", SQUARE)
    arguments = [str(tmp_path / "net.prototxt"), "-o", str(tmp_path / "net.onnx"), "--dynamic-size"]
    result = CliRunner().invoke(command, arguments, env={"ISOBREW_DEVICE": "reference"}, catch_exceptions=False)
    assert "y0 at 14x19: ONNX Runtime differs by" in result.output
    assert axes(onnx.load(tmp_path / "net.onnx").graph.input[0]) == ["batch", 2, "height", "width"]
