"""`isobrew.load(outputs=...)` runs no host call that the outputs can do without."""

import numpy as np
import pytest
from support import assert_same_bits

import isobrew
from isobrew.runtime.function import HostCall

DETECTOR = """
input: "data" input_shape { dim: [1, 4, 2, 2] }
layer { name: "flat" type: "Flatten" bottom: "data" top: "flat" }
layer { name: "boxes" type: "TanH" bottom: "flat" top: "boxes" }
layer { name: "scores" type: "Sigmoid" bottom: "flat" top: "scores" }
layer { name: "priors" type: "PriorBox" bottom: "data" bottom: "data" top: "priors" prior_box_param { min_size: 1 } }
layer { name: "found" type: "DetectionOutput" bottom: "boxes" bottom: "scores" bottom: "priors" top: "found"
        detection_output_param { num_classes: 4 } }
layer { name: "rows" type: "Reshape" bottom: "found" top: "rows" reshape_param { shape { dim: [-1, 7] } } }
layer { name: "pixels" type: "Power" bottom: "rows" top: "pixels" power_param { scale: 300 } }
"""
SELECTION = """<ir_version: 8, opset_import: ["": 18]> net (float[1, 4, 2, 2] data) => (float[1, 4, 2, 2] y, int64[2] n)
{ y = Relu(data)  places = NonZero(y)  n = Shape(places) }"""
X = np.random.default_rng(0).standard_normal((1, 4, 2, 2), np.float32)


@pytest.fixture
def calls(monkeypatch):
    """The types of the steps that the host has run."""
    found, run = [], HostCall.run
    monkeypatch.setattr(HostCall, "run", lambda call: (found.append(call.operation.type), run(call)))
    return found


@pytest.mark.parametrize(
    ("output", "expected"), [("scores", []), ("found", ["DetectionOutput"]), ("pixels", ["DetectionOutput"])]
)
def test_a_detector_suppresses_only_for_its_detections(output, expected, calls, tmp_path):
    (path := tmp_path / "net.prototxt").write_text(DETECTOR)
    got = isobrew.load(path, outputs=[output])(X)[output]
    assert calls == expected
    assert_same_bits(got, isobrew.load(path, outputs=["scores", "found", "pixels"])(X)[output])


def test_a_selection_runs_if_only_its_shape_is_needed(calls):
    model = pytest.importorskip("onnx.parser").parse_model(SELECTION)
    assert_same_bits(isobrew.load(model, outputs=["y"])(X)["y"], np.maximum(X, 0))
    assert not calls
    assert isobrew.load(model, outputs=["n"])(X)["n"].tolist() == [4, np.count_nonzero(X > 0)]


def test_a_host_layer_with_effects_runs_though_nothing_reads_it(calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saving = """layer { name: "saved" type: "HDF5Output" bottom: "pixels" bottom: "pixels"
                        hdf5_output_param { file_name: "saved.h5" } }"""
    (path := tmp_path / "net.prototxt").write_text(DETECTOR + saving)
    isobrew.load(path, outputs=["scores"])(X)
    assert calls == ["DetectionOutput", "HDF5Output"]
