"""A small net and pictures, written into the current folder."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffe

NET = """force_backward: true
layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [3, 3, 6, 6] } } }
layer { name: "pool" type: "Pooling" bottom: "data" top: "small" pooling_param { pool: AVE kernel_size: 3 stride: 3 } }
layer { name: "fc" type: "InnerProduct" bottom: "small" top: "y" inner_product_param {
  num_output: 2 weight_filler { type: "gaussian" } } }
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_net(text=NET):
    """Also leaves net.prototxt and net.caffemodel."""
    Path("net.prototxt").write_text(text)
    net = caffe.Net(Path("net.prototxt"), caffe.TEST)
    net.save(Path("net.caffemodel"))
    return net


def expected_scores(net, x):
    small = np.asarray(x).reshape(-1, 3, 2, 3, 2, 3).mean((3, 5))
    return small.reshape(-1, 12) @ net.params["fc"][0].data.T


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def write_picture(path, *shape, seed=0):
    """Returns its pixels, in OpenCV's order."""
    pixels = (noise(*shape, seed=seed) * 256).astype(np.uint8)
    Image.fromarray(pixels[:, :, {1: 0, 3: [2, 1, 0], 4: [2, 1, 0, 3]}[shape[2]]]).save(path)
    return pixels
