"""`isobrew.load`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from net_support import assert_right, make_net, model_folder, pictures  # noqa: F401
from support import assert_same_bits

import isobrew


def saved_net():
    net = make_net()
    net.save("w.caffemodel")
    return net


def test_both_doors_give_the_same_bits(device):
    net = saved_net()
    net.forward(data=pictures())
    model = isobrew.load("deploy.prototxt", "w.caffemodel")
    assert (model.inputs, model.outputs, model.device) == ({"data": (2, 3, 5, 5)}, ("y",), device.name)
    assert_same_bits(model(pictures())["y"], net.blobs["y"].data)


def test_any_blobs_can_be_the_outputs():
    net = saved_net()
    net.forward(data=pictures())
    outputs = isobrew.load("deploy.prototxt", "w.caffemodel", outputs=["y", "c"])(data=pictures())
    assert list(outputs) == ["y", "c"]
    for name, array in outputs.items():
        assert_same_bits(array, net.blobs[name].data)


def test_any_size_and_any_kind_of_array():
    net, model = saved_net(), isobrew.load("deploy.prototxt", "w.caffemodel")
    for x in pictures(1, 3, 8, 3), pictures(5, 4, 4, 3).transpose(0, 3, 1, 2), np.ones((1, 3, 3, 3), np.uint8):
        assert_right(model(x)["y"], net, x)
        assert_right(model(x.tolist())["y"], net, x)


def test_results_and_inputs_stay_the_callers():
    model, x = isobrew.load("deploy.prototxt"), pictures()
    first = model(x)["y"]
    kept = first.copy()
    model(-x)
    assert_same_bits(first, kept)
    assert_same_bits(x, pictures())


def test_threads_can_share_a_model():
    model, batches = isobrew.load("deploy.prototxt"), [pictures(1 + i % 3, 3, 5, 5) + i for i in range(30)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, batches))
    for x, outputs in zip(batches, results, strict=True):
        assert_same_bits(outputs["y"], model(x)["y"])


def test_common_mistakes_are_named():
    path = Path(__file__).parents[4] / "examples" / "digits" / "deploy.prototxt"
    with pytest.raises(isobrew.DeviceError, match='no device "0"'):
        isobrew.load(path, device=0)
    model = isobrew.load(path)
    with pytest.raises(isobrew.InputError, match=r"model\(\*\*inputs\)"):
        model({"data": np.zeros((1, 1, 8, 8))})
    with pytest.raises(isobrew.InputError, match="not the name of a file"):
        model("seven.png")
