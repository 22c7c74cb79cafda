"""The functions with which SSD's and RefineDet's scripts write their nets. Each adds layers to a NetSpec."""

import os

import caffe
from caffe.proto import caffe_pb2
from isobrew.files import StrPath

from ._backbones import ResNet101Body, ResNet152Body, VGGNetBody, ZFNetBody
from ._blocks import ConvBNLayer, CreateAnnotatedDataLayer, DeconvBNLayer, EltwiseLayer, L, P, ResBody, UnpackVariable
from ._heads import CreateMultiBoxHead, CreateRefineDetHead
from ._inception import InceptionTower, InceptionV3Body

# The scripts get L, P and the modules from `import *` too.
__all__ = [
    "ConvBNLayer",
    "CreateAnnotatedDataLayer",
    "CreateMultiBoxHead",
    "CreateRefineDetHead",
    "DeconvBNLayer",
    "EltwiseLayer",
    "InceptionTower",
    "InceptionV3Body",
    "L",
    "P",
    "ResBody",
    "ResNet101Body",
    "ResNet152Body",
    "UnpackVariable",
    "VGGNetBody",
    "ZFNetBody",
    "caffe",
    "caffe_pb2",
    "check_if_exist",
    "make_if_not_exist",
    "os",
]


def check_if_exist(path: StrPath) -> bool:
    return os.path.exists(path)


def make_if_not_exist(path: StrPath) -> None:
    os.makedirs(path, exist_ok=True)
