"""Writes and restores a solver's state. docs/training.md lists what is added to Caffe's."""

import ntpath
import os
import re

import numpy as np

from isobrew.errors import Error, ModelError
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.blobs import StoredBlob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.state import Plateau, SolverState, read_solver_state, write_solver_state
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.step import Carried
from isobrew.frontends.caffe.net.weights import load_weights, save_weights
from isobrew.ir.types import Array
from isobrew.runtime.storage import Storage
from isobrew.temporaries import temporary_path

from . import arithmetic
from .diagnosis import is_finite
from .state import TrainingState


def check_writable(prefix: str) -> None:
    folder = os.path.dirname(prefix) or "."
    try:
        with temporary_path(folder) as trial, open(trial, "xb", buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        raise Error(
            f'snapshots cannot be written to the folder "{folder}" (snapshot_prefix): {error.strerror or error}'
        ) from None


def position(net: Net, name: str) -> dict[str, Array]:
    """What, beside its weights and seed, decides a net's next pass."""
    return {f"{name}/batch": np.array(net.batch, "<i8")} | carried(net, name)


def carried(net: Net, name: str) -> dict[str, Array]:
    return {
        f"{name}/carried/{layer}/{state}/{'x'.join(map(str, shape))}": storages.now.copy(shape)
        for (layer, state, shape), storages in net.carried.items()
    }


def worker_name(rank: int) -> str:
    """The name under which a snapshot holds the recurrent state of a worker's train net."""
    return f"train{rank or ''}"


def return_to(net: Net, name: str, arrays: dict[str, Array], carrier: str | None = None) -> None:
    """Goes to a `position`, or to the start if the arrays hold none. `carrier` names another's recurrent state."""
    net.forget_state()
    for key, array in arrays.items():
        if match := re.fullmatch(rf"{carrier or name}/carried/([0-9]+)/(.*)/[0-9x]*", key):
            net.carried.setdefault((int(match[1]), match[2], array.shape), Carried(Storage(), Storage())).now.write(
                array
            )
    net.seek(int(arrays.get(f"{name}/batch", 0)))


def _named_nets(solver: TrainingState) -> dict[str, Net]:
    return {"train": solver.net} | {f"test{k}": net for k, net in enumerate(solver.test_nets)}


def write_snapshot(solver: TrainingState, prefix: str, others_carried: dict[str, Array]) -> str:
    """Returns the name of the state's file. That appears last, so where it exists its weights do too."""
    net, hdf5 = solver.net, solver.param.snapshot_format == pb.SolverParameter.HDF5
    for step in net.steps:
        if not all(map(is_finite, step.layer.blobs)):
            raise Error(f"{step.where}: its weights are not finite at iteration {solver.iter}; no snapshot is written")
    kind, suffix = ("HDF5", ".h5") if hdf5 else ("binary proto", "")
    weights, path = (f"{prefix}_iter_{solver.iter}.{ending}{suffix}" for ending in ("caffemodel", "solverstate"))
    history = [
        StoredBlob(storage.peek(p.blob.shape)) for storages in solver.update.history for p, storage in storages.items()
    ]
    extra = {"losses": solver.monitor.recent_losses, "batches": np.array(solver.batches, "<i8")} | others_carried
    extra |= arithmetic.record(solver)
    for name, member in _named_nets(solver).items():
        extra |= position(member, name)
    plateau = solver.plateau if solver.param.lr_policy == "plateau" else None
    state = SolverState(solver.iter, weights, solver.current_step, history, net.seed, extra, plateau)
    log(f"Snapshotting to {kind} file {weights}", "solver.cpp:447")
    log(f"Snapshotting solver state to {kind} file {path}", "sgd_solver.cpp:273")
    # Both files get their room before either replaces one, so a full disk cannot break up an earlier run's pair.
    try:
        with temporary_path(os.path.dirname(path) or ".") as unfinished:
            write_solver_state(unfinished, state, hdf5)
            save_weights(net, weights, hdf5, solver.param.snapshot_diff)
            os.replace(unfinished, path)
    except (Error, OSError) as error:
        cause = error.__cause__ or error
        raise Error(f"the snapshot {path} cannot be written: {getattr(cause, 'strerror', None) or cause}") from None
    return path


def _is_sound(name: str, array: Array) -> bool:
    if name == "batches" or name.endswith("/batch"):
        return array.shape == () and array.dtype.kind == "i" and 0 <= int(array) < 2**48
    if name == "losses":
        return array.ndim == 1 and array.dtype.kind == "f"
    return "/carried/" not in name or array.dtype.kind == "f"


def restore_snapshot(solver: TrainingState, path: StrPath) -> None:
    """Nothing changes unless everything fits."""
    state, path = read_solver_state(path), os.fspath(path)
    slots = [slot for storages in solver.update.history for slot in storages.items()]
    if not all(0 <= count < 2**31 for count in (state.iteration, state.current_step)):
        raise ModelError(f"{path}: the snapshot is corrupt: its iteration or step is negative or too large")
    for name, array in state.extra.items():
        if not _is_sound(name, array):
            raise ModelError(f'{path}: the snapshot is corrupt: "{name}" holds {array.dtype} of shape {array.shape}')
    if len(state.history) != len(slots):
        raise ModelError(
            f"{path}: it holds {len(state.history)} history blobs, but {solver.param.type} needs {len(slots)} for this"
            " net; it comes from another net or type of solver"
        )
    for stored, (learnable, _) in zip(state.history, slots, strict=True):
        if not stored.fits(learnable.blob.shape):
            raise ModelError(
                f'{path}: its history for layer "{learnable.owner}" has shape {stored.data.shape},'
                f" but the parameter has shape {learnable.blob.shape}"
            )
    recorded = arithmetic.to_resume_in(solver, state, path)
    if state.learned_net:
        # The name is relative to wherever training ran, and snapshots get moved, also from Windows.
        beside = os.path.join(os.path.dirname(path), ntpath.basename(state.learned_net))
        load_weights(solver.net, beside if os.path.isfile(beside) else state.learned_net)
    arithmetic.switch(solver, recorded)
    for stored, (_, storage) in zip(state.history, slots, strict=True):
        storage.write(stored.data)
    for name, net in _named_nets(solver).items():
        net.reseed(net.seed if state.seed is None else state.seed)
        return_to(net, name, state.extra, worker_name(solver.rank) if net is solver.net else None)
    solver.iter, solver.current_step = state.iteration, state.current_step
    solver.plateau = state.plateau or Plateau()
    solver.monitor.recent_losses = state.extra.get("losses", np.zeros(0, np.float32))
    if state.seed is None:
        log(f"{path} holds no position in the data, which starts again")
    else:
        log(f"Random seed: {state.seed}, from the snapshot")
        log(f"Arithmetic: {recorded.name}, from the snapshot")
    if (batches := int(state.extra.get("batches", solver.batches))) != solver.batches:
        log(
            f"{path} was trained with {batches} micro-batch(es) an iteration, and workers x iter_size is now"
            f" {solver.batches}. Training carries on, but not to the weights that the first run would have reached"
        )
