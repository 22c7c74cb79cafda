"""Solver snapshots: the binary .solverstate and its HDF5 form."""

import io
import os
from dataclasses import dataclass, field
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from isobrew.errors import ModelError
from isobrew.files import StrPath
from isobrew.identify import Kind, wrong_kind
from isobrew.ir.scalar import FLOAT_MAX
from isobrew.ir.types import Array

from . import wire
from .blobs import StoredBlob, decode_blobs, encode_blob
from .hdf5 import is_hdf5, read_array, read_dataset, reading, write_arrays, writing
from .schema import Message, pb

RESUME_FORMAT = 1


class Plateau(NamedTuple):
    """The state of SSD's "plateau" policy, under the names that its snapshots use."""

    minimum_loss: float = FLOAT_MAX  # a float32
    iter_last_event: int = 0  # of the last new minimum or cut


@dataclass
class SolverState:
    """A snapshot. `seed` and `extra` are isobrew's additions, which Caffe neither writes nor reads."""

    iteration: int
    learned_net: str
    current_step: int
    history: list[StoredBlob]
    seed: int | None = None
    extra: dict[str, Array] = field(default_factory=dict)
    plateau: Plateau | None = None


def read_solver_state(path: StrPath) -> SolverState:
    state, resume = _read_hdf5(path) if is_hdf5(path) else _read_binary(path)
    if resume.format > RESUME_FORMAT:
        raise ModelError(
            f"{path}: a newer isobrew wrote this snapshot in format {resume.format}, "
            f"and this one reads only up to format {RESUME_FORMAT}; upgrade isobrew"
        )
    state.seed = resume.seed if resume.HasField("seed") else None
    state.extra = {array.name: _decode_array(path, array) for array in resume.array}
    return state


def write_solver_state(path: StrPath, state: SolverState, hdf5: bool) -> None:
    """Save a snapshot that Caffe can resume from too. Equal states give equal bytes."""
    arrays = [pb.NamedArray(name=name, npy=_encode_array(state.extra[name])) for name in sorted(state.extra)]
    resume = pb.ResumeState(format=RESUME_FORMAT, seed=state.seed, array=arrays)
    write = _write_hdf5 if hdf5 else _write_binary
    write(path, state, resume)


def _read_binary(path: StrPath) -> tuple[SolverState, Message]:
    with wire.reading(path, pb.SolverState, Kind.STATE) as message:
        iteration = message.integer("iter")
        # A mean image has integers in fields 1 and 2.
        if iteration is None or message.integer("learned_net") is not None:
            raise DecodeError("not a snapshot")
        state = SolverState(
            iteration=iteration,
            learned_net=os.fsdecode(message.string("learned_net")),
            current_step=message.integer("current_step") or 0,
            history=decode_blobs(message.chunks("history"), f"{path}: history blob"),
        )
        minimum_loss, last_event = message.real("minimum_loss"), message.integer("iter_last_event")
        if minimum_loss is not None and last_event is not None:
            state.plateau = Plateau(minimum_loss, last_event)
        return state, pb.ResumeState.FromString(message.string("isobrew"))


def _write_binary(path: StrPath, state: SolverState, resume: Message) -> None:
    # Our additions go before the history: a file cut short between two fields then loses history, which the solver
    # notices, and does not pass for one of Caffe's.
    pieces: wire.Pieces = [pb.SolverState(iter=state.iteration).SerializeToString()]
    pieces += wire.field(pb.SolverState, "learned_net", [os.fsencode(state.learned_net)])
    plateau = state.plateau._asdict() if state.plateau else {}
    pieces.append(pb.SolverState(current_step=state.current_step, isobrew=resume, **plateau).SerializeToString())
    for blob in state.history:
        pieces += wire.field(pb.SolverState, "history", encode_blob(blob.data))
    wire.write_message(path, pieces)


def _read_hdf5(path: StrPath) -> tuple[SolverState, Message]:
    with reading(path) as file:
        if "history" not in file:
            raise wrong_kind(str(path), Kind.HDF5_WEIGHTS if "data" in file else Kind.HDF5, Kind.STATE)
        state = SolverState(
            iteration=int(_read_scalar(file["iter"])),
            learned_net=os.fsdecode(_read_scalar(file["learned_net"])) if "learned_net" in file else "",
            current_step=int(_read_scalar(file["current_step"])),
            history=[read_array(file["history"][str(index)]) for index in range(len(file["history"]))],
        )
        if "minimum_loss" in file and "iter_last_event" in file:
            state.plateau = Plateau(
                float(_read_scalar(file["minimum_loss"])), int(_read_scalar(file["iter_last_event"]))
            )
        resume = read_dataset(file["isobrew"]).tobytes() if "isobrew" in file else b""
    try:
        return state, pb.ResumeState.FromString(resume)
    except DecodeError:
        raise ModelError(f'{path}: the dataset "isobrew" is corrupt') from None


def _write_hdf5(path: StrPath, state: SolverState, resume: Message) -> None:
    datasets = {
        "iter": np.array([state.iteration], np.int32),
        "learned_net": np.array(os.fsencode(state.learned_net) + b"\0"),  # Caffe reads a C string
        "current_step": np.array([state.current_step], np.int32),
        "isobrew": np.frombuffer(resume.SerializeToString(), np.uint8),
    }
    if state.plateau:
        datasets["minimum_loss"] = np.array([state.plateau.minimum_loss], np.float32)
        datasets["iter_last_event"] = np.array([state.plateau.iter_last_event], np.int32)
    with writing(path) as file:
        for name, data in datasets.items():
            file.create_dataset(name, data=data, track_times=False)
        write_arrays(file.create_group("history"), [blob.data for blob in state.history])


def _read_scalar(dataset: Any) -> Any:
    return read_dataset(dataset).item()


def _encode_array(array: Array) -> bytes:
    encoded = io.BytesIO()
    np.save(encoded, np.asarray(array, order="C"), allow_pickle=False)
    return encoded.getvalue()


def _decode_array(path: StrPath, array: Message) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(array.npy), allow_pickle=False)
    except (ValueError, SyntaxError, TokenError, MemoryError) as error:  # NumPy parses the header as Python
        raise ModelError(f'{path}: the array "{array.name}" is corrupt: {error}') from None
