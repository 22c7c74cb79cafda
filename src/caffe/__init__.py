"""pycaffe's names, over isobrew."""

from isobrew.frontends.caffe.formats.schema import pb as _pb
from isobrew.frontends.caffe.layers.core.python import UserLayer as Layer

from . import _caffe, classifier, detector, io, net_spec, proto, pycaffe
from ._net import Net
from ._settings import init_log, layer_type_list, log, set_device, set_mode_cpu, set_mode_gpu, set_random_seed
from ._solvers import AdaDeltaSolver, AdaGradSolver, AdamSolver, NesterovSolver, RMSPropSolver, SGDSolver, get_solver
from ._timer import Timer
from ._workers import NCCL, has_nccl, set_multiprocess, set_solver_count, set_solver_rank, solver_count, solver_rank
from .classifier import Classifier
from .detector import Detector
from .net_spec import NetSpec, layers, params, to_proto

TRAIN: int = _pb.TRAIN
TEST: int = _pb.TEST
__version__ = _caffe.__version__
__all__ = [
    "NCCL",
    "TEST",
    "TRAIN",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "Classifier",
    "Detector",
    "Layer",
    "NesterovSolver",
    "Net",
    "NetSpec",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "_caffe",
    "classifier",
    "detector",
    "get_solver",
    "has_nccl",
    "init_log",
    "io",
    "layer_type_list",
    "layers",
    "log",
    "net_spec",
    "params",
    "proto",
    "pycaffe",
    "set_device",
    "set_mode_cpu",
    "set_mode_gpu",
    "set_multiprocess",
    "set_random_seed",
    "set_solver_count",
    "set_solver_rank",
    "solver_count",
    "solver_rank",
    "to_proto",
]
