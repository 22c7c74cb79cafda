"""`isobrew verify`: runs a fingerprint's model again, and says where and why the bits differ."""

import json
from pathlib import Path

import click

from isobrew.audit import fingerprint
from isobrew.errors import Error
from isobrew.frontends.opening import is_onnx
from isobrew.ir.arithmetic import requested_arithmetic

from . import auditing, options


def _find(record: fingerprint.Record, role: str, folder: Path) -> Path | None:
    """Where it lay as seen from the fingerprint, or else beside the fingerprint."""
    if (recorded := record["files"][role]) is None:
        return None
    places = [folder / recorded, folder / Path(recorded).name]
    if found := next((path for path in places if path.is_file()), None):
        return found
    how = "with --input" if role == "input" else "after the fingerprint: isobrew verify FINGERPRINT MODEL [WEIGHTS]"
    raise Error(f"the fingerprint's {role} file is not at {places[0]}: put it beside the fingerprint, or name it {how}")


@click.command("verify", cls=auditing.Audit)
@click.argument("path", metavar="FINGERPRINT", type=auditing.PATH)
@click.argument("model_path", metavar="[MODEL]", required=False, type=auditing.PATH)
@auditing.weights
@auditing.input_file
@auditing.as_json
@options.allow_python
@click.option("--arithmetic", type=options.ARITHMETIC, help="Run in this one, not in the one recorded.")
@options.device
@options.threads
def command(
    path: Path,
    model_path: Path | None,
    weights: Path | None,
    input_path: Path | None,
    as_json: bool,
    allow_python: bool,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Check that a fingerprint's bits come out here too.

    Files that are not named are looked for where they lay relative to the fingerprint, and beside it.
    The exit status is 0 for the same bits, 1 for a difference and 2 for an error.
    """
    record = fingerprint.read(path)
    model_path = model_path or _find(record, "model", path.parent)
    assert model_path
    weights = weights or (None if is_onnx(model_path) else _find(record, "weights", path.parent))
    input_path = input_path or _find(record, "input", path.parent)
    recorded, version = fingerprint.arithmetic_of(record), record["format_version"]
    asked = requested_arithmetic(arithmetic)
    if asked and not asked.agrees_with(recorded, is_onnx(model_path)):
        outcome = (
            f"this run is in {asked.name}, which may give other bits"
            if arithmetic
            else "that overrides ISOBREW_ARITHMETIC"
        )
        click.echo(f"Warning: the fingerprint was made in the arithmetic {recorded.name}; {outcome}", err=True)
    flow = auditing.open_flow(model_path, weights, device, threads, allow_python, arithmetic or recorded.name)
    inputs = auditing.read_inputs(input_path, flow) if input_path else fingerprint.seeded_inputs(flow, record)
    layers = fingerprint.record_layers(flow, inputs, version)
    difference = fingerprint.first_difference(record, layers, flow.net)
    difference = difference or fingerprint.fused_difference(flow, inputs, layers, version)
    device, arithmetic = flow.net.device().name, flow.net.arithmetic.name
    if as_json:
        found = difference and difference._asdict()
        click.echo(json.dumps({"format_version": 1, "device": device, "arithmetic": arithmetic, "difference": found}))
    elif difference:
        cause, layer, detail = difference
        auditing.say(f'First difference on {device}: layer "{layer}"', f"Cause: the {cause}", f"  {detail}")
    else:
        auditing.say(f"The same bits on {device}: {len(flow.values)} blobs of {len(layers)} layers, in {arithmetic}")
    if difference:
        raise click.exceptions.Exit(1)
