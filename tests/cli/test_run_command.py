import shutil
import sys

import numpy as np
import pytest
from cli_support import DIGITS, MODEL, WEIGHTS, call, fails, layer, succeeds, write_net
from PIL import Image

import isobrew

SEVEN = DIGITS / "seven.png"


@pytest.fixture
def copying(tmp_path):
    """A net whose output "y" is its input."""
    return write_net(tmp_path, layer("Power", "data", "y"))


def test_prints_the_top_classes_with_labels(tmp_path):
    names = "zero one two three four five six seven eight nine"
    (tmp_path / "labels.txt").write_text(names.replace(" ", "\r\n") + "\r\n", encoding="utf-8-sig")
    files = SEVEN, DIGITS / "two.png"
    lines = succeeds("run", MODEL, WEIGHTS, *files, "--top", 1, "--labels", tmp_path / "labels.txt").stdout.splitlines()
    assert lines[::3] == [str(file) for file in files]
    assert [line.split()[1:] for line in lines[2::3]] == [["7", "seven"], ["2", "two"]]


def test_prepares_pictures_as_told(tmp_path, copying):
    pixels = np.random.default_rng(0).integers(256, size=(3, 5, 3), dtype=np.uint8)
    Image.fromarray(pixels[..., ::-1]).save(picture := tmp_path / "picture.png")
    settings = "--mean", "1, 2, 3", "--scale", "1/4", "--channels", "rgb", "--size", "original"
    succeeds("run", copying, picture, *settings, "--save", tmp_path / "out")
    expected = (pixels[..., ::-1] - np.array([1, 2, 3])) / 4
    np.testing.assert_array_equal(np.load(tmp_path / "out/picture.npz")["y"][0], expected.transpose(2, 0, 1))
    assert "shape (1, 3, 2, 4)" in succeeds("run", copying, picture).stdout
    assert "shape (1, 3, 6, 7)" in succeeds("run", copying, picture, "--size", "7x6").stdout


def test_saves_the_bits_of_load_and_overwrites_only_when_asked(tmp_path):
    x = np.random.default_rng(0).uniform(0, 255, (3, 1, 8, 8)).astype(np.float32)
    np.savez(tmp_path / "x.npz", data=x)
    arguments = "run", MODEL, WEIGHTS, tmp_path / "x.npz", "--save", tmp_path
    succeeds(*arguments)
    np.testing.assert_array_equal(np.load(tmp_path / "x-2.npz")["prob"], isobrew.load(MODEL, WEIGHTS)(x)["prob"])
    assert "--overwrite" in fails(*arguments)
    succeeds(*arguments, "--overwrite")
    np.testing.assert_array_equal(np.load(tmp_path / "x.npz")["data"], x)


def test_prints_boxes(tmp_path):
    inputs = 'input: "scores" input_shape { dim: [1, 2] } input: "priors" input_shape { dim: [1, 2, 4] }'
    detect = layer(
        "DetectionOutput", ["data", "scores", "priors"], "boxes", "detection_output_param { num_classes: 2 }"
    )
    np.savez(tmp_path / "x.npz", data=np.zeros((1, 4)), scores=[[0.1, 0.9]], priors=[[[0.25, 0.5, 0.75, 1]] * 2])
    arguments = "run", write_net(tmp_path, inputs, detect, shape=(1, 4)), tmp_path / "x.npz"
    assert "0.9000  1  at 0.2500 0.5000 0.7500 1.0000" in succeeds(*arguments).stdout
    assert "0 box(es)" in succeeds(*arguments, "--confidence", 0.95).stdout


def test_a_bad_file_does_not_stop_the_others(tmp_path):
    (tmp_path / "a.png").write_text("no picture")
    (tmp_path / "b.npy").write_text("no array")
    np.save(tmp_path / "c.npy", np.zeros((1, 5, 8, 8)))
    shutil.copy(SEVEN, tmp_path / "d.PNG")
    result = call("run", MODEL, WEIGHTS, tmp_path)
    assert result.exit_code == 1
    assert "d.PNG" in result.stdout
    assert all(text in result.stderr for text in ("a.png", "b.npy", "c.npy", '"conv1"', "3 of 4 files failed"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.prototxt", SEVEN], "absent.prototxt: no such file"),
        ([MODEL, "absent.caffemodel", SEVEN], "absent.caffemodel: no such file"),
        ([WEIGHTS, MODEL, SEVEN], "digits.caffemodel"),
        ([MODEL, WEIGHTS], "at least one picture"),
        ([MODEL, WEIGHTS, "absent.png"], "absent.png: No such file"),
        ([MODEL, WEIGHTS, SEVEN, "--device", "cuda:99"], "cuda"),
        ([MODEL, WEIGHTS, SEVEN, "--blob", "nothing"], 'no blob "nothing"'),
        ([MODEL, WEIGHTS, SEVEN, "--mean", "1,2,3"], "--mean has 3 channels"),
        ([MODEL, WEIGHTS, SEVEN, "--mean", "1,", "2,", "3"], "numbers with commas"),
        ([MODEL, WEIGHTS, SEVEN, "--mean", "1", "2", "3"], "numbers with commas"),
        ([MODEL, WEIGHTS, SEVEN, "--scale", "1/0"], "not a number"),
        ([MODEL, WEIGHTS, SEVEN, "--size", "0"], "not a size"),
        ([MODEL, WEIGHTS, SEVEN, "--labels", DIGITS / "test.txt"], "10 classes"),
    ],
)
def test_errors_name_their_cause(arguments, message):
    assert message in fails("run", *arguments)


def test_a_bad_prototxt_is_reported_by_line_and_layer(tmp_path):
    assert 'net.prototxt:2: layer "y"' in fails("run", write_net(tmp_path, layer("Relu", "data", "y")), SEVEN)


def test_only_a_comparison_with_opencv_needs_one(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    succeeds("run", MODEL, WEIGHTS, SEVEN)
    assert 'pip install "opencv-python-headless<5"' in fails("compare", MODEL, WEIGHTS, "--against", "opencv")
