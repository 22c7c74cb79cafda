"""Pictures of nets, made by Graphviz. Names are escaped, so they are shown as they are written."""

import os
import re
import shutil
from typing import Any

from isobrew.errors import Error
from isobrew.files import StrPath, atomic_write
from isobrew.frontends.caffe.definitions import net_from_message
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Drawing, Layer
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES

from .proto import caffe_pb2

# Caffe's own names. Without the list, `import *` would replace a script's `Layer` by isobrew's inner one.
__all__ = [
    "BLOB_STYLE",
    "LAYER_STYLE_DEFAULT",
    "NEURON_LAYER_STYLE",
    "caffe_pb2",
    "choose_color_by_layertype",
    "draw_net",
    "draw_net_to_file",
    "get_edge_label",
    "get_layer_label",
    "get_layer_lr_mult",
    "get_pooling_types_dict",
    "get_pydot_graph",
]

LAYER_STYLE_DEFAULT = {"shape": "record", "fillcolor": "#6495ED", "style": "filled"}
NEURON_LAYER_STYLE = {"shape": "record", "fillcolor": "#90EE90", "style": "filled"}
BLOB_STYLE = {"shape": "octagon", "fillcolor": "#E0E0E0", "style": "filled"}


def _drawing(layer: Message) -> Drawing:
    return LAYER_TYPES.get(layer.type, Layer).drawing(layer)


def _escape(text: str, style: dict[str, str]) -> str:
    """Text as it must stand between quotes in a label. Records give braces, bars and angles a meaning."""
    printable = re.sub(r"[\x00-\x1f\x7f]", lambda match: repr(match[0])[1:-1], text)
    special = r'[\\"{}|<>]' if style["shape"] == "record" else r'[\\"]'
    return re.sub(special, r"\\\g<0>", printable).replace("&", "&amp;")


def get_pooling_types_dict() -> dict[int, str]:
    return {number: name for name, number in caffe_pb2.PoolingParameter.PoolMethod.items()}


def choose_color_by_layertype(layertype: str) -> str:
    return _drawing(caffe_pb2.LayerParameter(type=layertype)).color or LAYER_STYLE_DEFAULT["fillcolor"]


def get_edge_label(layer: Message) -> str:
    """What is written on the arrows from a layer to its tops."""
    return _drawing(layer).edge_label or '""'


def get_layer_lr_mult(layer: Message) -> tuple[float | None, float | None]:
    """The `lr_mult` of the weights and of the bias, or None for a layer that has neither."""
    if not _drawing(layer).shows_rates:
        return None, None
    weights, bias, *_ = *(spec.lr_mult for spec in layer.param), 1.0, 1.0
    return weights, bias


def _window(settings: Message) -> list[str]:
    lines = []
    for title, field, default in ("kernel size", "kernel_size", 1), ("stride", "stride", 1), ("pad", "pad", 0):
        sides = [f"{field.removesuffix('_size')}_{side}" for side in "hw"]
        given = [getattr(settings, side) for side in sides] if any(map(settings.HasField, sides)) else None
        extents = given or getattr(settings, field)
        lines.append(f"{title}: {extents if isinstance(extents, int) else 'x'.join(map(str, extents or [default]))}")
    return lines


def get_layer_label(layer: Message, rankdir: str, display_lrm: bool = False) -> str:
    """A layer's name, type and window as a quoted label: on one line if the graph runs up or down."""
    drawing = _drawing(layer)
    lines = [layer.name, f"({drawing.title or layer.type})", *(_window(drawing.window) if drawing.window else ())]
    if display_lrm and None not in (rates := get_layer_lr_mult(layer)):
        lines.append("lr mult: {:g}, {:g}".format(*rates))
    separator = " " if rankdir in ("TB", "BT") else r"\n"
    return f'"{separator.join(_escape(line, LAYER_STYLE_DEFAULT) for line in lines)}"'


def _is_in_phase(layer: Message, phase: int) -> bool:
    included = not layer.include or any(not rule.HasField("phase") or rule.phase == phase for rule in layer.include)
    return included and not any(rule.HasField("phase") and rule.phase == phase for rule in layer.exclude)


def get_pydot_graph(
    caffe_net: Message, rankdir: str, label_edges: bool = True, phase: int | None = None, display_lrm: bool = False
) -> Any:
    """A `pydot.Dot` of a NetParameter, with the layers of one phase or of both. `rankdir` is LR, RL, TB or BT."""
    import pydot

    if caffe_net.layers:
        caffe_net = net_from_message(caffe_net, "the net").net
    graph = pydot.Dot(f'"{_escape(caffe_net.name or "Net", BLOB_STYLE)}"', graph_type="digraph", rankdir=rankdir)
    nodes: dict[tuple[str, str], str] = {}

    def node(kind: str, label: str, style: dict[str, Any]) -> str:
        """Nodes go by number, since Graphviz reads a colon in a node's name as a port."""
        if (kind, label) not in nodes:
            nodes[kind, label] = f"{kind}{len(nodes)}"
            graph.add_node(pydot.Node(nodes[kind, label], label=label, **style))
        return nodes[kind, label]

    def blob(name: str) -> str:
        return node("blob", f'"{_escape(name, BLOB_STYLE)}"', BLOB_STYLE)

    for layer in caffe_net.layer:
        if phase is not None and not _is_in_phase(layer, phase):
            continue
        colored = LAYER_STYLE_DEFAULT | {"fillcolor": choose_color_by_layertype(layer.type)}
        style = NEURON_LAYER_STYLE if len(layer.top) == 1 and list(layer.top) == list(layer.bottom) else colored
        middle = node("layer", get_layer_label(layer, rankdir, display_lrm), style)
        for name in layer.bottom:
            graph.add_edge(pydot.Edge(blob(name), middle))
        for name in layer.top:
            graph.add_edge(pydot.Edge(middle, blob(name), label=get_edge_label(layer) if label_edges else '""'))
    return graph


def draw_net(
    caffe_net: Message, rankdir: str, ext: str = "png", phase: int | None = None, display_lrm: bool = False
) -> bytes:
    """The picture in one of Graphviz's formats. The format `raw` is its input, and does not need it installed."""
    graph = get_pydot_graph(caffe_net, rankdir, phase=phase, display_lrm=display_lrm)
    if ext == "raw":
        return bytes(graph.to_string(), "utf-8")
    if ext not in graph.formats:
        raise Error(f'Graphviz has no format "{ext}": use png, svg, pdf or dot, for instance')
    if not shutil.which("dot"):
        raise Error("drawing a net needs Graphviz's program `dot`, which is not on the PATH: install Graphviz")
    return bytes(graph.create(format=ext, encoding="utf-8"))


def draw_net_to_file(
    caffe_net: Message, filename: StrPath, rankdir: str = "LR", phase: int | None = None, display_lrm: bool = False
) -> None:
    """The file's extension names the format."""
    picture = draw_net(caffe_net, rankdir, os.path.splitext(filename)[1][1:].lower(), phase, display_lrm)
    with atomic_write(filename) as file:
        file.write(picture)
