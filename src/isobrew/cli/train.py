"""`isobrew train`: Caffe's training command."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import click

from isobrew.errors import Error
from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.frontends.caffe.formats.text import read_solver
from isobrew.frontends.caffe.net.weights import weights_digest
from isobrew.frontends.caffe.train.signals import EFFECTS, Requests, listening
from isobrew.frontends.caffe.train.solver import Solver
from isobrew.frontends.caffe.train.workers.launch import find_link, run_workers

from . import caffe_flags, options, workers

REDRAW_SECONDS = 0.25


@contextlib.contextmanager
def _progress(solver: Solver) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each iteration."""
    if solver.rank or not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn(), "left"
    console, drawn_at = Console(stderr=True, soft_wrap=True), 0.0
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("", total=solver.param.max_iter, completed=solver.iter)

        def redraw() -> None:
            nonlocal drawn_at
            if time.monotonic() - drawn_at >= REDRAW_SECONDS:
                solver.check()
                loss = f"loss {solver.monitor.smoothed_loss():<9.4g}"
                with contextlib.suppress(OSError):  # training outlives its terminal
                    bar.update(task, completed=solver.iter, description=loss, refresh=True)
                drawn_at = time.monotonic()

        yield redraw


def _summarize(solver: Solver, digest: str) -> None:
    for index, scores in solver.test_scores.items():
        sizes = Counter(score.name for score in scores)
        net = f"test net {index}" if len(solver.test_nets) > 1 else "test"
        for score in (score for score in scores if sizes[score.name] == 1):
            click.echo(f"{net} {score.name}: {score.value:g}")
    click.echo(f"weights digest: {digest}")


def _effect(name: str, default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        f"--{name.lower()}_effect",
        type=click.Choice(EFFECTS),
        default=default,
        show_default=True,
        help=f"What {name} does. SIGTERM always writes a snapshot and stops.",
    )


@click.command("train")
@click.option("--solver", "path", metavar="FILE", required=True, help="The solver's prototxt.")
@click.option("--snapshot", metavar="FILE", help="Resume from this .solverstate.")
@click.option("--weights", metavar="FILES", help="Start from these weights files, separated by commas.")
@caffe_flags.level
@caffe_flags.stage
@_effect("SIGINT", "stop")
@_effect("SIGHUP", "snapshot")
@caffe_flags.gpus
@click.option(
    "--workers",
    "count",
    type=click.IntRange(1, workers.MOST),
    metavar="N",
    help="Train in N processes, to the weights of one with N times the iter_size. Default: one for each GPU given.",
)
@options.arithmetic
@options.device
@options.threads
def command(
    path: str,
    snapshot: str | None,
    weights: str | None,
    level: int | None,
    stages: Sequence[str],
    sigint_effect: str,
    sighup_effect: str,
    gpus: list[int],
    count: int | None,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Train a net, and print the digest of its weights."""
    if snapshot and weights:
        raise click.UsageError("Give --snapshot to resume or --weights to start afresh, but not both.")
    log.configure()
    link = find_link(count)
    with workers.as_worker(link, count):  # a rank that left before joining would keep the others waiting
        param = read_solver(path)
    if link is None and (local := count or len(gpus)) > 1:
        run_workers(workers.same_command(click.get_current_context()), local)
        return
    if snapshot or weights:
        param.weights[:] = [weights] if weights else []
    if level is not None:
        param.train_state.level = level
    param.train_state.stage.extend(stages)
    solvers_gpu = max(param.device_id, 0) if param.solver_mode == pb.SolverParameter.GPU else None

    with workers.as_worker(link, count), listening(requests := Requests(), sigint_effect, sighup_effect):
        if link:
            opened = workers.choose_device(link, gpus, solvers_gpu, device, threads)
        else:
            opened = caffe_flags.choose_device(next(iter(gpus), solvers_gpu), device, threads)
        caffe_flags.log_device(opened, "caffe.cpp:211")
        solver = Solver(param, path, lambda: opened, arithmetic=arithmetic)
        solver.requests = requests
        if snapshot:
            solver.restore(snapshot)
        if link:
            solver.join(link).copy_weights()
        log.log("Starting Optimization", "caffe.cpp:248")
        try:
            with _progress(solver) as redraw:
                solver.optimize(redraw)
            digest = weights_digest(solver.net)  # those of the snapshot: the final forward pass moves statistics
            solver.conclude()
        except Error as error:
            if solver.last_snapshot:
                error.args = (f"{error}\nThe last good snapshot is {solver.last_snapshot}",)
            raise
    if solver.rank == 0:
        _summarize(solver, digest)
