"""The names that scripts take from `caffe._caffe`, which in Caffe is the compiled part."""

import warnings

from isobrew.devices.base import Buffer
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.python import BlobList as BlobVec
from isobrew.frontends.caffe.layers.core.python import UserLayer as Layer
from isobrew.ir.tensor import Shape
from isobrew.runtime.storage import Storage

from ._mode import MODE
from ._net import Net
from ._settings import init_log, layer_type_list, log, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from ._solvers import (
    AdaDeltaSolver,
    AdaGradSolver,
    AdamSolver,
    NesterovSolver,
    RMSPropSolver,
    SGDSolver,
    Solver,
    get_solver,
)
from ._timer import Timer
from ._workers import NCCL, has_nccl, set_multiprocess, set_solver_count, set_solver_rank, solver_count, solver_rank

__version__ = "1.0.0"
__all__ = [
    "NCCL",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Blob",
    "BlobVec",
    "BoolVec",
    "DtypeVec",
    "IntVec",
    "Layer",
    "LayerParameter",
    "LayerVec",
    "NesterovSolver",
    "Net",
    "NetVec",
    "RMSPropSolver",
    "RawBlobVec",
    "SGDSolver",
    "Solver",
    "SolverParameter",
    "StringVec",
    "Timer",
    "get_solver",
    "has_nccl",
    "init_log",
    "layer_type_list",
    "log",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
]

LayerParameter, SolverParameter = pb.LayerParameter, pb.SolverParameter
BoolVec = DtypeVec = IntVec = LayerVec = NetVec = RawBlobVec = StringVec = list


def _cuda_address(storage: Storage, shape: Shape) -> int:
    """Where the numbers lie on the GPU, in row-major order, for other CUDA code to read or write."""
    device = MODE.device()
    if not device.name.startswith("cuda"):
        raise AttributeError(f"a blob has a GPU address only under CUDA, and the device is {device.name}")
    if storage.is_leased:
        warnings.warn("writes to a blob's GPU address are lost while a NumPy view of it exists", stacklevel=3)
    storage.send(device, storage.peek(shape))
    buffer = storage.place(device, shape).buffer
    assert isinstance(buffer, Buffer)
    return int(buffer.handle.data.ptr)


# These depend on pycaffe's mode, of which a Blob knows nothing.
Blob._gpu_data_ptr = property(lambda blob: _cuda_address(blob.storage, blob.shape))  # type: ignore[attr-defined]
Blob._gpu_diff_ptr = property(lambda blob: _cuda_address(blob.diff_storage, blob.shape))  # type: ignore[attr-defined]
