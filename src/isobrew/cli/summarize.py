"""`summarize.py`: Caffe's tool for listing a net's layers."""

import itertools
from collections.abc import Iterator, Sequence

import click
import numpy as np

from isobrew.errors import ModelError
from isobrew.frontends.caffe.definitions import parse_net
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.formats.text import parse_as_written, read_text
from isobrew.identify import Kind

from .results import printable

# A terminal's codes: those that blobs take in turn, that of a bottom which no layer writes, and that of an output.
COLOURS = "92", "93", "94", "95", "97", "96", "42", "43;30", "100", "444", "103;30", "107;30"
UNWRITTEN, OUTPUT = "41", "\033[1;4m"


def _coloured(text: str, colour: str) -> str:
    return f"\033[{colour}m{text}\033[0m"


def _unless(default: float, mark: str, value: float) -> str:
    return "" if value == default else mark + str(np.float32(value) if isinstance(value, float) else value)


def _parameters(layer: Message) -> str:
    words = ((printable(p.name), _unless(1, "x", p.lr_mult), _unless(1, "Dx", p.decay_mult)) for p in layer.param)
    described = [" ".join(filter(None, each)) for each in words]
    return f"({', '.join(described)})" if any(described) else ""


def _window(layer: Message) -> str:
    """kernel/stride+pad, and for a convolution outputs/groups."""
    if layer.type == "Pooling":
        pool = layer.pooling_param
        return f"{pool.kernel_size}{_unless(1, '/', pool.stride)}{_unless(0, '+', pool.pad)}"
    conv = layer.convolution_param
    if layer.type not in ("Convolution", "Deconvolution") or len(conv.kernel_size) != 1:
        return ""
    stride, pad = _unless(1, "/", (*conv.stride, 1)[0]), _unless(0, "+", (*conv.pad, 0)[0])
    return f"{conv.kernel_size[0]}{stride}{pad} {conv.num_output}{_unless(1, '/', conv.group)}"


def _rows(layers: Sequence[Message]) -> Iterator[list[str]]:
    outputs: set[str] = set()
    for layer in layers:
        outputs = outputs.union(layer.top).difference(layer.bottom)
    colours: dict[str, str] = {}
    for layer in layers:
        tops = []
        for name, weight in itertools.zip_longest(layer.top, layer.loss_weight[: len(layer.top)]):
            factor = "" if weight is None else f"{np.float32(weight)!s} * "
            colour = colours.setdefault(name, COLOURS[len(colours) % len(COLOURS)])
            tops.append(_coloured(factor + OUTPUT * (name in outputs) + printable(name), colour))
        bottoms = [_coloured(printable(name), colours.get(name, UNWRITTEN)) for name in layer.bottom]
        kind = f"{layer.python_param.module}.{layer.python_param.layer}" if layer.type == "Python" else layer.type
        blobs = ", ".join(bottoms), "->", ", ".join(tops)
        yield [printable(layer.name), printable(kind), _parameters(layer), *blobs, _window(layer)]


@click.command("summarize")
@click.argument("model")
@click.option("-w", "--max-width", type=int, default=30, metavar="N", help="The widest column. Default: 30.")
def command(model: str, max_width: int) -> None:
    """List a net's layers, with a colour for each blob."""
    text = read_text(model, Kind.NET)
    rows = list(_rows(parse_as_written(text, model).layer or parse_net(text, model).net.layer))
    if not rows:
        raise ModelError(f"{model} has no layers")
    widths = [min(max(map(len, map(click.unstyle, column))) + 1, max_width) for column in zip(*rows, strict=True)]
    for row in rows:
        line = ""
        for cell, edge in zip(row, itertools.accumulate(widths), strict=True):
            line += f"{cell} "
            line += " " * (edge - len(click.unstyle(line)))  # a long cell pushes the next only as far as it must
        click.echo(line, color=True)
