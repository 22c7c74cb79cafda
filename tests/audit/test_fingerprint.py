import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from audit_support import DATA, NET, WEIGHTS, call, refusal, report, write_model

from isobrew.audit.flow import Flow


@pytest.fixture
def made(tmp_path):
    """A fingerprint of the small net, in a folder of its own beside the model's."""
    (tmp_path / "prints").mkdir()
    call("fingerprint", *write_model(tmp_path / "model"), "-o", path := tmp_path / "prints" / "net.json")
    return path


def difference(*arguments):
    found = report("verify", *arguments, status=1)["difference"]
    return found["cause"], found["layer"]


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_a_fingerprint_of_format_1_still_verifies(name):
    stored = Path(__file__).parent / "format1" / "fingerprint.json"
    assert "The same bits" in call("verify", stored, "--device", name).stdout


def test_it_verifies_wherever_the_files_are_moved(made, tmp_path):
    assert str(tmp_path) not in made.read_text()
    (elsewhere := tmp_path / "a" / "b").mkdir(parents=True)
    moved = shutil.move(made, elsewhere)
    assert "put it beside the fingerprint, or name it" in refusal("verify", moved)
    call("verify", moved, *write_model(tmp_path / "other", "# saved on Windows\r\n" + NET.replace("\n", "\r\n")))
    write_model(elsewhere)
    assert "10 blobs of 10 layers" in call("verify", moved).stdout


def test_one_bit_of_a_weight_is_blamed_on_the_weights(made, tmp_path):
    filters = WEIGHTS["conv2"][0].copy()
    filters.view(np.uint32)[0, 0, 0, 0] ^= 1
    write_model(tmp_path / "model", weights=WEIGHTS | {"conv2": [filters]})
    assert difference(made) == ("weights", "conv2")


@pytest.mark.parametrize(("old", "new", "layer"), [("1e-10", "1e-5", "bn1"), ('"ReLU"', '"TanH"', "relu1")])
def test_another_definition_is_blamed_on_the_model(made, tmp_path, old, new, layer):
    write_model(tmp_path / "model", NET.replace(old, new))
    assert difference(made) == ("model", layer)


def test_another_input_is_blamed_on_the_input(tmp_path):
    np.save(given := tmp_path / "x.npy", DATA[:1])
    call("fingerprint", *write_model(tmp_path), "--input", given, "-o", made := tmp_path / "net.json")
    call("verify", made)
    np.save(given, DATA[1:])
    assert difference(made) == ("input", "data")


def test_other_arithmetic_is_blamed_on_the_arithmetic(made):
    assert difference(made, "--device", "float64") == ("arithmetic", "conv1")


def test_the_fused_run_is_checked_too(made, monkeypatch):
    honest = Flow.run_fused
    monkeypatch.setattr(Flow, "run_fused", lambda *given: {value: x * 2 for value, x in honest(*given).items()})
    assert difference(made) == ("arithmetic", "prob")


def test_the_seed_chooses_the_input(made, tmp_path):
    call("fingerprint", *write_model(tmp_path), "--seed", 7, "-o", other := tmp_path / "other.json")
    call("verify", other)
    rewrite(made, seed=7)
    assert difference(made) == ("input", "data")


def test_an_onnx_model_has_a_fingerprint_too(tmp_path):
    pytest.importorskip("onnx")
    call("export", *write_model(tmp_path), "-o", model := tmp_path / "net.onnx")
    call("fingerprint", model, "-o", made := tmp_path / "net.json")
    call("verify", made, "--device", "reference")
    call("export", *write_model(tmp_path, NET.replace("1e-10", "1e-5")), "-o", model)
    assert difference(made)[0] == "weights"  # the export puts eps into them


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "format version 3"),
        ({"arithmetic": "float32.9"}, '"float32.9", which this isobrew lacks'),
        ({"arithmetic": 1}, "damaged at /arithmetic"),
        ({"format": None}, "not a fingerprint"),
        ({"layers": [{"name": "data"}]}, "damaged at /layers/0/type"),
        ({"seed": None}, "either a seed or an input"),
    ],
)
def test_a_bad_fingerprint_is_an_error_and_not_a_difference(made, changes, message):
    rewrite(made, **changes)
    assert message in refusal("verify", made)


def test_the_models_own_files_are_not_overwritten(tmp_path):
    model, weights = write_model(tmp_path)
    assert "choose another name" in refusal("fingerprint", model, weights, "-o", weights)
    assert "not JSON" in refusal("verify", weights)


def test_a_fingerprint_cannot_make_python_layers_run(made, tmp_path):
    python = 'layer { name: "p" type: "Python" bottom: "prob" top: "p" python_param { module: "m" layer: "L" } }'
    write_model(tmp_path / "model", NET + python)
    assert "--allow-python" in refusal("verify", made)
