"""A net's definition, read and made ready to build: upgraded, checked, and with its fork's meanings chosen."""

import dataclasses
import os
from collections.abc import Sequence

from isobrew.errors import ModelError
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition, parse_as_written, position, read_text
from isobrew.frontends.caffe.formats.upgrade import upgrade_net
from isobrew.identify import Kind
from isobrew.limits import MAX_LAYERS, within

from .crop_alignment import align_crops
from .fork_choice import shown_fork, stated_fork
from .formats import prototxt
from .layers.origins import FORK_NAMES, Fork


def read_net(path: StrPath, weights: StrPath | None = None, fork: str = "") -> Definition:
    """`fork` counts if the file names none. Otherwise the weights are looked at, if they may settle a doubt."""
    text, name = read_text(path, Kind.NET), os.fspath(path)
    return define_net(parse_as_written(text, name), text, name, weights, fork)


def parse_net(text: str, name: str) -> Definition:
    """Read a net from prototxt. `name` stands for the file in errors."""
    return define_net(parse_as_written(text, name), text, name)


def define_net(net: Message, text: str, name: str, weights: StrPath | None = None, fork: str = "") -> Definition:
    """Upgrade, in place, a NetParameter that was parsed from `text`."""
    if not net.input_dim and not net.input_shape:
        _refuse_shapeless_inputs(net, name)
    definition = _define(net, name, prototxt.layer_lines(text), stated_fork(text, name) or fork, weights)
    if not definition.net.layer:
        raise ModelError(f"{name}: the net has no layers")
    return definition


def net_from_message(message: Message, name: str, fork: str = "") -> Definition:
    """Upgrade a copy of a NetParameter, which may come from another package's copy of the schema."""
    net = pb.NetParameter.FromString(message.SerializePartialToString())
    return _define(net, name, [None] * (len(net.layer) + len(net.layers)), fork)


def _refuse_shapeless_inputs(net: Message, name: str) -> None:
    """Upgrading drops such inputs, which would leave only a puzzling error about an unknown bottom."""
    layers = [*net.layer, *net.layers]
    for blob in net.input:
        if any(blob in layer.bottom for layer in layers) and not any(blob in layer.top for layer in layers):
            raise ModelError(f'{name}: the input "{blob}" has no input_shape or input_dim')


def _define(
    net: Message, name: str, lines: Sequence[int | None], fork: str, weights: StrPath | None = None
) -> Definition:
    within(len(lines), MAX_LAYERS, f"{name}: the number of layers")
    origins = upgrade_net(net, name, lambda index: position(name, lines[index]))
    definition = Definition(net, name, tuple(None if origin is None else lines[origin] for origin in origins))
    for index, layer in enumerate(net.layer):
        if not layer.IsInitialized():
            raise ModelError(f"{definition.where(index)}: missing {', '.join(layer.FindInitializationErrors())}")
        if net.bn_stats_batch_size and layer.type == "BatchNorm":
            layer.batch_norm_param.stats_batch_size = net.bn_stats_batch_size
    is_stated, fork = bool(fork), fork or shown_fork(definition, weights)
    is_hed = FORK_NAMES.get(fork) is Fork.HED
    if net.HasField("align_crops") or is_hed or not is_stated:
        align_crops(net, definition.where, is_hed)
    return dataclasses.replace(definition, fork=fork)
