"""`isobrew verify`: runs a fingerprint's model again, and says where and why the bits differ."""

import json
from pathlib import Path

import click

from isobrew.audit import fingerprint
from isobrew.errors import Error
from isobrew.model import is_onnx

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
@options.device
@options.threads
def command(
    path: Path,
    model_path: Path | None,
    weights: Path | None,
    input_path: Path | None,
    as_json: bool,
    allow_python: bool,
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
    flow = auditing.open_flow(model_path, weights, device, threads, allow_python)
    inputs = auditing.read_inputs(input_path, flow.declared) if input_path else flow.seeded_inputs(record["seed"])
    layers = fingerprint.record_layers(flow, inputs)
    difference = fingerprint.first_difference(record, layers) or fingerprint.fused_difference(flow, inputs, layers)
    device = flow.net.device().name
    if as_json:
        click.echo(
            json.dumps({"format_version": 1, "device": device, "difference": difference and difference._asdict()})
        )
    elif difference:
        cause, layer, detail = difference
        auditing.say(f'First difference on {device}: layer "{layer}"', f"Cause: the {cause}", f"  {detail}")
    else:
        auditing.say(f"The same bits on {device}: {len(flow.values)} blobs of {len(layers)} layers")
    if difference:
        raise click.exceptions.Exit(1)
