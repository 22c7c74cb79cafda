"""The options of a session and of a run. Most tune ONNX Runtime's own machinery, and are only kept."""

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .capi import onnxruntime_pybind11_state as errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f'these options have no entry "{key}"')
    return entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0  # 0 leaves it to ISOBREW_THREADS
    optimized_model_filepath: str = ""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _extents: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._extents[name] = extent

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise errors.NotImplemented(f"isobrew cannot run the operators of a library such as {path}")

    def add_initializer(self, *arguments: Any) -> NoReturn:
        raise errors.NotImplemented("isobrew takes no initializers from a session's options: put them in the model")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    terminate: bool = False  # read when a run starts
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
