"""Learning-rate policies. Each gives the factor on base_lr at an iteration, with no help from a platform's libm."""

import functools
import math
from collections.abc import Callable

import numpy as np

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir.evaluate import compute
from isobrew.ir.functions import power, sigmoid
from isobrew.ir.scalar import Scalar, maximum, minimum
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


STAGED = "multifixed"  # Intel's, which lists the rates themselves


def check_policy(param: Message) -> None:
    """It may have none, since scripts make a solver just to reach its nets."""
    policy, known = param.lr_policy, ", ".join([*POLICIES, STAGED])
    require(policy in ("", STAGED, *POLICIES), f'unknown lr_policy "{policy}": use one of {known}')
    require(policy != "step" or param.stepsize > 0, 'the lr_policy "step" needs a stepsize above 0')
    require(policy != "poly" or param.max_iter > 0, 'the lr_policy "poly" needs a max_iter above 0')
    has_stages = 0 < len(param.stagelr) == len(param.stageiter)
    require(policy != STAGED or has_stages, f'the lr_policy "{STAGED}" needs a stagelr for each stageiter')
    require(min(param.rampup_interval, param.warmup_iter) <= 0, "give rampup_interval or warmup_iter, not both")
    require(param.min_lr >= 0, "min_lr must be at least 0")
    require(policy != "poly" or not param.min_lr or param.min_lr <= param.base_lr, "min_lr is above base_lr")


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
    """The policy's, after a warm-up to base_lr, and at least min_lr."""
    rate = _warming_rate(param, iteration)
    if rate is None:
        rate = _policy_rate(param, iteration, step)
    return float(max(rate, param.min_lr) if param.min_lr else rate)


def _warming_rate(param: Message, iteration: int) -> float | None:
    """NVCaffe's rises along a parabola, and Intel's along a line."""
    if iteration < param.rampup_interval:
        share = iteration / param.rampup_interval
        return float(param.rampup_lr + (param.base_lr - param.rampup_lr) * share * share)
    if iteration < param.warmup_iter:
        return float(param.warmup_start_lr + (param.base_lr - param.warmup_start_lr) * iteration / param.warmup_iter)
    return None


def _policy_rate(param: Message, iteration: int, step: int) -> float:
    if param.lr_policy == STAGED:
        stages = zip(param.stagelr, param.stageiter, strict=True)
        return float(next((rate for rate, last in stages if iteration <= last), param.stagelr[-1]))
    factor = POLICIES[param.lr_policy](param, iteration, step)
    if param.lr_policy == "poly" and param.min_lr:
        return float((param.base_lr - param.min_lr) * factor + param.min_lr)
    return float(param.base_lr * factor)


def _rise(iteration: Scalar, last: Scalar, exponent: Scalar) -> Scalar:
    return power(minimum(iteration / last, 1.0), exponent)


def momentum_at(param: Message, iteration: int, rate: float) -> float:
    """By NVCaffe's momentum_policy."""
    if param.momentum_policy == "poly":
        share = _on(_rise, iteration, param.max_iter, param.momentum_power)
        return float(param.momentum + (param.max_momentum - param.momentum) * share)
    if param.momentum_policy == "opt":
        root = 1 - math.sqrt(max(rate, 0)) / 2
        return float(min(root * root, param.max_momentum if param.HasField("max_momentum") else math.inf))
    return float(param.momentum)


def weight_decay_at(param: Message, iteration: int) -> float:
    """By NVCaffe's weight_decay_policy."""
    if param.weight_decay_policy == "poly":
        share = _on(_rise, iteration, param.max_iter, param.weight_decay_power)
        return float(param.weight_decay + (param.max_weight_decay - param.weight_decay) * share)
    return float(param.weight_decay)


def check_other_policies(param: Message) -> None:
    for field, known in ("momentum_policy", ("fixed", "poly", "opt")), ("weight_decay_policy", ("fixed", "poly")):
        policy = getattr(param, field)
        require(policy in known, f'unknown {field} "{policy}": use one of {", ".join(known)}')
        require(policy != "poly" or param.max_iter > 0, f'the {field} "poly" needs a max_iter above 0')
    require(param.momentum_policy == "fixed" or param.type == "SGD", "only the SGD solver has a momentum_policy")
