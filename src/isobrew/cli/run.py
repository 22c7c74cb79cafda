"""`isobrew run`: a model on pictures or arrays."""

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import click
import numpy as np

from isobrew.errors import Error, InputError
from isobrew.frontends.caffe.layers.forks.ssd.detection_output import DetectionOutput
from isobrew.ir.types import Array

from . import options, results
from .inputs import Reader, expand, is_input, read_mean
from .labels import Labels
from .mapped_labels import MappedLabels

PATH = click.Path(path_type=Path, readable=False)
MAX_SIDE = 2**15


def _numbers(text: str) -> Array | None:
    try:
        numbers = [float(Fraction(word)) for word in re.findall(r"[^\s,\[\]()]+", text)]
    except (ValueError, ArithmeticError):
        return None
    return np.array(numbers) if numbers else None


def _parse_scale(ctx: click.Context, param: click.Parameter, text: str) -> Array:
    if (numbers := _numbers(text)) is None:
        raise click.BadParameter(f'"{text}" is not a number such as 0.017 or 1/255, or one for each channel')
    return numbers


def _parse_mean(ctx: click.Context, param: click.Parameter, text: str) -> Array:
    if (numbers := _numbers(text)) is None and not Path(text).is_file():
        raise click.BadParameter(f'"{text}" is neither numbers such as 104,117,123 nor a file')
    return read_mean(Path(text)) if numbers is None else numbers


def _parse_size(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None or text == "original":
        return (0, 0) if text else None
    match = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*[xX]\s*([0-9]{1,9}))?\s*", text)
    size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 0 < min(size) <= max(size) <= MAX_SIDE:
        raise click.BadParameter(f'"{text}" is not a size such as 224 or 320x240, up to {MAX_SIDE}, or "original"')
    return size


@contextlib.contextmanager
def _progress(files: Sequence[Path]) -> Iterator[Iterator[Path]]:
    if len(files) < 2 or not sys.stderr.isatty():
        yield iter(files)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns, console = (BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()), Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield iter(bar.track(files))


@click.command("run")
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.argument("paths", metavar="[WEIGHTS] FILE...", nargs=-1, type=PATH)
@click.option(
    "--size", metavar="WxH", callback=_parse_size, help='Resize pictures to this, or "original". Default: the net\'s.'
)
@click.option(
    "--mean", default="0", callback=_parse_mean, help="Subtract this: 104,117,123, a .binaryproto or an .npy."
)
@click.option("--scale", default="1", callback=_parse_scale, help="Then multiply by this, such as 0.017 or 1/255.")
@click.option(
    "--channels",
    type=click.Choice(["bgr", "rgb"], case_sensitive=False),
    default="bgr",
    show_default=True,
    help="The order in which the net, --mean and --scale take colours.",
)
@click.option("--labels", type=PATH, help="The classes' names: one to a line, or SSD's label map (.prototxt).")
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="How many classes to print.")
@click.option("--confidence", type=float, default=0.5, show_default=True, help="The least score of a printed box.")
@click.option("--blob", "blobs", metavar="NAME", multiple=True, help="Report this blob, not the outputs. Repeatable.")
@click.option("--save", type=click.Path(path_type=Path, file_okay=False), help="Save an .npz for each file here.")
@click.option("--overwrite", is_flag=True, help="Let --save replace earlier results.")
@options.allow_python
@options.arithmetic
@options.device
@options.threads
def command(
    model_path: Path,
    paths: Sequence[Path],
    size: tuple[int, int] | None,
    mean: Array,
    scale: Array,
    channels: str,
    labels: Path | None,
    top: int,
    confidence: float,
    blobs: Sequence[str],
    save: Path | None,
    overwrite: bool,
    allow_python: bool,
    arithmetic: str | None,
    device: str | None,
    threads: int | None,
) -> None:
    """Run a model on pictures or arrays.

    A FILE is a picture, an .npy, an .npz with an array for each input, or a folder of those.
    """
    for path in paths:
        if re.fullmatch(r"[\d,.]*\d,?", str(path)) and not path.exists():
            raise click.UsageError(f'"{path}" is not a file. Join a flag\'s numbers with commas: --mean 104,117,123')
    weights = paths[0] if paths and not is_input(paths[0]) and not paths[0].is_dir() else None
    files = [file for path in paths[weights is not None :] for file in expand(path)]
    if not files:
        taken = f' "{weights}" was taken for the weights.' if weights else ""
        raise click.UsageError(f"Give at least one picture, .npy or .npz file.{taken}")
    names = (MappedLabels if labels.suffix.lower() == ".prototxt" else Labels)(labels) if labels else None
    targets = iter(results.destinations(files, save, overwrite) if save else ())

    model, net = options.load_model(model_path, weights, blobs, allow_python, arithmetic, device, threads)
    makers = {name: step for step in net.steps for name in step.output_names}
    box_classes = {
        name: step.traits.settings.num_classes
        for name, step in makers.items()
        if isinstance(step.traits, DetectionOutput)
    }
    types = {name: net.variables[name].storage.dtype for name in net.inputs}
    reader = Reader(model.inputs, types, size, mean, scale, channels == "rgb")
    report = results.Report({name: step.type for name, step in makers.items()}, box_classes, names, top, confidence)
    if save:
        save.mkdir(parents=True, exist_ok=True)

    failures = 0
    with _progress(files) as each:  # print, since click.echo would write past the bar's redirection
        for file in each:
            target = next(targets, None)
            try:
                sample = reader.read(file)
                outputs = model(**sample.arrays)
            except (InputError, OSError) as error:
                failures += 1
                print(results.printable(f"Error: {file}: {getattr(error, 'strerror', error)}"), file=sys.stderr)
                continue
            lines = [str(file), *(f"  {line}" for line in report.lines(outputs, sample.picture_size))]
            if target:
                results.save(target, outputs)
                lines.append(f"  saved to {target}")
            print("\n".join(map(results.printable, lines)), flush=True)
    if failures and len(files) > 1:
        raise Error(f"{failures} of {len(files)} files failed")
    if failures:
        raise click.exceptions.Exit(1)
