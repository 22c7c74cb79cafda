"""Execution providers, as isobrew's devices."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from isobrew.devices import requested_device
from isobrew.errors import DeviceError, warn

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
KINDS = {"TensorrtExecutionProvider": "cuda", CUDA: "cuda", "OpenCLExecutionProvider": "opencl", CPU: "cpu"}
Options: TypeAlias = Mapping[str, Any]
Providers: TypeAlias = Sequence[str | tuple[str, Options]]


class Choice(NamedTuple):
    device: str
    providers: dict[str, dict[str, str]]  # those in use, with their options


def _is_present(kind: str) -> bool:
    if kind == "cpu":
        return True
    from isobrew.devices.gpu import device_count

    try:
        return device_count(kind) > 0
    except DeviceError:
        return False


def get_all_providers() -> list[str]:
    return list(KINDS)


def get_available_providers() -> list[str]:
    """Libraries hand this list straight back, so it leaves out OpenCL, whose device may be slower than the CPU."""
    return [CUDA, CPU] if _is_present("cuda") else [CPU]


def get_device() -> str:
    return "GPU" if _is_present("cuda") else "CPU"


def _paired(providers: Providers, options: Sequence[Options] | None) -> list[tuple[str, Options]]:
    if isinstance(providers, str) or (options is not None and len(options) != len(providers)):
        raise ValueError("providers must be a list, and provider_options a list of the same length")
    pairs = [(given, {}) if isinstance(given, str) else given for given in providers]
    if options is not None:
        pairs = [(name, {**own, **more}) for (name, own), more in zip(pairs, options, strict=True)]
    return pairs


def choose(providers: Providers | None, options: Sequence[Options] | None) -> Choice:
    """The first provider that this machine has, or else the CPU. ISOBREW_DEVICE overrides its device."""
    for name, settings in _paired(providers or [], options if providers else None):
        if name in KINDS and _is_present(KINDS[name]):
            device = "cpu" if name == CPU else f"{KINDS[name]}:{settings.get('device_id', 0)}"
            shown = {name: {key: str(value) for key, value in settings.items()}}
            return Choice(requested_device() or device, shown | {CPU: shown.get(CPU, {})})
        warn(f"isobrew has no {name} on this machine, so the next provider is used", UserWarning)
    return Choice(requested_device() or "cpu", {CPU: {}})
