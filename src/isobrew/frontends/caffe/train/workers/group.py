"""What the workers of a job agree on: their definitions, their weights, and when to snapshot and stop."""

import hashlib
import io
import os
import socket
from collections.abc import Iterable
from typing import Any

import numpy as np

from isobrew.digest import digest
from isobrew.errors import Error
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.net.step import Learnable
from isobrew.frontends.caffe.net.weights import weights_digest
from isobrew.frontends.caffe.train import snapshots
from isobrew.frontends.caffe.train.signals import Requests
from isobrew.frontends.caffe.train.state import TrainingState
from isobrew.ir.types import Array

from .exchange import Exchange
from .link import Link
from .nccl import choose_transport
from .statistics import MovingAverages, report_averages

# A worker's own affair, or else compared by what they lead to.
PRIVATE_FIELDS = {
    *("solver_mode", "device_id", "snapshot_prefix", "weights", "random_seed"),
    *("net", "net_param", "train_net", "train_net_param", "test_net", "test_net_param"),
}
WHO = "parallel.cpp:0"


def _hash(*messages: Message) -> str:
    return hashlib.sha256(b"".join(each.SerializeToString(deterministic=True) for each in messages)).hexdigest()[:16]


class WorkerGroup:
    """Every worker calls each method, in the same order."""

    def __init__(self, solver: TrainingState, link: Link) -> None:
        self._net, self.link = solver.net, link
        net, param = solver.net, solver.param
        self._require_same(
            {"arithmetic": net.arithmetic.name, "seed": param.random_seed}
            | {
                f"solver's {field.name}": " ".join(str(getattr(param, field.name)).split())
                for field in param.DESCRIPTOR.fields
                if field.name not in PRIVATE_FIELDS
            }
            | {f'net\'s layer {step.index}, "{step.layer.name}"': _hash(step.layer.spec) for step in net.steps}
        )
        if (seed := link.share(net.seed)[0]) != net.seed:  # each has drawn its own
            for each in net, *solver.test_nets:
                each.reseed(seed)
                each.seek(each.batch)
        device = net.device()
        own = f"process {os.getpid()} on {socket.gethostname()}, {device.name} ({device.description})"
        for rank, place in enumerate(link.share(own)):
            log(f"Worker {rank}: {place}", WHO)
        self._transport = choose_transport(link, device)
        log(f"{link.count} workers with iter_size {param.iter_size} exchange over {self._transport.name}", WHO)
        self._averages = report_averages(net)
        projected = {blob.storage for each in solver.test_nets for blob in each.projected}
        self._projected_by_tests = [each for each in net.learnables if each.blob.storage in projected]
        self._exchanges: dict[tuple[int, bool], Exchange] = {}
        self._has_started = False

    def exchange(self, solver: TrainingState) -> Exchange:
        form = solver.param.iter_size, solver.param.layer_wise_reduce
        if form not in self._exchanges:
            statistics = MovingAverages(
                solver.net, solver.monitor, self._averages, self._transport, solver.param.iter_size
            )
            self._exchanges[form] = Exchange(solver.net, solver.summed, statistics, self._transport, *form)
        return self._exchanges[form]

    def copy_weights(self) -> None:
        """Gives every worker the weights of worker 0."""
        self._copy(self._net.learnables)

    def _copy(self, learnables: Iterable[Learnable]) -> None:
        for blob in (learnable.blob for learnable in learnables):
            self.link.broadcast(weights := blob.storage.copy((blob.count,)))
            blob.storage.write(weights)

    def compare_start(self, solver: TrainingState) -> None:
        if not self._has_started:
            history = (
                storage.peek(p.blob.shape) for storages in solver.update.history for p, storage in storages.items()
            )
            self._require_same(
                {"arithmetic": solver.net.arithmetic.name}  # a snapshot may have changed it since they joined
                | {"iteration": solver.iter, "next batch": solver.net.batch, "seed": solver.net.seed}
                | {"weights at the start": weights_digest(solver.net), "solver's history": digest(history)}
            )
            self._has_started = True

    def after_tests(self, have_finished: bool) -> bool:
        """Worker 0's answer. Its test nets may have changed statistics and weights that the train net shares."""
        self._copy([*self._averages, *self._projected_by_tests])
        return bool(self.link.share(have_finished)[0])

    def compare_weights(self, iteration: int) -> None:
        self._require_same({f"weights at iteration {iteration}": weights_digest(self._net)})

    def others_carried(self) -> dict[str, Array]:
        """The recurrent state of the workers after the first, as a snapshot holds it."""
        buffer, rank = io.BytesIO(), self.link.rank
        arrays: dict[str, Any] = snapshots.carried(self._net, snapshots.worker_name(rank)) if rank else {}
        np.savez(buffer, **arrays)
        shared = self.link.share_bytes(buffer.getvalue())
        return {name: array for content in shared for name, array in np.load(io.BytesIO(content)).items()}

    def requests(self, own: Requests) -> Requests:
        """What any worker has been asked for. A signal may change a worker's own requests at any moment."""
        stop, snapshot = np.any(self.link.gather(np.array([own.stop, own.snapshot], np.uint8)), axis=0).tolist()
        return Requests(stop, snapshot)

    def _require_same(self, facts: dict[str, Any]) -> None:
        first, *others = self.link.share(facts)
        for rank, other in enumerate(others, 1):
            for name in first | other:
                if first.get(name) != other.get(name):
                    raise Error(
                        f"workers 0 and {rank} differ in their {name}:"
                        f" {first.get(name, 'none')} against {other.get(name, 'none')}"
                    )
