"""Holds every tile of block16's contraction to plain fma's bits on the nets' own kernels, times it, and fits the costs.

It prints a new TILE_COSTS for src/isobrew/devices/gpu/block_tiles.py, and exits with 1 if any tile's bits differ.
"""

import argparse
import collections
import itertools
import json
import math
import operator
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import platformdirs

import isobrew.model
from isobrew.devices import open_device
from isobrew.devices.gpu import block_contraction, block_tiles
from isobrew.devices.gpu.block_tiles import TILE_COSTS, Shape, Tile
from isobrew.devices.gpu.tiles import TileCost
from isobrew.errors import DeviceError
from isobrew.frontends.caffe.formats.text import read_solver
from isobrew.frontends.caffe.net.weights import load_weights
from isobrew.frontends.caffe.train.solver import Solver
from isobrew.ir import primitives
from isobrew.ir.arithmetic import BLOCK16
from isobrew.ir.tensor import Tensor, Value
from isobrew.nn.matrices import times_weights
from isobrew.plan.kernels import Kernel
from isobrew.plan.program import Program

from . import nets, suite
from .contest import REPOSITORY
from .gpu import NETS
from .table import Table

TRANSFORMERS = {"vit": (197, 768), "minilm": (64, 384)}  # tokens and width
REPEATS = 5
Costs = dict[Tile, TileCost]


class Timing(NamedTuple):
    case: str
    shape: Shape
    uses: int
    nanoseconds: dict[Tile, float]


def _cases(options: Any, device: Any) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each case runs once, and returns what keeps its memory alive."""
    files = suite.Suite(options)

    def infer(name: str, batch: int) -> object:
        given = files.files(name, batch)
        with mock.patch.object(isobrew.model, "open_device", return_value=device):
            model = isobrew.load(given["model"], given["weights"], arithmetic="block16")
            return model, model(np.load(given["data"]))

    def train(name: str, batch: int) -> object:
        given = files.solver_files(name, batch)
        solver = Solver(read_solver(given["solver"]), given["solver"], lambda: device, arithmetic="block16")
        load_weights(solver.net, given["weights"])
        solver.net.blobs["data"].storage.write(np.load(given["data"]))
        solver.step(1)
        return solver

    def layer(rows: int, width: int) -> object:
        """A transformer's products, with a residual, and one whose result is rounded for the next."""

        def record(x: Tensor, square: Tensor, up: Tensor, down: Tensor) -> Tensor:
            x = primitives.add(times_weights(x, square, BLOCK16), x)
            return primitives.add(times_weights(times_weights(primitives.copy(x, 1), up, BLOCK16), down, BLOCK16), x)

        shapes, rng = [(rows, width), (width, width), (width, 4 * width), (4 * width, width)], np.random.default_rng(0)
        inputs = {Value(shape): device.upload(rng.standard_normal(shape, np.float32)) for shape in shapes}
        executable = device.compile(Program(inputs, [record(*(value.whole() for value in inputs))]))
        executable.run()
        return inputs, executable

    for batch in options.batches:
        for name in options.nets:
            yield f"{name}, {batch}", lambda name=name, batch=batch: infer(name, batch)  # type: ignore[misc]
        for name in options.transformers:
            tokens, width = TRANSFORMERS[name]
            yield f"{name}, {batch}", lambda rows=batch * tokens, width=width: layer(rows, width)  # type: ignore[misc]
    for name in options.trained:
        yield f"{name}, {options.batches[-1]}, training", lambda name=name: train(name, options.batches[-1])  # type: ignore[misc]


def _trials(device: Any, kernel: Kernel) -> list[Tile]:
    """A tile of plain fma first."""
    shape, limits = block_tiles.shape_of(kernel), (device.shared_bytes, device.processors)
    return [block_tiles.choose(shape, False, *limits), *block_tiles.candidates(shape, True, device.shared_bytes)]


def _try_tiles(device: Any, case: str, kernels: Sequence[Kernel], resolve: Any, wrong: list[str]) -> list[Timing]:
    """The kernels run in order, so that each product meets its real factors."""

    def kind(kernel: Kernel) -> object:
        return kernel.spec, block_tiles.shape_of(kernel)

    uses = collections.Counter(kind(kernel) for kernel in kernels if kernel.spec.factors)
    distinct = {kind(kernel): kernel for kernel in kernels if kernel.spec.factors}.values()
    device._built([block_contraction.dispatch(k, tile).source for k in distinct for tile in _trials(device, k)])
    timings, start = [], 0
    for position, kernel in enumerate(kernels):
        if not (kernel.spec.factors and (count := uses.pop(kind(kernel), 0))):
            continue
        device.bind(kernels[start:position], resolve)()
        start, shape, times = position, block_tiles.shape_of(kernel), {}
        stored = {resolve(kernel.regions[access.region or 0]) for access, _ in kernel.spec.stores}
        memory = [buffer.handle for buffer in stored]
        before, expected = [each.copy() for each in memory], None
        for tile in _trials(device, kernel):
            bound = device.bind_dispatches([block_contraction.dispatch(kernel, tile)], resolve)
            times[tile] = 1e9 * device.time_dispatches(bound, REPEATS)
            expected = expected or [each.copy() for each in memory]
            if not all((a == b).all() for a, b in zip(memory, expected, strict=True)):
                wrong.append(f"{case}: {tile} on {shape}")
            for each, old in zip(memory, before, strict=True):
                each[...] = old
        timings.append(Timing(case, shape, count, times))
    return timings


def _chosen(timing: Timing, costs: Costs, processors: int) -> Tile:
    tiles = (tile for tile in timing.nanoseconds if tile.on_tensor_cores)
    return min(tiles, key=lambda tile: block_tiles.nanoseconds(tile, costs[tile], timing.shape, processors))


def _fitted(tile: Tile, timings: list[Timing], processors: int) -> TileCost:
    """By a search in ever smaller steps. A shape counts for less the further the tile is from its best."""
    known = [(each, each.nanoseconds[tile]) for each in timings if tile in each.nanoseconds]
    known_shapes = [(each.shape, taken, (min(each.nanoseconds.values()) / taken) ** 2) for each, taken in known]

    def error(cost: TileCost) -> float:
        return sum(
            weight * math.log(block_tiles.nanoseconds(tile, cost, shape, processors) / taken) ** 2
            for shape, taken, weight in known_shapes
        )

    best = TILE_COSTS[tile]
    for step in 2, 1.3, 1.1, 1.03:
        while True:
            factors = itertools.product([1, step, 1 / step], repeat=len(best))
            nearby = min((TileCost(*map(operator.mul, best, each)) for each in factors), key=error)
            if error(nearby) >= 0.999 * error(best):
                break
            best = nearby
    return TileCost(*(float(f"{number:.3g}") for number in best))


def _report(timings: list[Timing], processors: int) -> None:
    costs = {tile: _fitted(tile, timings, processors) for tile in TILE_COSTS}
    headings = ["Case", "Tiles chosen now", "After the fit", "The best tiles", "Plain fma", "TFLOP/s at best"]
    with Table("The contractions over blocks, ms", headings) as table:
        for case in dict.fromkeys(each.case for each in timings):
            own = [each for each in timings if each.case == case]
            picks = [[_chosen(each, given, processors) for each in own] for given in (TILE_COSTS, costs)]
            picks += [[min(each.nanoseconds, key=each.nanoseconds.__getitem__) for each in own]]
            picks += [[next(iter(each.nanoseconds)) for each in own]]
            totals = [sum(t.uses * t.nanoseconds[tile] for t, tile in zip(own, tiles, strict=True)) for tiles in picks]
            operations = sum(2 * each.uses * math.prod(each.shape[:4]) for each in own)
            table.row(case, *(f"{total / 1e6:.3f}" for total in totals), f"{operations / totals[2] / 1e3:.0f}")
    wins = collections.Counter(min(each.nanoseconds, key=each.nanoseconds.__getitem__) for each in timings)
    print("\nTILE_COSTS = {")
    for tile, cost in costs.items():
        print(f"    Tile{tuple(tile)}: TileCost{tuple(cost)},  # the best on {wins[tile]} of {len(timings)}")
    print("}")


def _emulated() -> Any:
    sys.path.append(str(REPOSITORY / "tests" / "devices"))
    from emulated_cuda import EmulatedCuda

    def time_dispatches(dispatches: list[Any], repeats: int) -> float:
        start = time.perf_counter()
        device.launcher(dispatches)()
        return time.perf_counter() - start

    device = EmulatedCuda()
    device.time_dispatches = time_dispatches
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--nets", **suite.names_from(nets.NETS), default=NETS, help="for inference")
    add("--trained", **suite.names_from(nets.NETS), default=["resnet50"], help="at the last batch size")
    add("--transformers", **suite.names_from(TRANSFORMERS), default=list(TRANSFORMERS), help="one layer's products")
    add("--batches", type=suite.counts, metavar="N,...", default=[1, 64])
    add("--json", type=Path, help="a file for every time, written after each case")
    add("--folder", type=Path, default=platformdirs.user_cache_path("isobrew-benchmarks"), help="for generated models")
    add("--dry-run", action="store_true", help="try this script on the tests' emulated card, with a tiny net")
    parser.set_defaults(rounds=1, seconds=0, patience=0)
    options = parser.parse_args()
    if options.dry_run:
        options.nets, options.trained, options.transformers, options.batches = (
            ["cifar10_quick"],
            ["cifar10_quick"],
            [],
            [1],
        )
    os.environ.setdefault("GLOG_minloglevel", "2")
    try:
        device: Any = _emulated() if options.dry_run else open_device("cuda")
    except DeviceError as error:
        parser.error(f"{error}; --dry-run needs no GPU")
    if not device.uses_tensor_cores:
        sys.exit(f"{device.description}: there are no tiles to try")
    timings: list[Timing] = []
    wrong: list[str] = []
    for case, once in _cases(options, device):
        with mock.patch.object(device, "bind", wraps=device.bind) as bind:
            alive = once()
        for kernels, resolve in (call.args for call in bind.call_args_list):
            timings += _try_tiles(device, case, kernels, resolve, wrong)
        del alive, bind
        print(f"{case}: {len(timings)} kernels and {len(wrong)} wrong results so far", file=sys.stderr, flush=True)
        if options.json:
            options.json.write_text(json.dumps([[*each[:3], list(each.nanoseconds.items())] for each in timings]))
    print(device.description)
    _report(timings, device.processors)
    print("", *(f"Other bits than plain fma: {each}" for each in wrong), sep="\n")
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
