"""Runs every kind of GPU kernel and every tile, each value in an allocation of its own, against the reference.

    python tools/sanitize.py    # once, to fill the kernel cache
    compute-sanitizer --tool memcheck --error-exitcode 1 python tools/sanitize.py
    compute-sanitizer --tool racecheck --error-exitcode 1 python tools/sanitize.py --programs 0

`--arithmetic block16` runs only the kernels of blocks. Racecheck is too slow for the random programs.
"""

import argparse
import itertools
import sys
from pathlib import Path
from unittest import mock

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/devices")]

import numpy as np
from apart import compile_apart
from block_cases import CHAINS, GRADIENTS, STEPS, with_tile
from random_programs import BlockProgram, RandomProgram
from support import assert_same_bits, run

from isobrew.devices import open_device
from isobrew.devices.gpu import block_tiles, loop, tiles
from isobrew.ir import primitives

# rows, depth, columns, whether the left factor lies transposed: each way of loading it, all with ragged edges
SHAPES = [(70, 288, 72, False), (132, 300, 70, True), (67, 259, 33, False)]


def check_tiles(device, count):
    rng = np.random.default_rng(0)
    for rows, depth, columns, transposed in SHAPES:
        shapes = (depth, rows) if transposed else (rows, depth), (depth, columns), (rows, columns)
        arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]

        def record(a, b, c, transposed=transposed):
            return [primitives.add(primitives.matmul(a.transpose(1, 0) if transposed else a, b), c)]

        (expected,) = run("reference", record, *arrays)
        for tile, split in itertools.product([*tiles.TILE_COSTS, tiles.SMALL][:count], [False, True]):
            with mock.patch.object(device, "choose_tile", return_value=tiles.Choice(tile, split)):
                assert_same_bits(*run(device, record, *arrays), expected)


def check_block_tiles(device, count):
    usable = [
        tile for tile in block_tiles.TILE_COSTS if tile.instruction in (block_tiles.FMA, *device.exact_instructions)
    ]
    for case in [*CHAINS[:2], CHAINS[-1], GRADIENTS[0]] if count != 0 else []:
        expected = run("reference", case.record, *case.arrays())
        for tile in usable[:count]:
            with with_tile(device, tile, case.is_tried):
                for pair in zip(run(device, case.record, *case.arrays()), expected, strict=True):
                    assert_same_bits(*pair)
    for case in STEPS:
        for pair in zip(*(run(each, case.record, *case.arrays()) for each in (device, "reference")), strict=True):
            assert_same_bits(*pair)


def check_programs(device, kind, count):
    with mock.patch.object(loop, "MIN_WIDE_POSITIONS", 0):  # so that small maps take four lanes too
        for case in map(kind, range(count)):
            for pair in zip(case.results(device), case.results(open_device("reference")), strict=True):
                assert_same_bits(*pair)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--arithmetic", choices=["float32", "block16"], help="whose kernels to run; by default both")
    parser.add_argument("--tiles", type=int, help="how many tiles to try; by default all")
    parser.add_argument("--programs", type=int, default=24, help="how many random programs to run")
    options = parser.parse_args()
    if options.device.startswith("cuda"):
        import cupy

        cupy.cuda.set_allocator(None)  # the pool would hide overruns
    device = open_device(options.device)
    with mock.patch.object(device, "compile", lambda program: compile_apart(device, program)):
        if options.arithmetic != "block16":
            check_tiles(device, options.tiles)
            check_programs(device, RandomProgram, options.programs)
        if options.arithmetic != "float32":
            check_block_tiles(device, options.tiles)
            check_programs(device, BlockProgram, options.programs // 4)
    print(f"{device.description}: every result has the reference's bits")


if __name__ == "__main__":
    main()
