"""pycaffe_job with stand-ins for CuPy and NCCL, on a CPU that keeps its memory apart as a GPU does.

Nothing queued on the transfer stream happens until it is waited for, so a missing wait gives other weights.
"""

import contextlib
import ctypes
import os
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pycaffe_job
from train_support import Card

import caffe._mode
from isobrew.devices.cpu.isa import choose
from isobrew.devices.memory import Buffer
from isobrew.frontends.caffe.train.workers.local import LocalLink
from isobrew.frontends.caffe.train.workers.rendezvous import new_uid
from isobrew.frontends.caffe.train.workers.transport import HostTransport

FLOAT32, TRANSFER_STREAM = 7, 1234
queued, group = [], None


class Memory(np.ndarray):
    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)


class CudaCard(Card):
    name = "cuda:0"
    current = contextlib.nullcontext

    def allocate(self, size):
        return Buffer(super().allocate(size).handle.view(Memory), size)

    @staticmethod
    def array(placed):
        return Card.array(placed._replace(buffer=Buffer(np.asarray(placed.buffer.handle), 0)))


class Event:
    def __init__(self, after):
        self._after = after

    def happen(self):
        for index in range(self._after):
            work, queued[index] = queued[index], lambda: None
            work()

    @property
    def done(self):
        self.happen()
        return True


class Stream:
    def __init__(self, non_blocking):
        self.ptr = TRANSFER_STREAM if non_blocking else 0

    def record(self):
        return Event(len(queued) if self.ptr else 0)

    def wait_event(self, event):
        event.happen()


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        NcclCommunicator.wire = HostTransport(LocalLink(commId.decode(), rank, ndev))

    def send(self, sendbuf, count, datatype, peer, stream):
        self._add(0, sendbuf, count, datatype, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._add(1, recvbuf, count, datatype, peer, stream)

    def _add(self, side, address, count, datatype, peer, stream):
        assert (datatype, stream) == (FLOAT32, TRANSFER_STREAM)
        group[side].append((peer, np.frombuffer((ctypes.c_float * count).from_address(address), np.float32)))

    def check_async_error(self):
        pass


def group_start():
    global group
    group = [], []


def group_end():
    global group
    calls, group = group, None
    queued.append(lambda: NcclCommunicator.wire._move(*calls))


def work(*arguments):
    cupy, cuda, card = ModuleType("cupy"), ModuleType("cupy.cuda"), CudaCard(choose("native"), 1)
    cupy.cuda, cuda.Stream, Stream.null = cuda, Stream, Stream(non_blocking=False)
    cuda.Device = lambda: SimpleNamespace(pci_bus_id=os.getpid())
    cuda.nccl = SimpleNamespace(
        NCCL_FLOAT32=FLOAT32,
        NcclCommunicator=NcclCommunicator,
        NcclError=type("NcclError", (RuntimeError,), {}),
        get_unique_id=lambda: new_uid().encode(),
        get_version=lambda: 22809,
        groupStart=group_start,
        groupEnd=group_end,
    )
    sys.modules.update({"cupy": cupy, "cupy.cuda": cuda})
    caffe._mode.open_device = lambda name, threads: card
    pycaffe_job.work(*arguments)


if __name__ == "__main__":
    pycaffe_job.main(work=work)
