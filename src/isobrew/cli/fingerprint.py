"""`isobrew fingerprint`: the digest of every blob, as a file that `isobrew verify` checks anywhere."""

import os
from pathlib import Path

import click
import numpy as np

from isobrew.audit import fingerprint
from isobrew.errors import Error

from . import auditing, options


def _relative(path: Path | None, folder: Path) -> str | None:
    return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix() if path else None


@click.command("fingerprint", cls=auditing.Audit)
@auditing.model
@auditing.weights
@click.option("-o", "--output", metavar="FILE", type=auditing.PATH, required=True, help="The .json file to write.")
@auditing.input_file
@auditing.seed
@options.allow_python
@options.arithmetic
@options.device
@options.threads
def command(
    model_path: Path,
    weights: Path | None,
    output: Path,
    input_path: Path | None,
    seed: int | None,
    allow_python: bool,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Record a digest of every blob, for verify."""
    files = {"model": model_path, "weights": weights, "input": input_path}
    auditing.refuse_to_replace(output, files.values())
    flow = auditing.open_flow(model_path, weights, device, threads, allow_python, arithmetic)
    if flow.net.real != np.float32:
        raise Error("a fingerprint records float32 arithmetic: choose another device than float64")
    inputs = auditing.read_inputs(input_path, flow) if input_path else flow.seeded_inputs(seed or 0)
    layers = fingerprint.record_layers(flow, inputs)
    if difference := fingerprint.fused_difference(flow, inputs, layers):
        raise Error(f"this run does not repeat itself, so no fingerprint was written: {difference.detail}")
    paths = {role: _relative(path, output.parent) for role, path in files.items()}
    fingerprint.write(output, paths, None if input_path else seed or 0, flow.net, layers)
    auditing.say(f"Wrote {output}: {len(flow.values)} blobs of {len(layers)} layers, in {flow.net.arithmetic.name}")
