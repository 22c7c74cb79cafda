"""A small net, written into the current folder, and its result in NumPy."""

from pathlib import Path

import numpy as np
import pytest

import caffe

DEPLOY = """input: "data" input_shape { dim: [2, 3, 5, 5] }
layer { name: "conv" type: "Convolution" bottom: "data" top: "c" convolution_param {
  num_output: 4 kernel_size: 3 weight_filler { type: "gaussian" } bias_filler { type: "gaussian" } } }
layer { name: "relu" type: "ReLU" bottom: "c" top: "r" }
layer { name: "pool" type: "Pooling" bottom: "r" top: "p" pooling_param { pool: AVE global_pooling: true } }
layer { name: "fc" type: "InnerProduct" bottom: "p" top: "y" inner_product_param {
  num_output: 2 weight_filler { type: "gaussian" } } }
"""


@pytest.fixture(autouse=True)
def model_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("deploy.prototxt").write_text(DEPLOY)


def make_net(text=DEPLOY, phase=caffe.TEST, **options):
    Path("net.prototxt").write_text(text)
    return caffe.Net("net.prototxt", phase, **options)


def pictures(*shape):
    return np.random.default_rng(0).standard_normal(shape or (2, 3, 5, 5), np.float32)


def assert_right(y, net, x):
    (filters, shifts), (matrix, bias) = ([blob.data.astype(float) for blob in blobs] for blobs in net.params.values())
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    pooled = np.maximum(np.einsum("nchwij,ocij->nhwo", windows, filters) + shifts, 0).mean((1, 2))
    np.testing.assert_allclose(y, pooled @ matrix.T + bias, rtol=1e-4, atol=1e-4)
