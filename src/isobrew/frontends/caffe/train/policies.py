"""Learning-rate policies. Each gives the factor on base_lr at an iteration, with no help from a platform's libm."""

import functools
from collections.abc import Callable

import numpy as np

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import power, sigmoid
from isobrew.ir.scalar import Scalar, maximum
from isobrew.ir.types import Array

BLOCK = 1024  # iterations whose factors are computed together, since evaluating `power` at all is what costs
Curve = Callable[[Scalar, Scalar, Scalar], Scalar]


def whole_power(base: float, exponent: int) -> float:
    """By repeated squaring in float64."""
    result = 1.0
    while exponent:
        result, base, exponent = result * base if exponent & 1 else result, base * base, exponent >> 1
    return result


def _inverse(iteration: Scalar, gamma: Scalar, exponent: Scalar) -> Scalar:
    return power(1 + gamma * iteration, -exponent)


def _polynomial(iteration: Scalar, last: Scalar, exponent: Scalar) -> Scalar:
    return power(maximum(1 - iteration / last, 0.0), exponent)


def _sigmoid(iteration: Scalar, gamma: Scalar, middle: Scalar) -> Scalar:
    return sigmoid(gamma * (iteration - middle))


@functools.lru_cache(maxsize=8)
def _block(curve: Curve, block: int, first: float, second: float) -> Array:
    return compute(curve, np.arange(block * BLOCK, (block + 1) * BLOCK), first, second)


def _on(curve: Curve, iteration: int, first: float, second: float) -> float:
    return float(_block(curve, iteration // BLOCK, first, second)[iteration % BLOCK])


# Functions of the settings, the iteration and `step_at`.
POLICIES: dict[str, Callable[[Message, int, int], float]] = {
    "fixed": lambda param, iteration, step: 1.0,
    "step": lambda param, iteration, step: whole_power(param.gamma, step),
    "multistep": lambda param, iteration, step: whole_power(param.gamma, step),
    "plateau": lambda param, iteration, step: whole_power(param.gamma, step),  # plateau.py counts its steps
    "exp": lambda param, iteration, step: whole_power(param.gamma, iteration),
    "inv": lambda param, iteration, step: _on(_inverse, iteration, param.gamma, param.power),
    "poly": lambda param, iteration, step: _on(_polynomial, iteration, param.max_iter, param.power),
    "sigmoid": lambda param, iteration, step: _on(_sigmoid, iteration, param.gamma, param.stepsize),
}


def check_policy(param: Message) -> None:
    """It may have none, since scripts make a solver just to reach its nets."""
    policy, known = param.lr_policy, ", ".join(POLICIES)
    require(not policy or policy in POLICIES, f'unknown lr_policy "{policy}": use one of {known}')
    require(policy != "step" or param.stepsize > 0, 'the lr_policy "step" needs a stepsize above 0')
    require(policy != "poly" or param.max_iter > 0, 'the lr_policy "poly" needs a max_iter above 0')


def require_policy(param: Message, path: str) -> None:
    if not param.lr_policy:
        raise ModelError(f"{path}: it has no lr_policy, which an update needs: give one of {', '.join(POLICIES)}")


def step_at(param: Message, iteration: int, previous: int) -> int:
    """How often the rate has been cut. As in Caffe, "multistep" cuts it at most once an iteration."""
    if param.lr_policy == "step":
        return int(iteration // param.stepsize)
    due = param.lr_policy == "multistep" and previous < len(param.stepvalue) and iteration >= param.stepvalue[previous]
    return previous + bool(due)


def learning_rate(param: Message, iteration: int, step: int) -> float:
    return float(param.base_lr * POLICIES[param.lr_policy](param, iteration, step))
