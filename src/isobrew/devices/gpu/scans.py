"""Runs a scan's steps in chunks. The kernels read their integers from memory, so every chunk is the same launch.

CUDA so replays one graph, however long the sequence. The host only writes the integers of each chunk.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from isobrew.devices.base import Launch
from isobrew.devices.memory import Buffer
from isobrew.ir.types import Array
from isobrew.plan.kernels import Kernel, in_pipelines
from isobrew.plan.scans import in_scan

PERIOD = 4  # steps after which offsets are aligned as before, so that the same sources serve
ROUNDS = 8  # periods in a chunk
CHUNK = PERIOD * ROUNDS
LateStart = Callable[[Mapping[Hashable, Buffer], Array], Launch]


def in_runs(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Each scan's kernels, and those between scans. The first run is never a scan's, and may be empty."""
    runs: list[list[Kernel]] = [[]]
    for pipeline in in_pipelines(kernels):
        if any(map(in_scan, pipeline[:1] + runs[-1][:1])):
            runs.append([])
        runs[-1] += pipeline
    return runs


def at_step(kernel: Kernel, step: int) -> Kernel:
    def moved(first: int, second: int) -> int:
        return first if first is second else first + step * (second - first)

    assert kernel.slices
    second, matmul = kernel.slices.second, kernel.matmul
    if matmul and second.matmul:
        pairs = (matmul.left, second.matmul.left), (matmul.right, second.matmul.right)
        left, right = (ours._replace(offset=moved(ours.offset, theirs.offset)) for ours, theirs in pairs)
        matmul = matmul._replace(left=left, right=right)
    return kernel._replace(numbers=tuple(map(moved, kernel.numbers, second.numbers)), matmul=matmul, slices=None)


class Chunks:
    """Given the buffers, makes a scan's launch for the present sizes."""

    def __init__(
        self, start: LateStart, write: Callable[[Array], None], words: Array, places: list[int], steps: list[int]
    ) -> None:
        """`words` holds the number of steps, and then the first two periods' integers.

        For each dispatch of a period, `places` says where its integers start, with its blocks, and `steps` which step
        it belongs to.
        """
        self._start, self._write, self._words, self._places = start, write, words, places
        self._rounds = np.arange(ROUNDS)[:, None]
        self._steps = PERIOD * self._rounds + steps

    def __call__(self, buffers: Mapping[Hashable, Buffer]) -> Launch:
        (whole, rest), (first, second) = divmod(int(self._words[0]), CHUNK), self._words[1:].reshape(2, -1)
        words, move = first + self._rounds * (second - first), ROUNDS * (second - first)
        last = words + whole * move
        last[:, self._places] *= self._steps < rest  # steps beyond the end get no blocks
        launch_whole, launch_last = (
            self._start(buffers, each[:, self._places].ravel()) if is_needed else None
            for each, is_needed in ((words, whole), (last, rest))
        )

        def launch() -> None:
            for chunk in range(whole):
                assert launch_whole
                self._write((words + chunk * move).ravel())
                launch_whole()
            if launch_last:
                self._write(last.ravel())
                launch_last()

        return launch
