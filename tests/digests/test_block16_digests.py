"""The bits of block16."""

import digest_layer_cases as layers
import numpy as np
import pytest
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests

pytest.importorskip("onnx")

from digest_onnx_cases import case, weights
from test_onnx_digests import operator_digests

WINDOWS = "convolution: num_output: 40 kernel_size: 3 pad: 1"
LAYERS = [
    layers.case("Convolution", WINDOWS, (12, 24, 15, 14)),
    layers.case("Convolution/strided_groups", f"{WINDOWS} stride: 2 group: 2", (2, 180, 5, 6)),
    layers.case("Deconvolution", f"{WINDOWS} stride: 2", (2, 16, 3, 4)),
    layers.case("InnerProduct", "inner_product: num_output: 70", (20, 8, 4, 4)),
    layers.case("InnerProduct/transpose", "inner_product: num_output: 70 transpose: true", (20, 128)),
]


UNEVEN = np.ldexp(weights(200, 64), np.arange(200)[:, None] % 11 - 8)
OPERATORS = [
    case("Conv", (2, 64, 5, 5), weights(64, 64, 1, 1)),
    case("ConvTranspose", (1, 32, 4, 4), weights(32, 16, 2, 2), strides=[2, 2]),
    case("Gemm", (3, 96), weights(80, 96), weights(80), transB=1, alpha=0.5),
    case("MatMul", (2, 5, 200), weights(200, 64)),
    case("MatMul/uneven_channels", (5, 200), UNEVEN),
]


@pytest.mark.parametrize("each", LAYERS, ids=lambda each: each.name)
def test_layer(each, device, tmp_path, monkeypatch):
    monkeypatch.setenv("ISOBREW_ARITHMETIC", "block16")
    check_pin("block16", each.name, layer_digests(each, tmp_path))


@pytest.mark.parametrize("each", OPERATORS, ids=lambda each: each.name)
def test_operator(each, device, tmp_path):
    check_pin("block16", each.name, operator_digests(each, "block16", device, tmp_path))


def test_every_pin_has_a_case():
    check_names("block16", [each.name for each in (*LAYERS, *OPERATORS)])
