"""pycaffe's solvers."""

import os
from typing import Any, ClassVar

from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.formats.text import read_solver
from isobrew.frontends.caffe.train import solver as engine
from isobrew.ir.float_mode import default_float_mode

from ._mode import MODE
from ._net import Net, around
from ._workers import NCCL, warn_if_alone_in_a_job


class _NextRate:
    """The learning rate of the next update. Caffe 1.0 has no `lr`, so a script may set its own over this."""

    def __get__(self, solver: "Solver | None", owner: type | None = None) -> Any:
        return self if solver is None else solver._isobrew_solver.rate


class Solver:
    """The solver that a file describes. After each call, the nets' blobs and diffs hold what Caffe's would.

    As in pycaffe, `solver_mode` is ignored: `set_mode_gpu` chooses the device.
    """

    _isobrew_type: ClassVar[str | None] = None  # overrides the file's

    @default_float_mode()  # settings are rounded as they are parsed
    def __init__(self, filename: StrPath) -> None:
        warn_if_alone_in_a_job()
        param = read_solver(filename)
        param.type = self._isobrew_type or param.type
        self._isobrew_solver = engine.Solver(param, os.fspath(filename), MODE.device, MODE.seed, readable=True)
        self.net = around(self._isobrew_solver.net)
        self.test_nets = [around(net) for net in self._isobrew_solver.test_nets]

    @property
    def param(self) -> Message:
        """The SolverParameter. A change to `base_lr` reaches the next update."""
        return self._isobrew_solver.param

    @property
    def iter(self) -> int:
        return self._isobrew_solver.iter

    lr = _NextRate()

    def step(self, iters: int) -> None:
        """Runs that many iterations, even past `max_iter`, with the tests and snapshots that fall due."""
        self._isobrew_solver.step(iters)

    def solve(self, resume_file: StrPath | None = None) -> None:
        """Trains up to `max_iter`."""
        if resume_file is not None:
            self._isobrew_solver.restore(resume_file)
        self._isobrew_solver.optimize()
        self._isobrew_solver.conclude()

    def apply_update(self) -> None:
        """Updates the weights from the diffs that the caller's own backward passes left, and counts an iteration."""
        self._isobrew_solver.apply_update()

    def snapshot(self) -> None:
        self._isobrew_solver.snapshot()

    def restore(self, resume_file: StrPath) -> None:
        self._isobrew_solver.restore(resume_file)

    def share_weights(self, net: Net) -> None:
        """Makes `net` use the train net's parameters."""
        net.share_with(self.net)

    def add_callback(self, on_start: engine.Callback | NCCL, on_gradients_ready: engine.Callback | None = None) -> None:
        """Calls the first before each iteration's passes, and the second between those and its update.

        An NCCL, given alone, needs no calls: it joined this solver to the others when it was made.
        """
        if isinstance(on_start, NCCL):
            return
        if on_gradients_ready is None:
            raise TypeError("add_callback takes two functions, or an NCCL")
        self._isobrew_solver.on_start.append(on_start)
        self._isobrew_solver.on_gradients_ready.append(on_gradients_ready)


class SGDSolver(Solver):
    _isobrew_type = "SGD"


class NesterovSolver(SGDSolver):
    _isobrew_type = "Nesterov"


class AdaGradSolver(SGDSolver):
    _isobrew_type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    _isobrew_type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    _isobrew_type = "AdaDelta"


class AdamSolver(SGDSolver):
    _isobrew_type = "Adam"


def get_solver(filename: StrPath) -> Solver:
    """A solver of the class that the file's `type` names."""
    classes = SGDSolver, NesterovSolver, AdaGradSolver, RMSPropSolver, AdaDeltaSolver, AdamSolver
    by_type: dict[str | None, type[Solver]] = {each._isobrew_type: each for each in classes}
    return by_type.get(read_solver(filename).type, Solver)(filename)
