"""`extract_features`: Caffe's tool for storing a net's blobs in databases."""

import contextlib
import os

import click

from isobrew.errors import InputError
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.data.writing import new_database
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.prototxt import suggest
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights
from isobrew.ir.arithmetic import choose_arithmetic

from . import caffe_flags, options, tools


@click.command("extract_features")
@click.argument("weights")
@click.argument("model")
@click.argument("blobs")
@click.argument("databases")
@click.argument("batches", type=click.IntRange(min=1))
@click.argument("backend", type=tools.BACKEND)
@click.argument("mode", type=click.Choice(["CPU", "GPU"], case_sensitive=False), default="CPU")
@click.argument("gpu", type=click.IntRange(min=0), default=0)
@options.arithmetic
@options.device
@options.threads
def command(
    weights: str,
    model: str,
    blobs: str,
    databases: str,
    batches: int,
    backend: str,
    mode: str,
    gpu: int,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Store blobs of a net, run on its test data.

    BLOBS and DATABASES are lists, separated by commas. Each database gets a Datum for every row of its blob.
    """
    names, folders = ([item.strip() for item in listed.split(",")] for listed in (blobs, databases))
    if len(names) != len(folders) or len(set(map(os.path.abspath, folders))) != len(folders):
        raise click.UsageError(f"Give a database of its own for each of the {len(names)} blob(s).")
    log.configure()
    opened, definition = (
        caffe_flags.choose_device(gpu if mode == "GPU" else None, device, threads),
        read_net(model, weights),
    )
    state = pb.NetState(phase=pb.TEST, level=definition.net.state.level, stage=definition.net.state.stage)
    net = Net(definition, state, lambda: opened, seed=0, arithmetic=choose_arithmetic(arithmetic), logs=True)
    load_weights(net, weights)
    if net.inputs:
        raise InputError(f"{model} has Input layers, which nothing would fill: use a version with data layers")
    for name in names:
        if name not in net.blobs:
            raise InputError(f'{model} has no blob "{name}"{suggest(name, net.blobs)}')
    wanted, rows = [net.blobs[name] for name in names], [0] * len(names)
    with contextlib.ExitStack() as stack:
        puts = [stack.enter_context(new_database(folder, backend)) for folder in folders]
        log.log("Extracting Features", "extract_features.cpp:133")
        for _ in range(batches):
            net.forward(keep=frozenset(wanted))
            for index, blob in enumerate(wanted):
                shape = {"channels": blob.channels, "height": blob.height, "width": blob.width}
                for row in blob.storage.peek(blob.shape).reshape(blob.num, -1):
                    puts[index](b"%010d" % rows[index], pb.Datum(float_data=row.tolist(), **shape).SerializeToString())
                    rows[index] += 1
    for name, count in zip(names, rows, strict=True):
        log.log(f"Extracted features of {count} query images for feature blob {name}", "extract_features.cpp:176")
    log.log("Successfully extracted the features!", "extract_features.cpp:181")
