"""The training loop."""

import contextlib
import math
import time
from collections.abc import Callable

import numpy as np

from isobrew.devices.base import Device
from isobrew.errors import error_context, passing_timeouts
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import share_weights
from isobrew.frontends.caffe.worker import WORKER
from isobrew.interruptions import is_interruption
from isobrew.ir.float_mode import default_float_mode
from isobrew.ir.types import Array

from . import snapshots
from .detection import check_evaluation, pool_detections, report_detections
from .diagnosis import diagnose
from .plateau import check_plateau, watch_loss
from .policies import learning_rate, require_policy, step_at
from .rollback import Rollback
from .scoring import Score, evaluate, read_outputs, scores
from .settings import check_settings, snapshot_prefix
from .signals import Requests
from .state import TrainingState
from .tree import PairwiseSum
from .workers.exchange import Exchange
from .workers.group import WorkerGroup
from .workers.link import Link

CHECK_SECONDS = 10.0  # with no `display`, the longest that a fault goes unnoticed on a GPU
Callback = Callable[[], object]


class _StopRequested(Exception):
    pass


class Solver(TrainingState):
    @default_float_mode()
    def __init__(
        self,
        param: Message,
        path: str,
        device: Callable[[], Device],
        seed: int | None = None,
        readable: bool = False,
        arithmetic: str | None = None,
    ) -> None:
        """With `readable`, the nets' blobs hold what Caffe's would whenever the caller has control."""
        with error_context(path):
            check_settings(param)
            check_evaluation(param)
            check_plateau(param)
        if param.snapshot and WORKER.rank == 0:
            snapshots.check_writable(snapshot_prefix(param, path))
        super().__init__(param, path, device, seed, readable, arithmetic)
        self._path, self._readable = path, readable
        self.group: WorkerGroup | None = None
        self.requests = Requests()
        self.on_start: list[Callback] = []
        self.on_gradients_ready: list[Callback] = []
        self.test_scores: dict[int, list[Score]] = {}  # of the test nets that have run since the last update
        self.last_snapshot: str | None = None
        self._sum = PairwiseSum(self.net, self.summed)
        self._rollback = Rollback(self)
        self._snapshot_iter: int | None = None
        self._begun = 0, 0  # the latest iteration, and the index of its first micro-batch
        self._checked_at = time.monotonic()
        self._displayed = self._checked_at, 0

    def join(self, link: Link) -> WorkerGroup:
        """From now on, gradients are summed with those of the workers at the link's other ends."""
        self.rank, self.workers, self.group = link.rank, link.count, WorkerGroup(self, link)
        self.gradients.function.forget()  # it must now report BatchNorm's terms
        return self.group

    @property
    def _batches_summed(self) -> int:
        """A script may divide the data among workers and yet exchange their gradients itself."""
        return self.batches if self.group else int(self.param.iter_size)

    def _asked(self) -> Requests:
        return self.group.requests(self.requests) if self.group else self.requests

    @property
    def rate(self) -> float:
        """The learning rate of the next update."""
        require_policy(self.param, self._path)
        return learning_rate(self.param, self.iter, step_at(self.param, self.iter, self.current_step))

    def optimize(self, after_iteration: Callback = lambda: None) -> None:
        """Trains up to max_iter, or until asked to stop, and writes the last snapshot."""
        param = self.param
        if param.snapshot_after_train and self.rank == 0:
            snapshots.check_writable(snapshot_prefix(param, self._path))
        log(f"Solving {self.net.name}", "solver.cpp:272")
        log(f"Learning Rate Policy: {param.lr_policy}", "solver.cpp:273")
        self.step(param.max_iter - self.iter, after_iteration)
        if self._asked().snapshot or (param.snapshot_after_train and self._snapshot_iter != self.iter):
            self._snapshot_together()

    def conclude(self) -> None:
        """Shows the final loss and runs the final test. As in Caffe, that forward pass moves BatchNorm's statistics."""
        param = self.param
        if not self._asked().stop and self._is_due(param.display):
            self._begun = self.iter, self.net.batch
            self.net.debug_info = param.debug_info
            self.gradients.forward(keep=None if self._readable or param.debug_info else self.net.results)
            self.net.debug_info = False
            self.check()
            self.monitor.remember_loss(1)
            log(f"Iteration {self.iter}, loss = {self.monitor.smoothed_loss():g}", "solver.cpp:310")
        if not self._asked().stop and self._tests_are_due():
            self.test()
        log("Optimization stopped early." if self._asked().stop else "Optimization Done.", "solver.cpp:315")

    @default_float_mode()
    def step(self, count: int, after_iteration: Callback = lambda: None) -> None:
        self._rollback.refuse_torn_copy()
        self._rollback.undo(self)  # in case a second interruption kept the last call from it
        param, end = self.param, self.iter + count
        if count > 0:
            require_policy(param, self._path)
        if self.iter == self._displayed[1]:
            self._displayed = time.monotonic(), self.iter
        self._snapshot_iter = None
        if self.group:
            self.group.compare_start(self)
        asked = self._asked()
        while self.iter < end and not asked.stop:
            if not self._test_and_iterate(is_last=self.iter + 1 == end):
                break
            asked = self._asked()
            if self._is_due(param.snapshot) or asked.snapshot:
                self._snapshot_together()
            elif not param.display and time.monotonic() - self._checked_at > CHECK_SECONDS:
                self.check()
            after_iteration()
        self.check()

    def _test_and_iterate(self, is_last: bool) -> bool:
        """Whole or not at all. Returns False if it was asked to stop during the tests."""
        tests = self._tests_are_due() and bool(self.iter or self.param.test_initialization)
        try:
            self._rollback.begin(self, tests)
            if goes_on := not tests or self.test():
                self._iterate(is_last)
            self._rollback.commit()
        except BaseException as error:
            if is_interruption(error):
                self._rollback.undo(self)
            else:
                self._rollback.commit()
                self.net.realign_sources()
            raise
        return goes_on

    def _iterate(self, is_last: bool) -> None:
        param, displays = self.param, self._is_due(self.param.display)
        for callback in self.on_start:
            callback()
        self.net.debug_info = displays and param.debug_info
        readable = self._readable and bool(is_last or self.on_start or self.on_gradients_ready)
        first, exchange = self.net.batch, self.group.exchange(self) if self.group else None
        self._begun = self.iter, first
        self.gradients.begin_iteration(first, self.batches)
        if self.workers > 1:
            self.net.seek(first + self.rank * param.iter_size)
        for index in range(param.iter_size):
            self._micro_batch(index, readable and index == param.iter_size - 1, exchange)
            (exchange or self._sum).add(index, param.iter_size)
        if self.workers > 1:
            self.net.seek(first + self.batches)
        self.net.debug_info = False
        self.monitor.remember_loss(self._batches_summed)
        if displays or self.on_gradients_ready or param.lr_policy == "plateau":
            self.check()
        if displays:
            self._display()
        for callback in self.on_gradients_ready:
            callback()
        self.apply_update()

    def _micro_batch(self, index: int, readable: bool, exchange: Exchange | None) -> None:
        early = exchange.begin(index) if exchange else []
        if not self.gradients.is_one_program:
            self.gradients.clear()
            self.gradients.forward()
            self.check()
            self.net.backward()
            return
        with contextlib.closing(self.gradients.compute(readable, early)) as completed:
            for _ in completed:
                assert exchange
                exchange.send_next()
        if self.net.device().shares_host_memory:  # so asking costs no waiting
            self.check()

    @default_float_mode()
    def apply_update(self) -> None:
        """Updates the weights from their diffs, which ends the iteration."""
        param, displays = self.param, self._is_due(self.param.display)
        require_policy(param, self._path)
        iteration, step, plateau = self.iter, step_at(param, self.iter, self.current_step), self.plateau
        if param.lr_policy == "plateau":
            loss = float(np.float32(self.monitor.smoothed_loss())) if self.monitor.recent_count else math.inf
            step, plateau = watch_loss(param, iteration, step, plateau, loss)
        rate = learning_rate(param, iteration, step)
        if param.lr_policy == "multistep" and step != self.current_step:
            log(f"MultiStep Status: Iteration {self.iter}, step = {step}", "sgd_solver.cpp:46")
        if displays:
            log(f"Iteration {self.iter}, lr = {rate:g}", "sgd_solver.cpp:105")
        self.update.prepare(rate, iteration, self._batches_summed)
        ended = {"iter": iteration + 1, "current_step": step, "plateau": plateau, "test_scores": {}}
        try:
            self.update.apply()
            vars(self).update(ended)
        except BaseException:
            if self.update.was_applied:
                vars(self).update(ended)
            raise
        if displays and 0 <= param.clip_gradients < (norm := float(self.update.gradient_norm.peek(()))):
            log(
                f"Gradient clipping: scaling down gradients (L2 norm {norm:g} > {param.clip_gradients:g})"
                f" by scale factor {param.clip_gradients / norm:g}",
                "sgd_solver.cpp:92",
            )

    def check(self) -> None:
        """Waits for the device. If a micro-batch has gone wrong, goes back to its iteration and raises the cause."""
        self._checked_at = time.monotonic()
        bad = self.monitor.take_bad_batch()
        if bad is None:
            return
        iteration, first = self._begun
        self.iter = iteration + (bad - first) // self.batches  # the iterations since have changed no weight
        if self.param.lr_policy == "multistep":
            self.current_step = min(self.current_step, sum(value < self.iter for value in self.param.stepvalue))
        raise diagnose(self.net, bad, self.iter)

    def test(self) -> bool:
        """Runs the test nets. If asked to stop meanwhile, it puts them back where they were and returns False."""
        self.check()
        has_finished = self.rank != 0 or self._run_tests()
        return self.group.after_tests(has_finished) if self.group else has_finished

    def _run_tests(self) -> bool:
        positions = [snapshots.position(net, "test") for net in self.test_nets]
        try:
            for index, net in enumerate(self.test_nets):
                self._test(index, net)
        except _StopRequested:
            log("Test interrupted.", "solver.cpp:379")
            for net, position in zip(self.test_nets, positions, strict=True):
                snapshots.return_to(net, "test", position)
            return False
        return True

    def _test(self, index: int, net: Net) -> None:
        def after_batch(batch: int, outputs: list[Array]) -> None:
            if self.requests.stop:
                raise _StopRequested

        log(f"Iteration {self.iter}, Testing net (#{index})", "solver.cpp:330")
        share_weights(net, self.net)
        net.debug_info = self.param.debug_info
        if self.param.eval_type == "detection":
            pools, loss = pool_detections(net, self.param.test_iter[index], after_batch, self._readable)
            self._show_test_loss(loss)
            self.test_scores[index] = report_detections(pools, self.param)
            return
        self.test_scores[index], loss = evaluate(net, self.param.test_iter[index], after_batch, self._readable)
        self._show_test_loss(loss)
        for number, score in enumerate(self.test_scores[index]):
            log(f"    Test net output #{number}: {score}", "solver.cpp:397")

    def _show_test_loss(self, loss: float) -> None:
        if self.param.test_compute_loss:
            log(f"Test loss: {loss:g}", "solver.cpp:384")

    @passing_timeouts()
    def snapshot(self, others_carried: dict[str, Array] | None = None) -> None:
        """Only worker 0 writes, and a script may call this there alone."""
        self._rollback.refuse_torn_copy()
        self.requests.snapshot = False
        self.check()
        if self.rank == 0:
            prefix = snapshot_prefix(self.param, self._path)
            self.last_snapshot = snapshots.write_snapshot(self, prefix, others_carried or {})

    def _snapshot_together(self) -> None:
        if self.group:
            self.check()
            self.group.compare_weights(self.iter)
            self.snapshot(self.group.others_carried())
            self.last_snapshot = self.group.link.share(self.last_snapshot)[0]
        else:
            self.snapshot()
        self._snapshot_iter = self.iter

    def restore(self, path: StrPath) -> None:
        log(f"Resuming from {path}", "caffe.cpp:242")
        self._rollback.commit()
        try:
            with passing_timeouts():
                snapshots.restore_snapshot(self, path)
        except BaseException as error:
            if is_interruption(error):  # half a snapshot would be no state that training ever had
                snapshots.restore_snapshot(self, path)
            raise
        self.last_snapshot, self._displayed = str(path), (time.monotonic(), self.iter)

    def _is_due(self, interval: int) -> bool:
        return bool(interval) and self.iter % interval == 0

    def _tests_are_due(self) -> bool:
        interval = self.param.test_interval
        return bool(interval) and (self.iter - self.param.test_offset) % interval == 0

    def _display(self) -> None:
        (then, since), now = self._displayed, time.monotonic()
        self._displayed, seconds = (now, self.iter), now - then
        pace = f"{(self.iter - since) / (seconds or 1):g} iter/s, {seconds:g}s/{self.param.display} iters"
        log(f"Iteration {self.iter} ({pace}), loss = {self.monitor.smoothed_loss():g}", "solver.cpp:218")
        for number, score in enumerate(scores(self.net, read_outputs(self.net))):
            log(f"    Train net output #{number}: {score}", "solver.cpp:237")
