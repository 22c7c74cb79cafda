"""pycaffe's module-level functions."""

import operator

from isobrew.errors import DeviceError
from isobrew.frontends.caffe import log as glog
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

from ._mode import MODE


def set_mode_cpu() -> None:
    MODE.gpu = False


def set_mode_gpu() -> None:
    """Without a GPU, nets run on the CPU after one line of warning."""
    MODE.gpu = True


def set_device(device_id: int) -> None:
    if operator.index(device_id) < 0:
        raise DeviceError(f"there is no GPU {device_id}: they are numbered from 0")
    MODE.gpu_index = int(device_id)


def set_random_seed(seed: int) -> None:
    """Seeds the nets and solvers made from now on."""
    MODE.seed = operator.index(seed) % 2**64


def init_log(level: int | None = None, stderr: bool = True) -> None:
    """Drops the lines below a level, where 0 is information. Without `stderr`, the log goes to a file."""
    glog.configure(level, stderr)


def log(message: str) -> None:
    glog.log(message, "_caffe.cpp:64", on_any_worker=True)


def layer_type_list() -> list[str]:
    """The types that a net can be built with. Those with "::" stand in for others in isobrew.dnn."""
    return sorted(name for name in LAYER_TYPES if "::" not in name)
