"""One time step of a recurrent cell, and its gradients. An LSTM's gates i, f, o and g lie side by side on axis 2."""

from isobrew.ir import primitives
from isobrew.ir.functions import sigmoid, tanh
from isobrew.ir.primitives import concatenate
from isobrew.ir.scalar import Scalar, is_finite, select
from isobrew.ir.tensor import Tensor


def tanh_gradient(y: Tensor, dy: Tensor) -> Tensor:
    return primitives.map(lambda a, d: d * (1 - a * a), y, dy)


def _quarters(gates: Tensor) -> list[Tensor]:
    width = gates.shape[2] // 4
    return [gates.part(2, k * width, width) for k in range(4)]


def carried_over(x: Scalar, cont: Scalar) -> Scalar:
    """x, for a product with cont. Zero times NaN would take one sequence's fault into the next."""
    return select(cont.equals(0) & ~is_finite(x), 0.0, x)


def _forget_gate(forget: Scalar, cont: Scalar) -> Scalar:
    return select(cont.equals(0), 0.0, cont * sigmoid(forget))


def lstm_cell(gates: Tensor, c_before: Tensor, cont: Tensor) -> list[Tensor]:
    """h and c."""

    def step(i: Scalar, f: Scalar, o: Scalar, g: Scalar, old: Scalar, cont: Scalar) -> list[Scalar]:
        c = _forget_gate(f, cont) * carried_over(old, cont) + sigmoid(i) * tanh(g)
        return [sigmoid(o) * tanh(c), c]

    return primitives.map_many(step, *_quarters(gates), c_before, cont)


def lstm_cell_gradients(
    gates: Tensor, c_before: Tensor, cont: Tensor, c: Tensor, dh: Tensor, dc: Tensor
) -> list[Tensor]:
    """Those of the gates and of the old c."""

    def step(*elements: Scalar) -> list[Scalar]:
        i, f, o, g, old, cont, new, from_h, from_c = elements
        i, kept, o, g, squashed = sigmoid(i), _forget_gate(f, cont), sigmoid(o), tanh(g), tanh(new)
        d = from_c + from_h * o * (1 - squashed * squashed)
        di, df = d * g * i * (1 - i), d * carried_over(old, cont) * kept * (1 - sigmoid(f))
        return [di, df, from_h * squashed * o * (1 - o), d * i * (1 - g * g), carried_over(d, cont) * kept]

    *dgates, dc_before = primitives.map_many(step, *_quarters(gates), c_before, cont, c, dh, dc)
    return [concatenate(dgates, 2), dc_before]
