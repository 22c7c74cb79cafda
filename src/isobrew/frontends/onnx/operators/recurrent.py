"""RNN, LSTM and GRU."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from isobrew.errors import ModelError, require
from isobrew.frontends.onnx.operator import NodeCall, operator
from isobrew.ir import primitives
from isobrew.ir.functions import hard_sigmoid, sigmoid, softplus, tanh
from isobrew.ir.scalar import Scalar, maximum
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.activations import elu, leaky_relu, softsign, thresholded_relu
from isobrew.nn.convolution import without_subnormals
from isobrew.nn.rnn import Activation, Cell, Direction, Elman, Gru, Lstm, recur
from isobrew.nn.shapes import count

AnyCell = TypeVar("AnyCell", bound=Cell)
X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, P = range(8)
ROLES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
ATTRIBUTES = "activation_alpha activation_beta activations clip hidden_size"
REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
CHOICES = {"direction": tuple(REVERSALS), "layout": (0, 1)}
# Each function, and the defaults of the alpha and the beta that it takes, or None where there is no default.
ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], tuple[float | None, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "elu": (elu, (1.0,)),
    "hardsigmoid": (hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (leaky_relu, (0.01,)),
    "relu": (lambda x: maximum(x, 0.0), ()),
    "scaledtanh": (lambda x, alpha, beta: tanh(x * beta) * alpha, (None, None)),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (softsign, ()),
    "tanh": (tanh, ()),
    "thresholdedrelu": (thresholded_relu, (1.0,)),
}


def _activation(name: str | bytes, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """It uses up an alpha and a beta only if it takes them."""
    name = name.decode(errors="replace") if isinstance(name, bytes) else name
    if name.lower() not in ACTIVATIONS:
        raise ModelError(f'there is no activation "{name}"')
    function, defaults = ACTIVATIONS[name.lower()]
    numbers = [next(given, default) for given, default in zip((alphas, betas), defaults, strict=False)]
    require(None not in numbers, f"{name} needs an activation_alpha and an activation_beta")
    return lambda x: function(x, *numbers)


def _activations(call: NodeCall, defaults: Sequence[str], directions: int) -> list[list[Activation]]:
    """Those of each direction."""
    each, names = len(defaults), call["activations"] or [*defaults] * directions
    alphas, betas = iter(call["activation_alpha"] or ()), iter(call["activation_beta"] or ())
    if each == 1 and len(names) == 2:  # as RNN's default has two, even for one direction
        names = names[:directions]
    require(len(names) == each * directions, f"it takes {each * directions} activations, but has {len(names)}")
    found = [_activation(name, alphas, betas) for name in names]
    return [found[k * each : (k + 1) * each] for k in range(directions)]


def _operand(call: NodeCall, position: int, shape: Shape) -> Tensor | None:
    tensor = call.optional(position)
    if tensor and tensor.shape != shape:
        raise ModelError(f"{ROLES[position]} must have shape {shape}, but has shape {tensor.shape}")
    return tensor


def _weights(call: NodeCall, position: int, shape: Shape) -> Tensor:
    """They lose their subnormal numbers, as Gemm's do."""
    weights = _operand(call, position, shape)
    assert weights
    return without_subnormals(weights) if call.is_known(position) else weights


def _cells(call: NodeCall, kind: type[AnyCell], activations: Sequence[str]) -> list[AnyCell]:
    for role, tensor in zip(ROLES[:B], call.tensors, strict=False):
        require(tensor.ndim == 3, f"{role} must have 3 axes, but has shape {tensor.shape}")
    directions = len(REVERSALS[call["direction"]])
    width = int(call.tensors[R].shape[2] if call["hidden_size"] is None else call["hidden_size"])
    require(width > 0, f"hidden_size must be positive, but is {width}")
    require(call["clip"] is None or call["clip"] > 0, f"clip must be positive, but is {call['clip']}")
    rows = kind.gates * width
    weights, biases = _weights(call, R, (directions, rows, width)), _operand(call, B, (directions, 2 * rows))
    return [
        kind(
            weights.at(0, k), [biases.at(0, k).part(0, i, rows) for i in (0, rows)] if biases else [], own, call["clip"]
        )
        for k, own in enumerate(_activations(call, activations, directions))
    ]


def _outputs(call: NodeCall, cells: Sequence[Cell], states: Sequence[int]) -> list[Tensor]:
    def swapped(tensor: Tensor) -> Tensor:
        """Between the node's layout and the one with the batch second."""
        return tensor.transpose(1, 0, 2) if call["layout"] else tensor

    x, directions, width = swapped(call.tensors[X]), len(cells), cells[0].width
    time, batch, inputs = x.shape
    shape = (batch, directions, width) if call["layout"] else (directions, batch, width)
    initial = [swapped(_operand(call, k, shape) or primitives.full(shape, 0, x.dtype)) for k in states]
    if lengths := _operand(call, LENGTHS, (batch,)):
        call.require_below(LENGTHS, time + 1)
    reversals = enumerate(REVERSALS[call["direction"]])
    ways = [Direction(cells[k], [state.at(0, k) for state in initial], is_reverse) for k, is_reverse in reversals]
    y, *last = recur(x, _weights(call, W, (directions, cells[0].gates * width, inputs)), ways, lengths)
    return [y.transpose(2, 0, 1, 3) if call["layout"] else y, *map(swapped, last)][: len(call.node.outputs)]


def _flops(shapes: Sequence[Shape], _: Shape) -> int:
    return 2 * count(shapes[X], 0, 2) * (count(shapes[W]) + count(shapes[R]))


@operator("RNN", ATTRIBUTES, choices=CHOICES, outputs=2, flops=_flops)
def rnn(call: NodeCall) -> list[Tensor]:
    return _outputs(call, _cells(call, Elman, ["Tanh"]), [INITIAL_H])


@operator("LSTM", ATTRIBUTES, choices={**CHOICES, "input_forget": (0, 1)}, outputs=3, flops=_flops)
def lstm(call: NodeCall) -> list[Tensor]:
    cells = _cells(call, Lstm, ["Sigmoid", "Tanh", "Tanh"])
    peepholes = _operand(call, P, (len(cells), 3 * cells[0].width))
    for k, cell in enumerate(cells):
        cell.peepholes, cell.couples_gates = peepholes.at(0, k) if peepholes else None, bool(call["input_forget"])
    return _outputs(call, cells, [INITIAL_H, INITIAL_C])


@operator("GRU", f"{ATTRIBUTES} linear_before_reset", choices=CHOICES, outputs=2, flops=_flops)
def gru(call: NodeCall) -> list[Tensor]:
    cells = _cells(call, Gru, ["Sigmoid", "Tanh"])
    for cell in cells:
        cell.resets_product = bool(call["linear_before_reset"])
    return _outputs(call, cells, [INITIAL_H])
