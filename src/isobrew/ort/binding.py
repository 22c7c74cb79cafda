"""I/O binding: inputs and outputs in memory of the caller's choice."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .capi.onnxruntime_pybind11_state import InvalidArgument
from .signature import Signature
from .values import OrtValue, at_address, moved, unwrapped


class _Place(NamedTuple):
    """Where an output without a buffer goes."""

    device_type: str
    device_id: int


class IOBinding:
    """Bound inputs are read when the session runs, so the caller may refill them between runs."""

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | _Place] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._signature.require_input(name)
        self._inputs[name] = ortvalue

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, OrtValue(at_address(buffer_ptr, shape, element_type, device_type, device_id)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._signature.output_names([name])
        self._outputs[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._signature.output_names([name])
            self._outputs[name] = _Place(device_type, device_id)
            self._results.pop(name, None)
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs an element_type and a shape")
        else:
            array = at_address(buffer_ptr, shape, element_type, device_type, device_id)
            self.bind_ortvalue_output(name, OrtValue(array))

    def _run(self, run: Callable[[list[str], dict[str, OrtValue]], list[Any]]) -> None:
        if not self._outputs:
            raise InvalidArgument("no output is bound")
        results = dict(zip(self._outputs, run(list(self._outputs), self._inputs), strict=True))
        for name, target in self._outputs.items():
            result = results[name]
            if isinstance(target, _Place):
                self._results[name] = OrtValue(moved(result, *target))
            elif ((held := unwrapped(target)).dtype, held.shape) == (result.dtype, result.shape):
                target.update_inplace(result)
            else:
                raise InvalidArgument(
                    f'output "{name}" is {result.dtype} of shape {result.shape}, '
                    f"but is bound to {held.dtype} of shape {held.shape}"
                )
        self.synchronize_outputs()  # the caller may read its buffers on any stream

    def get_outputs(self) -> list[OrtValue]:
        return [self._results[name] for name in self._outputs if name in self._results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        _synchronize(self._inputs)

    def synchronize_outputs(self) -> None:
        _synchronize(self._results)


def _synchronize(values: dict[str, OrtValue]) -> None:
    for value in values.values():
        if value.device_name() == "cuda":
            unwrapped(value).device.synchronize()
