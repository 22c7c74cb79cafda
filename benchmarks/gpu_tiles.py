"""Runs each tile of a GPU's contraction on the nets' own kernels, compares their bits, and fits costs to their times.

It prints a new TILE_COSTS for isobrew.devices.gpu's tiles or block_tiles, and exits with 1 if any bits differ.
"""

import argparse
import collections
import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import platformdirs
from scipy.optimize import least_squares

import isobrew.model
from isobrew.devices import open_device
from isobrew.devices.gpu import block_contraction, block_tiles, contraction, tiles
from isobrew.devices.gpu.tiles import TileCost
from isobrew.errors import DeviceError
from isobrew.frontends.caffe.formats.text import read_solver
from isobrew.frontends.caffe.net.weights import load_weights
from isobrew.frontends.caffe.train.solver import Solver
from isobrew.ir import primitives
from isobrew.ir.arithmetic import choose_arithmetic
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
MAX_ESTIMATE = 2.5  # over the best tile's, for one to be tried
Choice = Any  # a tile, or in float32 a tile and whether it splits
Costs = dict[Any, TileCost]


class Float32:
    model = tiles

    def shape(self, kernel: Kernel) -> Any:
        return contraction.shape_of(kernel) if kernel.matmul else None

    def candidates(self, device: Any, shape: Any) -> list[Choice]:
        return tiles.candidates(shape)

    def tile(self, choice: Choice) -> Any:
        return choice.tile

    def dispatches(self, kernel: Kernel, choice: Choice) -> list[Any]:
        return contraction.dispatches(kernel, choice)


class Block16:
    model = block_tiles

    def shape(self, kernel: Kernel) -> Any:
        return block_tiles.shape_of(kernel) if kernel.spec.factors else None

    def candidates(self, device: Any, shape: Any) -> list[Choice]:
        return block_tiles.candidates(shape, device.exact_instructions, device.shared_bytes)

    def tile(self, choice: Choice) -> Any:
        return choice

    def dispatches(self, kernel: Kernel, choice: Choice) -> list[Any]:
        return [block_contraction.dispatch(kernel, choice)]


FAMILIES = {"float32": Float32(), "block16": Block16()}


class Timing(NamedTuple):
    case: str
    shape: Any
    uses: int
    nanoseconds: dict[Choice, float]


def _cases(options: Any, device: Any) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each case runs once, and returns what keeps its memory alive."""
    files, name_of_arithmetic = suite.Suite(options), options.arithmetic
    arithmetic = choose_arithmetic(name_of_arithmetic)

    def infer(name: str, batch: int) -> object:
        given = files.files(name, batch)
        with mock.patch.object(isobrew.model, "open_device", return_value=device):
            model = isobrew.load(given["model"], given["weights"], arithmetic=name_of_arithmetic)
            return model, model(np.load(given["data"]))

    def infer_seeded(path: Path, batch: int) -> object:
        with mock.patch.object(isobrew.model, "open_device", return_value=device):
            model, rng = isobrew.load(path, arithmetic=name_of_arithmetic), np.random.default_rng(0)
            return model, model(*(rng.random((batch, *shape[1:]), np.float32) for shape in model.inputs.values()))

    def train(name: str, batch: int) -> object:
        given = files.solver_files(name, batch)
        solver = Solver(read_solver(given["solver"]), given["solver"], lambda: device, arithmetic=name_of_arithmetic)
        load_weights(solver.net, given["weights"])
        solver.net.blobs["data"].storage.write(np.load(given["data"]))
        solver.step(1)
        return solver

    def layer(rows: int, width: int) -> object:
        """A transformer's products, with a residual, and one whose result is rounded for the next."""

        def record(x: Tensor, square: Tensor, up: Tensor, down: Tensor) -> Tensor:
            x = primitives.add(times_weights(x, square, arithmetic), x)
            return primitives.add(
                times_weights(times_weights(primitives.copy(x, 1), up, arithmetic), down, arithmetic), x
            )

        shapes, rng = [(rows, width), (width, width), (width, 4 * width), (4 * width, width)], np.random.default_rng(0)
        inputs = {Value(shape): device.upload(rng.standard_normal(shape, np.float32)) for shape in shapes}
        executable = device.compile(Program(inputs, [record(*(value.whole() for value in inputs))]))
        executable.run()
        return inputs, executable

    for batch in options.batches:
        for name in options.nets:
            yield f"{name}, {batch}", lambda name=name, batch=batch: infer(name, batch)  # type: ignore[misc]
        for path in options.prototxts:
            yield f"{path.stem}, {batch}", lambda path=path, batch=batch: infer_seeded(path, batch)  # type: ignore[misc]
        for name in options.transformers:
            tokens, width = TRANSFORMERS[name]
            yield f"{name}, {batch}", lambda rows=batch * tokens, width=width: layer(rows, width)  # type: ignore[misc]
    for name in options.trained:
        yield f"{name}, {options.batches[-1]}, training", lambda name=name: train(name, options.batches[-1])  # type: ignore[misc]


def _estimate(family: Any, choice: Choice, costs: Costs, shape: Any, processors: int) -> float:
    return float(family.model.nanoseconds(choice, costs[family.tile(choice)], shape, processors))


def _trials(family: Any, device: Any, kernel: Kernel) -> dict[Choice, list[Any]]:
    """The dispatches of each choice that may be the best."""
    shape, costs = family.shape(kernel), family.model.TILE_COSTS
    found = {
        each: _estimate(family, each, costs, shape, device.processors) for each in family.candidates(device, shape)
    }
    return {each: family.dispatches(kernel, each) for each in found if found[each] < MAX_ESTIMATE * min(found.values())}


def _try_tiles(
    family: Any, device: Any, case: str, kernels: Sequence[Kernel], resolve: Any, wrong: list[str]
) -> list[Timing]:
    """The kernels run in order, so that each product meets its real factors."""
    kinds = [(kernel.spec, family.shape(kernel)) for kernel in kernels]
    uses = collections.Counter(kind for kind in kinds if kind[1])
    trials = {k: _trials(family, device, kernels[k]) for k in map(kinds.index, uses)}
    device._built([each.source for found in trials.values() for own in found.values() for each in own])
    timings, start = [], 0
    for position, found in trials.items():
        device.bind(kernels[start:position], resolve)()
        start, kernel, shape, times = position, kernels[position], kinds[position][1], {}
        stored = {resolve(kernel.regions[access.region or 0]) for access, _ in kernel.spec.stores}
        memory = [buffer.handle for buffer in stored]
        before, expected = [each.copy() for each in memory], None
        for choice, dispatches in found.items():
            times[choice] = 1e9 * device.time_dispatches(device.bind_dispatches(dispatches, resolve), REPEATS)
            expected = expected or [each.copy() for each in memory]
            if not all((a == b).all() for a, b in zip(memory, expected, strict=True)):
                wrong.append(f"{case}: {choice} on {shape}")
            for each, old in zip(memory, before, strict=True):
                each[...] = old
        timings.append(Timing(case, shape, uses[kinds[position]], times))
    return timings


def _fitted(family: Any, tile: Any, timings: list[Timing], processors: int) -> TileCost:
    """A shape counts for less the further the tile is from its best."""
    known = [
        (choice, each.shape, taken, (min(each.nanoseconds.values()) / taken) ** 2)
        for each in timings
        for choice, taken in each.nanoseconds.items()
        if family.tile(choice) == tile
    ]

    start = np.log(family.model.TILE_COSTS[tile])

    def errors(logarithms: Any) -> list[float]:
        """The last keep a cost that no shape depends on where it was."""
        cost = TileCost(*np.exp(logarithms))
        found = [
            weight * math.log(family.model.nanoseconds(choice, cost, shape, processors) / taken)
            for choice, shape, taken, weight in known
        ]
        return [*found, *(0.03 * (logarithms - start))]

    best = np.exp(least_squares(errors, start).x)
    return TileCost(*(float(f"{number:.3g}") for number in best))


def _report(family: Any, timings: list[Timing], processors: int) -> None:
    def taken(timing: Timing, costs: Costs | None) -> float:
        """By the choice that the costs make, or else by the best."""
        _, shape, uses, times = timing
        chosen = min(
            times, key=lambda each: _estimate(family, each, costs, shape, processors) if costs else times[each]
        )
        return uses * times[chosen]

    now = family.model.TILE_COSTS
    costs = {tile: _fitted(family, tile, timings, processors) for tile in now}
    with Table(
        "The contractions, ms", ["Case", "Tiles chosen now", "After the fit", "The best tiles", "TFLOP/s at best"]
    ) as table:
        for case in dict.fromkeys(each.case for each in timings):
            own = [each for each in timings if each.case == case]
            totals = [sum(taken(each, given) for each in own) for given in (now, costs, None)]
            operations = sum(2 * each.uses * math.prod(each.shape[:4]) for each in own)
            table.row(case, *(f"{total / 1e6:.3f}" for total in totals), f"{operations / totals[2] / 1e3:.0f}")
    wins = collections.Counter(family.tile(min(each.nanoseconds, key=each.nanoseconds.__getitem__)) for each in timings)
    print("\nTILE_COSTS = {")
    for tile, cost in costs.items():
        print(f"    {type(tile).__name__}{tuple(tile)}: TileCost{tuple(cost)},  # the best {wins[tile]} times")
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
    add("--arithmetic", choices=list(FAMILIES), default="float32")
    add(
        "--prototxts",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="more nets for inference, with seeded weights",
    )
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
    family = FAMILIES[options.arithmetic]
    if options.arithmetic == "block16" and not device.exact_instructions:
        sys.exit(f"{device.description}: there are no tiles to try")
    timings: list[Timing] = []
    wrong: list[str] = []
    for case, once in _cases(options, device):
        with mock.patch.object(device, "bind", wraps=device.bind) as bind:
            alive = once()
        for kernels, resolve in (call.args for call in bind.call_args_list):
            timings += _try_tiles(family, device, case, kernels, resolve, wrong)
        del alive, bind
        print(f"{case}: {len(timings)} kernels and {len(wrong)} wrong results so far", file=sys.stderr, flush=True)
        if options.json:
            options.json.write_text(json.dumps([[*each[:3], list(each.nanoseconds.items())] for each in timings]))
    print(device.description)
    _report(family, timings, device.processors)
    print("", *(f"Other bits than the first tile's: {each}" for each in wrong), sep="\n")
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
