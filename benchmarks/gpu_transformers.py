"""MiniLM and ViT on an NVIDIA GPU, beside compiled PyTorch in float32.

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


def isobrew_model(name: str, batch: int, is_tiny: bool, path: str) -> Runner:
    import isobrew

    model, calls = isobrew.load(path, device="cpu" if is_tiny else "cuda"), inputs(name, batch, is_tiny)
    (output,) = model.outputs
    if is_tiny:
        return _runner(lambda *given: model(*given)[output], calls, lambda: None, np.asarray)
    import cupy

    def call(first: Any, *others: Any) -> Any:
        return model(cupy.asarray(first), *others)[output]  # an input on the GPU keeps the output there

    calls = calls if name == "minilm" else [[cupy.asarray(x)] for (x,) in calls]
    return _runner(call, calls, cupy.cuda.Stream.null.synchronize, cupy.asnumpy)


def torch_model(name: str, batch: int, is_tiny: bool) -> Runner:
    import torch

    from .transformer_models import build

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    device, wait = ("cpu", lambda: None) if is_tiny else ("cuda", torch.cuda.synchronize)
    calls = [list(map(torch.from_numpy, given)) for given in inputs(name, batch, is_tiny)]
    model = torch.compile(
        build(name, is_tiny).to(device),
        fullgraph=True,
        dynamic=name == "minilm",
        **{"backend": "eager"} if is_tiny else {"mode": "reduce-overhead" if name == "vit" else None},  # type: ignore[arg-type]
    )
    calls = calls if name == "minilm" else [[x.to(device)] for (x,) in calls]
    return _runner(lambda *given: model(*(x.to(device) for x in given)), calls, wait, lambda y: y.cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=5, help="turns that each runtime takes (default: 5)")
    add("--seconds", type=float, default=0.2, help="the length of a turn (default: 0.2)")
    add("--patience", type=float, default=300, help="seconds after which a runtime has failed (default: 300)")
    add("--folder", type=Path, default=platformdirs.user_cache_path("isobrew-benchmarks"), help="for generated models")
    add("--dry-run", action="store_true", help="try this script on the CPU, with one layer at batch 1")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    is_tiny, module = options.dry_run, "gpu_transformers"
    cases = [(name, batch) for name, batch in CASES if batch == 1 or not is_tiny]
    paths = {name: str(options.folder.resolve() / f"{name}-torch{'-tiny' * is_tiny}.onnx") for name, _ in cases}
    threads = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(cores() // len(cases), 1))}

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3 * len(cases)) as pool:

        def opened(factory: str, **arguments: Any) -> tuple[Worker, Result]:
            """In a process of its own, so that all compile at once."""
            if factory == "isobrew_model":
                exports[arguments["name"]].result()
            entry = Entry(factory, f"{module}.{factory}", arguments | {"is_tiny": is_tiny}, threads)
            worker = stack.enter_context(contextlib.closing(Worker(entry, options.patience)))
            return worker, worker.open(entry)

        exports = {name: pool.submit(opened, "exported", name=name, path=path) for name, path in paths.items()}
        pending = {
            (name, batch): {
                "isobrew_model": pool.submit(opened, "isobrew_model", name=name, batch=batch, path=paths[name]),
                "torch_model": pool.submit(opened, "torch_model", name=name, batch=batch),
            }
            for name, batch in cases
        }
        races = {case: {key: each.result() for key, each in pair.items()} for case, pair in pending.items()}
        print_machine("numpy|cupy.*|torch|triton|nvidia-(cublas|cuda-nvrtc).*", *([] if is_tiny else [_card()]))
        with Table("A call, ms", ["Model, batch", "isobrew", "PyTorch float32", "Speed over PyTorch"]) as table:
            for (name, batch), race in races.items():
                own, peer = _raced(race, options.rounds, options.seconds, len(inputs(name, 1, is_tiny)))
                table.row(f"{name}, {batch}", own, peer, speedup(own, [peer]))
    sys.exit(1 if Table.failures else 0)


def _raced(race: dict[str, tuple[Worker, Result]], rounds: int, seconds: float, calls: int) -> list[Result]:
    turns = [[worker.ask("time", name, seconds) for name, (worker, _) in race.items()] for _ in range(rounds)]
    own, peer = (result for _, result in race.values())
    own.seconds, peer.seconds = np.median(turns, axis=0) / calls
    if not (apart := difference(peer.output, own.output)) <= Entry.tolerance:
        peer = Result(problem=Failure(f"its result differs from that of isobrew by {apart:.1e}"))
    return [own, peer]


def _card() -> str:
    from isobrew.devices import open_device

    return open_device("cuda").description


if __name__ == "__main__":
    main()
