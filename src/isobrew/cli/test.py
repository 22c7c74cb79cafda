"""`isobrew test`: Caffe's command for scoring weights on a net's own test data."""

from collections.abc import Sequence

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights, split_paths
from isobrew.frontends.caffe.train.scoring import evaluate, scores
from isobrew.ir.arithmetic import choose_arithmetic
from isobrew.ir.types import Array

from . import caffe_flags, options


@click.command("test")
@click.option("--model", metavar="FILE", required=True, help="A net's prototxt with data layers for the TEST phase.")
@click.option("--weights", metavar="FILES", required=True, help="Weights files, separated by commas.")
@click.option("--iterations", type=click.IntRange(min=1), default=50, show_default=True, help="How many batches.")
@caffe_flags.level
@caffe_flags.stage
@caffe_flags.gpu
@options.arithmetic
@options.device
@options.threads
def command(
    model: str,
    weights: str,
    iterations: int,
    level: int | None,
    stages: Sequence[str],
    gpu: int | None,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Score weights: the means of a net's outputs over test batches."""
    if not (paths := split_paths(weights)):
        raise click.UsageError("--weights names no file.")
    log.configure()
    opened, definition = caffe_flags.choose_device(gpu, device, threads), read_net(model)
    caffe_flags.log_device(opened, "caffe.cpp:275")
    state = pb.NetState()
    state.CopyFrom(definition.net.state)
    state.MergeFrom(pb.NetState(phase=pb.TEST, level=level, stage=stages))
    net = Net(definition, state, lambda: opened, seed=0, arithmetic=choose_arithmetic(arithmetic), logs=True)
    load_weights(net, *paths)

    def log_batch(batch: int, outputs: list[Array]) -> None:
        for score in scores(net, outputs):
            log.log(f"Batch {batch}, {score.name} = {score.value:g}", "caffe.cpp:313")

    log.log(f"Running for {iterations} iterations.", "caffe.cpp:290")
    means, loss = evaluate(net, iterations, log_batch)
    log.log(f"Loss: {loss:g}", "caffe.cpp:318")
    for score in means:
        log.log(str(score), "caffe.cpp:330")
