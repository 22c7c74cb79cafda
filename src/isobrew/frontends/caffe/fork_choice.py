"""Which fork a net was written for, which decides what a name means that several forks use."""

import re
import warnings
from collections.abc import Iterator

from isobrew.errors import ModelWarning
from isobrew.files import StrPath
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.formats.spelling import suggest
from isobrew.frontends.caffe.formats.text import Definition
from isobrew.frontends.caffe.formats.weights import read_weights
from isobrew.frontends.caffe.layers.base import Layer
from isobrew.frontends.caffe.layers.origins import FORK_NAMES, Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES, NAMESAKES, meant_class

_FORK_LINE = re.compile(r"\s*#+[ \t]*fork[ \t]*:[ \t]*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)
# The forks that a net may show unasked, by their layer types or by these fields. The first that it shows counts.
SIGNS = {
    Fork.HED: "",
    Fork.OCR: "",
    Fork.HAPPYNEAR: "normalize_param inner_product_param.normalize",
    Fork.YOLO: "annotated_data_param.yolo_data_type",
    Fork.NVCAFFE: """default_forward_type default_forward_math forward_type forward_math batch_norm_param.scale_bias
        transform_param.img_rand_resize_lower transform_param.use_gpu_transform data_param.parser_threads""",
}


def stated_fork(text: str, path: str) -> str:
    """The name in a first line `# fork: NAME`, or nothing."""
    match = _FORK_LINE.match(text)
    name = match[1].lower() if match else ""
    if name and name not in FORK_NAMES:  # not an error: to Caffe, and to its author, the line may be just a comment
        choices = suggest(name, FORK_NAMES) or f"; the names are {', '.join(sorted(FORK_NAMES))}"
        warnings.warn(f'{path}: the unknown fork "{name}" is passed over{choices}', ModelWarning, stacklevel=2)
        return ""
    return name


def shown_fork(definition: Definition, weights: StrPath | None) -> str:
    """The name of the fork that a net's layers, or else its weights, show. It warns if a doubt remains."""
    net = definition.net
    forks = {LAYER_TYPES.get(layer.type, Layer).fork for layer in net.layer}
    fields = {*(field.name for field, _ in net.ListFields()), *(name for each in net.layer for name in _fields(each))}
    shown = next((fork for fork, signs in SIGNS.items() if fork in forks or fields.intersection(signs.split())), None)
    doubts = [
        (index, other)
        for index, layer in enumerate(net.layer)
        if layer.type in NAMESAKES and meant_class(layer, shown) is LAYER_TYPES[layer.type]
        for other in NAMESAKES[layer.type]
        if not LAYER_TYPES[layer.type].added_by and other.may_be_meant(layer, net)
    ]
    stored = dict(read_weights(weights)) if doubts and weights is not None else {}
    for index, other in doubts:
        layer, fork = net.layer[index], other.fork
        assert fork
        if other.stored_blobs is None or layer.name not in stored:
            usual = LAYER_TYPES[layer.type].fork or Fork.BVLC
            warnings.warn(
                f"{definition.where(index)}: this {layer.type} is taken as that of {usual}, but {fork} has another. "
                f'Make "# fork: {fork.name.lower()}" the first line for that one, or "# fork: {usual.name.lower()}" '
                "to end this warning",
                ModelWarning,
                stacklevel=2,
            )
            break
        if len(stored[layer.name]) == other.stored_blobs:
            return fork.name.lower()
    return shown.name.lower() if shown else Fork.SSD.name.lower() if _trains_one_stage(net) else ""


def _trains_one_stage(net: Message) -> bool:
    """A whole training net without RefineDet's second stage, whose loss has further bottoms."""
    bottoms = [len(layer.bottom) for layer in net.layer if layer.type == "MultiBoxLoss"]
    return set(bottoms) == {4} and any(layer.type == "AnnotatedData" for layer in net.layer)


def _fields(layer: Message) -> Iterator[str]:
    for field, block in layer.ListFields():
        yield field.name
        if field.name.endswith("_param"):
            yield from (f"{field.name}.{inner.name}" for inner, _ in block.ListFields())
