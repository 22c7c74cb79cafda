"""What fingerprint, verify, compare and inspect share."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import numpy as np

from isobrew.audit.flow import Flow, Inputs
from isobrew.devices import open_device
from isobrew.errors import Error, InputError
from isobrew.frontends.opening import is_onnx, open_net

from . import explain
from .inputs import Reader
from .results import printable

PATH = click.Path(path_type=Path, readable=False)
model = click.argument("model_path", metavar="MODEL", type=PATH)
weights = click.argument("weights", required=False, type=PATH)
input_file = click.option("--input", "input_path", type=PATH, help="A picture, .npy or .npz to run on.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="The seed of the input, if none is given (0).")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


class Trouble(click.ClickException):
    """As with diff, status 1 means a difference, so an error has status 2."""

    exit_code = 2


class Audit(click.Command):
    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params.get("input_path") and ctx.params.get("seed") is not None:
            raise click.UsageError("Give either --input or --seed.", ctx)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError, MemoryError) as error:
            raise Trouble("\n".join(map(printable, explain(error).split("\n")))) from None


def say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)))


def table(rows: list[list[str]], sides: str) -> list[str]:
    cells = [[printable(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    padded = ([f"{text:{side}{width}}" for text, side, width in zip(row, sides, widths, strict=True)] for row in cells)
    return ["  ".join(row).rstrip() for row in padded]


def open_flow(
    path: Path,
    weights: Path | None,
    device: str | None,
    threads: int | None,
    allow_python: bool,
    arithmetic: str | None,
) -> Flow:
    net = open_net(path, weights, open_device(device, threads), allow_python=allow_python, arithmetic=arithmetic)
    if not net.inputs or any(step.is_source and not step.is_input for step in net.steps):
        raise Error(f"{path} must take all its data from inputs: use its deploy version")
    if not weights and not is_onnx(path) and net.parameters:
        click.echo("Warning: no weights were given, so the net is untrained", err=True)
    return Flow(net)


def read_inputs(path: Path, flow: Flow) -> Inputs:
    types = {value.blob: flow.dtype(value) for value in flow.inputs}
    try:
        return Reader(flow.declared, types, None, np.zeros(1), np.ones(1), False).read(path).arrays
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def refuse_to_replace(output: Path, given: Iterable[Path | None]) -> None:
    if output.exists() and any(path and path.exists() and os.path.samefile(output, path) for path in given):
        raise Error(f"{output} is one of the files to be read: choose another name")
