"""Exports with a dynamic height and width, in ONNX Runtime against the reference device at other sizes."""

import re

import numpy as np
import pytest
from test_export_layers import CASES, FIELDS, case, drawn

import isobrew
from isobrew.export.check import run_onnxruntime
from isobrew.export.model import export, save

pytestmark = pytest.mark.filterwarnings("ignore:.*(outside the image|is fixed|state of zeros)")
SQUARE = [(2, 2, 7, 6)]
POOLS = [
    case("Pooling", f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad} {more}", SQUARE)
    for method, more in [("MAX", ""), ("AVE", ""), ("AVE", "round_mode: FLOOR"), ("AVE", "avg_include_pad: false")]
    for kernel, stride, pad in [(3, 2, 0), (3, 2, 1), (2, 3, 1), (1, 2, 0)]
]
# What these make of pixels, or how they pad, is worked out for one size.
MAY_REFUSE = r"pad_mode|pad_t|^(SPP|Resize|Resample|Accum|FlowWarp|CropAndResize|Upsample|\w*Space\w*|Reorg|PSROI)"


def one_layer(folder, kind, settings, bottoms, tops=1):
    names = [f"x{k}" for k in range(len(bottoms))]
    text = "".join(f'input: "{x}" input_shape {{ dim: {list(s)} }}\n' for x, s in zip(names, bottoms, strict=True))
    settings = f"{FIELDS.get(kind, kind.lower())}_param {{ {settings} }}" if settings else ""
    text += f'layer {{ name: "it" type: "{kind}" bottom: {names} top: {[f"y{k}" for k in range(tops)]} {settings} }}'
    (folder / "net.prototxt").write_text(text)
    return isobrew.load(folder / "net.prototxt", device="reference")


def axes(value):
    return [axis.dim_param or axis.dim_value or None for axis in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize(
    ("kind", "settings", "bottoms", "tops", "draw"), [c for c in CASES + POOLS if any(len(s) > 3 for s in c.values[2])]
)
def test_layer_agrees_at_other_sizes_or_is_named(tmp_path, kind, settings, bottoms, tops, draw):
    model, rng = one_layer(tmp_path, kind, settings, bottoms, tops), np.random.default_rng(0)
    for blob in model._net.steps[-1].layer.blobs:
        blob.data[...] = drawn(rng, blob.shape, "positive" if draw == "positive" else "signed")
    try:
        exported = export(model._net, model.outputs, dynamic_size=True)
    except isobrew.ModelError as error:
        assert re.search('cannot be dynamic, because of .*layer "it"', str(error))
        print("REFUSED", kind, settings, str(error)[-90:])
        return
    save(exported, tmp_path / "net.onnx")
    stated, compared = {given.name: axes(given) for given in exported.graph.input}, 0
    for factor, more in (2, 0), (1, 1), (1, 2):
        inputs = {}
        for name, shape in model.inputs.items():
            pairs = zip(shape, stated.get(name, shape), strict=True)
            grown = [n * factor + more if axis in ("height", "width", None) else n for n, axis in pairs]
            inputs[name] = drawn(rng, tuple(grown), draw).astype(np.float32)
        try:
            model._net.carried.clear()
            wanted = model(**inputs).values()
        except isobrew.InputError:
            continue
        compared += 1
        for got, expected in zip(run_onnxruntime(tmp_path / "net.onnx", inputs), wanted, strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)
    assert compared
