"""MiniLM and ViT on an NVIDIA GPU, beside compiled PyTorch: in float32, or in block16 beside TF32 and float16.

MiniLM gets another length in each call, from the host, and each call is waited for, as in a service. PyTorch compiles
it once for all lengths. ViT's input stays on the GPU, and PyTorch replays it as a CUDA graph.
"""

import argparse
import contextlib
import itertools
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from .contest import Entry, Failure, Result, Worker, difference
from .runtimes import Runner, repeating
from .table import Table, cores, print_machine, speedup

CASES = list(itertools.product(["minilm", "vit"], [1, 64]))
SHORTEST, LONGEST = 8, 128  # tokens
# For each of isobrew's arithmetics, the precisions of PyTorch that it meets, and how far their results may differ.
PEERS = {"float32": (["float32"], Entry.tolerance), "block16": (["TF32", "float16"], 5e-2)}


def inputs(name: str, batch: int, is_tiny: bool) -> list[list[np.ndarray]]:
    """Those of each call in a pass. A length comes again too seldom for isobrew to trace it apart."""
    rng = np.random.default_rng(0)
    if name == "vit":
        return [[rng.standard_normal((batch, 3, 224, 224), np.float32)]]
    calls = []
    for length in rng.permutation(np.arange(SHORTEST, LONGEST + 1, 40 if is_tiny else 3)):
        mask = np.arange(length) < np.append(length, rng.integers(length // 2, length, batch - 1))[:, None]
        calls.append([rng.integers(0, 30000, mask.shape), mask.astype(np.int64), np.zeros(mask.shape, np.int64)])
    return calls


def _runner(call: Callable[..., Any], calls: list[Any], wait: Callable[[], object], to_host: Any) -> Runner:
    """The output is a sample of every call's result, after two passes have compiled all that is needed."""

    def one_pass() -> None:
        for given in calls:
            call(*given)
            if len(calls) > 1:
                wait()

    run = repeating(one_pass, wait)
    run(2)
    output = np.concatenate([to_host(call(*given)).ravel()[::97] for given in calls])
    return Runner(run, output, is_queued=len(calls) == 1)


def exported(name: str, is_tiny: bool, path: str) -> Runner:
    if not Path(path).exists():
        from .transformer_models import export

        export(name, is_tiny, Path(path), inputs(name, 2, is_tiny)[0])
    return Runner(repeating(lambda: None), np.zeros(0))


def isobrew_model(name: str, batch: int, is_tiny: bool, path: str, arithmetic: str) -> Runner:
    import isobrew

    model = isobrew.load(path, device="cpu" if is_tiny else "cuda", arithmetic=arithmetic)
    (output,), calls = model.outputs, inputs(name, batch, is_tiny)
    if is_tiny:
        return _runner(lambda *given: model(*given)[output], calls, lambda: None, np.asarray)
    import cupy

    def call(first: Any, *others: Any) -> Any:
        return model(cupy.asarray(first), *others)[output]  # an input on the GPU keeps the output there

    calls = calls if name == "minilm" else [[cupy.asarray(x)] for (x,) in calls]
    return _runner(call, calls, cupy.cuda.Stream.null.synchronize, cupy.asnumpy)


def torch_model(name: str, batch: int, is_tiny: bool, precision: str) -> Runner:
    import torch

    from .transformer_models import build

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
    dtype = torch.float16 if precision == "float16" else torch.float32
    torch.set_grad_enabled(False)
    device, wait = ("cpu", lambda: None) if is_tiny else ("cuda", torch.cuda.synchronize)
    calls = [list(map(torch.from_numpy, given)) for given in inputs(name, batch, is_tiny)]
    model = torch.compile(
        build(name, is_tiny).to(device, dtype),
        fullgraph=True,
        dynamic=name == "minilm",
        **{"backend": "eager"} if is_tiny else {"mode": "reduce-overhead" if name == "vit" else None},  # type: ignore[arg-type]
    )
    calls = calls if name == "minilm" else [[x.to(device, dtype)] for (x,) in calls]
    return _runner(lambda *given: model(*(x.to(device) for x in given)), calls, wait, lambda y: y.cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--arithmetic", choices=list(PEERS), default="float32", help="isobrew's, which picks the peers")
    add("--rounds", type=int, default=5, help="turns that each runtime takes (default: 5)")
    add("--seconds", type=float, default=0.2, help="the length of a turn (default: 0.2)")
    add("--patience", type=float, default=300, help="seconds after which a runtime has failed (default: 300)")
    add("--folder", type=Path, default=platformdirs.user_cache_path("isobrew-benchmarks"), help="for generated models")
    add("--dry-run", action="store_true", help="try this script on the CPU, with one layer at batch 1")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    is_tiny, module = options.dry_run, "gpu_transformers"
    precisions, tolerance = PEERS[options.arithmetic]
    cases = [(name, batch) for name, batch in CASES if batch == 1 or not is_tiny]
    paths = {name: str(options.folder.resolve() / f"{name}-torch{'-tiny' * is_tiny}.onnx") for name, _ in cases}
    threads = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(cores() // len(cases) // len(precisions), 1))}

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(4 * len(cases)) as pool:

        def opened(factory: str, **arguments: Any) -> tuple[Worker, Result]:
            """In a process of its own, so that all compile at once."""
            if factory == "isobrew_model":
                exports[arguments["name"]].result()
            entry = Entry(factory, f"{module}.{factory}", arguments | {"is_tiny": is_tiny}, threads)
            worker = stack.enter_context(contextlib.closing(Worker(entry, options.patience)))
            return worker, worker.open(entry)

        exports = {name: pool.submit(opened, "exported", name=name, path=path) for name, path in paths.items()}
        pending = {
            (name, batch): [
                pool.submit(
                    opened, "isobrew_model", name=name, batch=batch, path=paths[name], arithmetic=options.arithmetic
                ),
                *(pool.submit(opened, "torch_model", name=name, batch=batch, precision=each) for each in precisions),
            ]
            for name, batch in cases
        }
        races = {case: [each.result() for each in race] for case, race in pending.items()}
        print_machine("numpy|cupy.*|torch|triton|nvidia-(cublas|cuda-nvrtc).*", *([] if is_tiny else [_card()]))
        titles = [f"PyTorch {precision}" for precision in precisions]
        headings = ["Model, batch", f"isobrew {options.arithmetic}", *titles, *(f"Speed over {t}" for t in titles)]
        with Table("A call, ms", headings) as table:
            for (name, batch), race in races.items():
                own, *peers = _raced(race, options.rounds, options.seconds, len(inputs(name, 1, is_tiny)), tolerance)
                table.row(f"{name}, {batch}", own, *peers, *(speedup(own, [peer]) for peer in peers))
    sys.exit(1 if Table.failures else 0)


def _raced(
    race: list[tuple[Worker, Result]], rounds: int, seconds: float, calls: int, tolerance: float
) -> list[Result]:
    """The first is isobrew's."""
    named = [(worker, "torch_model" if k else "isobrew_model") for k, (worker, _) in enumerate(race)]
    turns = [[worker.ask("time", name, seconds) for worker, name in named] for _ in range(rounds)]
    results = [result for _, result in race]
    for result, taken in zip(results, np.median(turns, axis=0) / calls, strict=True):
        result.seconds = taken
    for k, peer in enumerate(results[1:], 1):
        if not (apart := difference(peer.output, results[0].output)) <= tolerance:
            results[k] = Result(problem=Failure(f"its result differs from that of isobrew by {apart:.1e}"))
    return results


def _card() -> str:
    from isobrew.devices import open_device

    return open_device("cuda").description


if __name__ == "__main__":
    main()
