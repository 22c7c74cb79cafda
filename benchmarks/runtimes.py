"""Each runtime in its best float32 configuration. These functions run in a worker, some under Python 3.8."""

from __future__ import annotations

import itertools
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

SGD = {"lr": 0.001, "momentum": 0.9, "weight_decay": 0.0005}
WATCHED_PASSES = 8  # after which isobrew stores only the blobs that a script reads


class Runner(NamedTuple):
    run: Callable[[int], object]  # makes that many passes and waits for them
    output: Any  # the net's result; in training, the losses before and after the first update
    is_queued: bool = False  # passes overlap their launches, so they are timed together
    note: str = ""
    figure: float | None = None  # what the runtime measured by itself


def repeating(once: Callable[[], object], wait: Callable[[], object] = lambda: None) -> Callable[[int], None]:
    def run(count: int) -> None:
        for _ in range(count):
            once()
        wait()

    return run


def _joined(outputs: Iterable[Any]) -> Any:
    return np.concatenate([output.ravel() for output in outputs])


def isobrew_load(
    model: str,
    weights: str | None,
    data: str,
    device: str,
    threads: int | None = None,
    outputs: list[str] | None = None,
) -> Runner:
    import isobrew

    loaded, x = isobrew.load(model, weights, device=device, threads=threads, outputs=outputs), np.load(data)
    output = _joined(loaded(x).values())
    return Runner(
        repeating(lambda: loaded(x)), output, note=loaded._net.device().description if device != "cpu" else ""
    )


def isobrew_resident(model: str, weights: str, data: str) -> Runner:
    """On CUDA, with the input and the output in the GPU's memory."""
    import cupy

    import isobrew

    cupy.get_default_memory_pool().free_all_blocks()
    loaded, x = isobrew.load(model, weights, device="cuda"), cupy.asarray(np.load(data))
    (output,) = loaded(x).values()
    return Runner(repeating(lambda: loaded(x), cupy.cuda.Stream.null.synchronize), cupy.asnumpy(output), True)


def isobrew_pinned(model: str, weights: str, data: str) -> Runner:
    """On CUDA, with the input in page-locked host memory."""
    import cupyx

    import isobrew

    loaded, x = isobrew.load(model, weights, device="cuda"), cupyx.empty_like_pinned(given := np.load(data))
    x[...] = given
    return Runner(repeating(lambda: loaded(x)), _joined(loaded(x).values()))


def isobrew_training(solver: str, weights: str, data: str, labels: str, device: str) -> Runner:
    """The solver that `isobrew train` runs. On CUDA the figure is its bytes of GPU memory, all allocated up front."""
    from isobrew.devices import open_device
    from isobrew.frontends.caffe.formats.text import read_solver
    from isobrew.frontends.caffe.net.weights import load_weights
    from isobrew.frontends.caffe.train.solver import Solver

    opened = open_device(device)
    before = _cuda_bytes() if device == "cuda" else 0
    trainer = Solver(read_solver(solver), solver, lambda: opened)
    load_weights(trainer.net, weights)
    for name, path in ("data", data), ("label", labels):
        trainer.net.blobs[name].storage.write(np.load(path))
    losses = _first_losses(trainer)
    return Runner(trainer.step, losses, device != "cpu", figure=_cuda_bytes() - before if device == "cuda" else None)


def _cuda_bytes() -> int:
    import cupy

    return int(cupy.get_default_memory_pool().used_bytes())


def _first_losses(solver: Any) -> Any:
    losses = []
    for _ in range(2):
        solver.step(1)
        losses.append(float(solver.net.blobs["loss"].data))
    return np.array(losses)


def pycaffe(model: str, weights: str, data: str) -> Runner:
    """BVLC Caffe or isobrew, whichever this Python has."""
    import caffe

    net, x = caffe.Net(model, caffe.TEST, weights=weights), np.load(data)
    for _ in range(WATCHED_PASSES * hasattr(net, "_isobrew_net")):
        net.forward(data=x)
    (output,) = net.forward(data=x).values()
    return Runner(repeating(lambda: net.forward(data=x)), output.copy())


def pycaffe_training(solver: str, weights: str, data: str, labels: str) -> Runner:
    import caffe

    trainer = caffe.SGDSolver(solver)
    trainer.net.copy_from(weights)
    for name, path in ("data", data), ("label", labels):
        trainer.net.blobs[name].data[...] = np.load(path)
    return Runner(trainer.step, _first_losses(trainer))


def detector_training(solver: str, weights: str, gpu: bool) -> Runner:
    """BVLC Caffe or isobrew. Each step has new objects, as many as PASCAL VOC's pictures have, if the net takes any."""
    import caffe

    if gpu:
        caffe.set_mode_gpu()
    trainer, rng = caffe.SGDSolver(solver), np.random.default_rng(0)
    trainer.net.copy_from(weights)
    data, objects = trainer.net.blobs["data"], trainer.net.blobs.get("label")
    data.data[...] = rng.uniform(-1.75, 1.75, tuple(data.shape))

    def draw_objects() -> Any:
        images = np.repeat(np.arange(data.num), rng.geometric(1 / 2.5, data.num))
        sizes = rng.uniform(0.15, 0.95, (len(images), 2)) ** 2
        corners, ones = rng.random(sizes.shape) * (1 - sizes), np.ones(len(images))
        return np.column_stack([images, rng.integers(1, 21, len(images)), ones, corners, corners + sizes, 0 * ones])

    batches = itertools.cycle([draw_objects() for _ in range(50)])

    def once() -> None:
        if objects is not None:
            rows = next(batches)
            objects.reshape(1, 1, *rows.shape)
            objects.data[...] = rows
        trainer.step(1)

    once()
    loss = np.array([float(trainer.net.blobs["loss"].data)])
    if objects is not None:
        repeating(once)(4)  # until the number of objects is known to vary
    return Runner(repeating(once), loss)


def pycaffe_reshaping(model: str, weights: str, count: int) -> Runner:
    """As MTCNN's scripts do. The figure is the mean seconds for a size never seen before."""
    import caffe

    rng = np.random.default_rng(0)
    sizes = [(12 + n // 119, 12 + n % 119) for n in rng.choice(119**2, count, replace=False)]
    pictures = [rng.random((1, 3, *size), np.float32) for size in sizes]
    net, scores = caffe.Net(model, caffe.TEST, weights=weights), []
    start = time.perf_counter()
    for x in pictures:
        net.blobs["data"].reshape(*map(int, x.shape))
        net.blobs["data"].data[...] = x
        scores.append(net.forward()["prob"][0, 1, -1, -1])
    return Runner(repeating(net.forward), np.array(scores), figure=(time.perf_counter() - start) / count)


def onnxruntime(exported: str, data: str, threads: int) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options, x = ort.SessionOptions(), np.load(data)
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", len(x))
    session = ort.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: x}
    return Runner(repeating(lambda: session.run(None, feed)), _joined(session.run(None, feed)))


def openvino_core(threads: int) -> tuple[Any, dict[str, Any]]:
    """With the settings to compile a model with."""
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # its import sends telemetry
    import openvino as ov

    return ov.Core(), {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,  # or it would leave threads unused where cores are halves of one
    }


def openvino(exported: str, data: str, threads: int) -> Runner:
    (core, settings), x = openvino_core(threads), np.load(data)
    model = core.read_model(exported)
    model.reshape(list(x.shape))
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    output = _joined(request.infer([x]).values())
    return Runner(repeating(lambda: request.infer([x], share_inputs=True, share_outputs=True)), output)


def opencv(model: str, weights: str, data: str, threads: int, outputs: list[str] | None = None) -> Runner:
    import cv2

    cv2.setNumThreads(threads)
    try:
        return _dnn_script(cv2.dnn, model, weights, data, outputs)
    except cv2.error as error:
        if kind := re.search(r"Can't create layer .* of type (\S+)", str(error)):
            raise ModuleNotFoundError(f"it has no layer of type {kind[1]}") from None
        raise


def isobrew_dnn(model: str, weights: str, data: str) -> Runner:
    import isobrew.dnn

    return _dnn_script(isobrew.dnn, model, weights, data)


def _dnn_script(dnn: Any, model: str, weights: str, data: str, outputs: list[str] | None = None) -> Runner:
    net, x = dnn.readNetFromCaffe(model, weights), np.load(data)

    def once() -> Any:
        net.setInput(x)
        return net.forward(outputs) if outputs else [net.forward()]

    return Runner(repeating(once), _joined(once()))
