"""`isobrew time`: Caffe's timing of a net's layers, and a table of the kernels that really run."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import click
import numpy as np

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.net.weights import load_weights, split_paths
from isobrew.frontends.graph import Graph
from isobrew.frontends.opening import is_onnx, open_net
from isobrew.ir.arithmetic import choose_arithmetic

from . import caffe_flags, kernels, options
from .results import printable


def _milliseconds(net: Net, work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    net.device().synchronize()
    return 1000 * (time.perf_counter() - start)


def _layer_times(net: Net, iterations: int) -> dict[str, float]:
    """Milliseconds by the label of a layer's forward or backward pass. A kernel counts for its first layer."""
    times: dict[str, float] = defaultdict(float)
    for label, timing in kernels.profile(net.functions.values(), iterations):
        times[label] += 1000 * timing.seconds
    for step in (step for step in net.steps if step.on_host):
        passes = {step.layer.name: net.forward, f"{step.layer.name} (backward)": net.backward}
        for label, work in passes.items():
            alone = functools.partial(work, step.index, step.index + 1)
            times[label] += sum(_milliseconds(net, alone) for _ in range(iterations)) / iterations
    return times


def _log_as_caffe(net: Net, iterations: int) -> None:
    def say(message: str, line: int) -> None:
        log.log(message, f"caffe.cpp:{line}")

    written = {top for step in net.steps if step.bottoms for top in step.tops}
    inputs = {blob: blob.storage.copy(blob.shape) for name in net.inputs if (blob := net.blobs[name]) in written}

    def time_forward() -> float:
        """Inputs that layers change in place are set again first, as a script would set them."""
        for blob, array in inputs.items():
            blob.storage.write(array)
        return _milliseconds(net, net.forward)

    say("Performing Forward", 360)
    time_forward()
    loss = sum(weight * float(blob.storage.peek(blob.shape).sum()) for blob, weight in net.losses)
    say(f"Initial loss: {loss:g}", 365)
    say("Performing Backward", 366)
    net.backward()
    time_forward()  # a GPU captures its graphs in the second round
    _milliseconds(net, net.backward)
    say("*** Benchmark begins ***", 374)
    say(f"Testing for {iterations} iterations.", 375)
    forward = backward = 0.0
    for iteration in range(1, iterations + 1):
        there, back = time_forward(), _milliseconds(net, net.backward)
        forward, backward = forward + there, backward + back
        say(f"Iteration: {iteration} forward-backward time: {there + back:g} ms.", 403)
    times = _layer_times(net, iterations)
    say("Average time per layer: ", 406)
    for name in (step.layer.name for step in net.steps):
        say(f"{printable(name):>10}\tforward: {times[name]:g} ms.", 409)
        say(f"{printable(name):>10}\tbackward: {times[f'{name} (backward)']:g} ms.", 412)
    say(f"Average Forward pass: {forward / iterations:g} ms.", 417)
    say(f"Average Backward pass: {backward / iterations:g} ms.", 419)
    say(f"Average Forward-Backward: {(forward + backward) / iterations:g} ms.", 421)
    say(f"Total Time: {forward + backward:g} ms.", 423)
    say("*** Benchmark ends ***", 424)


def _fill_inputs(net: Graph, batch: int | None) -> None:
    """Numbers from 0 to 1, which are valid as labels and indices too."""
    if batch and not net.inputs:
        raise click.UsageError("--batch needs a net with Input layers; a data layer has its own batch_size.")
    net.require_tensors(net.inputs, "this command")
    net.guess_shapes()
    rng = np.random.default_rng(0)
    for blob in (net.variables[name] for name in net.inputs):
        if batch and blob.shape:
            blob.reshape(batch, *blob.shape[1:])
        blob.storage.write(rng.random(blob.shape, np.float32))
    net.reshape()


@click.command("time")
@click.argument("files", metavar="[MODEL [WEIGHTS]]", nargs=-1)
@click.option("--model", metavar="FILE", help="The net's prototxt, as Caffe takes it.")
@click.option("--weights", metavar="FILES", help="Weights files, separated by commas. Default: the fillers' values.")
@click.option("--iterations", type=click.IntRange(min=1), default=50, show_default=True, help="How many passes.")
@click.option(
    "--phase", type=click.Choice(["TRAIN", "TEST"], case_sensitive=False), default="TRAIN", help="Default: TRAIN."
)
@click.option("--batch", type=click.IntRange(min=1), metavar="N", help="The first extent of every input.")
@click.option("--only", type=click.Choice(["layers", "kernels"]), help="Only Caffe's log, or only the kernel table.")
@caffe_flags.level
@caffe_flags.stage
@caffe_flags.gpu
@options.arithmetic
@options.device
@options.threads
def command(
    files: Sequence[str],
    model: str | None,
    weights: str | None,
    iterations: int,
    phase: str,
    batch: int | None,
    only: str | None,
    level: int | None,
    stages: Sequence[str],
    gpu: int | None,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Time a net's layers and kernels.

    The kernels are those of a training step for a net with a loss in the TRAIN phase, and else those of isobrew.load.
    """
    paths = [path for path in (model, *files, weights) if path is not None]
    if not (model or files) or len(paths) > 2:
        raise click.UsageError("Give one model, and its weights if you like.")
    log.configure()
    opened = caffe_flags.choose_device(gpu, device, threads)
    caffe_flags.log_device(opened, "caffe.cpp:352")
    if is_onnx(paths[0]):
        if only == "layers":
            raise click.UsageError("An ONNX model has no backward pass, and so only the table of kernels.")
        graph = open_net(paths[0], paths[1] if paths[1:] else None, opened, arithmetic=arithmetic)
        _fill_inputs(graph, batch)
        kernels.show_inference(graph, iterations)
        return
    definition = read_net(paths[0])

    def build(phase: int, logs: bool = False) -> Net:
        state = pb.NetState()
        state.CopyFrom(definition.net.state)
        state.MergeFrom(pb.NetState(phase=phase, level=level, stage=stages))
        net = Net(
            definition, state, lambda: opened, 0, opened.real, arithmetic=choose_arithmetic(arithmetic), logs=logs
        )
        if stored := split_paths(*paths[1:]):
            load_weights(net, *stored)
        _fill_inputs(net, batch)
        return net

    net = build(pb.Phase.Value(phase), logs=only != "kernels")
    if only != "kernels":
        _log_as_caffe(net, iterations)
        net.functions.clear()
    if only == "layers":
        return
    if net.phase == pb.TRAIN and net.losses:
        kernels.show_training(net, iterations)
    else:
        kernels.show_inference(net if net.phase == pb.TEST or not net.inputs else build(pb.TEST), iterations)
