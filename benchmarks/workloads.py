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

from .runtimes import Runner, openvino_core, repeating

PHOTOS, PHOTO_SIDE = 16, 420  # the photos of a pass have one area, in other proportions each time
SENTENCES, LEAST_TOKENS, TOKEN_STEP = 32, 8, 6  # lengths from 8 to 200, which differ from pass to pass
CACHE_LENGTHS = range(8, 121)
TOKENS = 32  # in a pass around one length of the cache: too many for isobrew to plan for any of them
PAGES, PAGE_SIDE = 8, 23  # in units of 32 pixels: pages of about 736 by 736, in other proportions each time
LINES = 16  # of text, from 320 to 960 pixels wide
WARM_UP_CALLS = 48  # after which isobrew has planned for a size that repeats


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


def _open(runtime: str, model: str, threads: int) -> tuple[Callable[[dict[str, Any]], list[Any]], dict[str, Any]]:
    """A function from inputs to outputs, and each input's axes."""
    if runtime == "isobrew":
        import isobrew

        loaded = isobrew.load(model, threads=threads)
        return lambda feed: list(loaded(**feed).values()), {k: t.shape for k, t in loaded.input_types.items()}
    if runtime == "openvino":
        core, settings = openvino_core(threads)
        compiled = core.compile_model(model, "CPU", settings)
        request = compiled.create_infer_request()
        axes = {x.any_name: [n.get_length() if n.is_static else None for n in x.partial_shape] for x in compiled.inputs}
        return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple(), axes
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed), {each.name: each.shape for each in session.get_inputs()}


def _sentence(words: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    feed = {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": np.zeros_like(words)}
    return {name: feed[name] for name in inputs}


def sentences(runtime: str, model: str, threads: int, repeats: bool = False) -> Runner:
    (call, inputs), rng = _open(runtime, model, threads), np.random.default_rng(0)
    ids, first_lengths = rng.integers(1000, 20000, (1, 256)), LEAST_TOKENS + TOKEN_STEP * np.arange(SENTENCES)

    def embed(length: int) -> Any:
        return call(_sentence(ids[:, :length], inputs))[0]

    def one_pass() -> None:
        lengths = rng.permutation(first_lengths + rng.integers(TOKEN_STEP + 1, size=SENTENCES))
        for length in lengths:
            embed(LEAST_TOKENS + TOKEN_STEP * SENTENCES // 2 if repeats else length)

    return _runner(one_pass, lambda: embed(21))


def first_sentence(runtime: str, model: str, threads: int) -> Runner:
    """The figure is the seconds from before the runtime's import to its first result."""
    words, start = np.arange(1000, 1021)[None], time.perf_counter()
    call, inputs = _open(runtime, model, threads)
    output = call(_sentence(words, inputs))[0]
    return Runner(repeating(lambda: None), output, figure=time.perf_counter() - start)


def arrays(runtime: str, model: str, threads: int, sizes: str) -> Runner:
    """For a model with one input of floats. `sizes` names what gives its shapes."""
    (call, inputs), rng = _open(runtime, model, threads), np.random.default_rng(0)
    ((name, axes),) = inputs.items()
    draw = {
        "fixed": lambda: [(1, *axes[1:])],
        "pages": lambda: [
            (1, 3, 32 * side, 32 * (2 * PAGE_SIDE - side)) for side in PAGE_SIDE + rng.integers(-8, 9, PAGES)
        ],
        "lines": lambda: [(1, 3, 48, 320 + 40 * k + rng.integers(40)) for k in rng.permutation(LINES)],
    }[sizes]
    first = draw()[0]
    numbers = rng.random(2 * max(np.prod(first), 3 * 48 * 1000), np.float32) * 2 - 1

    def run(shape: tuple[int, ...]) -> Any:
        return call({name: numbers[: np.prod(shape)].reshape(shape)})[0]

    def one_pass() -> None:
        for shape in draw():
            run(shape)

    return _runner(one_pass, lambda: run(first))


def decoding(runtime: str, model: str, threads: int, repeats: bool = False, around: int | None = None) -> Runner:
    """A token a call, with the keys and values that the last call gave, of `CACHE_LENGTHS` or around a length."""
    (call, inputs), rng = _open(runtime, model, threads), np.random.default_rng(0)
    lengths = range(around - TOKENS // 2, around + TOKENS // 2) if around else CACHE_LENGTHS
    ids = rng.integers(1000, 20000, (1, lengths.stop))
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

    first = seeded_cache(lengths[len(lengths) // 2 if repeats else 0])

    def one_pass() -> None:
        cache = first
        for _ in lengths:
            cache = step(first if repeats else cache)[1:]

    return _runner(one_pass, lambda: step(seeded_cache(21))[0])
