"""What `inspect` and `compare` say of block16."""

from types import SimpleNamespace

import numpy as np
import pytest
from audit_support import blamed, call, refusal, report
from block16_support import NET, ROUNDED, WEIGHTS, X, normal, write_model

import isobrew
from isobrew.audit.measure import same_classes, same_detections

BLOBS = ["conv", "up", "pool", "wide", "narrow"]
ROUNDED_FLOPS = 2 * 3 * (20 * 16 * 16 * 9 + 20 * 16 * 64 * 4 + 64 * 64)
FLOPS = ROUNDED_FLOPS + 2 * 3 * 64 * 5
COST = "--against", "block16", "--input", "x.npy"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ISOBREW_ARITHMETIC", raising=False)
    np.save("x.npy", X)
    return write_model(tmp_path)


def blobs(files, arithmetic):
    return {"data": X, **isobrew.load(*files, outputs=BLOBS, arithmetic=arithmetic)(X)}


def error(got, expected):
    return pytest.approx(np.abs(got - expected).max() / np.abs(expected).max(), rel=1e-2)


def test_inspect_names_the_rounded_layers_and_their_share(files):
    found = report("inspect", *files)
    assert [layer["name"] for layer in found["layers"] if layer["rounded"]] == ROUNDED
    assert (found["rounded_flops"], found["flops"]) == (ROUNDED_FLOPS, FLOPS)
    assert "block16 rounds 3 layer(s), with 99.8% of the FLOPs" in call("inspect", *files).stdout


@pytest.mark.parametrize("arithmetic", ["float32", "block16"])
def test_compare_measures_each_layers_own_error_and_the_total(files, arithmetic):
    found = report("compare", *files, *COST, "--arithmetic", arithmetic)
    rows, got, expected = (
        {row["layer"]: row for row in found["rows"]},
        *(blobs(files, n) for n in ("block16", "float32")),
    )
    verdicts = ["same", "rounded", "inherited", "rounded", "inherited", "rounded", "inherited"]
    assert [row["verdict"] for row in rows.values()] == verdicts
    assert [name for name, row in rows.items() if row["own"] is not None] == ROUNDED
    assert rows["wide"]["total"] == error(got["wide"], expected["wide"])
    assert rows["wide"]["own"] == error(got["wide"], got["pool"].reshape(3, 64) @ WEIGHTS["wide"][0].T)
    output = {"blob": "narrow", "error": error(got["narrow"], expected["narrow"])}
    outputs = [output | {"top_classes": {"same": 3, "of": 3}, "detections": None}]
    assert found["block16"] == {"layers": ROUNDED, "flops": FLOPS, "rounded_flops": ROUNDED_FLOPS, "outputs": outputs}


def test_the_table_and_the_page_give_the_conclusions(files, tmp_path):
    result = call("compare", *files, "--against", "block16", "--html", "cost.html")
    assert "the input is noise" in result.stderr
    for text in result.stdout, (tmp_path / "cost.html").read_text():
        assert (
            "block16 rounds 3 layer(s), with 99.8% of the FLOPs" in text and "1 of 1 top classes are the same" in text
        )
    assert "same bits in every run" in refusal("compare", *files, *COST, "--repeat", 2)


def test_a_layer_that_suffers_is_a_finding(tmp_path):
    """The sum of two large channels that cancel keeps the error of each."""
    x, (filters, bias) = X.copy(), WEIGHTS["conv"]
    x[:, 0] *= 1000
    x[:, 1] = -3 * x[:, 0]
    np.save("x.npy", x)
    filters = np.concatenate([3 * filters[:, 1:2], filters[:, 1:]], 1)
    files = write_model(tmp_path, NET, WEIGHTS | {"conv": [filters, bias]})
    assert blamed(report("compare", *files, *COST, "--reduce", "case", status=1)) == [("coarse", "conv")]
    case = "case/model.prototxt", "case/weights.caffemodel", "--input", "case/input.npz"
    assert blamed(report("compare", *case, "--against", "block16", status=1)) == [("coarse", "conv")]
    assert not report("compare", *files, *COST, "--tolerance", 10)["findings"]


@pytest.mark.parametrize("against", ["block16", "float64"])
def test_a_nan_that_only_block16_gives_is_put_down_to_it(files, against):
    np.save("x.npy", X * 1e25)
    found = report("compare", *files, "--against", against, "--input", "x.npy", "--arithmetic", "block16", status=1)
    assert blamed(found)[0] == ("nan", "conv") and "block16" in found["findings"][0]["detail"]


def test_another_runtime_is_neither_blamed_for_block16_nor_excused_by_it(files):
    def compared(arrays, status=0):
        np.savez("theirs.npz", **arrays)
        return report("compare", *files, "--against", "theirs.npz", "--arithmetic", "block16", status=status)

    theirs = blobs(files, "float32")
    found = compared(theirs)
    assert found["total_in_float32"] == 0 and max(row["total"] or 0 for row in found["rows"]) > 1e-4
    assert (
        "That includes block16's"
        in call("compare", *files, "--against", "theirs.npz", "--arithmetic", "block16").stdout
    )
    assert {row["verdict"] for row in compared(blobs(files, "block16"))["rows"]} == {"same", "unseen"}
    slightly_wrong = {"data": X, "pool": theirs["pool"], "wide": theirs["wide"] * 1.0005}
    assert blamed(compared(slightly_wrong, status=1)) == [("wrong", "wide")]


@pytest.mark.parametrize("against", ["onnxruntime", "float64", "cpu"])
def test_a_sound_runtime_passes(files, against):
    if against == "onnxruntime":
        pytest.importorskip(against)
    assert not report("compare", *files, "--against", against, "--arithmetic", "block16")["findings"]


def test_only_a_run_tells_what_a_body_rounds():
    onnx = pytest.importorskip("onnx")
    branches = "then_branch = g () => (float[] {0}a) {{ {0}a = {1} }},"
    branches += " else_branch = g () => (float[] {0}b) {{ {0}b = Neg(x) }}"
    model = onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]> g (float[n, 64] x) => (float[] y) {{
        size = Size(x) is_filled = Cast<to = 9>(size)
        [by_shape] p = If<{branches.format("p", "MatMul(x, w)")}>(is_filled)
        [top] top = ReduceMax<keepdims = 0>(p) [test] c = Cast<to = 9>(top)
        [by_data] q = If<{branches.format("q", "MatMul(p, w)")}>(c)
        [plain] y = If<{branches.format("y", "Abs(q)")}>(c)
    }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64), "w"))
    onnx.save(model, "net.onnx")
    assert [layer["rounded"] for layer in report("inspect", "net.onnx")["layers"]] == [
        False,
        True,
        False,
        False,
        None,
        None,
    ]
    assert report("compare", "net.onnx", "--against", "block16")["block16"]["layers"] == ["by_shape", "by_data"]


def test_top_classes_are_those_of_probabilities_or_of_a_lone_row():
    maps = np.array([[[0.6, 0.2, 0.5001], [0.4, 0.8, 0.4999]]])
    assert same_classes(maps - [0, 0, 0.001] * np.array([[1], [-1]]), maps, is_alone=False) == (2, 3)
    assert same_classes(maps * 2, maps * 2, is_alone=True) is None
    assert [same_classes(maps[0], maps[0], is_alone) for is_alone in (True, False)] == [(2, 2), None]
    assert same_classes(maps[0] * [np.nan, 1, 1], maps[0], is_alone=True) == (0, 2)


def test_a_detection_is_the_same_if_its_class_and_place_are():
    def agreement(*rows):
        expected = np.array([[0, 1, 0.501, 0.1, 0.1, 0.5, 0.5], [0, 1, 0.1, 0.6, 0.6, 0.9, 0.9]])
        return same_detections(SimpleNamespace(type="DetectionOutput"), np.array(rows).reshape(-1, 7), expected)

    assert agreement([0, 1, 0.499, 0.1, 0.1, 0.51, 0.5]) == (1, 1)
    assert agreement() == agreement([0, 1, 0.2, 0.1, 0.1, 0.5, 0.5]) == (0, 1)
    assert agreement([0, 2, 0.9, 0.1, 0.1, 0.5, 0.5]) == agreement([0, 1, 0.9, 0.6, 0.6, 0.9, 0.9]) == (0, 2)
