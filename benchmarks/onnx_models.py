"""Transformers and OCR from ONNX files on the CPU, beside ONNX Runtime and OpenVINO."""

import argparse
import importlib.util
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from isobrew.devices import open_device

from . import suite, workloads
from .contest import REPOSITORY, Entry, Missing, Result
from .table import Table, print_machine, ratio, speedup

SECTIONS = "encoders", "tokens", "quantized", "first"
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
CACHES = 50, 1000
QUANTIZED = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
QUANTIZED_TOLERANCE = 0.1  # a last bit can move a number to the next of its 256 levels


class Work(NamedTuple):
    title: str
    function: str  # in workloads.py
    calls: int  # in a pass
    arguments: dict[str, Any]


ENCODERS = {
    "minilm": Work("MiniLM, a sentence", "sentences", workloads.SENTENCES, {}),
    "distilbert": Work("DistilBERT, a sentence", "sentences", workloads.SENTENCES, {}),
    "vit": Work("ViT, a picture", "arrays", 1, {"sizes": "fixed"}),
    "whisper_encoder": Work("Whisper's encoder, 30 s", "arrays", 1, {"sizes": "fixed"}),
    "rapidocr_det": Work("RapidOCR's detector, a page", "arrays", workloads.PAGES, {"sizes": "pages"}),
    "rapidocr_rec": Work("RapidOCR's recognizer, a line", "arrays", workloads.LINES, {"sizes": "lines"}),
}
DECODERS = {"distilgpt2": "DistilGPT2", "smollm2": "SmolLM2"}
MODELS = *ENCODERS, *DECODERS, "minilm_quantized"


def exported(name: str, folder: Path) -> Path | None:
    path = folder / f"{name}.onnx"
    if not path.exists() and importlib.util.find_spec("transformers"):
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, "-m", f"{__package__}.language_models", path], cwd=REPOSITORY, check=True)
    return path if path.exists() else None


def _quantized() -> Path:
    if not importlib.util.find_spec("huggingface_hub"):
        raise Missing("its download needs huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(*QUANTIZED))
    except OSError as error:
        raise Missing(f"{QUANTIZED[0]} cannot be downloaded: {error}") from None


class OnnxSuite(suite.Suite):
    def _file(self, name: str) -> Path:
        options = self.options
        if name == "minilm_quantized":
            return _quantized()
        if name.startswith("rapidocr"):
            package = importlib.util.find_spec("rapidocr")
            folder = options.rapidocr or (package and package.origin and Path(package.origin).with_name("models"))
            pattern = f"*{name.removeprefix('rapidocr')}*.onnx"
            path = max(folder.glob(pattern), default=None) if folder else None
            lack = f"there is no {pattern} of RapidOCR's"
        elif options.exports:
            path = options.exports / f"{name}{'_kv' * (name in DECODERS)}.{options.exporter}.onnx"
            lack = f"there is no {path}"
        else:
            path, lack = exported(name, self.folder), "exporting a model needs transformers"
        if not (path and path.exists()):
            raise Missing(lack)
        return Path(path).absolute()

    def _entries(self, name: str, work: Work, peers: Sequence[str]) -> list[Entry]:
        given = {"model": str(self._file(name)), "threads": self.options.threads, **work.arguments}
        entries = [
            Entry(runtime, f"workloads.{work.function}", given | {"runtime": runtime}, {"ISOBREW_DEVICE": "cpu"})
            for runtime in ("isobrew", *peers)
        ]
        for entry in entries if name == "minilm_quantized" else ():
            entry.tolerance = QUANTIZED_TOLERANCE
        return entries

    def _table(self, title: str, rows: Sequence[tuple[str, Work]], *peers: str) -> None:
        chosen, rows = [p for p in peers if p in self.options.peers], [r for r in rows if r[0] in self.options.models]
        headings = ["Work", "isobrew", *map(PEERS.__getitem__, chosen), "Speed over the fastest peer"]
        if not rows:
            return
        with Table(f"{title}, {self.options.threads} threads, ms", headings) as table:
            for name, work in rows:
                try:
                    results = list(self.contest.race(self._entries(name, work, chosen)).values())
                except Missing as missing:
                    results = [Result(problem=missing) for _ in headings[1:-1]]
                for result in results:
                    result.seconds = result.seconds and result.seconds / work.calls
                table.row(work.title, *results, speedup(results[0], results[1:]))

    def encoders(self) -> None:
        self._table("Float32, at sizes that change where they can", list(ENCODERS.items()), *PEERS)

    def tokens(self) -> None:
        rows = [
            (name, Work(f"{title}, a cache of {length:,}", "decoding", workloads.TOKENS, {"around": length}))
            for name, title in DECODERS.items()
            for length in CACHES
        ]
        self._table("A token, with the last one's keys and values", rows, "onnxruntime")

    def quantized(self) -> None:
        self._table("Quantized", [("minilm_quantized", ENCODERS["minilm"])], "onnxruntime")

    def first(self) -> None:
        if "minilm" not in self.options.models:
            return
        title = "From the import to the first result, with the kernels cached, ms"
        with Table(title, ["Model", "isobrew", PEERS["onnxruntime"], "Time over the peer's"]) as table:
            try:
                entries = self._entries("minilm", Work("", "first_sentence", 1, {}), ["onnxruntime"])
            except Missing as missing:
                table.row("MiniLM", Result(problem=missing), Result(problem=missing), "-")
                return
            # The first turn only fills the caches.
            turns = [list(map(self.alone, entries)) for _ in range(1 + self.options.rounds)][1:]
            own, peer = map(_median_figure, zip(*turns, strict=True))
            table.row("MiniLM", own, peer, ratio(own.seconds, peer.seconds))


def _median_figure(results: Sequence[Result]) -> Result:
    failed = next((result for result in results if result.problem), None)
    return failed or Result(seconds=statistics.median(result.figure or 0 for result in results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    suite.add_shared_options(parser, SECTIONS, PEERS)
    add = parser.add_argument
    add("--models", **suite.names_from(MODELS), default=list(MODELS), help="default: all")
    add("--exports", type=Path, metavar="FOLDER", help="of NAME.EXPORTER.onnx, in place of the generated models")
    add("--exporter", choices=["legacy", "dynamo"], default="legacy", help="default: legacy")
    add("--rapidocr", type=Path, metavar="FOLDER", help="of RapidOCR's models (default: the installed package's)")
    add("--threads", type=lambda text: suite.counts(text)[0], default=2, help="default: 2")
    options = parser.parse_args()
    print_machine("numpy|llvmlite|onnxruntime.*|openvino", open_device("cpu").description.partition(",")[0])
    benchmarks = OnnxSuite(options)
    benchmarks.run([getattr(benchmarks, section) for section in options.sections])


if __name__ == "__main__":
    main()
