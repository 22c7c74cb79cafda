"""Two-layer LSTMs at lengths that change with every call, and a chunk of Silero's VAD, beside ONNX Runtime."""

import argparse
import contextlib
import importlib.util
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .contest import Contest, Entry
from .runtimes import Runner, repeating
from .table import Table, print_machine, speedup
from .workloads import _open

SEQUENCES, LEAST_STEPS, STEP_SPREAD = 8, 20, 20  # a pass has lengths from 20 to 180, which differ from pass to pass
CHUNK, CHUNKS = 64 + 512, 100  # Silero takes 64 samples of context before each 32 ms


class Lstm(NamedTuple):
    inputs: int
    width: int
    directions: int
    batch: int


CASES = [Lstm(16, 32, 2, 2), Lstm(80, 256, 1, 1), Lstm(80, 256, 1, 8), Lstm(80, 256, 2, 1), Lstm(80, 256, 2, 8)]


def write_lstm(path: Path, case: Lstm) -> None:
    """With seeded weights, and the reshaping between the layers that PyTorch's exporter writes."""
    import onnx
    from onnx import helper, numpy_helper

    rng, rows, nodes = np.random.default_rng(0), 4 * case.width, []
    constants: dict[str, Any] = {"shape": np.array([0, 0, -1], np.int64)}
    settings = {"hidden_size": case.width, "direction": "bidirectional" if case.directions == 2 else "forward"}
    for k, inputs in enumerate([case.inputs, case.directions * case.width]):
        for name, shape in {f"w{k}": (rows, inputs), f"r{k}": (rows, case.width), f"b{k}": (2 * rows,)}.items():
            constants[name] = (rng.uniform(-1, 1, (case.directions, *shape)) / case.width**0.5).astype(np.float32)
        nodes += [
            helper.make_node("LSTM", [f"x{k}", f"w{k}", f"r{k}", f"b{k}"], [f"y{k}"], **settings),
            helper.make_node("Transpose", [f"y{k}"], [f"t{k}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"t{k}", "shape"], [f"x{k + 1}"]),
        ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["time", "batch", width])
        for name, width in (("x0", case.inputs), ("x2", case.directions * case.width))
    )
    graph = helper.make_graph(nodes, "lstm", [x], [y], [numpy_helper.from_array(a, n) for n, a in constants.items()])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def sequences(runtime: str, threads: int, model: str, batch: int, inputs: int) -> Runner:
    (call, _), rng = _open(runtime, model, threads), np.random.default_rng(0)
    x = rng.standard_normal((LEAST_STEPS + SEQUENCES * STEP_SPREAD, batch, inputs), np.float32)

    def one_pass() -> None:
        # Pairs move in opposite ways, so that every pass has the same number of steps.
        shifts = rng.integers(STEP_SPREAD + 1, size=SEQUENCES // 2)
        lengths = LEAST_STEPS + STEP_SPREAD * np.arange(SEQUENCES) + np.concatenate([shifts, STEP_SPREAD - shifts])
        for length in rng.permutation(lengths):
            call({"x0": x[:length]})

    return Runner(repeating(one_pass), call({"x0": x[:21]})[0])


def silero(runtime: str, threads: int, file: str) -> Runner:
    """The package is found but not imported, since it imports PyTorch."""
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("pip install --no-deps silero-vad")
    call, _ = _open(runtime, str(Path(package.origin).parent / "data" / file), threads)
    sound, rate = 0.1 * np.random.default_rng(0).standard_normal((CHUNKS, 1, CHUNK), np.float32), np.array(16000)

    def one_pass() -> Any:
        state = np.zeros((2, 1, 128), np.float32)
        for chunk in sound:
            _, state = call({"input": chunk, "state": state, "sr": rate})
        return state

    return Runner(repeating(one_pass), one_pass())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each takes; a figure is their median")
    parser.add_argument("--seconds", type=float, default=0.2, help="the length of a turn")
    options = parser.parse_args()
    print_machine("onnxruntime|silero.vad")
    title, headings = f"Recurrent nets on {options.threads} threads, ms", ["Work", "isobrew", "ONNX Runtime", "Speedup"]
    contest = Contest(options.rounds, options.seconds, patience=300)
    with contextlib.closing(contest), tempfile.TemporaryDirectory() as folder, Table(title, headings) as table:

        def row(label: str, factory: str, **arguments: Any) -> None:
            entries = [
                Entry(name, f"recurrent.{factory}", {"runtime": name, "threads": options.threads, **arguments})
                for name in ("isobrew", "onnxruntime")
            ]
            ours, theirs = contest.race(entries).values()
            table.row(label, ours, theirs, speedup(ours, [theirs]))

        for case in CASES:
            write_lstm(model := Path(folder, "lstm.onnx"), case)
            kind = f"{'bidirectional ' * (case.directions - 1)}LSTM of width {case.width}, batch {case.batch}"
            row(f"{SEQUENCES} sequences, {kind}", "sequences", model=str(model), batch=case.batch, inputs=case.inputs)
        row(f"{CHUNKS} chunks of Silero's VAD", "silero", file="silero_vad.onnx")
    sys.exit(1 if Table.failures else 0)


if __name__ == "__main__":
    main()
