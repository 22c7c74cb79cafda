"""A resumed run carries on in the arithmetic that its snapshot records."""

import numpy as np

from isobrew.errors import Error, ModelError
from isobrew.frontends.caffe.formats.state import SolverState
from isobrew.frontends.caffe.layers.base import DeviceLayer
from isobrew.ir.arithmetic import ARITHMETICS, FIRST_RELEASE, Arithmetic
from isobrew.ir.types import Array

from .state import TrainingState

KEY = "arithmetic"


def record(solver: TrainingState) -> dict[str, Array]:
    return {KEY: np.array(solver.net.arithmetic.name.encode())}


def to_resume_in(solver: TrainingState, state: SolverState, path: str) -> Arithmetic:
    if KEY not in state.extra:  # Caffe's own snapshots have no seed either, and no bits to keep
        recorded = solver.net.arithmetic if state.seed is None else FIRST_RELEASE
    elif (array := state.extra[KEY]).shape or array.dtype.kind != "S":
        raise ModelError(f'{path}: the snapshot is corrupt: "{KEY}" holds {array.dtype} of shape {array.shape}')
    elif (name := array.item().decode(errors="replace")) in ARITHMETICS:
        recorded = ARITHMETICS[name]
    else:
        raise ModelError(f"{path}: it was trained in the arithmetic {name[:40]!a}, which this isobrew lacks: upgrade")
    if (asked := solver.requested_arithmetic) and not asked.agrees_with(recorded, in_onnx=False):
        raise Error(
            f"{path} was trained in the arithmetic {recorded.name}, but {asked.name} was asked for, which gives other"
            " bits. To resume, leave out --arithmetic and unset ISOBREW_ARITHMETIC. To change the arithmetic, start"
            " afresh from the snapshot's weights"
        )
    return recorded


def switch(solver: TrainingState, arithmetic: Arithmetic) -> None:
    """The nets exist before a snapshot is restored, and may have been traced."""
    if arithmetic == solver.net.arithmetic:
        return
    for net in solver.net, *solver.test_nets:
        net.arithmetic = arithmetic
        for step in net.steps:
            if isinstance(step.layer, DeviceLayer):
                step.layer.arithmetic = arithmetic
        net.functions.clear()
    solver.gradients.function.forget()
