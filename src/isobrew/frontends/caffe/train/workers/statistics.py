"""What workers exchange beside their gradients: BatchNorm's measurements, and whether any has met a fault.

A moving average is no sum of a tree: each micro-batch decays what came before it. So every worker gets every
micro-batch's measurements, and applies them in order to the averages as they were when the iteration began.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from isobrew.frontends.caffe.layers.base import Rule
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import NO_TERM, DeviceStep, Learnable
from isobrew.frontends.caffe.train.monitor import FaultMonitor
from isobrew.ir import primitives
from isobrew.ir.scalar import Scalar, fma, select
from isobrew.ir.tensor import Tensor
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer

from .flat import pack, unpack
from .transport import Rows, Transport

Report = tuple[Storage, float | Rule]  # where a pass leaves its term for an average, and the decay or another rule


def report_averages(net: Net) -> dict[Learnable, list[Report]]:
    """Makes the net's passes report their terms. Layers that share an average move it one after another."""
    reports: dict[Learnable, list[Report]] = {}
    for step in (step for step in net.steps if isinstance(step, DeviceStep)):
        for index, decay in step.decays.items():
            storage = step.reports[index] = Storage()
            reports.setdefault(step.learnables[index], []).append((storage, decay))
    net.functions.clear()
    return reports


class MovingAverages:
    def __init__(
        self,
        net: Net,
        monitor: FaultMonitor,
        reports: dict[Learnable, list[Report]],
        transport: Transport,
        iter_size: int,
    ) -> None:
        self._net, self._monitor, self._transport = net, monitor, transport
        self._blobs = [learnable.blob for learnable in reports]
        self._turns = list(itertools.zip_longest(*reports.values()))  # each holds a report, or None, for every average
        self._size = sum(blob.count for blob in self._blobs)
        self._before, self._notes = Storage(), [Storage() for _ in range(iter_size if reports else 0)]
        width = 1 + iter_size * len(self._turns) * self._size
        self._own, self._all = Rows(1, width), Rows(transport.link.count, width)
        self._save, self._note = Function.of(self._trace_saving), Function.of(self._trace_note)
        self._pack, self._replay = Function.of(self._trace_packing), Function.of(self._trace_replay)

    def save(self) -> None:
        if self._blobs:
            self._save(self._net.device())

    def note(self, index: int) -> None:
        """Keeps the terms of the micro-batch that has just run."""
        if self._blobs:
            self._note(self._net.device(), self._notes[index])

    def exchange(self) -> None:
        self._pack(self._net.device())
        self._transport.start_gather(self._own, self._all)()
        self._replay(self._net.device())

    def _trace_saving(self, tracer: Tracer) -> None:
        tracer.update(self._before, pack([tracer.read(blob.storage, blob.shape) for blob in self._blobs]))

    def _trace_note(self, tracer: Tracer, note: Storage) -> None:
        terms = [
            tracer.read(report[0], blob.shape) if report else primitives.full(blob.shape, NO_TERM)
            for turn in self._turns
            for report, blob in zip(turn, self._blobs, strict=True)
        ]
        tracer.update(note, pack(terms))

    def _trace_packing(self, tracer: Tracer) -> None:
        notes = [tracer.read(note, (len(self._turns) * self._size,)) for note in self._notes]
        tracer.update(self._own.storage, pack([tracer.read(self._monitor.stopped, ()), *notes]))

    def _trace_replay(self, tracer: Tracer) -> None:
        rows = self._all.read(tracer)
        stopped = self._monitor.stop_with_others(tracer, rows.at(1, 0))
        if not self._blobs:
            return
        before = tracer.read(self._before, (self._size,))
        moved = self._moved(before, rows.part(1, 1, rows.shape[1] - 1))
        kept = primitives.map(lambda stop, old, new: select(stop > 0, old, new), stopped, before, moved)
        for blob, tensor in zip(self._blobs, unpack(kept, [blob.shape for blob in self._blobs]), strict=True):
            tracer.update(blob.storage, tensor)

    def _moved(self, before: Tensor, notes: Tensor) -> Tensor:
        # By average, then worker, micro-batch and turn.
        terms = notes.split(1, len(self._notes), len(self._turns), self._size).transpose(3, 0, 1, 2)
        rules = [report[1] for turn in self._turns for report in turn if report and callable(report[1])]

        def table(entry: Callable[[float | Rule], float]) -> Tensor:
            counts = [blob.count for blob in self._blobs]
            rows = [[entry(report[1]) if report else math.nan for report in turn] for turn in self._turns]
            return primitives.literal(np.repeat(rows, counts, 1)).arranged(terms.shape, [1, None, None, 0])

        def move(*elements: Scalar) -> list[Scalar]:
            average, start, position, decay, choice, term = elements
            old = select(position.equals(0), start, average)
            new = fma(old, decay, term)
            for k, rule in enumerate(rules):
                new = select(choice.equals(k), rule(old, term), new)
            return [select(term.equals(NO_TERM), old, new)]

        operands = (
            before.broadcast(terms.shape, 0),
            primitives.positions(terms.shape[1:]),
            table(lambda decay: math.nan if callable(decay) else decay),
            table(lambda rule: rules.index(rule) if callable(rule) else -1),
        )
        return primitives.fold(move, [0.0], *operands, terms, axes=3)[0]
