"""The derivative of an expression of the scalar language."""

import functools
from collections.abc import Callable, Sequence

from isobrew.ir.functions import log, power
from isobrew.ir.scalar import Operand, Scalar, constant, ordered, select, sign

# For each operation, its derivative by each argument, as a function of its result and its arguments.
PARTIALS: dict[str, Sequence[Callable[..., Operand]]] = {
    "add": [lambda y, a, b: 1, lambda y, a, b: 1],
    "sub": [lambda y, a, b: 1, lambda y, a, b: -1],
    "mul": [lambda y, a, b: b, lambda y, a, b: a],
    "div": [lambda y, a, b: 1 / b, lambda y, a, b: -y / b],
    "fma": [lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: 1],
    "neg": [lambda y, a: -1],
    "abs": [lambda y, a: sign(a)],
    "sqrt": [lambda y, a: 0.5 / y],
    "exp": [lambda y, a: y],
    "log": [lambda y, a: 1 / a],
    "tanh": [lambda y, a: 1 - y * y],
    "pow": [lambda y, a, b: b * power(a, b - 1), lambda y, a, b: y * log(a)],
}


def derivative(result: Scalar, variable: Scalar) -> Scalar:
    """Worked out from the variable forwards, so that a NaN in the branch that `select` leaves stays there."""
    slopes = {variable: constant(1.0)}
    for node in ordered([result]):
        if node.kind != "float" or slopes.keys().isdisjoint(node.args):
            continue
        if node.op == "select":
            slopes[node] = select(node.args[0], *(slopes.get(arg, 0.0) for arg in node.args[1:]))
        else:
            pairs = zip(node.args, PARTIALS[node.op], strict=True)
            terms = (slopes[arg] * partial(node, *node.args) for arg, partial in pairs if arg in slopes)
            slopes[node] = functools.reduce(Scalar.__add__, terms)
    return slopes.get(result, constant(0.0))
