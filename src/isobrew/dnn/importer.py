"""A prototxt and its weights, as the list of layers that OpenCV's importer makes of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from isobrew.errors import ModelError, warn
from isobrew.frontends.caffe.definitions import define_net
from isobrew.frontends.caffe.fork_choice import stated_fork
from isobrew.frontends.caffe.formats.blobs import blob_to_array
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.text import Definition, parse_as_written
from isobrew.frontends.caffe.formats.unknown_fields import UnknownField, remove_unknown_fields
from isobrew.frontends.caffe.formats.weights import StoredLayer
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES
from isobrew.identify import Kind, identify
from isobrew.ir.tensor import Shape
from isobrew.ir.types import Array

from .custom_layers import registered_class
from .layer import LayerRecord

MAX_NAMED = 8
LISTED_TYPES = {"ConvolutionDepthwise": "Convolution", "Resample": "Resize", "Axpy": "Eltwise"}


@dataclass
class Imported:
    path: str
    layers: list[LayerRecord]  # by id; the tops of layer 0 are the net's inputs
    declared: dict[str, Shape]  # the inputs' shapes, where the file gives them
    says_how_to_crop: bool  # whether the file has `align_crops`

    def where(self, layer: LayerRecord) -> str:
        return f'{self.path}{f":{layer.line}" if layer.line else ""}: layer "{layer.name}"'


def import_net(text: str, path: str, weights: Iterable[StoredLayer]) -> Imported:
    unknown: list[UnknownField] = []
    if identify(text.encode()) is not Kind.SOLVER:  # of which nothing would be left to name in the error
        text, unknown = remove_unknown_fields(text)
    net = parse_as_written(text, path)
    if not net.input_dim and not net.input_shape:
        net.input_shape.extend(pb.BlobShape() for _ in net.input)
    if stated_fork(text, path) == "hed" and not net.HasField("align_crops"):
        net.align_crops = True
    written, says_how_to_crop = len(net.layer) + len(net.layers), net.HasField("align_crops")
    net.align_crops = net.align_crops  # no warning yet: a script may still register a Crop of its own
    definition = define_net(net, text, path, fork="opencv")

    by_layer: dict[int, dict[str, str]] = defaultdict(dict)
    passed_over = []
    for field in unknown:
        index = None if field.layer is None else field.layer + len(net.layer) - written
        if index is not None:
            by_layer[index] |= field.values
        if index is None or not _is_custom(net.layer[index].type):
            counts = " (as in OpenCV, values in it that the layer has settings for do count)"
            passed_over.append(f"line {field.line}, {field.description}{counts * field.name.endswith('_param')}")
    if passed_over:
        more = f"\n  and {len(passed_over) - MAX_NAMED} more" * (len(passed_over) > MAX_NAMED)
        listed = "".join(f"\n  {field}" for field in passed_over[:MAX_NAMED])
        warn(f"{path}: passing over unknown fields:{listed}{more}")

    builder = _Importer(definition, weights)
    for index in range(len(net.layer)):
        builder.add(index, by_layer[index])
    return Imported(path, builder.layers, builder.declared, says_how_to_crop)


def _is_custom(type_name: str) -> bool:
    return type_name not in LAYER_TYPES or registered_class(type_name) is not None


class _Importer:
    def __init__(self, definition: Definition, weights: Iterable[StoredLayer]) -> None:
        self.layers = [LayerRecord("_input", "", [], [])]
        self.declared: dict[str, Shape] = {}
        self._definition = definition
        self._stored: dict[str, list[tuple[Array, ...]]] = defaultdict(list)
        for name, blobs in weights:
            if blobs:
                self._stored[name].append(tuple(blob.data for blob in blobs if blob))
        self._latest: dict[str, str] = {}  # for each of the file's blob names, the top that last had it
        self._tops: set[str] = set()
        self._namesakes: Counter[str] = Counter()

    def add(self, index: int, unknown_fields: dict[str, str]) -> None:
        spec, where = self._definition.net.layer[index], self._definition.where(index)
        name, bottoms = self._numbered(spec.name), []
        for bottom in spec.bottom:
            if bottom not in self._latest:
                raise ModelError(f'{where}: its bottom "{bottom}" is not a top of any earlier layer')
            bottoms.append(self._latest[bottom])
        for position, top in enumerate(spec.top):
            if top in self._latest and [top] != spec.bottom[position : position + 1]:
                raise ModelError(f'{where}: its top "{top}" already exists; is this the net\'s deploy definition?')
            self._latest[top] = self._new_top(top)
        tops = [self._latest[top] for top in spec.top]
        if spec.type == "Input":
            self._add_inputs(spec, tops)
            return
        stored = self._stored[spec.name]
        weights = stored.pop(0) if stored else tuple(map(blob_to_array, spec.blobs))

        def append(name: str, type_name: str, bottoms: list[str], tops: list[str], is_part: bool = False) -> None:
            line, own = self._definition.lines[index], () if is_part else weights
            self.layers.append(LayerRecord(name, type_name, bottoms, tops, spec, line, own, unknown_fields, is_part))

        if spec.type == "Convolution" and len(bottoms) == len(tops) > 0:
            for bottom, top, top_name in zip(bottoms, tops, spec.top, strict=True):
                append(name if top_name in spec.bottom else top_name, spec.type, [bottom], [top])
            return
        if spec.type == "Axpy":
            append(self._numbered(f"{name}/scale"), "Scale", bottoms[1::-1], [self._new_top(name)], True)
        elif spec.type == "BatchNorm" and _uses_own_statistics(spec.batch_norm_param):
            append(self._numbered(f"{name}/mvn"), "MVN", bottoms, [self._new_top(name)], True)
        elif spec.type == "Silence":
            tops = [self._new_top(bottom) for bottom in bottoms]
        elif spec.type == "Proposal" and len(tops) == 1:
            tops.append(self._new_top(name))  # the scores
        append(name, LISTED_TYPES.get(spec.type, spec.type), bottoms, tops)

    def _add_inputs(self, spec: Message, tops: list[str]) -> None:
        self.layers[0].tops += tops
        shapes = [tuple(shape.dim) for shape in spec.input_param.shape]
        pairs = zip(tops, shapes * len(tops) if len(shapes) == 1 else shapes, strict=False)
        self.declared |= {top: shape for top, shape in pairs if shape}

    def _numbered(self, name: str) -> str:
        self._namesakes[name] += 1
        return f"{name}_{self._namesakes[name] - 1}" if self._namesakes[name] > 1 else name

    def _new_top(self, name: str) -> str:
        while name in self._tops:
            name = f"{name}#{len(self.layers)}"
        self._tops.add(name)
        return name


def _uses_own_statistics(settings: Message) -> bool:
    return bool(settings.HasField("use_global_stats") and not settings.use_global_stats)
