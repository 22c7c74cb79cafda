"""Options that several commands share."""

from collections.abc import Sequence

import click

from isobrew.devices import open_device
from isobrew.errors import Error
from isobrew.files import StrPath
from isobrew.frontends.graph import Graph
from isobrew.frontends.opening import is_onnx, open_net
from isobrew.ir.arithmetic import ARITHMETICS
from isobrew.model import Model

device = click.option(
    "--device", metavar="NAME", help="cpu, cuda[:N], opencl[:N] or reference. Default: ISOBREW_DEVICE, or else cpu."
)
threads = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="CPU threads. Default: ISOBREW_THREADS, or else all."
)
ARITHMETIC = click.Choice(list(ARITHMETICS), case_sensitive=False)
arithmetic = click.option("--arithmetic", type=ARITHMETIC, help="Default: ISOBREW_ARITHMETIC, or else float32.")
allow_python = click.option("--allow-python", is_flag=True, help="Let the model's Python layers run their code.")


def load_model(
    path: StrPath,
    weights: StrPath | None,
    blobs: Sequence[str],
    allow_python: bool,
    arithmetic: str | None,
    device: str | None = None,
    threads: int | None = None,
) -> tuple[Model, Graph]:
    """For the commands that take MODEL [WEIGHTS] and feed it inputs."""
    net = open_net(path, weights, open_device(device, threads), allow_python=allow_python, arithmetic=arithmetic)
    model = Model(net, blobs or None)
    net.require_tensors([*net.inputs, *model.outputs], "this command")
    if not model.inputs:
        raise Error(f"{path} has no inputs: use its deploy version, or `isobrew test` for its own data layers")
    if not weights and not is_onnx(path) and net.parameters:
        click.echo("Warning: no weights were given, so the net is untrained", err=True)
    return model, net
