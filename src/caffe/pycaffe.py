"""The names that scripts take from `caffe.pycaffe`."""

from collections import OrderedDict

import numpy as np

from ._net import Net
from ._solvers import AdaDeltaSolver, AdaGradSolver, AdamSolver, NesterovSolver, RMSPropSolver, SGDSolver
from ._timer import Timer
from ._workers import NCCL

__all__ = [
    "NCCL",
    "AdaDeltaSolver",
    "AdaGradSolver",
    "AdamSolver",
    "NesterovSolver",
    "Net",
    "OrderedDict",
    "RMSPropSolver",
    "SGDSolver",
    "Timer",
    "np",
]
