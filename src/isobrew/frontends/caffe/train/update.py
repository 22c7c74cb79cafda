"""The program that turns gradients into new weights."""

import functools
from collections.abc import Sequence

import numpy as np

from isobrew.errors import error_context, require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import Learnable
from isobrew.ir import primitives
from isobrew.ir.reduction import sum_of, total
from isobrew.ir.scalar import Scalar, flush, from_bits, select, sign, sqrt
from isobrew.ir.tensor import Tensor
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer

from .layer_rates import Rule, layer_rate, rule_of, trust_of
from .methods import METHODS, Numbers
from .policies import momentum_at, weight_decay_at

NUMBERS = 10  # that `prepare` writes
NORM_GUARD = 1e-7


def _max_norms(net: Net) -> dict[Learnable, tuple[float, Sequence[int]]]:
    """The limit on each constrained parameter's norms, and the axes that a norm runs over."""
    found: dict[Learnable, tuple[float, Sequence[int]]] = {}
    for step in net.steps:
        if (axes := step.layer.max_norm_axes()) is not None:
            limit = step.layer.spec.max_weight_norm
            with error_context(step.where):
                require(limit > 0, "max_weight_norm must be above 0")
            found.setdefault(step.learnables[0], (limit, axes))
    return found


def _shrinkage(squares: Scalar, limit_bits: Scalar) -> Scalar:
    norm, limit = sqrt(squares), from_bits(limit_bits)
    return select(norm > limit, limit / (norm + NORM_GUARD), 1.0)


class Update:
    """Clips, divides by the micro-batches, adds the decay, takes the solver's step and leaves that step in the diff.

    Every number is read from memory or is a kernel's argument, so one kernel serves all parameters for ever.
    """

    def __init__(self, net: Net, param: Message, learning: Sequence[Learnable], stopped: Storage) -> None:
        """While `stopped` is not zero, weights and history stay as they are."""
        self._net, self._param, self._learning, self._stopped = net, param, learning, stopped
        self._method = METHODS[param.type]
        self._max_norms = _max_norms(net) if param.weight_constraint else {}
        self._numbers, self._applied, self._serial = Storage(), Storage(), 0
        self.gradient_norm = Storage()  # computed only for clipping
        self.history = [{learnable: Storage() for learnable in net.learnables} for _ in range(self._method.histories)]
        self.function = Function.of(self._trace)

    def prepare(self, rate: float, iteration: int, batches: int) -> None:
        param = self._param
        self._serial = self._serial % 2**24 + 1  # which a float32 holds
        corrected = rate * self._method.correction(param, iteration)
        momentum, decay = momentum_at(param, iteration, rate), weight_decay_at(param, iteration)
        settings = batches, momentum, param.momentum2, param.rms_decay, param.delta, decay
        with np.errstate(over="ignore"):
            numbers = corrected, *settings, trust_of(param, momentum), param.clip_gradients, self._serial
            self._numbers.write(np.array(numbers, np.float32))
        self._variation = param.clip_gradients >= 0, batches > 1, param.regularization_type, rule_of(param)

    def apply(self) -> None:
        self.function(self._net.device(), *self._variation)

    @property
    def was_applied(self) -> bool:
        """Since `prepare`. The program itself leaves its serial number, so no interruption can hide that it ran."""
        return bool(self._applied.peek(()) == self._serial)

    def _trace(self, tracer: Tracer, clips: bool, averages: bool, regularization: str, rule: Rule | None) -> None:
        numbers = tracer.read(self._numbers, (NUMBERS,))
        rate, *settings, trust, clip_limit, _ = (numbers.at(0, k) for k in range(NUMBERS))
        clipping = [self._clipping(tracer, clip_limit)] if clips and self._learning else []
        shared = [tracer.read(self._stopped, ()), *settings]

        def element(shrinks: bool, *operands: Scalar) -> list[Scalar]:
            rate, stopped, batches, momentum, momentum2, rms_decay, delta, decay, *own = operands
            lr_mult, decay_mult, weight, g, *rest = own
            history, factors = rest[: len(self.history)], rest[len(self.history) :]
            shrunk = weight * factors[-1] if shrinks else weight
            g = g * factors[0] if clipping else g
            g = g / batches if averages else g
            pull = decay * from_bits(decay_mult) * (sign(weight) if regularization == "L1" else weight)
            given = Numbers(rate * from_bits(lr_mult), momentum, momentum2, rms_decay, delta)
            step, *remembered = self._method.step(given, g if regularization == "WD" else g + pull, *history)
            step = step + given.rate * pull if regularization == "WD" else step
            moved = shrunk - step
            # A decaying average would come to rest among the subnormal numbers, which are slow on some processors.
            changes = zip([weight, *history], [moved, *map(flush, remembered)], strict=True)
            return [step, *(select(stopped > 0, old, new) for old, new in changes)]

        for learnable in dict.fromkeys([*self._learning, *self._max_norms]):
            blob = learnable.blob
            storages = [blob.diff_storage, blob.storage, *(history[learnable] for history in self.history)]
            gradient, weight, *history = (tracer.read(storage, blob.shape) for storage in storages)
            own_rate, lr_mult = rate, learnable.lr_mult
            if rule and lr_mult > 0:  # as in both forks, it takes the place of lr_mult
                batches, *_, decay = settings
                own_rate, lr_mult = layer_rate(rule, weight, gradient, rate, trust, decay, batches, *clipping), 1
            own = primitives.number(lr_mult), primitives.number(learnable.decay_mult)
            shrinkage = [self._constraint(learnable, weight)] if learnable in self._max_norms else []
            operands = own_rate, *shared, *own, weight, gradient, *history, *clipping, *shrinkage
            results = primitives.map_many(functools.partial(element, bool(shrinkage)), *operands)
            for storage, result in zip(storages, results, strict=True):
                tracer.update(storage, result)
        tracer.update(self._applied, numbers.at(0, NUMBERS - 1))

    def _clipping(self, tracer: Tracer, limit: Tensor) -> Tensor:
        """The factor that brings the L2 norm of all gradients together down to the limit."""
        gradients = [tracer.read(each.blob.diff_storage, each.blob.shape) for each in self._learning]
        squares = [sum_of(lambda x: x * x, primitives.reshape(g, (g.size,)), axes=[0]) for g in gradients]
        norm = primitives.map(sqrt, total(primitives.concatenate(squares, 0), [0])).at(0, 0)
        tracer.outputs[self.gradient_norm] = norm
        return primitives.map(lambda size, most: select(size > most, most / size, 1.0), norm, limit)

    def _constraint(self, learnable: Learnable, weight: Tensor) -> Tensor:
        """The factors on the weights under max-norm."""
        limit, axes = self._max_norms[learnable]
        return primitives.map(_shrinkage, sum_of(lambda w: w * w, weight, axes=axes), primitives.number(limit))
