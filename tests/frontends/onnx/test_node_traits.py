"""What an operator states about itself, for a node whose operands are partly constants."""

import numpy as np
import pytest

pytest.importorskip("onnx")

from isobrew.frontends.onnx.operator import NodeTraits, OnnxNode
from isobrew.frontends.traits import PowerFormula


def traits(kind, operands, constants, **attributes):
    node = OnnxNode("node", kind, 17, "", operands, ["y"], attributes, {}, operands, np.dtype("f"))
    return NodeTraits(node, constants)


@pytest.mark.parametrize("constant", ["a", "b"])
def test_flops_do_not_depend_on_which_factor_is_constant(constant):
    shapes = {"a": (2, 3), "b": (3, 5)}
    parameter, (data,) = shapes.pop(constant), shapes.values()
    assert traits("MatMul", ["a", "b"], [constant]).flops([data], [parameter], [(2, 5)]) == 2 * 2 * 3 * 5


def test_a_power_is_known_only_if_its_exponent_is_constant():
    assert traits("Pow", ["x", "e"], ["e"]).power([np.array(3.0)]) == PowerFormula(3.0)
    assert traits("Pow", ["x", "e"], ["x"]).power([np.array(3.0)]) is None
    assert not traits("Pow", ["x", "e"], ["e"]).may_be_negative(True, [np.array(2.0)])


def test_a_negative_constant_makes_a_sum_signed():
    node = traits("Add", ["x", "c"], ["c"])
    assert node.is_pointwise
    assert [node.may_be_negative(False, [np.array(c)]) for c in (1.0, -1.0)] == [False, True]


def test_statistics_are_found_when_one_constant_serves_twice():
    node = traits("BatchNormalization", ["x", "ones", "b", "m", "ones"], ["ones", "b", "m"], epsilon=0.5)
    mean, variance, eps = node.statistics([np.ones(1), np.full(1, 2.0), np.full(1, 3.0)])
    assert (mean.tolist(), variance.tolist(), eps) == ([3], [1], 0.5)
