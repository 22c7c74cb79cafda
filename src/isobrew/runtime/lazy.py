"""Contents that are computed only if someone reads them."""

from collections.abc import Callable, Mapping, Sequence

from isobrew.devices.base import Device
from isobrew.ir.tensor import Tensor, Value
from isobrew.ir.types import Array
from isobrew.plan.program import Placed

from .function import Function
from .storage import Storage
from .tracer import Tracer


def trace_copies(copies: Mapping[Value, tuple[Storage, Storage]], tracer: Tracer) -> None:
    """Backs up the inputs of an earlier trace, each from its source to its target."""
    for value, (source, target) in copies.items():
        tracer.update(target, tracer.read(source, value.shape))


class Lazy:
    """Tensors of an earlier trace, and where the values behind them lie.

    It refers to none of the storages that wait for it, so these free it when they go.
    """

    def __init__(
        self, tensors: Sequence[Tensor], sources: Mapping[Value, Storage], device: Callable[[], Device]
    ) -> None:
        self._tensors, self._sources, self._device = tensors, sources, device
        self._results: list[Storage] = []
        self._function = Function.of(self._trace)
        self._has_run_on: Device | None = None

    def promise(self, storages: Sequence[Storage]) -> None:
        """Each storage gets its tensor when it is next read, from what the sources then hold."""
        self._has_run_on = None
        for index, storage in enumerate(storages):
            storage.defer(self, index)

    def deliver(self, index: int, storage: Storage) -> None:
        if storage.changes:  # a parameter is updated where it lies, so it needs memory of its own
            storage.write(self.download(index))
        else:
            storage.adopt(*self._result(index))

    def download(self, index: int) -> Array:
        device, placed = self._result(index)
        return device.download(placed)

    def _result(self, index: int) -> tuple[Device, Placed]:
        if self._has_run_on is None:
            self._function(device := self._device())
            self._has_run_on = device
        placed = self._results[index].placed
        assert placed
        return self._has_run_on, placed

    def _trace(self, tracer: Tracer) -> None:
        for value, storage in self._sources.items():
            tracer.bind(value, storage)
        self._results = self._results or [Storage(tracer.device.real, dtype=t.dtype) for t in self._tensors]
        tracer.outputs.update(zip(self._results, self._tensors, strict=True))
