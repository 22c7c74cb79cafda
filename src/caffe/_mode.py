"""Caffe's process-wide settings: CPU or GPU mode, the GPU's number and the random seed."""

import secrets
from dataclasses import dataclass

from isobrew.devices import open_device, requested_device
from isobrew.devices.base import Device
from isobrew.devices.choice import gpu_name, share_of_cores
from isobrew.frontends.caffe.worker import WORKER


@dataclass
class Mode:
    gpu: bool = False
    gpu_index: int = 0
    seed: int | None = None

    def device(self) -> Device:
        """ISOBREW_DEVICE overrides the mode. GPU mode without a GPU means the CPU, since the bits are the same."""
        name = requested_device() or (self.gpu and gpu_name(self.gpu_index, quiet=WORKER.rank > 0)) or "cpu"
        return open_device(name, share_of_cores(WORKER.count)) if WORKER.count > 1 else open_device(name)

    def new_seed(self) -> int:
        return secrets.randbits(63) if self.seed is None else self.seed


MODE = Mode()
