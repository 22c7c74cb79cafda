"""What `isobrew train` does differently as one of several workers."""

import contextlib
import os
import socket
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence

import click

from isobrew.devices import open_device, requested_device, usable_cores
from isobrew.devices.base import Device
from isobrew.devices.choice import gpu_count, gpu_name, share_of_cores
from isobrew.devices.gpu import device_count
from isobrew.errors import Error, ModelWarning
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.train.workers.link import Link, WorkerLost
from isobrew.frontends.caffe.worker import WORKER

from . import EXPLAINED, explain, plugins

MOST = 256  # local workers, each of which holds a connection to every other
# How long a worker holds back its error, in case it is ended meanwhile, so that a job tells of one cause once.
FOR_WORKER_0_SECONDS = 2
FOR_THE_CAUSE_SECONDS = 10


def same_command(context: click.Context) -> list[str]:
    """The arguments that run this command again."""
    arguments = [str(context.command.name), *(f"--{name}={value}" for name, value in log.SETTINGS.flags.items())]
    for option in context.command.params:
        value = plugins.given(context) if option is plugins.option else context.params[str(option.name)]
        if value not in (None, []):
            arguments.append(f"{option.opts[0]}={','.join(map(str, value)) if isinstance(value, list) else value}")
    return arguments


def choose_device(
    link: Link, gpus: Sequence[int], solvers_gpu: int | None, name: str | None, threads: int | None
) -> Device:
    """The workers on a host take its GPUs in turn, and divide the cores that they share."""
    places = link.share([socket.gethostname(), usable_cores()])
    host = places[link.rank][0]
    local_rank = sum(other == host for other, _ in places[: link.rank])
    name = name or requested_device()
    if name and name.strip().lower() == "cuda":
        name = f"cuda:{gpus[local_rank % len(gpus)] if gpus else local_rank % max(device_count('cuda'), 1)}"
    elif not name and gpus:
        name = gpu_name(gpus[local_rank % len(gpus)], quiet=link.rank > 0)
    elif not name and solvers_gpu is not None:
        name = gpu_name((solvers_gpu + local_rank) % gpu_count(), quiet=link.rank > 0)
    return open_device(name, threads or share_of_cores(places.count(places[link.rank])))


@contextlib.contextmanager
def as_worker(link: Link | None, count: int | None) -> Iterator[None]:
    """A worker that fails says which it is, and ends at once: an orderly end would wait for the others."""
    if link is None:
        yield
        return
    WORKER.count, WORKER.rank = link.count, link.rank
    if link.rank:
        warnings.simplefilter("ignore", ModelWarning)
    try:
        if count not in (None, link.count):
            raise Error(f"--workers is {count}, but the launcher started {link.count}; leave it out")
        yield
    except BaseException as error:
        try:
            time.sleep(
                FOR_THE_CAUSE_SECONDS if isinstance(error, WorkerLost) else FOR_WORKER_0_SECONDS * bool(link.rank)
            )
            cause = explain(error) if isinstance(error, EXPLAINED) else traceback.format_exc()
            click.echo(f"Error: worker {link.rank}: {cause.rstrip()}", err=True)
            sys.stdout.flush()
        finally:
            link.abort()
            os._exit(1)
