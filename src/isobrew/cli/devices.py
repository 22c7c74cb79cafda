"""`isobrew devices`: what this machine can run on."""

import click

from isobrew.devices import gpu, open_device
from isobrew.errors import DeviceError


def _describe(name: str) -> str:
    try:
        return open_device(name).description
    except DeviceError as error:
        return f"unavailable: {error}"


@click.command("devices")
def command() -> None:
    """List the devices, or why a kind is unavailable."""
    click.echo(f"{'cpu':<10}{_describe('cpu')}")
    for kind in "cuda", "opencl":
        try:
            count = gpu.device_count(kind)
        except DeviceError as error:
            click.echo(f"{kind:<10}unavailable: {error}")
            continue
        for name in (f"{kind}:{index}" for index in range(count)):
            click.echo(f"{name:<10}{_describe(name)}")
        if not count:
            click.echo(f"{kind:<10}unavailable: none found")
    click.echo(f"{'reference':<10}{_describe('reference')}")
