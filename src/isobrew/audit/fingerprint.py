"""A fingerprint: the digests of a run, layer by layer, and how another run differs from them."""

import hashlib
import itertools
import json
from typing import Any, NamedTuple

from isobrew.digest import digest
from isobrew.errors import Error
from isobrew.files import StrPath, atomic_write, read_bytes
from isobrew.frontends.graph import Step
from isobrew.ir import ARITHMETIC_VERSION
from isobrew.ir.types import Array
from isobrew.model import is_onnx
from isobrew.version import __version__

from .flow import Flow, Inputs, layer_spec, parameters

FORMAT, FORMAT_VERSION = "isobrew fingerprint", 1
Record = dict[str, Any]

_BLOB = {"blob": str, "shape": [int], "digest": str}
_LAYOUT = {
    "arithmetic_version": int,
    "files": {"model": str, "weights": str | None, "input": str | None},
    "seed": int | None,
    "layers": [{"name": str, "type": str, "settings": str, "weights": str | None, "tops": [_BLOB]}],
}


class Difference(NamedTuple):
    cause: str  # input, weights, model or arithmetic
    layer: str
    detail: str


def record_layers(flow: Flow, inputs: Inputs) -> list[Record]:
    """Layer by layer. Weights come first, as running a BatchNorm may change its statistics."""
    weights = {step: digest(parameters(step)) for step in flow.steps if step.parameters}
    settings = _settings_digests(flow)
    return [
        {
            "name": step.name,
            "type": step.type,
            "settings": settings[step],
            "weights": weights.get(step),
            "tops": [_blob(value.blob, array) for value, array in written.items()],
        }
        for step, written in flow.walk(inputs)
    ]


def _blob(name: str, array: Array) -> Record:
    return {"blob": name, "shape": list(array.shape), "digest": digest([array])}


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


def write(path: StrPath, files: dict[str, str | None], seed: int | None, device: str, layers: list[Record]) -> None:
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "arithmetic_version": ARITHMETIC_VERSION,
        "made_with": {"isobrew": __version__, "device": device},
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
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise Error(f"{path}: it has format version {version}, and this isobrew reads up to {FORMAT_VERSION}: upgrade")
    _check(record, _LAYOUT, f"{path}: the fingerprint is damaged at ")
    if (record["seed"] is None) == (record["files"]["input"] is None):
        raise Error(f"{path}: the fingerprint is damaged: it must have either a seed or an input file")
    return record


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


def first_difference(record: Record, layers: list[Record]) -> Difference | None:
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
            if (old["shape"], old["digest"]) != (new["shape"], new["digest"]):
                return _explain(record, then, now, old, new)
    return None


def _outline(layer: Record | None) -> str:
    if not layer:
        return "no more layers"
    return f'the {layer["type"]} layer "{layer["name"]}" with the tops {[top["blob"] for top in layer["tops"]]}'


def _explain(record: Record, then: Record, now: Record, old: Record, new: Record) -> Difference:
    how = "other values" if old["shape"] == new["shape"] else f"shape {tuple(new['shape'])}, not {tuple(old['shape'])}"
    change = f'"{new["blob"]}" has {how}'
    if now["type"] == "Input":
        return Difference("input", now["name"], change)
    if then["settings"] != now["settings"]:
        return Difference("model", now["name"], f"its definition differs, and {change}")
    if (version := record["arithmetic_version"]) != ARITHMETIC_VERSION:
        why = f"the fingerprint has arithmetic version {version}, and this isobrew has {ARITHMETIC_VERSION}"
    elif now["type"] == "Python":
        why = "a Python layer's arithmetic is its own"
    else:
        why = "this device does not keep isobrew's arithmetic"
    return Difference("arithmetic", now["name"], f"{change}, from the same bottoms, weights and settings: {why}")


def fused_difference(flow: Flow, inputs: Inputs, layers: list[Record]) -> Difference | None:
    """Holds the outputs, as `isobrew.load` computes them, against those that the layers gave one at a time."""
    by_step = {step.index: layer for step, layer in zip(flow.steps, layers, strict=True)}
    for value, array in flow.run_fused(inputs, flow.outputs).items():
        if by_step[value.step]["tops"][value.top] != _blob(value.blob, array):
            detail = f'"{value.blob}" has other values when the net runs as a whole than layer by layer'
            return Difference("arithmetic", by_step[value.step]["name"], detail)
    return None
