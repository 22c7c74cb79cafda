"""A small net in which block16 rounds a convolution, a deconvolution and an inner product."""

import numpy as np

from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.weights import write_caffemodel

SHAPE = 3, 16, 5, 4
NET = f"""
layer {{ name: "data" type: "Input" top: "data" input_param {{ shape {{ dim: {list(SHAPE)} }} }} }}
layer {{ name: "conv" type: "Convolution" bottom: "data" top: "conv"
         convolution_param {{ num_output: 16 kernel_size: 3 pad: 1 }} }}
layer {{ name: "relu" type: "ReLU" bottom: "conv" top: "conv" }}
layer {{ name: "up" type: "Deconvolution" bottom: "conv" top: "up"
         convolution_param {{ num_output: 64 kernel_size: 2 stride: 2 bias_term: false }} }}
layer {{ name: "pool" type: "Pooling" bottom: "up" top: "pool" pooling_param {{ global_pooling: true }} }}
layer {{ name: "wide" type: "InnerProduct" bottom: "pool" top: "wide"
         inner_product_param {{ num_output: 64 bias_term: false }} }}
layer {{ name: "narrow" type: "InnerProduct" bottom: "wide" top: "narrow"
         inner_product_param {{ num_output: 5 bias_term: false }} }}
"""
ROUNDED = ["conv", "up", "wide"]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


X = normal(*SHAPE)
WEIGHTS = {
    "conv": [normal(16, 16, 3, 3) / 8, normal(16)],
    "up": [normal(16, 64, 2, 2) / 4],
    "wide": [normal(64, 64) / 8],
    "narrow": [normal(5, 64) / 8],
}


def write_model(folder, text=NET, weights=WEIGHTS):
    folder.mkdir(exist_ok=True)
    paths = folder / "net.prototxt", folder / "net.caffemodel"
    paths[0].write_text(text)
    write_caffemodel(paths[1], "", [(pb.LayerParameter(name=name), arrays, None) for name, arrays in weights.items()])
    return tuple(map(str, paths))


def assert_rounded(got, exact):
    """Further from float32's result than float32 rounds, and no further than block16 does."""
    assert 2e-5 < np.abs(got - exact).max() / np.abs(exact).max() < 5e-3
