"""What workers exchange beside their gradients: BatchNorm's measurements, and whether any has met a fault.

A moving average is no sum of a tree: each micro-batch decays what came before it. So every worker gets every
micro-batch's measurements, and applies them in order to the averages as they were when the iteration began.
"""

import functools
import itertools
import math

from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import Learnable, Step
from isobrew.frontends.caffe.net.trace import NO_TERM
from isobrew.frontends.caffe.train.monitor import FaultMonitor
from isobrew.ir import primitives
from isobrew.ir.random import KEY_SHAPE
from isobrew.ir.scalar import Scalar, fma, select
from isobrew.ir.tensor import Tensor, Value
from isobrew.runtime.function import Recorder
from isobrew.runtime.storage import Storage

from .flat import pack, unpack
from .transport import Rows, Transport

Use = tuple[Storage, float]  # where a pass leaves its term for an average, and the decay


def _decays(step: Step) -> dict[int, float]:
    """By index, of the parameters that a layer's forward pass moves."""
    if not isinstance(step.layer, DeviceLayer) or all(learnable.lr_mult for learnable in step.learnables):
        return {}
    bottoms, params = ([Value(blob.shape).whole() for blob in blobs] for blobs in (step.bottoms, step.layer.blobs))
    call = Call(step.layer, bottoms, params, Value(KEY_SHAPE).whole, lambda name, shape: Value(shape).whole())
    step.layer.forward(call)
    return {index: decay for index, (decay, _) in call.terms.items()}


def report_averages(net: Net) -> dict[Learnable, list[Use]]:
    """Makes the net's passes report their terms. Layers that share an average move it one after another."""
    uses: dict[Learnable, list[Use]] = {}
    for step in net.steps:
        for index, decay in _decays(step).items():
            cell = net.reports.setdefault(step, {})[index] = Storage()
            uses.setdefault(step.learnables[index], []).append((cell, decay))
    net.passes.clear()
    return uses


class Statistics:
    def __init__(
        self, net: Net, watch: FaultMonitor, uses: dict[Learnable, list[Use]], transport: Transport, iter_size: int
    ) -> None:
        self._net, self._watch, self._transport = net, watch, transport
        self._blobs = [learnable.blob for learnable in uses]
        self._turns = list(itertools.zip_longest(*uses.values()))  # each holds a use, or None, for every average
        self._size = sum(blob.count for blob in self._blobs)
        self._before, self._notes = Storage(), [Storage() for _ in range(iter_size if uses else 0)]
        width = 1 + iter_size * len(self._turns) * self._size
        self._own, self._all = Rows(1, width), Rows(transport.link.count, width)

    def save(self) -> None:
        def record(recorder: Recorder) -> None:
            recorder.update(self._before, pack([recorder.read(blob.storage, blob.shape) for blob in self._blobs]))

        if self._blobs:
            self._net.chores.run(self._before, self._net.device(), record)

    def note(self, index: int) -> None:
        """Keeps the terms of the micro-batch that has just run."""
        if self._blobs:
            note = self._notes[index]
            self._net.chores.run(note, self._net.device(), functools.partial(self._record_note, note))

    def exchange(self) -> None:
        self._net.chores.run(self._own, self._net.device(), self._record_packing)
        self._transport.start_gather(self._own, self._all)()
        self._net.chores.run(self._all, self._net.device(), self._record_replay)

    def _record_note(self, note: Storage, recorder: Recorder) -> None:
        terms = [
            recorder.read(use[0], blob.shape) if use else primitives.full(blob.shape, NO_TERM)
            for turn in self._turns
            for use, blob in zip(turn, self._blobs, strict=True)
        ]
        recorder.update(note, pack(terms))

    def _record_packing(self, recorder: Recorder) -> None:
        notes = [recorder.read(note, (len(self._turns) * self._size,)) for note in self._notes]
        recorder.update(self._own.cell, pack([recorder.read(self._watch.stopped, ()), *notes]))

    def _record_replay(self, recorder: Recorder) -> None:
        rows = self._all.read(recorder)
        stopped = self._watch.stop_with_others(recorder, rows.at(1, 0))
        if not self._blobs:
            return
        before = recorder.read(self._before, (self._size,))
        moved = self._moved(before, rows.part(1, 1, rows.shape[1] - 1))
        kept = primitives.map(lambda stop, old, new: select(stop > 0, old, new), stopped, before, moved)
        for blob, tensor in zip(self._blobs, unpack(kept, [blob.shape for blob in self._blobs]), strict=True):
            recorder.update(blob.storage, tensor)

    def _moved(self, before: Tensor, notes: Tensor) -> Tensor:
        # By average, then worker, micro-batch and turn.
        terms = notes.split(1, len(self._notes), len(self._turns), self._size).transpose(3, 0, 1, 2)
        decays = [
            [
                use[1] if use else math.nan
                for use, blob in zip(turn, self._blobs, strict=True)
                for _ in range(blob.count)
            ]
            for turn in self._turns
        ]

        def move(average: Scalar, start: Scalar, position: Scalar, decay: Scalar, term: Scalar) -> list[Scalar]:
            old = select(position.equals(0), start, average)
            return [select(term.equals(NO_TERM), old, fma(old, decay, term))]

        operands = (
            before.broadcast(terms.shape, 0),
            primitives.positions(terms.shape[1:]),
            primitives.literal(decays).arranged(terms.shape, [1, None, None, 0]),
        )
        return primitives.fold(move, [0.0], *operands, terms, axes=3)[0]
