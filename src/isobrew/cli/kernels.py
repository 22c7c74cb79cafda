"""The table of kernels that `isobrew time` prints."""

import statistics
import time
from collections.abc import Callable, Iterable

import click

from isobrew.devices.base import KernelTiming
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.net.net import Net
from isobrew.frontends.caffe.train.gradients import Gradients
from isobrew.frontends.caffe.train.monitor import FaultMonitor
from isobrew.frontends.caffe.train.update import Update
from isobrew.frontends.graph import Graph
from isobrew.runtime.function import Function

from .results import printable


def profile(functions: Iterable[Function], repeats: int) -> list[tuple[str, KernelTiming]]:
    """Each kernel's timing, with the first of the layers that are fused in it."""
    variants = (variant for function in functions for variant in function.latest_variants())
    return [(label or "(solver)", timing) for variant in variants for label, timing in variant.profile(repeats)]


def show_inference(net: Graph, repeats: int) -> None:
    results = net.results if isinstance(net, Net) else frozenset(net.variables[name] for name in net.outputs)
    _show("Inference, as isobrew.load runs it", net, lambda: net.forward(keep=results), [], repeats)


def show_training(net: Net, repeats: int) -> None:
    monitor = FaultMonitor(net, 1)
    gradients = Gradients(net, monitor)
    update = Update(net, pb.SolverParameter(momentum=0.9, weight_decay=0.0005), gradients.learning, monitor.stopped)

    def step() -> None:
        if gradients.is_one_program:
            list(gradients.compute())
        else:
            gradients.clear()
            gradients.forward()
            net.backward()
        update.prepare(rate=0, iteration=0, batches=1)
        update.apply()

    _show("A training step of SGD with momentum", net, step, [gradients.function, update.function], repeats)


def _show(title: str, net: Graph, work: Callable[[], None], others: list[Function], repeats: int) -> None:
    seconds = []
    for _ in range(2 + repeats):  # the first two compile and capture
        start = time.perf_counter()
        work()
        net.device().synchronize()
        seconds.append(time.perf_counter() - start)
    found = profile([*net.functions.values(), *others], repeats)
    click.echo(f"{title}: {1000 * statistics.median(seconds[2:]):.3f} ms on {net.device().name}")
    if not found:
        return
    timings = [timing for _, timing in found]
    sums = sum(t.seconds for t in timings), sum(t.operations for t in timings), sum(t.bytes for t in timings)
    rows = [["Layer", "Kernel", "ms", "Share", "GFLOP/s", "GB/s"]]
    for label, timing in (*found, ("Total", KernelTiming(0, f"{len(found)} kernels", *sums))):
        flops = f"{timing.operations / timing.seconds / 1e9:.1f}" if timing.operations else "-"
        figures = f"{1000 * timing.seconds:.4f}", f"{timing.seconds / sums[0]:.1%}", flops
        rows.append([printable(label), timing.kind, *figures, f"{timing.bytes / timing.seconds / 1e9:.1f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(f"{text:{side}{width}}" for text, side, width in zip(row, "<<>>>>", widths, strict=True)))
