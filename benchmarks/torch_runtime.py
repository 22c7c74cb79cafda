"""PyTorch as a peer: the fastest of eager and compiled, in either layout, replayed as a CUDA graph on a GPU."""

import contextlib
import fcntl
import gc
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .runtimes import SGD, Runner, repeating
from .torch_net import TorchNet
from .worker import pace

LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
TRIAL_SECONDS = 0.1
Step = Callable[[], torch.Tensor]


def float64(model: str, weights: str, data: str) -> Runner:
    net, x = TorchNet(model, weights, "cpu", fold=False).double().eval(), torch.from_numpy(np.load(data)).double()
    net.requires_grad_(False)
    return Runner(repeating(lambda: net(x)), net(x).numpy())


def fastest(variants: Sequence[str], **case: Any) -> Runner:
    """A variant is "eager" or "compiled", then a layout.

    A `precision` in the case is "float32", "TF32", or "float16", which in training is autocast.
    With `labels` in the case it trains, and on a GPU the figure is a step's peak of allocated bytes.
    """
    with gpu_to_itself() if case["device"] == "cuda" else contextlib.nullcontext():
        return _fastest(variants, case)


@contextlib.contextmanager
def gpu_to_itself() -> Iterator[None]:
    """cuDNN and Inductor choose kernels by timing, so workers take turns with the GPU. They compile side by side."""
    import torch._dynamo

    torch.zeros(1, device="cuda")
    torch.backends.cudnn.version()
    with open(Path(tempfile.gettempdir(), "isobrew-benchmarks.lock"), "w") as lock:
        torch._dynamo.callback.on_compile_start(lambda _: fcntl.flock(lock, fcntl.LOCK_UN))
        torch._dynamo.callback.on_compile_end(lambda _: fcntl.flock(lock, fcntl.LOCK_EX))
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
            torch.cuda.empty_cache()
        finally:
            torch._dynamo.callback_handler.clear()


def use_precision(precision: str) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"


def _fastest(variants: Sequence[str], case: dict[str, Any]) -> Runner:
    torch.backends.cudnn.benchmark = True
    best: tuple[float, Runner] | None = None
    failed = ""
    for variant in variants:
        gc.collect()
        torch.cuda.empty_cache()
        try:
            runner = _runner(variant, case)
        except Exception:
            if best is None:
                raise
            traceback.print_exc()
            failed += f"; {variant} failed"
            continue
        seconds = pace(runner, TRIAL_SECONDS)
        if best is None or seconds < best[0]:
            best = seconds, runner
        del runner
    assert best
    return best[1]._replace(note=best[1].note + failed)


def _step(
    variant: str,
    model: str,
    weights: str,
    data: str,
    device: str,
    labels: str | None = None,
    precision: str = "float32",
) -> Step:
    mode, layout = variant.split()
    use_precision(precision)
    net: Any = TorchNet(model, weights, device, fold=labels is None).train(labels is not None)
    net = net.to(memory_format=LAYOUTS[layout]).requires_grad_(labels is not None)
    x = torch.from_numpy(np.load(data)).to(device).contiguous(memory_format=LAYOUTS[layout])
    if precision == "float16" and labels is None:
        net, x = net.half(), x.half()
    forward = _compiled(net) if mode == "compiled" else net
    if labels is None:
        return torch.no_grad()(lambda: forward(x))
    targets = torch.from_numpy(np.load(labels)).to(device).long()
    optimizer = torch.optim.SGD(net.parameters(), fused=True, **SGD)  # type: ignore[arg-type]

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16, enabled=precision == "float16", cache_enabled=False):
            loss: torch.Tensor = forward(x, targets)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.detach()

    return step


def _compiled(net: TorchNet) -> Any:
    import torch._dynamo

    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit  # all nets are one class
    # The variant decides the layout. Block sizes are tuned afresh, on this GPU.
    options: dict[str, Any] = {"layout_optimization": False, "autotune_local_cache": False}
    return torch.compile(net, fullgraph=True, dynamic=False, options=options)


@contextlib.contextmanager
def _side_stream() -> Iterator[None]:
    """What a graph is to capture must have been warmed up off the default stream."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        yield
    torch.cuda.synchronize()


def _runner(variant: str, case: dict[str, Any]) -> Runner:
    on_gpu = case["device"] == "cuda"
    before = torch.cuda.memory_allocated() if on_gpu else 0
    step = _step(variant, **case)
    with _side_stream() if on_gpu else contextlib.nullcontext():
        results = [step().cpu().numpy() for _ in range(2)]
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()  # cuDNN's trials are over
            step()
    output = np.array(results) if "labels" in case else results[0]
    if not on_gpu:
        return Runner(repeating(step), output, note=variant)
    peak, graph = torch.cuda.max_memory_allocated() - before, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(owner: Step = step) -> None:
        """A graph does not keep alive the weights and inputs that it reads, but `owner` does."""
        graph.replay()

    return Runner(repeating(replay, torch.cuda.synchronize), output, True, variant, peak)
