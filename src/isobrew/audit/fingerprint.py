"""A fingerprint: the digests of a run, layer by layer, and how another run differs from them."""

import hashlib
import itertools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from isobrew.digest import digest, typed_digest
from isobrew.errors import Error
from isobrew.files import StrPath, atomic_write, read_bytes
from isobrew.frontends.graph import Graph, Step
from isobrew.frontends.opening import is_onnx
from isobrew.ir.arithmetic import ARITHMETICS, FIRST_RELEASE, Arithmetic
from isobrew.ir.types import FLOAT32, Array, DType
from isobrew.version import __version__

from .flow import Activation, Flow, Inputs, layer_spec, parameters

FORMAT, FORMAT_VERSION = "isobrew fingerprint", 2
Record = dict[str, Any]


def _layout(version: int) -> Record:
    """Format 1 knew one arithmetic, and held every tensor as float32."""
    blob = {"blob": str, "shape": [int], "digest": str} | ({"dtype": str} if version > 1 else {})
    return ({"arithmetic": str} if version > 1 else {"arithmetic_version": int}) | {
        "files": {"model": str, "weights": str | None, "input": str | None},
        "seed": int | None,
        "layers": [{"name": str, "type": str, "settings": str, "weights": str | None, "tops": [blob]}],
    }


class Difference(NamedTuple):
    cause: str  # input, weights, model or arithmetic
    layer: str
    detail: str


def seeded_inputs(flow: Flow, record: Record) -> Inputs:
    """In format 1, an input whose values decide shapes was given floats, whatever its type."""
    seed, inputs = record["seed"], flow.seeded_inputs(record["seed"])
    if record["format_version"] == 1:
        recorded = {(top["blob"], top["digest"]) for layer in record["layers"] for top in layer["tops"]}
        floats = {name: flow.seeded_input(seed, name, FLOAT32) for name in inputs}
        inputs |= {name: array for name, array in floats.items() if (name, digest([array])) in recorded}
    return inputs


def record_layers(flow: Flow, inputs: Inputs, version: int = FORMAT_VERSION) -> list[Record]:
    """Layer by layer. Weights come first, as running a BatchNorm may change its statistics."""
    weights = {
        step: _digest(zip(parameters(step), (each.storage.dtype for each in step.parameters), strict=True), version)
        for step in flow.steps
        if step.parameters
    }
    settings = _settings_digests(flow)
    given = {value: inputs[value.blob] for value in flow.inputs} if version == 1 else {}
    return [
        {
            "name": step.name,
            "type": step.type,
            "settings": settings[step],
            "weights": weights.get(step),
            "tops": [_blob(flow, value, given.get(value, array), version) for value, array in written.items()],
        }
        for step, written in flow.walk(inputs)
    ]


def _digest(typed: Iterable[tuple[Array, DType]], version: int) -> str:
    """The float64 device holds arrays in a wider type than their own."""
    return typed_digest(array.astype(dtype if version > 1 else FLOAT32, copy=False) for array, dtype in typed)


def _blob(flow: Flow, value: Activation, array: Array, version: int) -> Record:
    dtype = flow.dtype(value)
    blob = {"blob": value.blob, "shape": list(array.shape), "digest": _digest([(array, dtype)], version)}
    return blob | {"dtype": dtype.name} if version > 1 else blob


def _plain(field: Any) -> Any:
    """Fields by name, since protobuf's own text and bytes may change with its version or with the schema."""
    if hasattr(field, "ListFields"):
        return {described.name: _plain(value) for described, value in field.ListFields()}
    if isinstance(field, bytes):
        return field.hex()
    return field if isinstance(field, str | int | float) else [_plain(item) for item in field]


def _settings_digests(flow: Flow) -> dict[Step, str]:
    """An ONNX file has the same bytes everywhere, so it stands for the settings of all its nodes."""

    def short_digest(content: bytes) -> str:
        return hashlib.sha256(content).hexdigest()[:16]

    if is_onnx(flow.net.path):
        return dict.fromkeys(flow.steps, short_digest(read_bytes(flow.net.path)))
    digests = {}
    for step in flow.steps:
        given = {
            key: field for key, field in _plain(layer_spec(step)).items() if key.endswith("_param") or key == "bottom"
        }
        digests[step] = short_digest(json.dumps(given, sort_keys=True).encode())
    return digests


def write(path: StrPath, files: dict[str, str | None], seed: int | None, net: Graph, layers: list[Record]) -> None:
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "arithmetic": net.arithmetic.name,
        "made_with": {"isobrew": __version__, "device": net.device().name},
        "files": files,
        "seed": seed,
        "layers": layers,
    }
    with atomic_write(path) as file:
        file.write(json.dumps(record, indent=1).encode() + b"\n")


def read(path: StrPath) -> Record:
    content = read_bytes(path)
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        raise Error(f"{path}: this is not a fingerprint, or it is damaged: it is not JSON") from None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise Error(f"{path}: this is not a fingerprint; `isobrew fingerprint` writes one")
    if (version := record.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise Error(f"{path}: it has format version {version}, and this isobrew reads up to {FORMAT_VERSION}: upgrade")
    _check(record, _layout(record["format_version"]), f"{path}: the fingerprint is damaged at ")
    if (record["seed"] is None) == (record["files"]["input"] is None):
        raise Error(f"{path}: the fingerprint is damaged: it must have either a seed or an input file")
    if version != 1 and (name := record["arithmetic"]) not in ARITHMETICS:
        raise Error(f'{path}: it was made in the arithmetic "{name}", which this isobrew lacks: upgrade')
    return record


def arithmetic_of(record: Record) -> Arithmetic:
    return ARITHMETICS[record["arithmetic"]] if record["format_version"] > 1 else FIRST_RELEASE


def _check(found: Any, layout: Any, where: str) -> None:
    kind: Any = type(layout) if isinstance(layout, dict | list) else layout
    if not isinstance(found, kind):
        raise Error(where)
    if isinstance(layout, dict):
        for key, part in layout.items():
            _check(found.get(key, ...), part, f"{where}/{key}")
    elif isinstance(layout, list):
        for index, item in enumerate(found):
            _check(item, layout[0], f"{where}/{index}")


def first_difference(record: Record, layers: list[Record], net: Graph) -> Difference | None:
    """Everything before the first difference is equal, so the layer that has it also holds its cause."""
    for then, now in itertools.zip_longest(record["layers"], layers):
        if not then or not now or _outline(then) != _outline(now):
            found = f"the fingerprint has {_outline(then)} where the model has {_outline(now)}"
            return Difference("model", (then or now)["name"], found)
        name, tops = now["name"], zip(then["tops"], now["tops"], strict=True)
        if then["weights"] != now["weights"]:
            others = sum(a["weights"] != b["weights"] for a, b in zip(record["layers"], layers, strict=False)) - 1
            return Difference("weights", name, "its weights differ" + f", as do those of {others} more" * bool(others))
        for old, new in tops:
            if any(old[key] != new[key] for key in new):
                return _explain(record, net, then, now, old, new)
    return None


def _outline(layer: Record | None) -> str:
    if not layer:
        return "no more layers"
    return f'the {layer["type"]} layer "{layer["name"]}" with the tops {[top["blob"] for top in layer["tops"]]}'


def _explain(record: Record, net: Graph, then: Record, now: Record, old: Record, new: Record) -> Difference:
    how = "other values" if old["shape"] == new["shape"] else f"shape {tuple(new['shape'])}, not {tuple(old['shape'])}"
    if "dtype" in new and old["dtype"] != new["dtype"]:
        how = f"type {new['dtype']}, not {old['dtype']}"
    change = f'"{new["blob"]}" has {how}'
    if now["type"] == "Input":
        return Difference("input", now["name"], change)
    if then["settings"] != now["settings"]:
        return Difference("model", now["name"], f"its definition differs, and {change}")
    if not (recorded := arithmetic_of(record)).agrees_with(ARITHMETICS[net.arithmetic.name], is_onnx(net.path)):
        why = f"the fingerprint was made in the arithmetic {recorded.name}, and this run is in {net.arithmetic.name}"
    elif "dtype" not in new and is_onnx(net.path) and net.variables[new["blob"]].storage.dtype.kind in "iu":
        why = "the first release held integers as float32, which rounds them beyond 2^24 and makes 0 / 0 NaN"
    elif now["type"] == "Python":
        why = "a Python layer's arithmetic is its own"
    else:
        why = "this device does not keep isobrew's arithmetic"
    return Difference("arithmetic", now["name"], f"{change}, from the same bottoms, weights and settings: {why}")


def fused_difference(
    flow: Flow, inputs: Inputs, layers: list[Record], version: int = FORMAT_VERSION
) -> Difference | None:
    """Holds the outputs, as `isobrew.load` computes them, against those that the layers gave one at a time."""
    by_step = {step.index: layer for step, layer in zip(flow.steps, layers, strict=True)}
    for value, array in flow.run_fused(inputs, flow.outputs).items():
        if by_step[value.step]["tops"][value.top] != _blob(flow, value, array, version):
            detail = f'"{value.blob}" has other values when the net runs as a whole than layer by layer'
            return Difference("arithmetic", by_step[value.step]["name"], detail)
    return None
