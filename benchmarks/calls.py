"""The cost of a call, several threads calling one model, and one caller on all the cores."""

import importlib.util
from typing import Any

import numpy as np

from isobrew.devices import core_count, open_device

from . import nets, suite
from .contest import Entry, Result
from .cpu import PEERS, CpuSuite
from .table import Table, print_machine, speedup

SECTIONS = ("overhead", "callers", "cores")
LARGE_NETS = ["resnet50", "mobilenet_v2"]
ONE_LAYER = {
    "ReLU of 16 numbers": ((1, 16), 'type: "ReLU"'),
    "InnerProduct, 64 by 64": (
        (1, 64),
        'type: "InnerProduct" inner_product_param { num_output: 64 weight_filler { type: "xavier" } }',
    ),
    "ReLU of 3x224x224": ((1, 3, 224, 224), 'type: "ReLU"'),
    "Global pooling of 3x224x224": (
        (1, 3, 224, 224),
        'type: "Pooling" pooling_param { pool: AVE global_pooling: true }',
    ),
}
CALLS_IN_A_PASS = 100  # so that reading the clock counts for nothing
CALLS_BY_EACH = 4  # in a pass of several callers, whose last calls leave some cores idle


class CallSuite(CpuSuite):
    def _one_layer(self, number: int, shape: tuple[int, ...], settings: str) -> dict[str, str]:
        from isobrew.export.model import export, save
        from isobrew.frontends.opening import open_net

        text = f'input: "data" input_shape {{ dim: {list(shape)} }}\n'
        text += f'layer {{ name: "y" bottom: "data" top: "y" {settings} }}\n'
        self.folder.mkdir(parents=True, exist_ok=True)
        model = nets.write_text(self.folder / f"one-layer-{number}.prototxt", text)
        save(export(open_net(model, None, open_device("cpu")), ["y"]), exported := model.with_suffix(".onnx"))
        data = self._save(model.stem, np.random.default_rng(0).uniform(-1, 2, shape).astype(np.float32))
        return {"Caffe": str(model), "ONNX": str(exported), "data": data}

    def overhead(self) -> None:
        threads, environment = self.options.threads, self._environment(self.options.threads)
        doors = [("isobrew", "Caffe"), ("isobrew", "ONNX"), ("isobrew.ort", "ONNX")]
        titles = ["isobrew.load, Caffe", "isobrew.load, ONNX", "isobrew.ort", PEERS["onnxruntime"]]
        headings = ["Model", *titles, "The slower isobrew.load's speed over it", "isobrew.ort's"]
        with Table(f"A call of a one-layer model, {threads} threads, µs", headings) as table:
            for number, (label, layer) in enumerate(ONE_LAYER.items()):
                files = self._one_layer(number, *layer)
                shared = {"weights": None, "data": files["data"], "threads": threads, "calls": CALLS_IN_A_PASS}
                entries = [
                    Entry(
                        title, "callers.one_caller", {"runtime": runtime, "model": files[kind], **shared}, environment
                    )
                    for title, (runtime, kind) in zip(titles, [*doors, ("onnxruntime", "ONNX")], strict=True)
                ]
                if not self._chosen("onnxruntime"):
                    entries[-1].python = None
                *loaded, door, peer = results = list(self.contest.race(entries).values())
                for result in results:
                    result.seconds = result.seconds and result.seconds * 1000 / CALLS_IN_A_PASS
                slower = max(loaded, key=lambda result: result.seconds or np.inf)
                table.row(label, *results, speedup(slower, [peer]), speedup(door, [peer]))

    def _configurations(self, peer: str) -> dict[str, dict[str, Any]]:
        """Those that may be a peer's best, by their descriptions."""
        cores, callers = self.options.threads, self.options.callers
        if peer == "openvino":
            counts = {min(callers, cores), max(min(callers, cores) // 2, 1)}
            return {f"{n} streams": {"threads": cores, "streams": n} for n in sorted(counts)}
        # A session's threads are the caller's own and a pool that the callers share.
        found = {f"{n} threads": {"threads": n} for n in sorted({1, max(cores - callers + 1, 1), cores})}
        return found | {f"{cores} threads, no spinning": {"threads": cores, "spins": False}}

    def callers(self) -> None:
        threads, callers, peers = self.options.threads, self.options.callers, self._chosen("onnxruntime", "openvino")
        headings = ["Net, batch", "isobrew", *map(PEERS.__getitem__, peers), "Speed over the fastest peer"]
        with Table(f"{callers} threads calling one model on {threads} cores, ms a call", headings) as table:
            for name, batch in self.cases(LARGE_NETS, [1]):
                files = self.files(name, batch) | {"callers": callers, "calls": CALLS_BY_EACH * callers}
                entries = [self._callers("isobrew", "", files | {"threads": threads})]
                for peer in peers if importlib.util.find_spec("onnx") else ():
                    given = files | {"model": self._exported(self.files(name, batch)), "weights": None}
                    entries += [self._callers(peer, *each, given) for each in self._configurations(peer).items()]
                results = self.contest.race(entries)
                own, *others = (self._best(runtime, results) for runtime in ("isobrew", *peers))
                table.row(f"{name}, {batch}", own, *others, speedup(own, others))

    def _callers(self, runtime: str, description: str, *settings: dict[str, Any]) -> Entry:
        arguments = {"runtime": runtime, **{key: value for each in settings for key, value in each.items()}}
        environment = self._environment(self.options.threads)
        return Entry(f"{runtime}:{description}", "callers.several_callers", arguments, environment, worker=runtime)

    def _best(self, runtime: str, results: dict[str, Result]) -> Result:
        own = {name.partition(":")[2]: result for name, result in results.items() if name.startswith(f"{runtime}:")}
        note, best = min(own.items(), key=lambda pair: pair[1].seconds or np.inf, default=("", Result()))
        best.note, best.seconds = note, best.seconds and best.seconds / (CALLS_BY_EACH * self.options.callers)
        return best

    def cores(self) -> None:
        threads, peers = self.options.threads, self._chosen("onnxruntime", "openvino")
        headings = ["Net, batch", "isobrew", *map(PEERS.__getitem__, peers), "Speed over the fastest peer"]
        with Table(f"One caller, {threads} threads, ms", headings) as table:
            for name, batch in self.cases(LARGE_NETS, [1, 64]):
                own, *others = self.contest.race([self._entry(r, name, batch) for r in ("isobrew", *peers)]).values()
                table.row(f"{name}, {batch}", own, *others, speedup(own, others))


def main() -> None:
    parser = suite.parser(__doc__, SECTIONS, ["onnxruntime", "openvino"])
    add = parser.add_argument
    add("--threads", type=lambda text: suite.counts(text)[0], default=core_count(), help="default: all the cores")
    add("--callers", type=lambda text: suite.counts(text)[0], default=8, help="default: 8")
    options = parser.parse_args()
    print_machine("numpy|llvmlite|onnxruntime.*|openvino", open_device("cpu").description.partition(",")[0])
    benchmarks = CallSuite(options)
    benchmarks.run([getattr(benchmarks, section) for section in options.sections])


if __name__ == "__main__":
    main()
