"""What a training run consists of, and so what a snapshot holds and what workers must agree on."""

import secrets
from collections.abc import Callable

from isobrew.devices.base import Device
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.formats.state import Plateau
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import start_saving
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.setup_log import log_message
from isobrew.frontends.caffe.net.weights import load_weights, share_weights, split_paths
from isobrew.frontends.caffe.worker import WORKER
from isobrew.ir.arithmetic import DEFAULT, requested_arithmetic

from .diagnosis import keep_originals
from .gradients import Gradients
from .monitor import FaultMonitor
from .settings import net_definitions, net_headings
from .update import Update


class TrainingState:
    def __init__(
        self,
        param: Message,
        path: str,
        device: Callable[[], Device],
        seed: int | None,
        readable: bool,
        arithmetic: str | None,
    ) -> None:
        """`seed` counts if the solver has no random_seed. Without either, one is drawn."""
        self.param, self.rank, self.workers = param, WORKER.rank, WORKER.count
        seed = param.random_seed if param.random_seed >= 0 else secrets.randbits(63) if seed is None else seed
        log(f"Random seed: {seed}")
        self.requested_arithmetic = asked = requested_arithmetic(arithmetic)
        log_message("Initializing solver from parameters:", param, "solver.cpp:44")
        nets = []
        for (definition, state), heading in zip(net_definitions(param, path), net_headings(param), strict=True):
            log(*heading)
            nets.append(Net(definition, state, device, seed, arithmetic=asked or DEFAULT, logs=True))
        self.net, *self.test_nets = nets
        for net in self.net, *self.test_nets:
            net.debug_info = False
            start_saving(step.layer for step in net.steps if self.rank == 0)
        for net in self.test_nets:
            share_weights(net, self.net)
        log("Solver scaffolding done.", "solver.cpp:56")
        if weights := split_paths(*param.weights):
            self._start_from(weights)
        keep_originals(self.net)

        self.iter = self.current_step = 0
        self.plateau = Plateau()
        self.monitor = FaultMonitor(self.net, param.average_loss)
        self.gradients = Gradients(self.net, self.monitor, readable)
        learning = self.gradients.learning
        self.update = Update(self.net, param, learning, self.monitor.stopped)
        self.summed = [(self.monitor.loss, ()), *((p.blob.diff_storage, p.blob.shape) for p in learning)]

    def _start_from(self, weights: list[str]) -> None:
        log(f"Finetuning from {', '.join(weights)}", "caffe.cpp:155")
        load_weights(self.net, *weights)
        trained = {learnable.blob.storage for learnable in self.net.learnables}
        for net in self.test_nets:
            if any(learnable.blob.storage not in trained for learnable in net.learnables):
                load_weights(net, *weights, may_miss=True)

    @property
    def batches(self) -> int:
        """The micro-batches of an iteration, on all workers together."""
        return self.workers * int(self.param.iter_size)
