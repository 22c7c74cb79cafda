"""`install`: makes this door the module `onnxruntime`, here and in child processes."""

import importlib.metadata
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from isobrew.errors import warn
from isobrew.stand_in import is_stand_in

from . import interface
from .capi import onnxruntime_pybind11_state

NAME = "onnxruntime"
FOLDER = str(Path(__file__).with_name("path"))  # its onnxruntime.py installs the door


class _Distribution(importlib.metadata.Distribution):
    """For libraries that ask `importlib.metadata` whether ONNX Runtime is installed."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: {NAME}\nVersion: {interface.__version__}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(FOLDER, path)


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def find_spec(self, *arguments: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if context and context.name == NAME:
            yield _Distribution()


def _add_module(name: str, members: dict[str, Any], folders: list[str]) -> ModuleType:
    spec = ModuleSpec(name, None, origin=os.path.join(FOLDER, f"{NAME}.py"))
    spec.submodule_search_locations, spec.has_location = folders, True
    sys.modules[name] = module = module_from_spec(spec)
    vars(module).update(members)
    return module


def _take_over(real: ModuleType, members: dict[str, Any]) -> None:
    """For code that has imported ONNX Runtime already."""
    holders = {
        module.__name__
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] != NAME
        and type(module) is ModuleType
        and any(value is real.InferenceSession for value in list(vars(module).values()))
    }
    vars(real).update(members)
    if holders:
        names = ", ".join(sorted(holders))
        message = f"{names} imported InferenceSession before install(), and keeps ONNX Runtime's"
        warn(message, RuntimeWarning)


def install() -> None:
    """From here on, `onnxruntime` is this door, in this process and in the Pythons that it starts."""
    before = sys.modules.get(NAME)
    is_imported = hasattr(before, "InferenceSession")
    if is_imported and is_stand_in(before):
        return
    members = {name: getattr(interface, name) for name in (*interface.__all__, "__version__")}
    errors = {name: value for name, value in vars(onnxruntime_pybind11_state).items() if not name.startswith("_")}
    members["capi"] = capi = _add_module(f"{NAME}.capi", {}, [])
    for name in "onnxruntime_pybind11_state", "_pybind_state", "onnxruntime_inference_collection":
        setattr(capi, name, _add_module(f"{NAME}.capi.{name}", members | errors, []))
    # An installed ONNX Runtime's tools, such as onnxruntime.quantization, can still be imported.
    real = PathFinder.find_spec(NAME, [entry for entry in sys.path if entry != FOLDER])
    door = _add_module(NAME, members, list(real.submodule_search_locations or []) if real else [])
    if before and is_imported:
        _take_over(before, members)
        vars(door).update({name: module for name, module in vars(before).items() if _is_tool(name, module)})
    sys.meta_path.append(_DistributionFinder())
    if FOLDER not in sys.path:  # which multiprocessing hands on. Scripts take the first entry for their own folder.
        sys.path.insert(1, FOLDER)
    if FOLDER not in (entries := os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [FOLDER, *entries]))


def _is_tool(name: str, value: Any) -> bool:
    return sys.modules.get(f"{NAME}.{name}", False) is value
