"""YOLO's outputs and the converters' layers in ONNX Runtime, at the declared batch size and at another."""

import numpy as np
import pytest

import isobrew

pytest.importorskip("onnxruntime")
from isobrew.export.check import run_onnxruntime
from isobrew.export.model import export, save

IMAGES, LIKE, HEADS = (3, 4, 6), (1, 7, 9), [(18, 2, 3), (18, 4, 6)]
BIASES = "biases: [1, 2, 2, 1, 3, 4]"
V3 = f"num_box: 2 mask: [1, 2, 0, 1] anchors_scale: [4, 2] {BIASES}"
BLOCKS = {"YoloDetectionOutput": "yolo_detection_output", "Yolov3DetectionOutput": "yolov3_detection_output"}


def exported(folder, kind, settings, shapes):
    names = [f"x{k}" for k in range(len(shapes))]
    text = "".join(f'input: "x{k}" input_shape {{ dim: {[2, *shape]} }}\n' for k, shape in enumerate(shapes))
    text += (
        f'layer {{ type: "{kind}" bottom: {names} top: "y" {BLOCKS.get(kind, kind.lower())}_param {{ {settings} }} }}'
    )
    (folder / "net.prototxt").write_text(text)
    model = isobrew.load(folder / "net.prototxt", device="reference")
    save(export(model._net, ["y"]), folder / "net.onnx")
    return model


@pytest.mark.parametrize(
    ("kind", "settings", "shapes"),
    [
        ("YoloDetectionOutput", f"num_classes: 4 num_box: 2 confidence_threshold: 0.2 {BIASES}", HEADS),
        ("Yolov3DetectionOutput", f"num_classes: 4 confidence_threshold: 0.3 {V3}", HEADS),
        ("Yolov3DetectionOutput", f"num_classes: 4 confidence_threshold: 0.5 nms_threshold: 2 {V3}", HEADS),
        ("Yolov3DetectionOutput", f"num_classes: 4 confidence_threshold: 1 {V3}", HEADS),
        ("Yolov3DetectionOutput", f"num_classes: 2 gaussian_box: true {V3}", [(22, 2, 3), (22, 4, 6)]),
        ("Upsample", "scale: 2 upsample_h: 7 upsample_w: 12", [IMAGES]),
        ("Upsample", "scale: 0.5 stride_h: 3", [IMAGES]),
        ("Upsample", "height_scale: 2 width_scale: 3", [IMAGES]),
        ("Upsample", "mode: NEAREST", [IMAGES, LIKE]),
        ("Interp", "use_blob_size: true pad_end: -1", [IMAGES, LIKE]),
        ("HardSigmoid", "alpha: 0.4", [IMAGES]),
    ],
)
@pytest.mark.filterwarnings("error::isobrew.ModelWarning")
def test_layer_agrees(tmp_path, kind, settings, shapes):
    model, rng = exported(tmp_path, kind, settings, shapes), np.random.default_rng(0)
    for batch in 2, 3:
        inputs = {f"x{k}": rng.standard_normal((batch, *shape), np.float32) for k, shape in enumerate(shapes)}
        (got,) = run_onnxruntime(tmp_path / "net.onnx", inputs)
        np.testing.assert_allclose(got, model(**inputs)["y"], rtol=1e-4, atol=1e-5, strict=True)


def test_suppression_of_everything_is_refused(tmp_path):
    with pytest.raises(isobrew.ModelError, match="nms_threshold must be positive"):
        exported(tmp_path, "Yolov3DetectionOutput", f"num_classes: 4 nms_threshold: 0 {V3}", HEADS)
