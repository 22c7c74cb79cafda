"""`isobrew compare`: each layer's error against another runtime, and the layer at fault."""

import functools
import json
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np

from isobrew.audit import peers
from isobrew.audit.bug_report import write_case
from isobrew.audit.compare import compare
from isobrew.audit.cost import measure_cost
from isobrew.audit.findings import Comparison, number
from isobrew.audit.flow import Flow, Inputs
from isobrew.audit.page import page
from isobrew.audit.runtimes import OwnDevice, Runtime, Saved
from isobrew.devices import open_device
from isobrew.errors import Error, InputError, ModelWarning
from isobrew.files import atomic_write
from isobrew.frontends.opening import open_net
from isobrew.ir.arithmetic import BLOCK16, DEFAULT

from . import auditing, options, results
from .inputs import read_arrays

TOLERANCE, HALF_TOLERANCE = 1e-4, 1e-2
DEVICES = ("cpu", "cuda", "opencl", "reference", "float64")
OTHERS = "block16, onnxruntime, opencv or an .npz file"


def _read_saved(paths: Sequence[str]) -> dict[str, Inputs]:
    saved = {}
    for path in paths:
        try:
            saved[path] = read_arrays(Path(path))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return saved


def _saved_inputs(flow: Flow, path: str, arrays: Inputs) -> Inputs:
    advice = "give what it was run on as --input"
    for value in flow.inputs:
        if value.blob not in arrays:
            raise Error(f'{path} does not hold the input "{value.blob}": add it, or {advice}')
        if flow.final[value.blob] != value:
            raise Error(f'layers change the input "{value.blob}" in place, so {path} cannot hold it: {advice}')
    return auditing.read_inputs(Path(path), flow)


def _one_sample(flow: Flow, seed: int) -> Inputs:
    """A declared batch of pictures would only take longer."""
    inputs = flow.seeded_inputs(seed)
    if len(inputs) > 1 or any(array.ndim < 4 for array in inputs.values()):
        return inputs
    try:
        flow.feed(first := {name: array[:1] for name, array in inputs.items()})
    except InputError:
        return inputs
    return first


def _open_runtime(name: str, flow: Flow, inputs: Inputs, weights: Path | None, load: Callable[[str], Flow]) -> Runtime:
    kind, _, detail = name.strip().lower().partition(":")
    if kind == "onnxruntime":
        return peers.OnnxRuntime(flow, inputs, detail or "cpu")
    if kind == "opencv" and not detail:
        return peers.OpenCV(flow, inputs, weights)
    if kind not in DEVICES:
        raise Error(f'cannot compare against "{name}": use {", ".join(DEVICES)}, {OTHERS}')
    return OwnDevice(open_device(name).name, lambda: load(name), inputs)


def _print(comparison: Comparison) -> None:
    rows = [["Layer", "Type", "Blob", "Total", "Own", "Varies", "Verdict"]]
    for row in comparison.rows.values():
        rows.append([row.layer, row.type, row.blob, *map(number, (row.total, row.own, row.variation)), row.verdict])
    columns = [k for k in range(7) if k != 5 or comparison.runs > 1]
    lines = auditing.table([[row[k] for k in columns] for row in rows], "".join("<<<>>><"[k] for k in columns))
    auditing.say(f"{comparison.model} against {comparison.against}", "", *lines, "")
    auditing.say(*(finding.text for finding in comparison.findings), *comparison.conclusions)
    errors = [comparison.rows[each.value].own or 0 for each in comparison.findings if each.kind == "wrong"]
    if len(errors) > 2 and max(errors) < HALF_TOLERANCE:
        auditing.say(f"So many small errors suggest float16 or TF32: to allow that, add --tolerance {HALF_TOLERANCE}")


def _reduce(folder: Path, flow: Flow, comparison: Comparison) -> None:
    if not (finding := next((each for each in comparison.findings if flow.reads[each.steps[-1].index]), None)):
        click.echo(f"No layer is at fault, so nothing was written to {folder}", err=True)
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, arrays in write_case(folder, flow, comparison, finding).items():
        results.save(folder / name, arrays)
    click.echo(f"Wrote the first fault to {folder}", err=True)


@click.command("compare", cls=auditing.Audit)
@auditing.model
@auditing.weights
@click.option(
    "--against",
    metavar="X",
    required=True,
    multiple=True,
    help="A device, float64, block16, onnxruntime[:PROVIDER], opencv, or an .npz of blobs (repeat it for more runs).",
)
@auditing.input_file
@auditing.seed
@click.option("--repeat", type=click.IntRange(min=1), default=1, metavar="N", help="Load and run X that many times.")
@click.option("--tolerance", type=float, help=f"The error of one layer that counts as rounding ({TOLERANCE}).")
@click.option("--reduce", "folder", metavar="FOLDER", type=auditing.PATH, help="Write the faulty layer alone here.")
@click.option("--html", metavar="FILE", type=auditing.PATH, help="Write a page with the error plotted by depth.")
@auditing.as_json
@options.allow_python
@options.arithmetic
@options.device
@options.threads
def command(
    model_path: Path,
    weights: Path | None,
    against: Sequence[str],
    input_path: Path | None,
    seed: int | None,
    repeat: int,
    tolerance: float | None,
    folder: Path | None,
    html: Path | None,
    as_json: bool,
    allow_python: bool,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Find the layer at which another runtime diverges from isobrew, or what block16 costs.

    The exit status is 0 if rounding explains every difference, 1 for a fault or a NaN, and 2 for an error.
    """
    files = [name for name in against if name.lower().endswith(".npz")]
    if len(against) > max(len(files), 1) or (files and repeat > 1):
        raise click.UsageError("Give one runtime and --repeat, or --against with an .npz for each run.")
    measures_cost = against[0].strip().lower() == BLOCK16.name
    if measures_cost and repeat > 1:
        raise click.UsageError("--repeat is for another runtime: block16 gives the same bits in every run.")
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise click.UsageError("--tolerance must be a positive number.")
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{folder} exists already: --reduce needs a new or empty folder")
    if html:
        auditing.refuse_to_replace(html, [model_path, weights, input_path, *map(Path, files)])

    def load(name: str | None, arithmetic: str | None = arithmetic) -> Flow:
        with warnings.catch_warnings(action="ignore", category=ModelWarning):  # each load would repeat them
            opened = open_device(name, threads)
            return Flow(open_net(model_path, weights, opened, allow_python=allow_python, arithmetic=arithmetic))

    flow = auditing.open_flow(model_path, weights, device, threads, allow_python, arithmetic)
    saved = _read_saved(files)
    if flow.net.real != np.float32:
        raise Error("isobrew's side of a comparison runs in float32: use --against float64")
    if input_path:
        inputs = auditing.read_inputs(input_path, flow)
    else:
        inputs = (
            _saved_inputs(flow, files[0], saved[files[0]]) if files and seed is None else _one_sample(flow, seed or 0)
        )
    unrounded = load(device, DEFAULT.name) if flow.net.arithmetic.blocks else flow
    types = {*map(flow.dtype, flow.values), *(array.dtype for arrays in saved.values() for array in arrays.values())}
    tolerance = tolerance or (HALF_TOLERANCE if measures_cost or np.dtype(np.float16) in types else TOLERANCE)
    if measures_cost:
        if not input_path:
            click.echo("Warning: the input is noise, and block16's error depends on it: give --input", err=True)
        rounded = load(device, BLOCK16.name) if flow is unrounded else flow
        judged = functools.partial(measure_cost, unrounded, rounded, inputs, tolerance)
    else:
        runtime = Saved(flow, saved) if files else _open_runtime(against[0], unrounded, inputs, weights, load)
        runs, precise = len(saved) or repeat, load("float64")
        judged = functools.partial(compare, flow, unrounded, precise, inputs, runtime, runs, tolerance)
    with warnings.catch_warnings(action="ignore", category=ModelWarning):  # each run would repeat them
        comparison = judged()
    if as_json:
        click.echo(json.dumps(comparison.as_json()))
    else:
        _print(comparison)
    if html:
        with atomic_write(html) as file:
            file.write(page(comparison).encode(errors="backslashreplace"))
    if folder:
        is_about_bits = any(finding.kind == "bits" for finding in comparison.findings)
        _reduce(folder, flow if is_about_bits else unrounded, comparison)
    if comparison.findings:
        raise click.exceptions.Exit(1)
