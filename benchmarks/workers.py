"""Training on several one-thread CPU workers against one, with the same micro-batches and so the same weights."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import nets
from .table import Table, milliseconds

SOLVER = 'base_lr: 0.0001 momentum: 0.9 lr_policy: "fixed" solver_mode: CPU random_seed: 1 snapshot_after_train: false'
WARM_UP = 2  # iterations, which compile


def net_text(name: str, batch: int) -> str:
    """The training net, with its pictures drawn on the device, so that nothing waits for files."""
    fillers = iter(['type: "gaussian"', 'type: "uniform" min: 0 max: 9'])
    text = re.sub(
        "input_param {",
        lambda _: f"dummy_data_param {{ data_filler {{ {next(fillers)} }}",
        nets.train_text(name, batch),
    )
    return text.replace('type: "Input"', 'type: "DummyData"')


def train(options: argparse.Namespace, workers: int, iter_size: int, overlaps: bool = True) -> tuple[float, str]:
    """The median seconds of an iteration, and the digest of the weights."""
    settings = (
        f"{SOLVER} display: 1 max_iter: {WARM_UP + options.iterations + 1} layer_wise_reduce: {overlaps}"
        f" iter_size: {iter_size} net_param {{\n{net_text(options.net, options.batch)}}}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        solver = nets.write_text(Path(folder, "solver.prototxt"), settings)
        command = [sys.executable, "-m", "isobrew", "train", "-solver", str(solver), "-device", "cpu", "-threads", "1"]
        if workers > 1:
            command = (
                [options.mpiexec, "-n", str(workers), *command]
                if options.mpiexec
                else [*command, f"-workers={workers}"]
            )
        result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOG_minloglevel": "0"})
    if result.returncode:
        sys.exit(result.stderr)
    seconds = [float(found) for found in re.findall(r"iter/s, (\S+)s/1 iters", result.stderr)]
    return statistics.median(seconds[-options.iterations :]), result.stdout.split()[-1]


def train_apart(options: argparse.Namespace) -> float:
    """The seconds of the slowest of as many processes, which exchange nothing. No workers can be faster."""
    with ThreadPoolExecutor(options.workers) as pool:
        return max(pool.map(lambda _: train(options, 1, 1)[0], range(options.workers)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--net", choices=nets.NETS, default="googlenet", help="what to train")
    parser.add_argument("--batch", type=int, default=8, help="pictures in a micro-batch")
    parser.add_argument("--workers", type=int, default=2, help="as many as there are micro-batches in an iteration")
    parser.add_argument("--iterations", type=int, default=8, help="timed in each round")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts")
    parser.add_argument("--mpiexec", metavar="PATH", help="start the workers with this, not with --workers")
    options = parser.parse_args()

    count = options.workers
    jobs = {f"1 x {count}": (1, count, True), f"{count} x 1": (count, 1, True)}
    if options.mpiexec or sys.platform != "linux":  # in shared memory there is nothing to overlap
        jobs[f"{count} x 1, no layer_wise_reduce"] = count, 1, False
    rounds, apart = [], []
    for _ in range(options.rounds):
        rounds.append([train(options, *job) for job in jobs.values()])
        apart.append(train_apart(options))
    results = [min(runs) for runs in zip(*rounds, strict=True)]
    title = f"An iteration of {options.net}, micro-batches of {options.batch}, one thread a worker"
    with Table(title, ["workers x iter_size", "ms", "speed", "weights"]) as table:
        for label, (seconds, digest) in zip(jobs, results, strict=True):
            table.row(label, milliseconds(seconds), f"{results[0][0] / seconds:.2f}x", digest[:16])
        table.row(f"{count} independent processes", milliseconds(min(apart)), f"{results[0][0] / min(apart):.2f}x", "")
    if len({digest for runs in rounds for _, digest in runs}) > 1:
        sys.exit("The weights differ.")


if __name__ == "__main__":
    main()
