"""What must have a pin. No other file in this folder imports anything private."""

import inspect
import re


def layer_types():
    from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

    return set(LAYER_TYPES)


def filler_types():
    """They have no table: they are the arms of one `match`."""
    from isobrew.frontends.caffe.layers.fillers import fill

    return set(re.findall(r'case "(\w+)"', inspect.getsource(fill)))


def solver_types():
    from isobrew.frontends.caffe.train.methods import METHODS

    return set(METHODS)


def lr_policies():
    from isobrew.frontends.caffe.train.policies import POLICIES

    return set(POLICIES)


def onnx_operators():
    from isobrew.frontends.onnx.operator import OPERATORS

    return set(OPERATORS)
