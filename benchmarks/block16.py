"""The arithmetic block16 on the CPU, beside isobrew's own float32."""

from pathlib import Path

from isobrew.devices import open_device

from . import nets, onnx_models, suite, workloads
from .contest import Entry, Missing, Result, Worker, difference
from .onnx_models import Work
from .table import Table, mebibytes, print_machine, ratio, speedup

SECTIONS = "inference", "transformers", "training", "startup"
ARITHMETICS = "float32", "block16"
HEADINGS = *ARITHMETICS, "Speed over float32", "Difference"
TOLERANCE = 5e-2  # as a part of the output's scale
TRANSFORMERS = {
    "minilm": onnx_models.ENCODERS["minilm"],
    "vit": onnx_models.ENCODERS["vit"],
    "distilgpt2": Work("DistilGPT2, a token", "decoding", workloads.TOKENS, {"around": 50}),
}


class Block16Suite(onnx_models.OnnxSuite):
    def _both(self, factory: str, arguments: dict[str, str]) -> list[Entry]:
        environment = {"ISOBREW_DEVICE": "cpu", "ISOBREW_THREADS": str(self.options.threads)}
        return [
            Entry(name, factory, arguments, environment | {"ISOBREW_ARITHMETIC": name}, tolerance=TOLERANCE)
            for name in ARITHMETICS
        ]

    def _loading(self, name: str, batch: int) -> list[Entry]:
        return self._both("runtimes.isobrew_load", self.files(name, batch) | {"device": "cpu"})

    def _row(self, table: Table, label: str, entries: list[Entry], calls: int = 1) -> None:
        results = plain, rounded = [*self.contest.race(entries).values()]
        for result in results:
            result.seconds = result.seconds and result.seconds / calls
        apart = "-" if plain.problem or rounded.problem else f"{difference(rounded.output, plain.output):.1e}"
        table.row(label, plain, rounded, speedup(rounded, [plain]), apart)

    def inference(self) -> None:
        with Table(f"Inference, {self.options.threads} threads, ms", ["Net, batch", *HEADINGS]) as table:
            for name, batch in self.cases(nets.EIGHT, [1]):
                self._row(table, f"{name}, {batch}", self._loading(name, batch))

    def transformers(self) -> None:
        with Table(f"Transformers, {self.options.threads} threads, ms", ["Work", *HEADINGS]) as table:
            for name in self.options.models:
                work = TRANSFORMERS[name]
                try:
                    (own,) = self._entries(name, work, [])
                except Missing as missing:
                    table.row(work.title, Result(problem=missing), Result(problem=missing), "-", "-")
                    continue
                self._row(table, work.title, self._both(own.factory, own.arguments), work.calls)

    def training(self) -> None:
        with Table(f"A training step, {self.options.threads} threads, ms", ["Net, batch", *HEADINGS]) as table:
            for name, batch in self.cases(["resnet50"], [8]):
                files = self.solver_files(name, batch) | {"device": "cpu"}
                self._row(table, f"{name}, {batch}", self._both("runtimes.isobrew_training", files))

    def startup(self) -> None:
        title = "A new process with the kernels cached: ms to its first result, and MiB at its peak"
        headings = [f"{name}, {unit}" for unit in ("ms", "MiB") for name in ARITHMETICS]
        with Table(title, ["Net, batch", *headings, "Time over float32's"]) as table:
            for name, batch in self.cases(["resnet50"], [1]):
                results = plain, rounded = [self._second_start(entry) for entry in self._loading(name, batch)]
                table.row(f"{name}, {batch}", *results, *map(mebibytes, results), ratio(rounded.seconds, plain.seconds))

    def _second_start(self, entry: Entry) -> Result:
        def peak(worker: Worker, result: Result) -> None:
            result.figure = worker.ask("peak_memory")

        self.alone(entry)
        return self.alone(entry, peak)


def main() -> None:
    parser = suite.parser(__doc__, SECTIONS, ())
    add = parser.add_argument
    add("--models", **suite.names_from(TRANSFORMERS), default=list(TRANSFORMERS), help="default: all")
    add("--exports", type=Path, metavar="FOLDER", help="of NAME.EXPORTER.onnx, in place of the generated models")
    add("--exporter", choices=["legacy", "dynamo"], default="legacy", help="default: legacy")
    add("--threads", type=lambda text: suite.counts(text)[0], default=2, help="default: 2")
    options = parser.parse_args()
    print_machine("numpy|llvmlite", open_device("cpu").description.partition(",")[0])
    benchmarks = Block16Suite(options)
    benchmarks.run([getattr(benchmarks, section) for section in options.sections])


if __name__ == "__main__":
    main()
