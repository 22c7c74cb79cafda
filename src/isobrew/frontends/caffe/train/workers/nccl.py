"""The transport between CUDA devices. NCCL only sends and receives, since its reductions choose their order."""

import contextlib
import os
import socket
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from isobrew.devices.base import Device
from isobrew.devices.memory import Buffer
from isobrew.errors import DeviceError
from isobrew.frontends.caffe.log import log

from .link import Link, WorkerLost
from .transport import Finish, HostTransport, Rows, Sends, Transport

if TYPE_CHECKING:
    from isobrew.devices.gpu.cuda import CudaDevice

POLL_SECONDS = 0.00005
GRACE_SECONDS = 5  # NCCL can notice a dying worker before the link, which knows its name, does


def choose_transport(link: Link, device: Device) -> Transport:
    """NCCL if every worker has it and a CUDA device of its own, as it requires."""
    cards = link.share(_card(cast("CudaDevice", device)) if device.name.startswith("cuda") else None)
    if all(cards) and len(set(cards)) == len(cards):
        return NcclTransport(link, cast("CudaDevice", device))
    return HostTransport(link)


def _card(device: "CudaDevice") -> str | None:
    """Names the GPU as NCCL tells it from others, or gives None without NCCL."""
    import cupy

    try:
        from cupy.cuda import nccl

        nccl.get_version()
    except (ImportError, AttributeError, RuntimeError) as error:  # which one depends on CuPy's build
        log(f"NCCL is not usable, so gradients go through the host: {error}")
        return None
    with device.current():
        return f"{os.environ.get('NCCL_HOSTID') or socket.gethostname()} {cupy.cuda.Device().pci_bus_id}"


class NcclTransport(Transport):
    """Transfers run on a stream of their own. Events order them with the default stream, where programs run."""

    name = "NCCL"

    def __init__(self, link: Link, device: "CudaDevice") -> None:
        import cupy
        from cupy.cuda import nccl

        super().__init__(link)
        self._device, self._nccl, self._programs = device, nccl, cupy.cuda.Stream.null
        with self._driver():
            uid = bytes.fromhex(link.share(nccl.get_unique_id().hex() if link.rank == 0 else None)[0])
            self._communicator = nccl.NcclCommunicator(link.count, uid, link.rank)
            self._transfers = cupy.cuda.Stream(non_blocking=True)
            self._latest = self._transfers.record()

    @contextlib.contextmanager
    def _driver(self) -> Iterator[None]:
        try:
            with self._device.current():
                yield
        except self._nccl.NcclError as error:
            deadline = time.monotonic() + GRACE_SECONDS
            while time.monotonic() < deadline:
                self.link.check_alive()
                time.sleep(POLL_SECONDS)
            raise DeviceError(f"NCCL failed on {self._device.name}: {error}; NCCL_DEBUG=WARN says more") from None

    def _address(self, rows: Rows, row: int) -> int:
        placed = rows.storage.place(self._device, rows.shape)
        assert isinstance(placed.buffer, Buffer) and placed.is_row_major
        return int(placed.buffer.handle.data.ptr) + 4 * (placed.offset + row * rows.shape[1])

    def start(self, sends: Sends, target: Rows, senders: Sequence[int]) -> Finish:
        # Placing a storage may upload it, which must come before the event.
        calls = [(self._communicator.send, self._address(rows, row), rank) for rank, rows, row in sends]
        calls += [(self._communicator.recv, self._address(target, row), rank) for row, rank in enumerate(senders)]
        placed = target.storage.place(self._device, target.shape)
        with self._driver():
            self._transfers.wait_event(self._programs.record())
            self._nccl.groupStart()
            for call, address, rank in calls:
                call(address, target.shape[1], self._nccl.NCCL_FLOAT32, rank, self._transfers.ptr)
            self._nccl.groupEnd()
            arrived = self._latest = self._transfers.record()

        def finish() -> None:
            with self._driver():
                self._programs.wait_event(arrived)
            target.storage.adopt(self._device, placed)

        return finish

    def settle(self) -> None:
        """NCCL would wait for ever for a worker that has died, and so would whoever waits for the GPU."""
        try:
            with self._driver():
                while not self._latest.done:
                    self.link.check_alive()
                    self._communicator.check_async_error()
                    time.sleep(POLL_SECONDS)
        except (WorkerLost, DeviceError):
            self._communicator.abort()
            raise
