"""Sums the micro-batches of all workers in the tree that one worker would use.

A worker first sums the whole subtrees within its own run of micro-batches. It cuts each such sum into a shard for
every worker. Each worker finishes the tree for its shard, and all gather the results.
"""

import functools
import math
from collections.abc import Sequence

from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.train.gradients import Ready
from isobrew.frontends.caffe.train.tree import PairwiseSum, halves, subtrees
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.runtime.function import Recorder
from isobrew.runtime.storage import Storage

from .flat import pack, unpack
from .statistics import Statistics
from .transport import Finish, Rows, Transport

BUCKETS = 8  # at most
LEAST_BUCKET = 2**16  # elements; less would take longer to start than to send
SHARD_ALIGNMENT = 32  # elements

Cells = Sequence[tuple[Storage, Shape]]


def in_buckets(cells: Cells) -> list[Cells]:
    """The cells in order, in runs of about equal size."""
    room = max(sum(math.prod(shape) for _, shape in cells) / BUCKETS, LEAST_BUCKET)
    buckets: list[Cells] = []
    start = size = 0
    for stop, (_, shape) in enumerate(cells, 1):
        size += math.prod(shape)
        if size >= room or stop == len(cells):
            buckets.append(cells[start:stop])
            start, size = stop, 0
    return buckets


class Bucket:
    """Cells that travel together."""

    def __init__(self, net: Net, cells: Cells, transport: Transport, iter_size: int) -> None:
        self.cells, self._net, self._transport = cells, net, transport
        rank, count = transport.link.rank, transport.link.count
        self._whole, self._first = range(count * iter_size), rank * iter_size
        runs = (range(worker * iter_size, (worker + 1) * iter_size) for worker in range(count))
        self._owners = {part: worker for worker, run in enumerate(runs) for part in subtrees(self._whole, run)}
        size = sum(math.prod(shape) for _, shape in cells)
        width = math.ceil(size / count / SHARD_ALIGNMENT) * SHARD_ALIGNMENT
        self._local = PairwiseSum(net, cells)
        self._outgoing = {part: Rows(count, width) for part, owner in self._owners.items() if owner == rank}
        self._incoming, self._shard, self._sums = Rows(len(self._owners), width), Rows(1, width), Rows(count, width)
        self._finish: Finish = lambda: None

    def add(self, index: int) -> None:
        """The cells hold this worker's term of that index."""
        index += self._first
        part, rows = next((part, rows) for part, rows in self._outgoing.items() if index in part)
        self._local.add(index - part.start, len(part))
        if index == part[-1]:
            self._net.chores.run(rows, self._net.device(), functools.partial(self._record_packing, rows))

    def scatter(self) -> None:
        everyone = range(self._transport.link.count)
        sends = [(rank, rows, rank) for rows in self._outgoing.values() for rank in everyone]
        self._finish = self._transport.start(sends, self._incoming, list(self._owners.values()))

    def sum_and_gather(self) -> None:
        self._finish()
        self._net.chores.run(self._shard, self._net.device(), self._record_sum)
        self._finish = self._transport.start_gather(self._shard, self._sums)

    def deliver(self) -> None:
        self._finish()
        self._net.chores.run(self._sums, self._net.device(), self._record_delivery)

    def _record_packing(self, rows: Rows, recorder: Recorder) -> None:
        flat = pack([recorder.read(*each) for each in self.cells], math.prod(rows.shape))
        recorder.update(rows.cell, flat)

    def _record_sum(self, recorder: Recorder) -> None:
        incoming = self._incoming.read(recorder)
        known = {part: incoming.part(0, row, 1) for row, part in enumerate(self._owners)}

        def total(part: range) -> Tensor:
            return known[part] if part in known else primitives.add(*map(total, halves(part)))

        recorder.update(self._shard.cell, total(self._whole))

    def _record_delivery(self, recorder: Recorder) -> None:
        flat = primitives.reshape(self._sums.read(recorder), (math.prod(self._sums.shape),))
        for (cell, _), tensor in zip(self.cells, unpack(flat, [shape for _, shape in self.cells]), strict=True):
            recorder.update(cell, tensor)


class Exchange:
    """Takes the place of one worker's PairwiseSum."""

    def __init__(
        self, net: Net, cells: Cells, statistics: Statistics, transport: Transport, iter_size: int, overlaps: bool
    ) -> None:
        """The cells are in the order of the layers, so the backward pass finishes them last to first."""
        self._transport, self._iter_size = transport, iter_size
        groups = in_buckets(cells[::-1]) if overlaps else [cells]
        self._buckets = [Bucket(net, group, transport, iter_size) for group in groups]
        self._statistics, self._sent = statistics, 0

    def begin(self, index: int) -> list[Ready]:
        """Comes before each micro-batch, and says what the pass may hand over before it ends."""
        if index == 0:
            self._statistics.save()
            self._sent = 0
        early = self._buckets[:-1] if index == self._iter_size - 1 else []
        return [Ready(tuple(cell for cell, _ in bucket.cells), self._send_next) for bucket in early]

    def add(self, index: int, count: int) -> None:
        """The cells hold this worker's term `index` of `count`. After the last they hold the sum over all workers."""
        self._statistics.note(index)
        if index < count - 1:
            for bucket in self._buckets:
                bucket.add(index)
            return
        while self._sent < len(self._buckets):
            self._send_next()
        self._buckets[-1].sum_and_gather()
        self._statistics.exchange()
        for bucket in self._buckets:
            bucket.deliver()
        self._transport.settle()

    def _send_next(self) -> None:
        """The bucket before has had a stretch of the backward pass in which to arrive."""
        bucket = self._buckets[self._sent]
        bucket.add(self._iter_size - 1)
        bucket.scatter()
        if self._sent:
            self._buckets[self._sent - 1].sum_and_gather()
        self._sent += 1
