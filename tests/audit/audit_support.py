"""A small net, and another runtime for it in plain NumPy, in which faults can be planted."""

import json

import numpy as np
from click.testing import CliRunner
from numpy.lib.stride_tricks import sliding_window_view

from isobrew.cli import main
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import write_caffemodel

NET = """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [2, 3, 8, 8] } } }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1"
        convolution_param { num_output: 4 kernel_size: 3 pad: 1 bias_term: false } }
layer { name: "bn1" type: "BatchNorm" bottom: "conv1" top: "conv1" batch_norm_param { eps: 1e-10 } }
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "conv2" type: "Convolution" bottom: "conv1" top: "conv2"
        convolution_param { num_output: 4 kernel_size: 3 pad: 1 bias_term: false } }
layer { name: "square" type: "Power" bottom: "conv2" top: "conv2" power_param { power: 2 } }
layer { name: "sum" type: "Eltwise" bottom: "conv1" bottom: "conv2" top: "sum" }
layer { name: "pool" type: "Pooling" bottom: "sum" top: "pool"
        pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
        inner_product_param { num_output: 5 bias_term: false } }
layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"""
_rng = np.random.default_rng(0)
DATA = _rng.normal(size=(2, 3, 8, 8)).astype(np.float32)
WEIGHTS = {
    "conv1": [_rng.normal(0, 0.002, (4, 3, 3, 3))],
    "bn1": [_rng.normal(0, 0.002, 4), _rng.uniform(1e-4, 2e-4, 4), np.ones(1)],
    "conv2": [_rng.normal(0, 0.2, (4, 4, 3, 3))],
    "fc": [_rng.normal(0, 0.2, (5, 100))],
}
WEIGHTS = {name: [array.astype(np.float32) for array in arrays] for name, arrays in WEIGHTS.items()}


def write_model(folder, text=NET, weights=WEIGHTS):
    folder.mkdir(exist_ok=True)
    paths = folder / "net.prototxt", folder / "net.caffemodel"
    paths[0].write_text(text)
    write_caffemodel(paths[1], "", [(pb.LayerParameter(name=name), arrays, None) for name, arrays in weights.items()])
    return paths


def _windows(x, after=1):
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, after), (1, after)]), (3, 3), (2, 3))


def _convolve(x, filters, backwards=False):
    order = slice(None, None, -1 if backwards else 1)
    taps = _windows(x)[:, None] * filters[None, :, :, None, None]
    return sum(taps[:, :, c, :, :, i, j] for c, i, j in list(np.ndindex(filters.shape[1:]))[order])


def other_runtime(*faults, data=DATA):
    """Each blob as Caffe would leave it, so the layers in place are not seen."""
    mean, variance, _ = (array[:, None, None] for array in WEIGHTS["bn1"])
    conv1 = (_convolve(data, *WEIGHTS["conv1"]) - mean) / np.sqrt(variance + (1e-5 if "eps" in faults else 1e-10))
    conv1 = conv1 if "no relu" in faults else np.maximum(conv1, 0)
    filters = WEIGHTS["conv2"][0][..., ::-1] if "flipped" in faults else WEIGHTS["conv2"][0]
    conv2 = _convolve(conv1, filters, "reordered" in faults)
    with np.errstate(invalid="ignore"):
        conv2 = np.exp(2 * np.log(conv2)) if "log" in faults else conv2 * conv2
    total = conv1 + conv2
    sides = [2, 3, 3, 3, 1] if "no padding" in faults else [3] * 5 if "overhang" in faults else [3, 3, 3, 3, 2]
    pool = _windows(total, 2)[:, :, ::2, ::2].sum((4, 5)) / np.outer(sides, sides).astype(np.float32)
    fc = pool.reshape(len(pool), -1) @ WEIGHTS["fc"][0].T
    powers = np.exp(fc - fc.max(1, keepdims=True))
    prob = powers / powers.sum(1, keepdims=True)
    return {"data": data, "conv1": conv1, "conv2": conv2, "sum": total, "pool": pool, "fc": fc, "prob": prob}


def call(*arguments, status=0):
    """An exception that would have been a traceback fails the test."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def report(*arguments, status=0):
    return json.loads(call(*arguments, "--json", status=status).stdout)


def refusal(*arguments):
    return call(*arguments, status=2).stderr


def blamed(comparison):
    return [(finding["kind"], *finding["layers"]) for finding in comparison["findings"]]
