"""`classification`: Caffe's C++ example, which prints a picture's five best classes."""

import math
from pathlib import Path

import click
import numpy as np

from isobrew.errors import Error, InputError, error_context
from isobrew.ir.types import Array
from isobrew.pictures.decoders.pixels import arranged, cvt_color_luma
from isobrew.pictures.images import decode
from isobrew.pictures.resizing import resize

from . import options
from .inputs import read_mean
from .labels import Labels
from .results import printable

PRINTED = 5


def _pixels(content: bytes, color: bool) -> Array:
    """The example converts after decoding, so its grey is cvtColor's, and an EXIF orientation is ignored."""
    try:
        own = decode(content, None)
    except InputError:  # 16 bits are read only with a conversion; any other fault is raised again
        return decode(content, color)
    return arranged(own[:, :, 2::-1], color, cvt_color_luma)


@click.command("classification")
@click.argument("model_path", metavar="MODEL")
@click.argument("weights")
@click.argument("mean_path", metavar="MEAN")
@click.argument("labels_path", metavar="LABELS")
@click.argument("picture")
@options.arithmetic
@options.device
@options.threads
def command(
    model_path: str,
    weights: str,
    mean_path: str,
    labels_path: str,
    picture: str,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Print a picture's five best classes.

    The average of each channel of MEAN, a .binaryproto, is subtracted. LABELS has a class's name on each line.
    """
    mean, labels = read_mean(Path(mean_path)), Labels(labels_path)
    model, _ = options.load_model(model_path, weights, (), True, arithmetic, device, threads)
    if (len(model.inputs), len(model.outputs)) != (1, 1):
        raise Error(
            f"{model_path} must have one input and one output, not {len(model.inputs)} and {len(model.outputs)}"
        )
    (shape,), (output,) = model.inputs.values(), model.outputs
    if len(shape) != 4 or shape[1] not in (1, 3):
        raise Error(f"{model_path}: an input of shape {shape} takes neither grey nor colour pictures")
    if len(mean) != shape[1]:
        raise Error(f"{mean_path} has {len(mean)} channel(s), but the net's input has {shape[1]}")
    content = Path(picture).read_bytes()
    with error_context(picture):
        pixels = resize(_pixels(content, shape[1] == 3), shape[2], shape[3])
    averages = np.array([math.fsum(plane.ravel().tolist()) / plane.size for plane in mean], np.float32)
    scores = model((pixels - averages).transpose(2, 0, 1)[None])[output]
    if scores.ndim < 2 or scores.size != scores.shape[1]:
        raise Error(f'"{output}" has shape {scores.shape}, which is not one score for each class')
    if not (names := labels.of(scores.size)):
        raise labels.mismatch({output: scores.size})
    click.echo(f"---------- Prediction for {printable(picture)} ----------")
    for index in np.argsort(-scores.ravel(), kind="stable")[:PRINTED]:
        name = "\t".join(map(printable, names[index].split("\t")))
        click.echo(f'{scores.flat[index]:.4f} - "{name}"')
