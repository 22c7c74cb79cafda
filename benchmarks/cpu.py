"""isobrew on the CPU, beside ONNX Runtime, OpenVINO, OpenCV, BVLC Caffe and PyTorch."""

import argparse
import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isobrew.devices import open_device

from . import nets, suite, workloads, zoo
from .contest import Entry, Result, difference
from .onnx_models import exported
from .table import Table, cores, mebibytes, milliseconds, print_machine, ratio, speedup

SECTIONS = (
    "inference",
    "zoo",
    "dnn",
    "avx2",
    "training",
    "blobs",
    "onnx",
    "memory",
    "scaling",
    "error",
    "startup",
    "reshape",
    "sizes",
)
PEERS = {
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "opencv": "OpenCV",
    "bvlc": "BVLC Caffe",
    "torch": "PyTorch",
}
AVX2 = {"ISOBREW_CPU": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
TRAINING_BATCHES = {"cifar10_quick": 100, "resnet50": 8}
TRAINING_TOLERANCE = 1e-2  # the loss after an update magnifies the gradients' rounding
LEAST_ERROR_LIMIT = 1e-5


class CpuSuite(suite.Suite):
    def _environment(self, threads: int) -> dict[str, str]:
        counts = dict.fromkeys(["ISOBREW_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        return counts | {"ISOBREW_DEVICE": "cpu"}

    def _chosen(self, *peers: str) -> list[str]:
        return [peer for peer in peers if peer in self.options.peers]

    def _exported(self, files: dict[str, str]) -> str:
        from isobrew.devices import open_device
        from isobrew.export.model import export, save
        from isobrew.frontends.opening import open_net

        path = Path(files["weights"]).with_suffix(".onnx")
        if not path.exists():
            net = open_net(files["model"], files["weights"], open_device("cpu"))
            save(export(net, net.outputs), path)
        return str(path)

    def _entry(self, runtime: str, name: str, batch: int, threads: int | None = None, **settings: str) -> Entry:
        threads, files = threads or self.options.threads, self.files(name, batch, plain=runtime == "bvlc")
        environment, title = self._environment(threads) | settings, PEERS.get(runtime, runtime)
        match runtime:
            case "isobrew":
                return Entry(title, "runtimes.isobrew_load", files | {"device": "cpu"}, environment)
            case "isobrew.dnn":
                return Entry(title, "runtimes.isobrew_dnn", files, environment)
            case "caffe.Net":
                return Entry(title, "runtimes.pycaffe", files, environment)
            case "bvlc":
                return Entry(title, "runtimes.pycaffe", files, environment, self.options.bvlc)
            case "opencv":
                return Entry(title, "runtimes.opencv", {**files, "threads": threads}, environment)
        if not importlib.util.find_spec("onnx"):
            return Entry(title, "", {}, python=None)
        arguments = {"exported": self._exported(files), "data": files["data"], "threads": threads}
        return Entry(title, f"runtimes.{runtime}", arguments, environment)

    def _against(self, title: str, peers: Sequence[str], **settings: str) -> None:
        over = ["the fastest peer", *[PEERS["bvlc"]] * ("bvlc" in peers)]
        headings = ["Net, batch", "isobrew", *map(PEERS.__getitem__, peers), *(f"Speed over {peer}" for peer in over)]
        with Table(f"{title}, {self.options.threads} threads, ms", headings) as table:
            for name, batch in self.cases(nets.EIGHT, [1]):
                results = self.contest.race(
                    [self._entry(r, name, batch, None, **settings) for r in ("isobrew", *peers)]
                )
                own, *others = results.values()
                ratios = [speedup(own, others), *(speedup(own, [results[peer]]) for peer in over[1:])]
                table.row(f"{name}, {batch}", own, *others, *ratios)

    def inference(self) -> None:
        self._against("Inference", self._chosen("onnxruntime", "openvino", "opencv", "bvlc"))

    def zoo(self) -> None:
        peers = self._chosen("onnxruntime", "openvino", "opencv")
        headings = ["Net", "isobrew", *map(PEERS.__getitem__, peers), "Speed over the fastest peer"]
        with Table(
            f"Trained models and large depthwise filters, {self.options.threads} threads, ms", headings
        ) as table:

            def race(label: str, entries: list[Entry]) -> None:
                own, *others = self.contest.race(entries).values()
                table.row(label, own, *others, speedup(own, others))

            for source in zoo.models(self.options.zoo) if self.options.zoo else ():
                files = zoo.prepared(source, self.folder)
                race(source.name, [self._trained(runtime, files) for runtime in ("isobrew", *peers)])
            for name, batch in self.cases(["convnext"], [1]):
                race(f"{name}, {batch}", [self._entry(runtime, name, batch) for runtime in ("isobrew", *peers)])

    def _trained(self, runtime: str, files: dict[str, Any]) -> Entry:
        threads, title = self.options.threads, PEERS.get(runtime, runtime)
        for_caffe = {key: files[key] for key in ("model", "weights", "data", "outputs")}
        if runtime == "isobrew":
            return Entry(title, "runtimes.isobrew_load", for_caffe | {"device": "cpu"}, self._environment(threads))
        if runtime != "opencv" and not importlib.util.find_spec("onnx"):
            return Entry(title, "", {}, python=None)
        given = for_caffe if runtime == "opencv" else {key: files[key] for key in ("exported", "data")}
        return Entry(title, f"runtimes.{runtime}", given | {"threads": threads}, self._environment(threads))

    def dnn(self) -> None:
        headings = ["Net, batch", "isobrew.dnn", PEERS["opencv"], "Speed over OpenCV"]
        with Table(f"setInput and forward, {self.options.threads} threads, ms", headings) as table:
            for name, batch in self.cases(nets.EIGHT, [1]):
                own, peer = self.contest.race([self._entry(r, name, batch) for r in ("isobrew.dnn", "opencv")]).values()
                table.row(f"{name}, {batch}", own, peer, speedup(own, [peer]))

    def avx2(self) -> None:
        self._against("Inference held to AVX2", self._chosen("openvino"), **AVX2)

    def training(self) -> None:
        peers, environment = self._chosen("torch", "bvlc"), self._environment(self.options.threads)
        titles = [PEERS[peer] for peer in peers]
        headings = ["Net, batch", "isobrew", *titles, *(f"Speed over {title}" for title in titles)]
        with Table(f"A training step, {self.options.threads} threads, ms", headings) as table:
            for name in self.options.nets or TRAINING_BATCHES:
                for batch in self.options.batches or [TRAINING_BATCHES.get(name, 8)]:
                    own, *others = self.contest.race(self._trainers(name, batch, peers, environment)).values()
                    table.row(f"{name}, {batch}", own, *others, *(speedup(own, [other]) for other in others))

    def _trainers(self, name: str, batch: int, peers: Sequence[str], environment: dict[str, str]) -> list[Entry]:
        shared: dict[str, Any] = {"environment": environment, "tolerance": TRAINING_TOLERANCE}
        for_torch = {**self.training_files(name, batch), "device": "cpu", "variants": suite.EAGER}
        for_bvlc = self.solver_files(name, batch, plain=True)
        known = {
            "torch": Entry(PEERS["torch"], "torch_runtime.fastest", for_torch, **shared),
            "bvlc": Entry(PEERS["bvlc"], "runtimes.pycaffe_training", for_bvlc, python=self.options.bvlc, **shared),
        }
        own = Entry(
            "isobrew", "runtimes.isobrew_training", self.solver_files(name, batch) | {"device": "cpu"}, **shared
        )
        return [own, *(known[peer] for peer in peers)]

    def blobs(self) -> None:
        headings = ["Net, batch", "isobrew.load", "caffe.Net.forward", "Time over isobrew.load's"]
        with Table(f"caffe.Net beside isobrew.load, {self.options.threads} threads, ms", headings) as table:
            for name, batch in self.cases(nets.EIGHT, [1]):
                lean, full = self.contest.race([self._entry(r, name, batch) for r in ("isobrew", "caffe.Net")]).values()
                table.row(f"{name}, {batch}", lean, full, ratio(full.seconds, lean.seconds))

    def onnx(self) -> None:
        headings = ["Net, batch", "From Caffe's files", "From ONNX", "Time over that from Caffe's files"]
        with Table(f"The same net from either format, {self.options.threads} threads, ms", headings) as table:
            for name, batch in self.cases(["resnet50"], [1]):
                entry = self._entry("isobrew", name, batch)
                given = entry.arguments | {"model": self._exported(self.files(name, batch)), "weights": None}
                own, other = self.contest.race([entry, Entry("ONNX", entry.factory, given, entry.environment)]).values()
                table.row(f"{name}, {batch}", own, other, ratio(other.seconds, own.seconds))

    def memory(self) -> None:
        def peak(worker: Any, result: Result) -> None:
            for _ in range(3):
                worker.ask("time", entry.name, 0)
            result.figure = worker.ask("peak_memory")

        runtimes = ["isobrew", *self._chosen("onnxruntime")]
        headings = ["Net, batch", *(PEERS.get(runtime, runtime) for runtime in runtimes), "Memory over the peer's"]
        with Table("Peak resident memory of a process that loads a net and runs it, MiB", headings) as table:
            for name, batch in self.cases(["resnet50"], [1]):
                results = []
                for runtime in runtimes:
                    entry = self._entry(runtime, name, batch)
                    results.append(self.alone(entry, peak))
                peer = results[1].figure if results[1:] else None
                table.row(f"{name}, {batch}", *map(mebibytes, results), ratio(results[0].figure, peer))

    def scaling(self) -> None:
        peers = self._chosen("onnxruntime", "openvino")
        headings = ["Net, batch, threads", "isobrew", *map(PEERS.__getitem__, peers)]
        with Table("Scaling, ms", [*headings, "isobrew's gain", "Speed over the fastest peer"]) as table:
            for name, batch in self.cases(["resnet50", "mobilenet_v2"], [1]):
                times = []
                for threads in self.options.scaling:
                    entries = [self._entry(runtime, name, batch, threads) for runtime in ("isobrew", *peers)]
                    own, *others = self.contest.race(entries).values()
                    times.append(own.seconds)
                    gain = ratio(times[0], own.seconds).value
                    label = f"{name}, {batch}, {threads}"
                    table.row(label, own, *others, f"{gain:.2f}x" if gain else "-", speedup(own, others))

    def sizes(self) -> None:
        headings = ["Work", "Changing sizes", "In the first pass", "One size", "The peer"]
        headings += ["Time over one size's", "Speed over the peer"]
        model, weights = map(str, nets.write_model("face_proposals", self.folder))
        rows = [
            ("MTCNN's pyramid, a photo", "pyramids", workloads.PHOTOS, "bvlc", {"model": model, "weights": weights}),
            ("MiniLM, a sentence", "sentences", workloads.SENTENCES, "onnxruntime", self._language_model("minilm")),
            (
                "DistilGPT2, a token",
                "decoding",
                len(workloads.CACHE_LENGTHS),
                "onnxruntime",
                self._language_model("distilgpt2"),
            ),
        ]
        with Table(f"Sizes that change with every call, {self.options.threads} threads, ms", headings) as table:
            for title, workload, calls, peer, files in rows:
                entries = [
                    self._workload(workload, files, *each)
                    for each in (("isobrew", False), ("isobrew", True), (peer, False))
                ]
                results = own, repeated, other = [*self.contest.race(entries).values()]
                for result in results:
                    result.seconds = result.seconds and result.seconds / calls
                first, other.note = milliseconds(own.figure / calls) if own.figure else "-", PEERS[peer]
                table.row(
                    title, own, first, repeated, other, ratio(own.seconds, repeated.seconds), speedup(own, [other])
                )

    def _workload(self, workload: str, files: dict[str, str], runtime: str, repeats: bool) -> Entry:
        threads, arguments = self.options.threads, {**files, "repeats": repeats}
        python = self.options.bvlc if runtime == "bvlc" else sys.executable
        if not files or runtime not in ("isobrew", *self.options.peers):
            python = None
        if "weights" not in files:
            arguments |= {"runtime": runtime, "threads": threads}
        return Entry(
            runtime + " at one size" * repeats, f"workloads.{workload}", arguments, self._environment(threads), python
        )

    def _language_model(self, name: str) -> dict[str, str]:
        path = exported(name, self.folder)
        return {"model": str(path)} if path else {}

    def error(self) -> None:
        title = "The largest error against PyTorch in float64, as a part of the output's scale"
        limit_heading = f"Limit: 4x BVLC Caffe's, or {LEAST_ERROR_LIMIT:g}"
        with Table(title, ["Net, batch", "isobrew", PEERS["bvlc"], limit_heading, "Within it"]) as table:
            for name, batch in self.cases(nets.EIGHT, [1]):
                yardstick = Entry("float64", "torch_runtime.float64", self.files(name, batch))
                entries = [yardstick, *(self._entry(runtime, name, batch) for runtime in ("isobrew", "bvlc"))]
                exact, *results = self.contest.race(entries, timed=False).values()
                if exact.problem:
                    table.row(f"{name}, {batch}", exact, "-", "-", "-")
                    continue
                own, peer = (None if r.problem else difference(r.output, exact.output) for r in results)
                limit = max(4 * (peer or 0), LEAST_ERROR_LIMIT)
                cells = (r if error is None else f"{error:.1e}" for r, error in zip(results, (own, peer), strict=True))
                table.row(
                    f"{name}, {batch}", *cells, f"{limit:.1e}", "yes" if own is not None and own <= limit else "NO"
                )


def python_in(text: str) -> str:
    path = Path(text, "bin", "python") if Path(text).is_dir() else Path(text)
    if not path.is_file():
        raise argparse.ArgumentTypeError(f"there is no {path}")
    return str(path.absolute())


def zoo_in(text: str) -> Path:
    if not zoo.models(Path(text)):
        raise argparse.ArgumentTypeError(f"no folder in {text} has a deploy.prototxt")
    return Path(text)


def main() -> None:
    parser = suite.parser(__doc__, SECTIONS, PEERS)
    add, doublings = parser.add_argument, [count for count in (1, 2, 4, 8, 16) if count <= cores()]
    add("--bvlc", type=python_in, metavar="PATH", help="a Python that imports BVLC Caffe, or its environment's folder")
    add("--zoo", type=zoo_in, metavar="FOLDER", help="trained models for the zoo section, a folder each")
    add("--threads", type=lambda text: suite.counts(text)[0], default=2, help="default: 2")
    add("--scaling", type=suite.counts, default=doublings, metavar="N,...", help="the scaling section's thread counts")
    options = parser.parse_args()
    instructions = open_device("cpu").description.partition(",")[0]
    print_machine("numpy|llvmlite|onnxruntime.*|openvino|opencv.*|torch", instructions)
    benchmarks = CpuSuite(options)
    benchmarks.run([getattr(benchmarks, section) for section in options.sections])


if __name__ == "__main__":
    main()
