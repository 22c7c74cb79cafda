"""DetectionOutput with RefineDet's bottoms in ONNX Runtime, at the declared batch size and at another."""

import numpy as np
import pytest

import isobrew

pytest.importorskip("onnxruntime")
from isobrew.export.check import run_onnxruntime
from isobrew.export.model import export, save

PRIORS = """
layer { name: "priors" type: "PriorBox" bottom: ["image", "image"] top: "priors"
        prior_box_param { min_size: 1 variance: [0.1, 0.1, 0.2, 0.2] } }"""


@pytest.mark.parametrize(
    ("bottoms", "settings"),
    [
        (4, "code_type: CENTER_SIZE confidence_threshold: 0.1 clip: true"),
        (5, "code_type: CENTER_SIZE confidence_threshold: 0.1 keep_top_k: 5"),
        (5, "code_type: CORNER_SIZE confidence_threshold: 0.1 variance_encoded_in_target: true"),
    ],
)
def test_the_first_stage_is_exported(bottoms, settings, tmp_path):
    shapes = {"image": [2, 1, 3, 3], "moves": [2, 36], "scores": [2, 27], "objectness": [2, 18], "first": [2, 36]}
    shapes = dict(list(shapes.items())[:bottoms])
    text = "".join(f'input: "{name}" input_shape {{ dim: {shape} }}\n' for name, shape in shapes.items())
    names = ["moves", "scores", "priors", "objectness", "first"][:bottoms]
    text += f"""{PRIORS} layer {{ name: "y" type: "DetectionOutput" bottom: {names} top: "y"
        detection_output_param {{ num_classes: 3 objectness_score: 0.5 {settings} }} }}"""
    (tmp_path / "net.prototxt").write_text(text)
    model, rng = isobrew.load(tmp_path / "net.prototxt", device="reference"), np.random.default_rng(0)
    save(export(model._net, ["y"]), tmp_path / "net.onnx")
    for batch in 2, 3:
        inputs = {name: rng.random((batch, *shape[1:]), np.float32) for name, shape in shapes.items()}
        inputs = {name: x / 4 if name in ("moves", "first") else x for name, x in inputs.items()}
        (got,) = run_onnxruntime(tmp_path / "net.onnx", inputs)
        assert got.shape[2] > batch
        np.testing.assert_allclose(got, model(**inputs)["y"], atol=1e-6)
