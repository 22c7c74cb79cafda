"""A Function: operations that are traced once for many sizes, planned, bound to memory, and then only called."""

import functools
import inspect
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

from isobrew.devices.base import Device

from .dynamic_axes import InputShapes
from .moving_inputs import MovingInputs
from .storage import Storage
from .tracer import Tracer
from .variable import Variable
from .variant import Variant
from .variants import Variants


class Operation:
    """A node of a function. It must not refer to the function's owner, which would then outlive its last user."""

    name = ""
    on_host = False
    inputs: Sequence[Variable] = ()
    outputs: Sequence[Variable] = ()
    awaited: Sequence[Variable] = ()  # inputs whose contents tracing reads, so an earlier program must write them

    def trace(self, tracer: Tracer) -> None:
        """Traces an operation of the device."""
        raise NotImplementedError

    def call(self, keeps_all: bool) -> None:
        """Runs an operation of the host, which may give its outputs any shape."""
        raise NotImplementedError


class HostCall:
    def __init__(self, operation: Operation, keeps_all: bool) -> None:
        self.operation, self._keeps_all = operation, keeps_all

    def run(self) -> None:
        self.operation.call(self._keeps_all)


class _DeviceStage:
    """Operations between two host calls, and their variants by device and arguments."""

    def __init__(self, operations: Sequence[Operation], position: int, last_reads: dict[Storage, int] | None) -> None:
        """`last_reads` has the position of the last stage that reads each storage. Without it, all are stored."""
        self.operations, self._position, self._last_reads = operations, position, last_reads
        self.variants: dict[Hashable, Variants] = {}
        self.moving = MovingInputs()

    def trace(self, device: Device, arguments: tuple[Hashable, ...], shapes: InputShapes) -> Tracer:
        tracer = Tracer(device, shapes, arguments, keeps_all=self._last_reads is None)
        for operation in self.operations:
            operation.trace(tracer)
        checked = {check.storage for check in tracer.checks}
        for storage in tracer.written:
            if self._last_reads is None or storage in checked or self._last_reads.get(storage, 0) > self._position:
                tracer.store(storage)
        self.moving.note(tracer)
        return tracer


def _groups(operations: Sequence[Operation]) -> list[list[Operation]]:
    """Runs of host calls, and runs of operations that can be one program."""
    groups: list[list[Operation]] = []
    written: set[Variable] = set()
    for operation in operations:
        if not groups or operation.on_host != groups[-1][0].on_host or not written.isdisjoint(operation.awaited):
            groups.append([])
            written.clear()
        groups[-1].append(operation)
        written.update(operation.outputs)
    return groups


class Function:
    def __init__(
        self,
        operations: Sequence[Operation],
        results: Collection[Variable] | None = None,
        *,
        parameters_are_constant: bool = False,
        fuse: bool = True,
    ) -> None:
        """With `results`, only those variables can be read after a call, and the others' memory is reused.

        If `parameters_are_constant`, what follows from them alone is computed only after one has changed.
        """
        self._options = parameters_are_constant, fuse
        self._stages: list[HostCall | _DeviceStage] = []
        groups = _groups(operations)
        last_reads = {each.storage: k for k, group in enumerate(groups) for op in group for each in op.inputs}
        last_reads |= {variable.storage: len(groups) for variable in results or ()}
        for position, group in enumerate(groups):
            if group[0].on_host:
                self._stages += [HostCall(operation, results is None) for operation in group]
            else:
                self._stages.append(_DeviceStage(group, position, None if results is None else last_reads))

    @classmethod
    def of(cls, trace: Callable[..., None]) -> "Function":
        """The function of one operation, `trace(tracer, *arguments)`."""
        return cls([Traced(trace)])

    def __call__(self, device: Device, *arguments: Hashable) -> None:
        """The arguments are constants of the program, so each combination is traced once."""
        for stage in self._stages:
            (stage if isinstance(stage, HostCall) else self._variant(stage, device, arguments)).run()

    def stages(self, device: Device) -> Iterator[HostCall | Variant]:
        """A call taken apart. The caller must run each before asking for the next, whose shapes may follow from it."""
        for stage in self._stages:
            yield stage if isinstance(stage, HostCall) else self._variant(stage, device, ())

    def _variant(self, stage: _DeviceStage, device: Device, arguments: tuple[Hashable, ...]) -> Variant:
        if stage.moving.variables:
            stage.moving.settle()
        known = stage.variants.get((device, arguments))
        if known is None:
            known = stage.variants[device, arguments] = Variants(device, *self._options)
        return known.find(functools.partial(stage.trace, device, arguments))

    def latest_variants(self) -> list[Variant]:
        stages = (stage for stage in self._stages if isinstance(stage, _DeviceStage))
        return [known.latest for stage in stages for known in stage.variants.values() if known.latest]

    def sole_variant(self) -> Variant | None:
        """The one that last ran, if it is all that a call does and its sizes are fixed."""
        if len(self._stages) == 1 and isinstance(stage := self._stages[0], _DeviceStage) and len(stage.variants) == 1:
            (known,) = stage.variants.values()
            return known.latest if type(known.latest) is Variant else None
        return None

    def forget(self) -> None:
        """Drops the variants, after a change that no guard sees."""
        for stage in self._stages:
            if isinstance(stage, _DeviceStage):
                stage.variants.clear()


class Traced(Operation):
    """An operation that is a Python function. A method is held weakly, so that its object may own the Function."""

    def __init__(self, trace: Callable[..., None]) -> None:
        self._trace = weakref.WeakMethod(trace) if inspect.ismethod(trace) else lambda: trace

    def trace(self, tracer: Tracer) -> None:
        trace = self._trace()
        assert trace
        trace(tracer, *tracer.arguments)
