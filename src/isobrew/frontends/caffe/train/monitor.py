"""Keeps the losses, and the first micro-batch that went wrong, on the device until someone asks."""

import math

import numpy as np

from isobrew.frontends.caffe.net.net import Net
from isobrew.ir import primitives
from isobrew.ir.random import KEY_SHAPE, KEY_TYPE
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import from_bits, is_finite, select
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import Array
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer

ELSEWHERE = 2.0  # stopped by another worker's fault, which that worker reports


class FaultMonitor:
    def __init__(self, net: Net, average_loss: int) -> None:
        self._net, self.length = net, average_loss
        self.loss = Storage()  # of the last micro-batch, and then of the iteration
        self.stopped = Storage()  # 1 from the first loss that is not finite or index that is out of range
        self._key = Storage(dtype=KEY_TYPE)  # the net's random key, which holds the batch's index, up to that pass
        self.recent, self.recent_count = Storage(), 0  # the last iterations' losses, newest last
        self._judge, self._remember = Function.of(self.trace), Function.of(self._trace_remembering)
        net.needs_key = True

    def judge(self) -> None:
        """Judges the forward pass that has just run."""
        self._judge(self._net.device())

    def trace(self, tracer: Tracer) -> None:
        """Takes over the pass's index checks too, which would otherwise make each pass wait for the device."""
        terms = []
        for blob, weight in self._net.losses:
            values = tracer.get(blob)
            weighted = sum_of(lambda x, w: x * from_bits(w), values, primitives.number(weight), axes=range(values.ndim))
            terms.append(primitives.reshape(weighted, ()))
        loss = primitives.add(*terms) if terms else primitives.full((), 0.0)
        before = tracer.read(self.stopped, ())
        stopped = primitives.map(lambda x, old: select(is_finite(x), old, 1.0), loss, before)
        for position in (primitives.reshape(check.position, ()) for check in tracer.checks):
            stopped = primitives.map(lambda at, old: select(at >= 0, 1.0, old), position, stopped)
        tracer.checks.clear()
        self.update_unless_stopped(tracer, self._key, tracer.read(self._net.key, KEY_SHAPE))
        tracer.update(self.loss, loss)
        tracer.update(self.stopped, primitives.map(lambda old, new: select(old > 0, old, new), before, stopped))

    def stop_with_others(self, tracer: Tracer, flags: Tensor) -> Tensor:
        """Takes every worker's `stopped`, and gives this one's new value."""
        own, anyone = tracer.read(self.stopped, ()), primitives.reshape(sum_of(lambda x: x, flags, axes=[0]), ())
        stopped = primitives.map(lambda own, some: select(own > 0, own, select(some > 0, ELSEWHERE, 0.0)), own, anyone)
        tracer.update(self.stopped, stopped)
        return stopped

    def update_unless_stopped(self, tracer: Tracer, storage: Storage, new: Tensor) -> None:
        operands = tracer.read(self.stopped, ()), tracer.read(storage, new.shape), new
        kept = primitives.map(lambda stopped, old, fresh: select(stopped > 0, old, fresh), *operands, dtype=new.dtype)
        tracer.update(storage, kept)

    def take_bad_batch(self) -> int | None:
        """The index of the first micro-batch that went wrong, if one did. This waits for the device."""
        if self.stopped.peek(()) in (0, ELSEWHERE):
            return None
        self.stopped.write(np.float32(0))
        self.recent_count = 0
        return int(self._key.peek(KEY_SHAPE).astype("<i4").view("<u8")[1])

    def remember_loss(self, iter_size: int) -> None:
        """Adds the loss, summed over that many micro-batches, to the recent ones."""
        self._remember(self._net.device(), iter_size)
        self.recent_count = min(self.recent_count + 1, self.length)

    def _trace_remembering(self, tracer: Tracer, iter_size: int) -> None:
        summed, count = tracer.read(self.loss, ()).broadcast((1,)), primitives.number(iter_size)
        newest = primitives.map(lambda x, n: x / from_bits(n), summed, count)
        older = tracer.read(self.recent, (self.length,)).part(0, 1, self.length - 1)
        tracer.update(self.recent, primitives.concatenate([older, newest], 0) if older.size else newest)

    @property
    def recent_losses(self) -> Array:
        return self.recent.copy((self.length,))[self.length - self.recent_count :]

    @recent_losses.setter
    def recent_losses(self, losses: Array) -> None:
        self.recent_count = min(len(losses), self.length)
        self.recent.write(np.concatenate([np.zeros(self.length, np.float32), losses])[-self.length :])

    def smoothed_loss(self) -> float:
        return math.fsum(self.recent_losses) / max(self.recent_count, 1)
