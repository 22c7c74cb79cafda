"""MiniLM and ViT on an NVIDIA GPU, in float32 and block16, beside compiled PyTorch.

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

from . import suite
from .contest import Contest, Entry
from .gpu import ARITHMETICS, PEERS, cells, compiling, headings
from .runtimes import Runner, repeating
from .table import Table, print_machine

CASES = list(itertools.product(["minilm", "vit"], [1, 64]))
SHORTEST, LONGEST = 8, 128  # tokens
TOLERANCE = 5e-2  # for all but float32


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

    from .torch_runtime import gpu_to_itself, use_precision
    from .transformer_models import build

    use_precision(precision)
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
    with contextlib.nullcontext() if is_tiny else gpu_to_itself():
        return _runner(lambda *given: model(*(x.to(device) for x in given)), calls, wait, lambda y: y.cpu().numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peers", **suite.names_from(PEERS), default=list(PEERS), help="PyTorch's precisions (default: all)")
    add("--rounds", type=int, default=5, help="turns that each runtime takes (default: 5)")
    add("--seconds", type=float, default=0.2, help="the length of a turn (default: 0.2)")
    add("--patience", type=float, default=300, help="seconds after which a runtime has failed (default: 300)")
    add("--folder", type=Path, default=platformdirs.user_cache_path("isobrew-benchmarks"), help="for generated models")
    add("--dry-run", action="store_true", help="try this script on the CPU, with one layer at batch 1")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    is_tiny, peers = options.dry_run, options.peers
    cases = [(name, batch) for name, batch in CASES if batch == 1 or not is_tiny]
    paths = {name: str(options.folder.resolve() / f"{name}-torch{'-tiny' * is_tiny}.onnx") for name, _ in cases}
    contest = Contest(options.rounds, options.seconds, options.patience)

    def entry(title: str, factory: str, tolerance: float = Entry.tolerance, **arguments: Any) -> Entry:
        given, environment = arguments | {"is_tiny": is_tiny}, compiling(len(cases) * len(peers))
        return Entry(title, f"gpu_transformers.{factory}", given, environment, tolerance=tolerance)

    def field(name: str, batch: int) -> list[Entry]:
        case, close = {"name": name, "batch": batch}, {"float32": Entry.tolerance}
        ours = (
            entry(each, "isobrew_model", close.get(each, TOLERANCE), **case, path=paths[name], arithmetic=each)
            for each in ARITHMETICS
        )
        theirs = (
            entry(f"PyTorch {each}", "torch_model", close.get(each, TOLERANCE), **case, precision=each)
            for each in peers
        )
        return [*ours, *theirs]

    with ThreadPoolExecutor(len(paths)) as pool:
        exports = [entry(name, "exported", name=name, path=path) for name, path in paths.items()]
        with contextlib.closing(contest):
            list(pool.map(lambda each: contest.race([each], timed=False), exports))
    print_machine("numpy|cupy.*|torch|triton|nvidia-(cublas|cuda-nvrtc).*", *([] if is_tiny else [_card()]))
    with Table("A call, ms", ["Model, batch", *headings(peers)]) as table:
        for (name, batch), results in zip(cases, contest.races([field(*case) for case in cases]), strict=True):
            for result in results.values():
                result.seconds = result.seconds and result.seconds / len(inputs(name, 1, is_tiny))
            table.row(f"{name}, {batch}", *cells(results, peers))
    sys.exit(1 if Table.failures else 0)


def _card() -> str:
    from isobrew.devices import open_device

    return open_device("cuda").description


if __name__ == "__main__":
    main()
