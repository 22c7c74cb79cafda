"""Reading operands and giving results, for operators that have many optional ones."""

import dataclasses
from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.onnx.operator import OPERATORS, NodeCall
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor


def operand(call: NodeCall, position: int) -> Tensor:
    tensor = call.optional(position)
    assert tensor  # the schema requires it
    return tensor


def named(call: NodeCall, results: Sequence[Tensor]) -> list[Tensor]:
    """As many of the results as the node has outputs."""
    return list(results[: len(call.node.outputs)])


def bounded(call: NodeCall, position: int, limit: int) -> Tensor:
    """An operand whose elements must be from 0 to below the limit."""
    call.require_below(position, limit)
    return operand(call, position)


def standard(call: NodeCall, name: str, *tensors: Tensor | None, version: int = 1, **attributes: object) -> Tensor:
    """A standard operator's result for these operands, with this node's attributes unless others are given."""
    names = [f"{call.node.name}: operand {k}" if tensor else "" for k, tensor in enumerate(tensors)]
    node = dataclasses.replace(call.node, type=name, version=version, operands=names, static_inputs={})
    node.attributes, node.result_type = call.node.attributes | attributes, next(filter(None, tensors)).dtype
    found = OPERATORS[name].rule(call.inside(node, {name: x for name, x in zip(names, tensors, strict=True) if x}))
    return found if isinstance(found, Tensor) else found[0]


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    """Adds a vector along the last axis, if one is given."""
    if not bias:
        return y
    require(bias.shape == y.shape[-1:], f"its bias of shape {bias.shape} does not fit shape {y.shape}")
    return primitives.add(y, bias)
