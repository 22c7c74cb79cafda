"""Caffe's flags that choose a net's layers and its device."""

import click

from isobrew.devices import open_device, requested_device
from isobrew.devices.base import Device
from isobrew.devices.choice import gpu_count, gpu_name
from isobrew.frontends.caffe import log


def _parse_gpus(context: click.Context, option: click.Parameter, text: str | None) -> list[int]:
    if text == "all":
        return list(range(gpu_count()))
    numbers = [number.strip() for number in text.split(",")] if text else []
    if not all(number.isdecimal() for number in numbers):
        raise click.BadParameter(f'give the numbers of GPUs, separated by commas, or "all", not "{text}"')
    return [int(number) for number in numbers]


def _parse_gpu(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """As in Caffe, commands that need one GPU take the first."""
    return next(iter(_parse_gpus(context, option, text)), None)


level = click.option("--level", type=click.IntRange(-(2**31), 2**31 - 1), metavar="N", help="The net's level.")
stage = click.option(
    "--stage",
    "stages",
    metavar="NAMES",
    callback=lambda context, option, text: [name.strip() for name in (text or "").split(",") if name.strip()],
    help="The net's stages, separated by commas.",
)
gpu = click.option("--gpu", metavar="N", callback=_parse_gpu, help="Use this GPU, or the CPU if there is none.")
gpus = click.option(
    "--gpu",
    "gpus",
    metavar="N,N|all",
    callback=_parse_gpus,
    help="Use these GPUs, with a worker on each, or the CPU if there are none.",
)


def choose_device(gpu: int | None, name: str | None, threads: int | None) -> Device:
    """--device comes before ISOBREW_DEVICE, and that before -gpu."""
    return open_device(name or requested_device() or (None if gpu is None else gpu_name(gpu)), threads)


def log_device(device: Device, origin: str) -> None:
    log.log(f"Using {device.name}: {device.description}", origin)
    if device.name.startswith(("cpu", "reference")):
        log.log("Use CPU.", origin)
