"""A dropped net, model or solver frees its arrays at once, without the garbage collector."""

import gc
import tracemalloc

import numpy as np
import pytest

import caffe
import isobrew

WIDTH = 512  # so that the weights, and each blob, hold a MiB
LAYERS = f"""
layer {{ name: "in" type: "Input" top: "x" input_param {{ shape {{ dim: {WIDTH} dim: {WIDTH} }} }} }}
layer {{ name: "fc" type: "InnerProduct" bottom: "x" top: "y"
  inner_product_param {{ num_output: {WIDTH} weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "norm" type: "BatchNorm" bottom: "y" top: "y" }}
layer {{ name: "drop" type: "Dropout" bottom: "y" top: "y" }}
"""
LOSS = 'layer { name: "loss" type: "Reduction" bottom: "y" top: "loss" loss_weight: 1 }'
X = np.ones((WIDTH, WIDTH), np.float32)


def use_net():
    net = caffe.Net("train.prototxt", caffe.TRAIN)
    net.forward(x=X)
    net.backward()
    return net.params["fc"][0].diff.sum(), net.layers


def use_solver():
    solver = caffe.get_solver("solver.prototxt")
    solver.step(2)
    return solver.net.blobs["y"].data.sum()


def use_dnn():
    net = isobrew.dnn.readNetFromCaffe("net.prototxt", "net.caffemodel")
    net.setInput(X)
    return net.forward().sum(), net.getPerfProfile()


def use_onnx():
    onnx = pytest.importorskip("onnx")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, X.shape) for name in "xy")
    node, weights = onnx.helper.make_node("MatMul", ["x", "w"], ["y"]), onnx.numpy_helper.from_array(X, "w")
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "net", [x], [y], [weights])), "net.onnx")
    isobrew.load("net.onnx")(X)


USES = {
    "net": use_net,
    "unused net": lambda: caffe.Net("net.prototxt", "net.caffemodel", caffe.TEST),
    "solver": use_solver,
    "model": lambda: isobrew.load("net.prototxt")(X),
    "dnn": use_dnn,
    "onnx": use_onnx,
}


@pytest.mark.parametrize("use", USES)
def test_nothing_large_outlives_its_owner(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.prototxt").write_text(LAYERS)
    (tmp_path / "train.prototxt").write_text(LAYERS + LOSS)
    (tmp_path / "solver.prototxt").write_text(
        'net: "train.prototxt" base_lr: 0.1 lr_policy: "fixed" iter_size: 2 test_iter: 1 test_interval: 1'
    )
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    USES[use]()  # for imports and kernels
    gc.disable()
    tracemalloc.start()
    try:
        USES[use]()
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak > X.nbytes > 4 * sum(trace.size for trace in arrays.traces)
