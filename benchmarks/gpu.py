"""isobrew on an NVIDIA GPU, in float32 and block16, beside PyTorch with cuDNN."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from isobrew.devices import open_device
from isobrew.errors import DeviceError

from . import suite
from .contest import Entry, Result
from .table import Storage, Table, cores, mebibytes, print_machine, ratio, speedup

SECTIONS = ("inference", "training", "host", "startup", "reshape")
ARITHMETICS = "float32", "block16"
# Each of PyTorch's precisions, with the arithmetic that is held against it and the layout that suits it.
PEERS = {"float32": ("float32", "nchw"), "TF32": ("block16", "nhwc"), "float16": ("block16", "nhwc")}
VARIANTS = [f"{mode}-{layout}" for mode in ("eager", "compiled") for layout in ("nchw", "nhwc")]
NETS = ("resnet50", "vgg16", "mobilenet_v2", "googlenet")
TRAINED_NETS = ("resnet50", "mobilenet_v2")
TRAINING_TOLERANCE = 1e-2  # the loss after an update magnifies the gradients' rounding
TOLERANCES = {"TF32": 5e-2, "float16": 5e-2, "block16": 0.15}
Case = tuple[str, int, bool]  # the net, the batch, and whether it trains


def headings(peers: Sequence[str]) -> list[str]:
    speeds = (f"{PEERS[peer][0]} over PyTorch {peer}" for peer in peers)
    return [*ARITHMETICS, *(f"PyTorch {peer}" for peer in peers), *speeds]


def cells(results: dict[str, Result], peers: Sequence[str]) -> list[Storage]:
    return [*results.values(), *(speedup(results[PEERS[peer][0]], [results[f"PyTorch {peer}"]]) for peer in peers)]


def compiling(workers: int) -> dict[str, str]:
    """The environment of so many workers that compile at once."""
    return {"TORCHINDUCTOR_COMPILE_THREADS": str(max(cores() // max(workers, 1), 1))}


class GpuSuite(suite.Suite):
    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.device = "cpu" if options.dry_run else "cuda"
        self._cases = {
            "inference": [(*case, False) for case in self.cases(NETS, [1, 64])],
            "training": [(*case, True) for case in self.cases(TRAINED_NETS, [64])],
        }

    def _entries(self, case: Case) -> list[Entry]:
        name, batch, trains = case
        if trains:
            own = "runtimes.isobrew_training", self.solver_files(name, batch) | {"device": self.device}
        elif self.options.dry_run:
            own = "runtimes.isobrew_load", self.files(name, batch) | {"device": self.device}
        else:
            own = "runtimes.isobrew_resident", self.files(name, batch)
        entries = [
            Entry(each, *own, {"ISOBREW_ARITHMETIC": each}, tolerance=TOLERANCES.get(each, 0)) for each in ARITHMETICS
        ]
        files = (self.training_files if trains else self.files)(name, batch) | {"device": self.device}
        for peer in self.options.peers:
            variants = [each.replace("-", " ") for each in self.options.variants or [f"compiled-{PEERS[peer][1]}"]]
            given = files | {"variants": variants, "precision": peer}
            tolerance = TOLERANCES.get(peer, TRAINING_TOLERANCE if trains else Entry.tolerance)
            environment = compiling(self.options.together * len(self.options.peers))
            entries.append(Entry(f"PyTorch {peer}", "torch_runtime.fastest", given, environment, tolerance=tolerance))
        return entries

    @functools.cached_property
    def _results(self) -> Iterator[dict[str, Result]]:
        """For the cases of both sections in turn, since they may be opened together."""
        cases, count = (
            [case for each in self.options.sections for case in self._cases.get(each, ())],
            self.options.together,
        )
        groups = ([self._entries(case) for case in cases[k : k + count]] for k in range(0, len(cases), count))
        return (results for group in groups for results in self.contest.races(group))

    def inference(self) -> None:
        peers = self.options.peers
        with Table("Inference with the input and output on the GPU, ms", ["Net, batch", *headings(peers)]) as table:
            for name, batch, _ in self._cases["inference"]:
                table.row(f"{name}, {batch}", *cells(next(self._results), peers))

    def training(self) -> None:
        peers = self.options.peers
        sized = [*ARITHMETICS, *(f"PyTorch {peer}" for peer in peers[:1])]
        titles = ["Net, batch", *headings(peers), *(f"{each}, MiB" for each in sized)]
        with Table("A training step, ms, and its peak of allocated GPU memory", titles) as table:
            for name, batch, _ in self._cases["training"]:
                results = next(self._results)
                table.row(f"{name}, {batch}", *cells(results, peers), *(mebibytes(results[each]) for each in sized))

    def host(self) -> None:
        titles = ["CUDA, resident", "CUDA", "CUDA, pinned", "OpenCL"]
        ratios = ["Time over resident", "Pinned, over resident", "OpenCL's speed over CUDA's"]
        with Table("float32 with the input and output on the host, ms", ["Net, batch", *titles, *ratios]) as table:
            cases, fields = self.cases(["resnet50"], [1, 64]), []
            for files in (self.files(*case) for case in cases):
                on_cuda = [("isobrew_resident", {}), ("isobrew_load", {"device": "cuda"}), ("isobrew_pinned", {})]
                ways = [("isobrew_load", {"device": "cpu"})] * 3 if self.options.dry_run else on_cuda
                ways.append(("isobrew_load", {"device": self.options.opencl}))
                pairs = zip(titles, ways, strict=True)
                fields.append(
                    [Entry(title, f"runtimes.{f}", files | given, tolerance=0) for title, (f, given) in pairs]
                )
            for (name, batch), results in zip(cases, self.contest.races(fields), strict=True):
                resident, cuda, pinned, opencl = results.values()
                slower = (ratio(each.seconds, resident.seconds) for each in (cuda, pinned))
                table.row(f"{name}, {batch}", *results.values(), *slower, speedup(opencl, [cuda]))


def main() -> None:
    parser = suite.parser(__doc__, SECTIONS, PEERS)
    add = parser.add_argument
    add("--variants", **suite.names_from(VARIANTS), help="PyTorch's to try (default: compiled, in the usual layout)")
    add(
        "--together",
        type=lambda text: suite.counts(text)[0],
        default=1,
        help="cases that compile and take memory at once",
    )
    add("--opencl", default="opencl", metavar="opencl:N", help="the same card under OpenCL")
    add("--dry-run", action="store_true", help="try this script on the CPU, with one round of a tiny net")
    options = parser.parse_args()
    if options.dry_run:
        options.nets, options.batches = options.nets or ["cifar10_quick"], options.batches or [2]
        options.rounds, options.seconds = 1, 0
    benchmarks = GpuSuite(options)
    try:
        card = open_device(benchmarks.device).description
    except DeviceError as error:
        parser.error(f"{error}; --dry-run needs no GPU")
    print_machine("numpy|cupy.*|pyopencl|torch|triton|nvidia-(cudnn|cuda-nvrtc).*", card)
    benchmarks.run([getattr(benchmarks, section) for section in options.sections])


if __name__ == "__main__":
    main()
