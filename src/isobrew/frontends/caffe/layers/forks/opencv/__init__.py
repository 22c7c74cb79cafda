"""The layer types that OpenCV 4's Caffe importer reads and BVLC Caffe lacks, by OpenCV's rules."""

from . import activations, aliases, blocks, crop_and_resize, max_unpool, overrides, refused, region, resize, shift  # noqa: F401
