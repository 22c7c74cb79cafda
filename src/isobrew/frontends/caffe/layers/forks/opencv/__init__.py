"""The layer types that OpenCV 4's Caffe importer reads and BVLC Caffe lacks, by OpenCV's rules."""

from isobrew.frontends.caffe.layers.base import LAYER_TYPES

from . import activations, aliases, blocks, flow, refused, region, resize, variants, warping

OPENCV_TYPES = frozenset(name for name, layer in LAYER_TYPES.items() if layer.__module__.startswith(__name__))

__all__ = [
    "OPENCV_TYPES",
    "activations",
    "aliases",
    "blocks",
    "flow",
    "refused",
    "region",
    "resize",
    "variants",
    "warping",
]
