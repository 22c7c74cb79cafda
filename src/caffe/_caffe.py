"""The names that scripts take from `caffe._caffe`, which in Caffe is the compiled part."""

from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.core.python import UserLayer as Layer
from isobrew.frontends.caffe.layers.core.user_blob import BlobList as BlobVec
from isobrew.frontends.caffe.layers.core.user_blob import UserBlob as Blob
from isobrew.version import CAFFE_VERSION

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

__version__ = CAFFE_VERSION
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
