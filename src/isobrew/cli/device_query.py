"""`isobrew device_query`: Caffe's command that describes a GPU."""

import click

from isobrew.devices import open_device
from isobrew.devices.choice import gpu_count, gpu_name
from isobrew.errors import DeviceError
from isobrew.frontends.caffe import log


@click.command("device_query")
@click.option("--gpu", "listed", metavar="N,...", default="all", show_default=True, help="The GPUs' numbers.")
def command(listed: str) -> None:
    """Describe GPUs, and fail if there is none."""
    numbers = [str(n) for n in range(gpu_count())] if listed == "all" else [n.strip() for n in listed.split(",")]
    if not all(number.isdecimal() for number in numbers):
        raise click.BadParameter(f'give the numbers of GPUs, or all, not "{listed}"', param_hint="--gpu")
    log.configure()
    log.log(f"Querying GPUs {listed}", "caffe.cpp:138")
    for number in map(int, numbers):
        if not (name := gpu_name(number)):
            raise DeviceError("there is no GPU to describe; `isobrew devices` lists what this machine has")
        description = open_device(name).description
        log.log(f"{'Device id:':<31}{number}", "common.cpp:178")
        log.log(f"{'Name:':<31}{description} ({name})", "common.cpp:181")
