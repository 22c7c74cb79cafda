"""Work whose size changes with every call. These functions run in a worker, some under Python 3.8.

With `repeats`, each call has the mean size instead. The figure is the seconds of the first pass, in which isobrew
traces its variants.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .runtimes import Runner, repeating

PHOTOS, PHOTO_SIDE = 16, 420  # the photos of a pass have one area, in other proportions each time
SENTENCES, LEAST_TOKENS, TOKEN_STEP = 32, 8, 6  # lengths from 8 to 200, which differ from pass to pass
CACHE_LENGTHS = range(8, 121)
WARM_UP_CALLS = 48  # after which isobrew has planned for a size that repeats
Call = Callable[[dict], list]  # type: ignore[type-arg]


def _runner(one_pass: Callable[[], object], output: Callable[[], Any]) -> Runner:
    start = time.perf_counter()
    one_pass()
    seconds = time.perf_counter() - start
    return Runner(repeating(one_pass), np.array(output()), figure=seconds)


def pyramids(model: str, weights: str, repeats: bool) -> Runner:
    """MTCNN's first stage through pycaffe, which is BVLC's or isobrew's."""
    import caffe

    net, rng = caffe.Net(model, caffe.TEST, weights=weights), np.random.default_rng(0)
    pixels = rng.random((1, 3, 2 * PHOTO_SIDE, 2 * PHOTO_SIDE), np.float32)

    def scores(height: int, width: int) -> Any:
        net.blobs["data"].reshape(1, 3, height, width)
        net.blobs["data"].data[...] = pixels[:, :, :height, :width]
        return net.forward()["prob"]

    def one_pass() -> None:
        for stretch in np.ones(PHOTOS) if repeats else 1.5 ** rng.uniform(-1, 1, PHOTOS):
            side = 0.6 * PHOTO_SIDE  # for faces of 20 pixels or more
            while side / max(stretch, 1 / stretch) >= 12:
                scores(int(side * stretch), int(side / stretch))
                side *= 0.709

    if repeats:
        for _ in range(WARM_UP_CALLS // PHOTOS):
            one_pass()
    return _runner(one_pass, lambda: scores(57, 40))


def _open(runtime: str, model: str, threads: int) -> tuple[Call, dict[str, Any]]:
    """A function from inputs to outputs, and each input's axes."""
    if runtime == "isobrew":
        import isobrew

        loaded = isobrew.load(model, threads=threads)
        return lambda feed: list(loaded(**feed).values()), {k: t.shape for k, t in loaded.input_types.items()}
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed), {each.name: each.shape for each in session.get_inputs()}


def sentences(runtime: str, model: str, threads: int, repeats: bool) -> Runner:
    (call, inputs), rng = _open(runtime, model, threads), np.random.default_rng(0)
    ids, first_lengths = rng.integers(1000, 20000, (1, 256)), LEAST_TOKENS + TOKEN_STEP * np.arange(SENTENCES)

    def embed(length: int) -> Any:
        words = ids[:, :length]
        feed = {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": np.zeros_like(words)}
        return call({name: feed[name] for name in inputs})[0]

    def one_pass() -> None:
        lengths = rng.permutation(first_lengths + rng.integers(TOKEN_STEP + 1, size=SENTENCES))
        for length in lengths:
            embed(LEAST_TOKENS + TOKEN_STEP * SENTENCES // 2 if repeats else length)

    return _runner(one_pass, lambda: embed(21))


def decoding(runtime: str, model: str, threads: int, repeats: bool) -> Runner:
    """A token a call, with the keys and values that the last call gave."""
    (call, inputs), rng = _open(runtime, model, threads), np.random.default_rng(0)
    ids = rng.integers(1000, 20000, (1, CACHE_LENGTHS.stop))
    cached = {name: axes for name, axes in inputs.items() if name.startswith("past")}

    def seeded_cache(length: int) -> list[Any]:
        numbers = np.random.default_rng(1)
        return [numbers.standard_normal((1, axes[1], length, axes[3]), np.float32) for axes in cached.values()]

    def step(cache: list[Any]) -> list[Any]:
        length = cache[0].shape[2]
        feed = {
            "input_ids": ids[:, length : length + 1],
            "attention_mask": np.ones((1, length + 1), np.int64),
            "position_ids": np.full((1, 1), length),
        }
        return call({**feed, **dict(zip(cached, cache))})  # noqa: B905

    first = seeded_cache(CACHE_LENGTHS[len(CACHE_LENGTHS) // 2 if repeats else 0])

    def one_pass() -> None:
        cache = first
        for _ in CACHE_LENGTHS:
            cache = step(first if repeats else cache)[1:]

    return _runner(one_pass, lambda: step(seeded_cache(21))[0])
