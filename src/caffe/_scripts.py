"""The scripts that come with pycaffe: classify.py, detect.py and draw_net.py."""

import csv
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from isobrew.cli import EXPLAINED, EntryPoint, explain, plugins
from isobrew.errors import Error, InputError
from isobrew.files import atomic_write
from isobrew.frontends.caffe.data.lists import read_lines
from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.blobs import read_blob
from isobrew.frontends.caffe.formats.schema import pb
from isobrew.ir.types import Array

from . import Classifier, Detector, draw, io, set_mode_gpu

_EDGES = "ymin", "xmin", "ymax", "xmax"


class _Script(EntryPoint):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(plugins.option)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (*EXPLAINED, ModuleNotFoundError) as error:
            raise click.ClickException(explain(error)) from None


def _numbers(context: click.Context, option: click.Parameter, text: str) -> list[int] | None:
    try:
        return [int(part) for part in text.split(",")] if text else None
    except ValueError:
        raise click.BadParameter(f'give whole numbers separated by commas, not "{text}"') from None


def _choose_mode(context: click.Context, option: click.Parameter, gpu: bool) -> None:
    if gpu:
        set_mode_gpu()


def _read_array(path: str) -> Array:
    try:
        return np.asarray(np.load(path))
    except (ValueError, EOFError):
        raise InputError(f"{path} is not an .npy file of numbers") from None


def _read_mean(context: click.Context, option: click.Parameter, path: str) -> Array | None:
    try:
        return (_read_array(path) if path.endswith(".npy") else read_blob(path).squeeze()) if path else None
    except (Error, OSError) as error:
        raise click.BadParameter(explain(error)) from None


def _net_script(function: Callable[..., None]) -> click.Command:
    """Adds the flags that reach a Classifier or a Detector as its keyword arguments."""
    mean_help = "An .npy or .binaryproto to subtract; '' for none."
    for parameter in (
        click.option("--channel_swap", default="2,1,0", callback=_numbers, help="The default turns RGB into BGR."),
        click.option("--raw_scale", default=255.0, help="The factor before the mean is subtracted (255)."),
        click.option("--input_scale", type=float, help="The factor after it."),
        click.option("--mean_file", "mean", required=True, callback=_read_mean, help=mean_help),
        click.option(
            "--gpu", is_flag=True, expose_value=False, callback=_choose_mode, help="Use a GPU if there is one."
        ),
        click.option("--pretrained_model", "pretrained_file", required=True, help="The weights."),
        click.option("--model_def", "model_file", required=True, help="The deploy prototxt."),
    ):
        function = parameter(function)
    return click.command(cls=_Script)(function)


@_net_script
@click.argument("input_file")
@click.argument("output_file")
@click.option("--center_only", is_flag=True, help="Score the central crop, not ten.")
@click.option("--images_dim", "image_dims", default="256,256", callback=_numbers, help="Height,width before cropping.")
@click.option("--ext", default="jpg", help="Which files of a folder to take (jpg).")
def classify(input_file: str, output_file: str, center_only: bool, ext: str, **settings: Any) -> None:
    """Write as an .npy the scores of a picture, a folder's pictures in order of name, or an .npy of pictures."""
    classifier, source = Classifier(**settings), Path(input_file).expanduser()
    files = sorted(source.glob(f"*.{ext}")) if source.is_dir() else [source]
    if not files:
        raise InputError(f"{source} holds no .{ext} files")
    color = classifier.blobs[classifier.inputs[0]].channels != 1
    pictures = _read_array(str(source)) if source.suffix == ".npy" else (io.load_image(path, color) for path in files)
    scores = classifier.predict(pictures, oversample=not center_only)
    with atomic_write(output_file.removesuffix(".npy") + ".npy") as file:
        np.save(file, scores)


def _read_windows(path: str) -> list[tuple[str, list[Array]]]:
    numbers, lines = zip(*read_lines(path), strict=True)
    windows = []
    for number, row in zip(numbers[1:], csv.DictReader(lines, skipinitialspace=True), strict=False):
        try:
            windows.append((row["filename"], np.array([float(row[edge]) for edge in _EDGES])))
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{path}, line {number}: expected the columns filename, {', '.join(_EDGES)}") from None
    return [(name, [window for _, window in run]) for name, run in itertools.groupby(windows, lambda pair: pair[0])]


@_net_script
@click.argument("input_file")
@click.argument("output_file")
@click.option("--crop_mode", type=click.Choice(["list", "selective_search"]), default="selective_search")
@click.option("--context_pad", default=16, help="The margin around each window (16).")
def detect(input_file: str, output_file: str, crop_mode: str, **settings: Any) -> None:
    """Write the scores of windows as a .csv or, with pandas and PyTables, as an HDF5 table.

    INPUT_FILE lists pictures or, for the mode `list`, is a CSV of filename, ymin, xmin, ymax and xmax.
    """
    detector = Detector(**settings)
    if crop_mode == "list":
        found = detector.detect_windows(_read_windows(input_file))
    else:
        found = detector.detect_selective_search(line for _, line in read_lines(input_file))
    if not output_file.lower().endswith(".csv"):
        import pandas

        rows = [(each["filename"], each["prediction"], *each["window"]) for each in found]
        table = pandas.DataFrame(rows, columns=["filename", "prediction", *_EDGES])
        table.set_index("filename").to_hdf(output_file, key="df", mode="w")
        return
    with open(output_file, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["filename", *_EDGES, *(f"class{k}" for k in range(found[0]["prediction"].size))])
        writer.writerows([os.fspath(each["filename"]), *each["window"], *each["prediction"].flat] for each in found)


@click.command(cls=_Script)
@click.argument("input_net_proto_file")
@click.argument("output_image_file")
@click.option("--rankdir", type=click.Choice(["LR", "RL", "TB", "BT"]), default="LR", help="The direction (LR).")
@click.option("--phase", type=click.Choice(["TRAIN", "TEST", "ALL"]), default="ALL", help="Whose layers (ALL).")
@click.option("--display_lrm", is_flag=True, help="Show the learning rates' multipliers.")
def draw_net(input_net_proto_file: str, output_image_file: str, rankdir: str, phase: str, display_lrm: bool) -> None:
    """Draw a net, in the format that the output's extension names."""
    number = None if phase == "ALL" else pb.Phase.Value(phase)
    draw.draw_net_to_file(read_net(input_net_proto_file).net, output_image_file, rankdir, number, display_lrm)
