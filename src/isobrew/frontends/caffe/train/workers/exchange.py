"""Sums the micro-batches of all workers in the tree that one worker would use.

A worker first sums the whole subtrees within its own run of micro-batches. It cuts each such sum into a shard for
every worker. Each worker finishes the tree for its shard, and all gather the results. Workers that can share their
host's memory do the same, and read each other's rows where they lie.
"""

import math
from collections.abc import Sequence

from isobrew.devices.memory import SLACK
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.train.tree import PairwiseSum, halves, subtrees
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import FLOAT32, Array
from isobrew.runtime.function import Function
from isobrew.runtime.storage import Storage
from isobrew.runtime.tracer import Tracer

from .flat import pack, unpack
from .statistics import MovingAverages
from .transport import Finish, HostTransport, Rows, Transport

BUCKETS = 8  # at most
LEAST_BUCKET = 2**16  # elements; less would take longer to start than to send
SHARD_ALIGNMENT = 32  # elements

Storages = Sequence[tuple[Storage, Shape]]


def in_buckets(storages: Storages) -> list[Storages]:
    """The storages in order, in runs of about equal size."""
    room = max(sum(math.prod(shape) for _, shape in storages) / BUCKETS, LEAST_BUCKET)
    buckets: list[Storages] = []
    start = size = 0
    for stop, (_, shape) in enumerate(storages, 1):
        size += math.prod(shape)
        if size >= room or stop == len(storages):
            buckets.append(storages[start:stop])
            start, size = stop, 0
    return buckets


def _total(part: range, known: dict[range, Tensor]) -> Tensor:
    return known[part] if part in known else primitives.add(*(_total(half, known) for half in halves(part)))


class Bucket:
    """Storages that travel together."""

    def __init__(self, net: Net, storages: Storages, transport: Transport, iter_size: int) -> None:
        self.storages, self._net, self._transport = storages, net, transport
        rank, count = transport.link.rank, transport.link.count
        self._whole, self._first = range(count * iter_size), rank * iter_size
        runs = (range(worker * iter_size, (worker + 1) * iter_size) for worker in range(count))
        self._owners = {part: worker for worker, run in enumerate(runs) for part in subtrees(self._whole, run)}
        size = sum(math.prod(shape) for _, shape in storages)
        width = math.ceil(size / count / SHARD_ALIGNMENT) * SHARD_ALIGNMENT
        self._local = PairwiseSum(net, storages)
        self._outgoing = {part: Rows(count, width) for part, owner in self._owners.items() if owner == rank}
        self._incoming, self._shard, self._sums = Rows(len(self._owners), width), Rows(1, width), Rows(count, width)
        self._finish: Finish = lambda: None
        self._pack, self._sum = Function.of(self._trace_packing), Function.of(self._trace_sum)
        self._deliver = Function.of(self._trace_delivery)

    def add(self, index: int) -> None:
        """The storages hold this worker's term of that index."""
        index += self._first
        part, rows = next((part, rows) for part, rows in self._outgoing.items() if index in part)
        self._local.add(index - part.start, len(part))
        if index == part[-1]:
            self._pack(self._net.device(), rows)

    def scatter(self) -> None:
        everyone = range(self._transport.link.count)
        sends = [(rank, rows, rank) for rows in self._outgoing.values() for rank in everyone]
        self._finish = self._transport.start(sends, self._incoming, list(self._owners.values()))

    def sum_and_gather(self) -> None:
        self._finish()
        self._sum(self._net.device())
        self._finish = self._transport.start_gather(self._shard, self._sums)

    def deliver(self) -> None:
        self._finish()
        self._deliver(self._net.device())

    def _trace_packing(self, tracer: Tracer, rows: Rows) -> None:
        flat = pack([tracer.read(*each) for each in self.storages], math.prod(rows.shape))
        tracer.update(rows.storage, flat)

    def _terms(self, tracer: Tracer) -> list[Tensor]:
        """This worker's shard of each subtree."""
        incoming = self._incoming.read(tracer)
        return [incoming.part(0, row, 1) for row in range(len(self._owners))]

    def _trace_sum(self, tracer: Tracer) -> None:
        known = dict(zip(self._owners, self._terms(tracer), strict=True))
        tracer.update(self._shard.storage, _total(self._whole, known))

    def _trace_delivery(self, tracer: Tracer) -> None:
        flat = primitives.reshape(self._sums.read(tracer), (math.prod(self._sums.shape),))
        for (storage, _), tensor in zip(
            self.storages, unpack(flat, [shape for _, shape in self.storages]), strict=True
        ):
            tracer.update(storage, tensor)


class SharedBucket(Bucket):
    """Its rows lie in memory that all workers have, so nothing is sent, and they only wait for each other.

    No row is overwritten while another worker reads it: between that read and the next write lies the other barrier.
    """

    def map_memory(self) -> bool:
        """Every worker gets the same answer."""
        link, shape = self._transport.link, (len(self._owners) + 1, *self._sums.shape)
        nbytes = math.prod(shape) * FLOAT32.itemsize
        memory = link.shared_memory(nbytes + SLACK)
        if memory is None:
            return False
        *subtree_sums, sums = memory[:nbytes].view(FLOAT32).reshape(shape)
        for part, matrix in zip(self._owners, subtree_sums, strict=True):
            if part in self._outgoing:
                self._outgoing[part].storage.lie_in(matrix.reshape(-1))
        self._shard.storage.lie_in(sums[link.rank])
        self._rows: list[tuple[Storage, Array]] = [(Storage(), matrix[link.rank]) for matrix in subtree_sums]
        self._gathered: Array = sums.reshape(-1)
        return True

    def scatter(self) -> None:
        self._publish(*self._outgoing.values())

    def sum_and_gather(self) -> None:
        for storage, row in self._rows:
            storage.lie_in(row)
        self._sum(self._net.device())
        self._publish(self._shard)
        self._sums.storage.lie_in(self._gathered)

    def _publish(self, *written: Rows) -> None:
        for rows in written:
            rows.storage.peek(rows.shape)  # in case a script has since moved the solver to a GPU
        self._transport.link.barrier()

    def _terms(self, tracer: Tracer) -> list[Tensor]:
        return [tracer.read(storage, self._shard.shape) for storage, _ in self._rows]


def _buckets(net: Net, storages: Storages, transport: Transport, iter_size: int, overlaps: bool) -> list[Bucket]:
    """In shared memory nothing travels during the backward pass, so more buckets would only make workers wait."""
    if isinstance(transport, HostTransport) and all(transport.link.share(net.device().shares_host_memory)):
        shared = SharedBucket(net, storages, transport, iter_size)
        if shared.map_memory():
            log("The gradients lie in memory that the workers share", "parallel.cpp:0")
            return [shared]
    groups = in_buckets(storages[::-1]) if overlaps else [storages]
    return [Bucket(net, group, transport, iter_size) for group in groups]


class Exchange:
    """Takes the place of one worker's PairwiseSum."""

    def __init__(
        self,
        net: Net,
        storages: Storages,
        statistics: MovingAverages,
        transport: Transport,
        iter_size: int,
        overlaps: bool,
    ) -> None:
        """The storages are in the order of the layers, so the backward pass finishes them last to first."""
        self._transport, self._iter_size = transport, iter_size
        self._buckets = _buckets(net, storages, transport, iter_size, overlaps)
        self._statistics, self._sent = statistics, 0

    def begin(self, index: int) -> list[list[Storage]]:
        """Comes before each micro-batch. Once the pass completes one of these groups, `send_next` may follow."""
        if index == 0:
            self._statistics.save()
            self._sent = 0
        early = self._buckets[:-1] if index == self._iter_size - 1 else []
        return [[storage for storage, _ in bucket.storages] for bucket in early]

    def add(self, index: int, count: int) -> None:
        """The storages hold this worker's term `index` of `count`, and after the last the sum over all workers."""
        self._statistics.note(index)
        if index < count - 1:
            for bucket in self._buckets:
                bucket.add(index)
            return
        while self._sent < len(self._buckets):
            self.send_next()
        self._buckets[-1].sum_and_gather()
        self._statistics.exchange()
        for bucket in self._buckets:
            bucket.deliver()
        self._transport.settle()

    def send_next(self) -> None:
        """The bucket before has had a stretch of the backward pass in which to arrive."""
        bucket = self._buckets[self._sent]
        bucket.add(self._iter_size - 1)
        bucket.scatter()
        if self._sent:
            self._buckets[self._sent - 1].sum_and_gather()
        self._sent += 1
