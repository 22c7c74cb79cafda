"""Contents that are computed only if someone reads them."""

from collections.abc import Callable, Mapping, Sequence

from isobrew.devices.base import Device
from isobrew.ir.tensor import Tensor, Value

from .function import Function
from .storage import Storage
from .tracer import Tracer


class Lazy:
    """Tensors of an earlier trace, and where the values behind them lie.

    It refers to none of the storages that wait for it, so these free it when they go.
    """

    def __init__(
        self, tensors: Sequence[Tensor], sources: Mapping[Value, Storage], device: Callable[[], Device]
    ) -> None:
        self._tensors, self._sources, self._device = tensors, sources, device
        self._results: list[Storage] = []
        self._function, self._has_run = Function.of(self._trace), False

    def promise(self, storages: Sequence[Storage]) -> None:
        """Each storage gets its tensor when it is next read, from what the sources then hold."""
        self._has_run = False
        for index, storage in enumerate(storages):
            storage.defer(self, index)

    def result(self, index: int) -> Storage:
        if not self._has_run:
            self._function(self._device())
            self._has_run = True
        return self._results[index]

    def _trace(self, tracer: Tracer) -> None:
        for value, storage in self._sources.items():
            tracer.bind(value, storage)
        self._results = self._results or [Storage(tracer.device.real, dtype=t.dtype) for t in self._tensors]
        tracer.outputs.update(zip(self._results, self._tensors, strict=True))
