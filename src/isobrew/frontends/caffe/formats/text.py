"""Net and solver definitions (prototxt), read and brought up to date."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass

from isobrew.errors import ModelError
from isobrew.files import StrPath, read_bytes
from isobrew.identify import Kind, identify, wrong_kind
from isobrew.limits import MAX_LAYERS, MAX_TEXT_BYTES, within

from . import prototxt
from .crop_alignment import align_crops
from .schema import Message, pb
from .upgrade import upgrade_net, upgrade_solver


@dataclass(frozen=True)
class Definition:
    """An upgraded NetParameter, with the line of `path` on which each of its layers starts, if known."""

    net: Message
    path: str
    lines: tuple[int | None, ...]

    def where(self, index: int) -> str:
        """The start of an error message about a layer, such as `deploy.prototxt:12: layer "conv1"`."""
        return f'{_position(self.path, self.lines[index])}: layer "{self.net.layer[index].name}"'


def read_net(path: StrPath) -> Definition:
    return parse_net(_read_text(path, Kind.NET), os.fspath(path))


def parse_net(text: str, name: str) -> Definition:
    """Read a net from prototxt. `name` stands for the file in errors."""
    return define_net(parse_as_written(text, name), text, name)


def parse_as_written(text: str, name: str) -> Message:
    """A NetParameter that is not upgraded yet."""
    return _parse(text, pb.NetParameter(), name, Kind.NET)


def define_net(net: Message, text: str, name: str) -> Definition:
    """Upgrade, in place, a NetParameter that was parsed from `text`."""
    if not net.input_dim and not net.input_shape:
        _refuse_shapeless_inputs(net, name)
    definition = _define(net, name, prototxt.layer_lines(text))
    if not definition.net.layer:
        raise ModelError(f"{name}: the net has no layers")
    return definition


def net_from_message(message: Message, name: str) -> Definition:
    """Upgrade a copy of a NetParameter, which may come from another package's copy of the schema."""
    net = pb.NetParameter.FromString(message.SerializePartialToString())
    return _define(net, name, [None] * (len(net.layer) + len(net.layers)))


def read_solver(path: StrPath) -> Message:
    """An upgraded SolverParameter."""
    name = os.fspath(path)
    solver = _parse(_read_text(path, Kind.SOLVER), pb.SolverParameter(), name, Kind.SOLVER)
    upgrade_solver(solver, name)
    return solver


def _read_text(path: StrPath, expected: Kind) -> str:
    return decode_text(read_bytes(path), os.fspath(path), expected)


def decode_text(content: bytes, name: str, expected: Kind) -> str:
    if b"\0" in content and not identify(content).is_prototxt:  # spare a big weights file the text parser
        raise wrong_kind(name, identify(content), expected)
    within(len(content), MAX_TEXT_BYTES, f"{name}: the size of the text in bytes")
    # Caffe never decodes comments, so they may hold any bytes. Anywhere else such bytes are a parse error.
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="backslashreplace").read()


def _parse(text: str, message: Message, name: str, expected: Kind) -> Message:
    if not text.strip():
        raise wrong_kind(name, Kind.EMPTY, expected)
    try:
        prototxt.parse(text, message, name)
    except ModelError:
        found = identify(text.encode())
        # A file of the right kind can have a stray field of the other, but would have got further than this.
        started = {field.name for field, _ in message.ListFields()} - {"name"}
        if found in (expected, Kind.TEXT) or (found.is_prototxt and started):
            raise
        raise wrong_kind(name, found, expected) from None
    return message


def _refuse_shapeless_inputs(net: Message, name: str) -> None:
    """Upgrading drops such inputs, which would leave only a puzzling error about an unknown bottom."""
    layers = [*net.layer, *net.layers]
    for blob in net.input:
        if any(blob in layer.bottom for layer in layers) and not any(blob in layer.top for layer in layers):
            raise ModelError(f'{name}: the input "{blob}" has no input_shape or input_dim')


def _define(net: Message, name: str, lines: Sequence[int | None]) -> Definition:
    within(len(lines), MAX_LAYERS, f"{name}: the number of layers")
    origins = upgrade_net(net, name, lambda index: _position(name, lines[index]))
    definition = Definition(net, name, tuple(None if origin is None else lines[origin] for origin in origins))
    for index, layer in enumerate(net.layer):
        if not layer.IsInitialized():
            raise ModelError(f"{definition.where(index)}: missing {', '.join(layer.FindInitializationErrors())}")
        if net.bn_stats_batch_size and layer.type == "BatchNorm":
            layer.batch_norm_param.stats_batch_size = net.bn_stats_batch_size
    align_crops(net, definition.where)
    return definition


def _position(path: str, line: int | None) -> str:
    return path if line is None else f"{path}:{line}"
