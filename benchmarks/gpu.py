"""isobrew on an NVIDIA GPU, beside PyTorch with cuDNN."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from isobrew.devices import open_device
from isobrew.errors import DeviceError

from . import suite
from .contest import Entry
from .table import Table, cores, mebibytes, print_machine, ratio, speedup

SECTIONS = ("inference", "training", "block16", "block16_training", "opencl", "startup", "reshape")
PEERS = {"torch": "PyTorch float32", "tf32": "PyTorch TF32"}
BLOCK16_PEERS = {"tf32": "PyTorch TF32", "float16": "PyTorch float16"}  # by precision; TF32 is for matrix products too
NETS = ("resnet50", "vgg16", "mobilenet_v2", "googlenet")
TRAINED_NETS = ("resnet50", "mobilenet_v2")
TRAINING_TOLERANCE = 1e-2  # the loss after an update magnifies the gradients' rounding
TF32_TOLERANCE = 5e-2
BLOCK16_TOLERANCE = 3 * TF32_TOLERANCE
Case = tuple[str, int, bool]  # the net, the batch, and whether it trains


class GpuSuite(suite.Suite):
    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.device = "cpu" if options.dry_run else "cuda"
        self._titles = [PEERS[peer] for peer in options.peers]
        self._cases: dict[str, list[Case]] = {
            "inference": [(*case, False) for case in self.cases(NETS, [1, 64])],
            "training": [(*case, True) for case in self.cases(TRAINED_NETS, [64])],
        }
        self._cases |= {"block16": self._cases["inference"], "block16_training": self._cases["training"]}
        self._compiled: list[tuple[Case, str, str]] = []  # with the variant and the precision

    def _for_torch(self, case: Case) -> dict[str, Any]:
        name, batch, trains = case
        return (self.training_files if trains else self.files)(name, batch) | {"device": self.device}

    def precompile(self) -> None:
        """Has torch.compile fill its cache for all the nets at once. What fails here is left out of the races."""
        jobs = [
            (case, f"compiled {layout}", precision)
            for section in reversed(self._cases)
            if section in self.options.sections and self.options.peers
            for case in self._cases[section]
            for precision in (BLOCK16_PEERS if section.startswith("block16") else [""])
            for layout in self.options.compile
            if (precision, layout) != ("float16", "nchw")
        ]
        if not jobs:
            return
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(cores() // len(jobs), 1)), "OMP_NUM_THREADS": "1"}
        # On the CPU, Inductor's code depends on the thread count.
        environment = {} if self.options.dry_run else environment
        entries = [
            Entry(
                "precompile",
                "torch_runtime.precompile",
                self._for_torch(case) | {"variant": variant, "precision": precision},
                environment,
            )
            for case, variant, precision in jobs
        ]
        with ThreadPoolExecutor(2 * cores()) as pool:
            for job, result in zip(jobs, pool.map(self.alone, entries), strict=True):
                (name, batch, trains), variant, precision = job
                label = f"{f'{variant} {precision}'.strip()} for {name}, {batch}{', training' * trains}"
                if result.problem:
                    print(f"\nPyTorch runs without {label}: {str(result.problem).splitlines()[0]}", flush=True)
                else:
                    self._compiled.append(job)
                    print(f"{label} took {result.seconds:.0f} s", file=sys.stderr)

    def _variants(self, case: Case, precision: str = "") -> list[str]:
        return [*suite.EAGER, *(job[1] for job in self._compiled if job[::2] == (case, precision))]

    def _peers(self, case: Case) -> list[Entry]:
        variants, entries = self._variants(case), []
        for peer in self.options.peers:
            arguments = self._for_torch(case) | {"variants": variants, "tf32": peer == "tf32"}
            tolerance = TF32_TOLERANCE if peer == "tf32" else TRAINING_TOLERANCE if case[2] else Entry.tolerance
            entries.append(Entry(PEERS[peer], "torch_runtime.fastest", arguments, tolerance=tolerance, worker="torch"))
        return entries

    def _own(self, case: Case) -> Entry:
        name, batch, trains = case
        if trains:
            return Entry(
                "isobrew", "runtimes.isobrew_training", self.solver_files(name, batch) | {"device": self.device}
            )
        if self.options.dry_run:
            return Entry("isobrew", "runtimes.isobrew_load", self.files(name, batch) | {"device": self.device})
        return Entry("isobrew", "runtimes.isobrew_resident", self.files(name, batch))

    def inference(self) -> None:
        headings = ["Net, batch", "isobrew", *self._titles, *(f"Speed over {title}" for title in self._titles)]
        with Table("Inference with the input and output on the GPU, ms", headings) as table:
            for case in self._cases["inference"]:
                own, *others = self.contest.race([self._own(case), *self._peers(case)]).values()
                table.row(f"{case[0]}, {case[1]}", own, *others, *(speedup(own, [other]) for other in others))

    def training(self) -> None:
        headings = ["Net, batch", "isobrew", *self._titles, *(f"Speed over {title}" for title in self._titles)]
        headings += ["isobrew, MiB", *(h for title in self._titles[:1] for h in (f"{title}, MiB", "Memory over it"))]
        with Table("A training step, ms, and its peak of allocated GPU memory", headings) as table:
            for case in self._cases["training"]:
                own, *others = self.contest.race([self._own(case), *self._peers(case)]).values()
                memory = [cell for peer in others[:1] for cell in (mebibytes(peer), ratio(own.figure, peer.figure))]
                speeds = [speedup(own, [other]) for other in others]
                table.row(f"{case[0]}, {case[1]}", own, *others, *speeds, mebibytes(own), *memory)

    def block16(self) -> None:
        self._with_block16("Inference in block16 with the input and output on the GPU, ms", self._cases["block16"])

    def block16_training(self) -> None:
        self._with_block16("A training step in block16, ms", self._cases["block16_training"])

    def _with_block16(self, title: str, cases: list[Case]) -> None:
        peers = BLOCK16_PEERS if self.options.peers else {}
        others = ["isobrew float32", *peers.values()]
        with Table(title, ["Net, batch", "block16", *others, *(f"Speed over {name}" for name in others)]) as table:
            for case in cases:
                entries, environment = [self._own(case)], {"ISOBREW_ARITHMETIC": "block16"}
                entries.append(
                    replace(entries[0], name="block16", environment=environment, tolerance=BLOCK16_TOLERANCE)
                )
                for precision, name in peers.items():
                    given = self._for_torch(case) | {
                        "variants": self._variants(case, precision),
                        "precision": precision,
                    }
                    entries.append(
                        Entry(name, "torch_runtime.fastest", given, tolerance=TF32_TOLERANCE, worker="torch")
                    )
                plain, own, *rest = self.contest.race(entries).values()
                table.row(
                    f"{case[0]}, {case[1]}", own, plain, *rest, *(speedup(own, [each]) for each in (plain, *rest))
                )

    def opencl(self) -> None:
        title = "OpenCL against CUDA, with the input and output on the host, ms"
        with Table(title, ["Net, batch", "CUDA", "OpenCL", "OpenCL's speed over CUDA's"]) as table:
            for name, batch in self.cases(["resnet50", "mobilenet_v2"], [1, 64]):
                files, factory = self.files(name, batch), "runtimes.isobrew_load"
                entries = [
                    Entry("isobrew", factory, files | {"device": self.device}),
                    Entry("OpenCL", factory, files | {"device": self.options.opencl}, tolerance=0),
                ]
                cuda, opencl = self.contest.race(entries).values()
                table.row(f"{name}, {batch}", cuda, opencl, speedup(opencl, [cuda]))


def main() -> None:
    parser = suite.parser(__doc__, SECTIONS, PEERS)
    add, layouts = parser.add_argument, ["nchw", "nhwc"]
    add("--compile", **suite.names_from(layouts), default=layouts, help="layouts for torch.compile (default: both)")
    add("--no-compile", dest="compile", action="store_const", const=[], help="PyTorch runs eagerly only")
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
    benchmarks.run([benchmarks.precompile, *(getattr(benchmarks, section) for section in options.sections)])


if __name__ == "__main__":
    main()
