"""Lets folds work out cheap maps as they read, so that those are never stored.

Training a BatchNorm and its Scale would otherwise write, keep and read again two more copies of every activation.
"""

import dataclasses
from collections.abc import Iterable

from isobrew.ir.extent import hint
from isobrew.ir.functions import DEFINITIONS
from isobrew.ir.nodes import Contraction, Loop, values_read
from isobrew.ir.rows import Rows
from isobrew.ir.scalar import Scalar, ordered
from isobrew.ir.tensor import INTEGERS, Node, Value

from .operands import Operands, substitute

MAX_OPERATIONS = 6


def inline(nodes: list[Node], wanted: Iterable[Value]) -> list[Node]:
    """The maps stay in the list, for `prune` to drop."""
    readers: dict[Value, list[Node]] = {value: [] for value in wanted}
    stored = set(readers)
    for node in nodes:
        for value in values_read(node):
            readers.setdefault(value, []).append(node)
    inlined: dict[Value, Loop] = {}
    result = []
    for node in nodes:
        if isinstance(node, Loop):
            if not inlined.keys().isdisjoint(values_read(node)):
                node = _substituted(node, inlined)
            value = node.targets[0].value
            users = [] if value in stored else readers.get(value, [])
            has_fold = any(isinstance(user, Rows) or (type(user) is Loop and user.depth) for user in users)
            if has_fold and _is_cheap(node) and all(_reads_once(user, value) for user in users):
                inlined[value] = node
        result.append(node)
    return result


def _is_cheap(node: Loop) -> bool:
    """Whether it is a few quick operations on one large array and any small ones."""
    if not node.is_map or node.inner is not None or len(node.targets) != 1 or not node.targets[0].is_whole:
        return False
    operations = [n.op for n in ordered(node.results) if n.args]
    large = [t for t in node.reads() if t.value is not INTEGERS and 2 * hint(t.value.size) > hint(node.targets[0].size)]
    return (
        len(large) <= 1 and len(operations) <= MAX_OPERATIONS and {"div", "sqrt", *DEFINITIONS}.isdisjoint(operations)
    )


def _reads_once(user: Node, value: Value) -> bool:
    if not isinstance(user, Loop) or user.lookups:
        return False
    if isinstance(user, Contraction) and any(factor.value is value for factor in user.factors):
        return False
    view, *others = {tensor for tensor in user.reads() if tensor.value is value}
    return not others and hint(view.size) <= hint(value.size) and not view.out_of_bounds_axes()


def _substituted(node: Loop, inlined: dict[Value, Loop]) -> Loop:
    operands = Operands(node)
    replacements: dict[int, Scalar] = {}
    for i in node.live_operands():
        view = node.operands[i]
        if producer := inlined.get(view.value):
            given = {k: operands.load(producer.operands[k].through(view)) for k in producer.live_operands()}
            (replacements[i],) = substitute(producer.results, given)
    return dataclasses.replace(
        node,
        operands=tuple(operands.tensors),
        steps=substitute(node.steps, replacements),
        results=substitute(node.results, replacements),
    )
