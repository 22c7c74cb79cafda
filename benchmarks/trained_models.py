"""Trained models from the folders that the user names, each with several real inputs."""

import argparse
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from isobrew.audit.flow import Inputs

SHIFTS = (0, 0), (1, 0), (0, 1), (-1, -1), (-1, 1)  # in 14ths of a side
PHOTOS = "astronaut", "chelsea", "coffee", "rocket", "camera", "coins"  # which scikit-image ships
PAGE_LINES = 8, 44, 62, 80, 98  # the upper edges of lines of text in its scanned page
TOKENIZERS = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "distilgpt2": "distilbert/distilgpt2"}
TOKENS = 24
TEXTS = (
    "The ferry left the harbour at a quarter to seven, and by the time it reached the island the fog had lifted and"
    " the market was open.",
    "To make the bread, stir the yeast into warm water, add the flour and a little salt, and leave the dough to rise"
    " for two hours.",
    "Shares fell by 3.2 percent on Tuesday after the company said that its profit for the year would be lower than"
    " analysts had expected.",
    "A compiler translates a program into machine code in several passes, each of which must keep the meaning of what"
    " the programmer wrote.",
    "Why did you not tell me that she was coming? I would have cleaned the kitchen, or at least have hidden the worst"
    " of it!",
    "The river rises in the northern mountains, flows through three countries, and reaches the sea in a delta that is"
    " home to many rare birds.",
)


class Trained(NamedTuple):
    name: str
    model: Path
    weights: Path | None
    samples: Callable[[], list[Inputs]]


def _shifted(folder: Path) -> list[Inputs]:
    """The folder's own pictures, moved a little, which gives every number another rounding."""
    stored = np.load(folder / "expected.npz")
    (key,) = (key for key in stored.files if key.startswith("input:"))
    x = np.float32((np.float32(stored[key]) - stored["mean"]) * stored["scale"])

    def moved(shift: tuple[int, int]) -> np.ndarray:
        rows, columns = ((np.arange(n) + k * (n // 14)).clip(0, n - 1) for n, k in zip(x.shape[2:], shift, strict=True))
        return x[:, :, rows][..., columns]

    return [{key.removeprefix("input:"): moved(shift)} for shift in SHIFTS]


def _sample(name: str) -> Image.Image:
    from skimage import data

    return Image.fromarray(getattr(data, name)()).convert("RGB")


def _pixels(picture: Image.Image, width: int, height: int) -> np.ndarray:
    return np.asarray(picture.resize((width, height)), np.float32).transpose(2, 0, 1)[None] / 255


def _photos() -> list[Inputs]:
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return [{"pixel_values": (_pixels(_sample(name), 224, 224) - mean) / deviation} for name in PHOTOS]


def _sentences(name: str) -> list[Inputs]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZERS[name])
    return [dict(tokenizer([text], max_length=TOKENS, truncation=True, return_tensors="np")) for text in TEXTS]


def _pages() -> list[Inputs]:
    page = _sample("page")
    pages = page, page.crop((0, 0, 256, 128)), page.crop((128, 40, 384, 168)), page.rotate(5), _sample("text")
    return [{"x": _pixels(each, 512, 256) * 2 - 1} for each in pages]


def _lines(width: int) -> list[Inputs]:
    lines = (_sample("page").crop((0, top, width * 22 // 48, top + 22)) for top in PAGE_LINES)
    return [{"x": _pixels(line, width, 48) * 2 - 1} for line in lines]


def find(options: argparse.Namespace) -> Iterator[Trained]:
    for stored in sorted(options.zoo.glob("*/expected.npz")) if options.zoo else ():
        folder = stored.parent
        files = folder / "deploy.prototxt", folder / "weights.caffemodel"
        yield Trained(folder.name, *files, functools.partial(_shifted, folder))
    exported = dict.fromkeys(["resnet18", "resnet50", "dinov2", "vit"], _photos)
    for name, samples in (exported | {name: functools.partial(_sentences, name) for name in TOKENIZERS}).items():
        if options.exports and (path := min(options.exports.glob(f"{name}.*onnx"), default=None)):
            yield Trained(name, path, None, samples)
    for name, samples in ("det", _pages), ("cls", lambda: _lines(192)), ("rec", lambda: _lines(480)):
        if options.rapidocr and (path := max(options.rapidocr.glob(f"*_{name}*.onnx"), default=None)):
            yield Trained(f"rapidocr_{name}", path, None, samples)
