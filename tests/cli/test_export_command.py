import shutil

import numpy as np
import pytest
from cli_support import MODEL, WEIGHTS, fails, layer, succeeds, write_net

pytest.importorskip("onnxruntime")
import onnx

from isobrew.export import check


def exported(folder, *arguments):
    result = succeeds("export", *arguments, "-o", folder / "net.onnx")
    return onnx.load(folder / "net.onnx").graph, result


def shape_of(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_keeps_blob_names_and_leaves_the_batch_open(tmp_path):
    graph, result = exported(tmp_path, MODEL, WEIGHTS)
    assert {value.name: shape_of(value) for value in (*graph.input, *graph.output)} == {
        "data": ["batch", 1, 8, 8],
        "prob": ["batch", 10],
    }
    assert {node.output[0]: node.op_type for node in graph.node}["conv1"] == "Relu"  # as the blob ends up
    assert "prob: ONNX Runtime differs by" in result.stdout


def test_steps_around_other_runtimes_faults(tmp_path):
    norm = layer("BatchNorm", "data", "a", "batch_norm_param { eps: 1e-10 }")
    scale = layer("Scale", "a", "b", "scale_param { bias_term: true }")
    graph, _ = exported(
        tmp_path, write_net(tmp_path, norm, scale, layer("Power", "b", "c", "power_param { power: 2 }"))
    )
    assert [node.op_type for node in graph.node] == ["BatchNormalization", "Mul"]
    assert graph.node[0].attribute[0].f > 1e-5


def test_an_output_may_be_an_input_or_a_constant(tmp_path):
    in_place = layer("ReLU", "data", "data")
    constant = layer("Parameter", [], "p", "parameter_param { shape { dim: 2 } }")
    graph, _ = exported(tmp_path, write_net(tmp_path, in_place, constant))
    assert [value.name for value in graph.output] == ["data_1", "p"]


def test_a_net_that_takes_one_batch_size_keeps_it(tmp_path):
    graph, result = exported(
        tmp_path, write_net(tmp_path, layer("Reshape", "data", "y", "reshape_param { shape { dim: [4, 6] } }"))
    )
    assert shape_of(graph.input[0]) == [1, 3, 2, 4]
    assert "batch size is fixed" in result.stderr


def test_an_inexpressible_layer_is_named_and_can_be_left_out(tmp_path):
    labels = 'input: "label" input_shape { dim: [1, 2, 4] }'
    net = write_net(tmp_path, labels, layer("TanH", "data", "y"), layer("Accuracy", ["y", "label"], "right"))
    message = fails("export", net, "-o", tmp_path / "net.onnx")
    assert 'net.prototxt:4: layer "right"' in message and "--blob" in message
    assert not (tmp_path / "net.onnx").exists()
    graph, _ = exported(tmp_path, net, "--blob", "y")
    assert [value.name for value in (*graph.input, *graph.output)] == ["data", "y"]


def test_fails_if_the_other_runtime_disagrees(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "run_onnxruntime", lambda path, inputs: [np.full((1, 10), np.nan, np.float32)])
    assert "differs by more than" in fails("export", MODEL, WEIGHTS, "-o", tmp_path / "net.onnx")


def test_does_not_overwrite_the_weights(tmp_path):
    weights = shutil.copy(WEIGHTS, tmp_path)
    assert "own files" in fails("export", MODEL, weights, "-o", weights)
    assert (tmp_path / WEIGHTS.name).read_bytes() == WEIGHTS.read_bytes()
