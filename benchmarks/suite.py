"""What the CPU's and the GPU's benchmarks share: options, files, and the sections that suit any device."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from . import nets
from .contest import Contest, Entry, Failure, Result
from .runtimes import SGD
from .table import Table

EAGER = ["eager nchw", "eager nhwc"]
RESHAPES = 100


def names_from(known: Collection[str]) -> dict[str, Any]:
    """The settings of an option that takes a list with commas."""

    def parse(text: str) -> list[str]:
        names = text.replace(",", " ").split()
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(known)}")
        return names

    return {"type": parse, "metavar": ",".join(known)}


def counts(text: str) -> list[int]:
    numbers = [int(word) for word in text.replace(",", " ").split()]
    if min(numbers) < 1:
        raise argparse.ArgumentTypeError("counts start from 1")
    return numbers


def parser(description: str | None, sections: Collection[str], peers: Collection[str]) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    add = made.add_argument
    add("--nets", **names_from(nets.NETS), help="in place of each section's own")
    add("--batches", type=counts, metavar="N,...", help="in place of each section's own")
    add_shared_options(made, sections, peers)
    return made


def add_shared_options(made: argparse.ArgumentParser, sections: Collection[str], peers: Collection[str]) -> None:
    add = made.add_argument
    add("--sections", **names_from(sections), default=list(sections), help="default: all")
    add("--peers", **names_from(peers), default=list(peers), help='default: all; "" for none')
    add("--rounds", type=lambda text: counts(text)[0], default=5, help="turns that each runtime takes (default: 5)")
    add("--seconds", type=float, default=0.2, help="the length of a turn (default: 0.2)")
    add("--patience", type=float, default=300, help="seconds after which a runtime has failed (default: 300)")
    add("--folder", type=Path, default=platformdirs.user_cache_path("isobrew-benchmarks"), help="for generated models")


class Suite:
    device = "cpu"

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.folder = options, options.folder.resolve()
        self.contest = Contest(options.rounds, options.seconds, options.patience)

    def run(self, sections: Sequence[Callable[[], None]]) -> None:
        with contextlib.closing(self.contest):
            for section in sections:
                section()
        sys.exit(1 if Table.failures else 0)

    def cases(self, names: Sequence[str], batches: Sequence[int]) -> list[tuple[str, int]]:
        return [(name, batch) for name in self.options.nets or names for batch in self.options.batches or batches]

    def files(self, name: str, batch: int, plain: bool = False) -> dict[str, str]:
        model, weights = nets.write_model(name, self.folder, batch, plain)
        data = self._save(f"{name}-{batch}-data", nets.pictures(name, batch))
        return {"model": str(model), "weights": str(weights), "data": data}

    def training_files(self, name: str, batch: int, plain: bool = False) -> dict[str, str]:
        files = self.files(name, batch)
        model = nets.write_text(
            self.folder / f"{name}-{batch}-train{'-plain' * plain}.prototxt", nets.train_text(name, batch, plain)
        )
        labels = self._save(f"{name}-{batch}-labels", nets.labels(name, batch))
        return files | {"model": str(model), "labels": labels}

    def solver_files(self, name: str, batch: int, plain: bool = False) -> dict[str, str]:
        files = self.training_files(name, batch, plain)
        model = Path(files.pop("model"))
        text = (
            f'base_lr: {SGD["lr"]} momentum: {SGD["momentum"]} weight_decay: {SGD["weight_decay"]} lr_policy: "fixed"\n'
            f"solver_mode: CPU random_seed: 1 net_param {{\n{model.read_text()}}}\n"
        )
        return files | {"solver": str(nets.write_text(model.with_suffix(".solver"), text))}

    def _save(self, stem: str, array: Any) -> str:
        np.save(path := self.folder / f"{stem}.npy", array)
        return str(path)

    def alone(self, entry: Entry, then: Callable[[Any, Result], None] = lambda worker, result: None) -> Result:
        """Opens an entry in a new process. The result's seconds run from the start of that process."""
        start = time.perf_counter()
        try:
            with self.contest.fresh_worker(entry) as worker:
                result = worker.open(entry)
                result.seconds, result.note = time.perf_counter() - start, ""
                then(worker, result)
        except Failure as failure:
            return Result(problem=failure)
        return result

    def startup(self) -> None:
        title = f"From the start of a process to its first result on {self.device}, ms"
        with Table(title, ["Net, batch", "Empty kernel cache", "Filled"]) as table:
            for name, batch in self.cases(["resnet50"], [1]):
                arguments = self.files(name, batch) | {"device": self.device}
                with tempfile.TemporaryDirectory() as cache:
                    entry = Entry("isobrew", "runtimes.isobrew_load", arguments, {"ISOBREW_CACHE": cache})
                    table.row(f"{name}, {batch}", self.alone(entry), self.alone(entry))

    def reshape(self) -> None:
        def mean_of_sizes(worker: Any, result: Result) -> None:
            result.seconds = result.figure

        model, weights = nets.write_model("face_proposals", self.folder)
        arguments = {"model": str(model), "weights": str(weights), "count": RESHAPES}
        title = (
            f"{RESHAPES} new picture sizes of up to 130 pixels on {self.device}, ms a size, with planning and compiling"
        )
        with Table(title, ["Net", "Empty kernel cache", "Filled"]) as table, tempfile.TemporaryDirectory() as cache:
            environment = {"ISOBREW_CACHE": cache, "ISOBREW_DEVICE": self.device}
            entry = Entry("isobrew", "runtimes.pycaffe_reshaping", arguments, environment)
            table.row("MTCNN's P-Net", self.alone(entry, mean_of_sizes), self.alone(entry, mean_of_sizes))
