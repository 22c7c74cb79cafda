"""`isobrew test`: Caffe's command for scoring weights on a net's own test data."""

from collections.abc import Sequence

import click

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.layers.forks.ssd.detection_evaluate import DetectionEvaluate
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import DetectionOutput, start_saving
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights, split_paths
from isobrew.frontends.caffe.train.detection import DetectionPool, mean_of
from isobrew.frontends.caffe.train.scoring import evaluate, scores, written_by
from isobrew.ir.arithmetic import choose_arithmetic
from isobrew.ir.types import Array
from isobrew.nn.precision import AP_VERSIONS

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
    opened, definition = caffe_flags.choose_device(gpu, device, threads), read_net(model, paths[0])
    caffe_flags.log_device(opened, "caffe.cpp:275")
    state = pb.NetState()
    state.CopyFrom(definition.net.state)
    state.MergeFrom(pb.NetState(phase=pb.TEST, level=level, stage=stages))
    net = Net(definition, state, lambda: opened, seed=0, arithmetic=choose_arithmetic(arithmetic), logs=True)
    load_weights(net, *paths)
    start_saving(step.layer for step in net.steps)
    pools = [DetectionPool(name) for name in written_by(net, DetectionEvaluate)]

    def log_batch(batch: int, outputs: list[Array]) -> None:
        for pool in pools:
            pool.add(outputs[net.outputs.index(pool.name)])
        for score in scores(net, outputs):
            log.log(f"Batch {batch}, {score.name} = {score.value:g}", "caffe.cpp:313")

    log.log(f"Running for {iterations} iterations.", "caffe.cpp:290")
    lists = written_by(net, DetectionEvaluate) + written_by(
        net, DetectionOutput
    )  # their rows differ from batch to batch
    means, loss = evaluate(net, iterations, log_batch, without_mean=lists if iterations > 1 else ())
    log.log(f"Loss: {loss:g}", "caffe.cpp:318")
    for score in means:
        log.log(str(score), "caffe.cpp:330")
    for pool in pools:
        for version in AP_VERSIONS:
            log.log(f"{pool.name} ({version}) = {mean_of(pool.precisions(version)):g}", "caffe.cpp:330")
