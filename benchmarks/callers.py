"""Runners for `calls`, which time many calls as one pass. These functions run in a worker."""

import itertools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .runtimes import Runner, openvino_core, repeating

Call = Callable[[], Any]  # returns a list or a dict of the outputs


def _open(runtime: str, model: str, weights: str | None, x: Any, threads: int, spins: bool = True) -> Call:
    if runtime == "isobrew":
        import isobrew

        loaded = isobrew.load(model, weights, device="cpu", threads=threads)
        return lambda: loaded(x)
    ort: Any
    if runtime == "isobrew.ort":
        from isobrew import ort
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime as ort

    options, feed = ort.SessionOptions(), {"data": x}
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", len(x))
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def _first_output(call: Call) -> Any:
    outputs = call()
    return np.array(next(iter(outputs if isinstance(outputs, list) else outputs.values())))


def one_caller(runtime: str, model: str, weights: str | None, data: str, threads: int, calls: int) -> Runner:
    call = _open(runtime, model, weights, np.load(data), threads)
    return Runner(lambda count: repeating(call)(count * calls), _first_output(call))


def _openvino(model: str, x: Any, threads: int, streams: int, callers: int) -> list[Call]:
    core, settings = openvino_core(threads)
    read = core.read_model(model)
    read.reshape(list(x.shape))
    compiled = core.compile_model(read, "CPU", settings | {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": streams})

    def caller(request: Any) -> Call:
        def call() -> list[Any]:
            request.start_async([x], share_inputs=True)  # which runs on a stream's own threads
            request.wait()
            return [request.get_output_tensor().data]

        return call

    return [caller(compiled.create_infer_request()) for _ in range(callers)]


def several_callers(
    runtime: str, model: str, weights: str | None, data: str, threads: int, callers: int, calls: int, **options: Any
) -> Runner:
    """Threads that call one model as fast as they can, until they have made so many calls between them."""
    x, pool = np.load(data), ThreadPoolExecutor(callers)
    if runtime == "openvino":
        each = _openvino(model, x, threads, options["streams"], callers)
    else:
        each = [_open(runtime, model, weights, x, threads, **options)] * callers

    def run(count: int) -> None:
        def serve(call: Call) -> None:
            while next(tickets) < count * calls:
                call()

        tickets = itertools.count()
        list(pool.map(serve, each))

    output, seconds = _first_output(each[0]), [np.inf]
    while len(seconds) < 3 or seconds[-1] < 0.7 * seconds[-2]:  # until no call has anything left to set up
        start = time.perf_counter()
        run(1)
        seconds.append(time.perf_counter() - start)
    return Runner(run, output)
