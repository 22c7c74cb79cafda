"""The six solvers. Each maps a gradient g and its history to the step to subtract, followed by the new history."""

import math
from collections.abc import Callable
from typing import NamedTuple

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.scalar import Scalar, sqrt

from .policies import whole_power


class Numbers(NamedTuple):
    """The solver's settings as one parameter sees them at one iteration."""

    rate: Scalar
    momentum: Scalar
    momentum2: Scalar
    rms_decay: Scalar
    delta: Scalar


def _blend(keep: Scalar, old: Scalar, new: Scalar) -> Scalar:
    return keep * old + (1 - keep) * new


def sgd(given: Numbers, g: Scalar, velocity: Scalar) -> tuple[Scalar, ...]:
    """v = momentum v + rate g; step = v."""
    velocity = given.momentum * velocity + given.rate * g
    return velocity, velocity


def nesterov(given: Numbers, g: Scalar, old: Scalar) -> tuple[Scalar, ...]:
    """v' = momentum v + rate g; step = (1 + momentum) v' - momentum v."""
    new = given.momentum * old + given.rate * g
    return (1 + given.momentum) * new - given.momentum * old, new


def adagrad(given: Numbers, g: Scalar, squares: Scalar) -> tuple[Scalar, ...]:
    """s = s + g^2; step = rate g / (sqrt(s) + delta)."""
    squares = squares + g * g
    return given.rate * (g / (sqrt(squares) + given.delta)), squares


def rmsprop(given: Numbers, g: Scalar, squares: Scalar) -> tuple[Scalar, ...]:
    """s = rms_decay s + (1 - rms_decay) g^2; step = rate g / (sqrt(s) + delta)."""
    squares = _blend(given.rms_decay, squares, g * g)
    return given.rate * (g / (sqrt(squares) + given.delta)), squares


def adadelta(given: Numbers, g: Scalar, squares: Scalar, moves: Scalar) -> tuple[Scalar, ...]:
    """d = g sqrt((u + delta) / (s + delta)); step = rate d. s and u are moving averages of g^2 and d^2."""
    squares = _blend(given.momentum, squares, g * g)
    move = g * sqrt((moves + given.delta) / (squares + given.delta))
    return given.rate * move, squares, _blend(given.momentum, moves, move * move)


def adam(given: Numbers, g: Scalar, mean: Scalar, squares: Scalar) -> tuple[Scalar, ...]:
    """step = rate m / (sqrt(s) + delta). m and s are moving averages of g and g^2; the rate holds their correction."""
    mean, squares = _blend(given.momentum, mean, g), _blend(given.momentum2, squares, g * g)
    return given.rate * (mean / (sqrt(squares) + given.delta)), mean, squares


def _adam_correction(param: Message, iteration: int) -> float:
    first, second = (whole_power(beta, iteration + 1) for beta in (param.momentum, param.momentum2))
    return math.sqrt(1 - second) / (1 - first)


class Method(NamedTuple):
    step: Callable[..., tuple[Scalar, ...]]
    histories: int = 1  # arrays for each parameter
    correction: Callable[[Message, int], float] = lambda param, iteration: 1.0  # a factor on the rate


METHODS = {
    "SGD": Method(sgd),
    "Nesterov": Method(nesterov),
    "AdaGrad": Method(adagrad),
    "RMSProp": Method(rmsprop),
    "AdaDelta": Method(adadelta, 2),
    "Adam": Method(adam, 2, _adam_correction),
}


def check_method(param: Message) -> None:
    name = param.type
    require(name in METHODS, f'unknown solver type "{name}": use one of {", ".join(METHODS)}')
    require(name not in ("AdaGrad", "RMSProp") or not param.momentum, f"{name} takes no momentum")
    for field in {"RMSProp": ["rms_decay"], "Adam": ["momentum", "momentum2"]}.get(name, []):
        require(0 <= getattr(param, field) < 1, f"{name}'s {field} must be at least 0 and below 1")
