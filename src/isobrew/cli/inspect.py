"""`isobrew inspect`: a model's shapes and costs, the fork that it needs, and its hazards in other runtimes."""

import json
import warnings
from pathlib import Path
from typing import Any

import click

from isobrew.audit.findings import Cost
from isobrew.audit.flow import Flow
from isobrew.audit.forks import forks_needed
from isobrew.audit.hazards import hazards
from isobrew.audit.traits import flops, rounded_share
from isobrew.devices import open_device
from isobrew.errors import ModelError, ModelWarning
from isobrew.files import read_bytes
from isobrew.frontends.caffe.layers.base import Layer
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights
from isobrew.frontends.graph import Container, Step
from isobrew.frontends.opening import is_onnx, open_net
from isobrew.ir.arithmetic import BLOCK16

from . import auditing, options
from .results import printable

ROUNDED = {True: "rounded", False: "-", None: "?"}


def _plugin_lines(flow: Flow) -> list[str]:
    types: dict[str, dict[str, None]] = {}
    for step in flow.steps:
        if isinstance(step.traits, Layer) and step.traits.added_by:
            types.setdefault(step.traits.added_by, {})[step.type] = None
    return [f"Needs the plugin {module}, for {', '.join(names)}" for module, names in types.items()]


def _fork_lines(forks: dict[str, list[str]]) -> list[str]:
    return [f"Needs {fork}, for {', '.join(marks)}" for fork, marks in forks.items()]


def _load_weights(flow: Flow, path: Path) -> list[Step]:
    """Returns the layers that got none."""
    versions = {blob: blob.storage.version for step in flow.steps for blob in step.parameters}
    assert isinstance(flow.net, Net)
    load_weights(flow.net, path)
    return [step for step in flow.steps if any(blob.storage.version == versions[blob] for blob in step.parameters)]


def _shaped_steps(flow: Flow) -> set[Step]:
    """An ONNX model may take none of the sizes that are guessed, or need data to find its shapes."""
    try:
        flow.net.reshape()
    except ModelError as error:
        click.echo(printable(f"Warning: shapes and FLOPs are left out, as they depend on the input: {error}"), err=True)
        return {step for step in flow.steps if step.is_input}
    if later := [step for step in flow.steps if step in flow.net.shaped_by_data]:
        first = f'{len(later)} node(s), from "{later[0].name}" on'
        click.echo(printable(f"Warning: shapes and FLOPs are left out for {first}: they depend on the input"), err=True)
    return set(flow.steps) - set(later)


def _rounded_shares(flow: Flow, shaped: set[Step]) -> dict[Step, float]:
    """Of the steps for which that is known without a run."""
    shares = {step: rounded_share(step) for step in flow.steps if step in shaped}
    return {step: share for step, share in shares.items() if share is not None}


def _rounding_line(report: dict[str, Any]) -> str:
    cost = Cost(
        [each["name"] for each in report["layers"] if each["rounded"]], report["flops"], report["rounded_flops"]
    )
    unknown = sum(each["rounded"] is None for each in report["layers"])
    line = cost.extent + f", besides any of the {unknown} that only a run can tell" * bool(unknown)
    return line + ": `isobrew compare --against block16` measures the error" * bool(cost.layers or unknown)


def _print(report: dict[str, Any], is_caffe: bool, plugins: list[str]) -> None:
    def counts(entry: dict[str, Any]) -> list[str]:
        return [f"{entry[key]:,}" if entry[key] else "-" for key in ("parameters", "flops")]

    def described(top: dict[str, Any], dtype: str) -> str:
        shape = "?" if top["shape"] is None else "x".join(map(str, top["shape"])) or "scalar"
        return shape if dtype == "float32" else f"{shape} {dtype}"

    rows = [["Layer", "Type", "Shape", "Parameters", "FLOPs", "block16"]]
    for layer in report["layers"]:
        shapes = ", ".join(map(described, layer["tops"], layer["dtypes"]))
        rows.append([layer["name"], layer["type"], shapes, *counts(layer), ROUNDED[layer["rounded"]]])
    auditing.say(*auditing.table([*rows, ["Total", "", "", *counts(report), ""]], "<<<>><"), "")
    auditing.say(_rounding_line(report), "")
    if is_caffe:
        auditing.say(*_fork_lines(report["forks"]) + plugins or ["Needs no fork of Caffe"], "")
    alike: dict[tuple[str, str], list[str]] = {}
    for hazard in report["hazards"]:
        alike.setdefault((hazard["kind"], hazard["detail"]), []).append(f'"{hazard["layer"]}"')
    lines = [f"Hazard ({kind}) in {', '.join(layers)}: {detail}" for (kind, detail), layers in alike.items()]
    auditing.say(*lines or ["No hazards found"])


@click.command("inspect", cls=auditing.Audit)
@auditing.model
@auditing.weights
@auditing.as_json
@options.allow_python
def command(model_path: Path, weights: Path | None, as_json: bool, allow_python: bool) -> None:
    """List a model's shapes, costs, fork and hazards."""
    is_caffe = not is_onnx(model_path)
    forks = forks_needed(read_bytes(model_path).decode(errors="replace")) if is_caffe else {}
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # they are hazards here
        try:
            given, cpu = None if is_caffe else weights, open_device("cpu")
            net = open_net(model_path, given, cpu, allow_python=allow_python, arithmetic=BLOCK16.name)
        except ModelError as error:
            raise ModelError("\n".join([str(error), *_fork_lines(forks)])) from None
        flow = Flow(net)
        missing = _load_weights(flow, weights) if weights else []
    shaped = set(flow.steps) if is_caffe else _shaped_steps(flow)
    with warnings.catch_warnings(action="ignore", category=ModelWarning):
        shares = _rounded_shares(flow, shaped)
    layers = [
        {
            "name": step.name,
            "type": step.type,
            "tops": [
                {"blob": name, "shape": top.shape if step in shaped and not isinstance(top, Container) else None}
                for name, top in zip(step.output_names, step.outputs, strict=True)
            ],
            "dtypes": [top.storage.dtype.name for top in step.outputs],
            "parameters": sum(blob.count for blob in step.parameters),
            "flops": flops(step) if step in shaped else 0,
            "rounded": shares[step] > 0 if step in shares else None,
        }
        for step in flow.steps
    ]
    report = {
        "format_version": 1,
        "layers": layers,
        "parameters": sum(each.count for each in net.parameters),
        "flops": sum(map(flops, shaped)),
        "rounded_flops": sum(round(flops(step) * share) for step, share in shares.items()),
        "forks": forks,
        "hazards": [each._asdict() for each in hazards(flow, missing, has_weights=bool(weights) or not is_caffe)],
    }
    if as_json:
        click.echo(json.dumps(report))
    else:
        _print(report, is_caffe, _plugin_lines(flow))
