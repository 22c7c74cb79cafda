"""Nets written in Python: `layers.ReLU(top)` adds a layer, and `to_proto` gives the NetParameter."""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from isobrew.frontends.caffe.formats.prototxt import suggest
from isobrew.frontends.caffe.formats.schema import Message

from ._plugin_settings import assign_blocks, first_block
from .proto import caffe_pb2

Names = dict[Any, str]  # of Tops and Functions


def param_name_dict() -> dict[str, str]:
    """For each layer type with settings of its own, the field that holds them, less its `_param`."""
    found: dict[str, str] = {}
    for field in sorted(caffe_pb2.LayerParameter.DESCRIPTOR.fields, key=lambda field: field.number):
        if field.name.endswith("_param") and field.message_type:
            found.setdefault(field.message_type.name.removesuffix("Parameter"), field.name.removesuffix("_param"))
    return found


_param_names = {"Deconvolution": "convolution"} | param_name_dict()


def assign_proto(proto: Message, name: str, val: Any) -> None:
    """Sets a field. A dict fills a message, and a repeated field is extended by a list or by one item."""
    if name not in (fields := proto.DESCRIPTOR.fields_by_name):
        raise AttributeError(f'{proto.DESCRIPTOR.name} has no field "{name}"{suggest(name, fields)}')
    field = getattr(proto, name)
    if isinstance(field, MutableSequence):
        is_list = isinstance(val, Iterable) and not isinstance(val, str | bytes | Mapping)
        for item in val if is_list else [val]:
            if isinstance(item, Mapping):
                _assign_all(field.add(), item)  # type: ignore[attr-defined]
            else:
                field.append(_plain(item))
    elif isinstance(val, Mapping):
        _assign_all(field, val)
    elif fields[name].message_type:
        field.MergeFrom(val)
    else:
        setattr(proto, name, _plain(val))


def _assign_all(message: Message, values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        assign_proto(message, name, value)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> Message:
        """The net that computes this top."""
        return to_proto(self)

    def _update(self, params: Mapping[str, Any]) -> None:
        self.fn._update(params)

    def _to_proto(self, layers: dict[Function, Message], names: Names, autonames: Counter[str]) -> None:
        self.fn._to_proto(layers, names, autonames)


class Function:
    """A layer. Besides its settings, `params` may hold `ntop` and `in_place`."""

    def __init__(self, type_name: str, inputs: Sequence[Top], params: dict[str, Any]) -> None:
        for index, given in enumerate(inputs):
            if not isinstance(given, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(given)})")
        self.type_name, self.inputs, self.params = type_name, inputs, dict(params)
        self.ntop: int = self.params.pop("ntop", 1)
        self.in_place: bool = self.params.pop("in_place", False)
        self.tops = tuple(Top(self, n) for n in range(self.ntop))

    def _update(self, params: Mapping[str, Any]) -> None:
        self.params.update(params)

    def _get_name(self, names: Names, autonames: Counter[str]) -> str:
        """A layer without a name takes its first top's."""
        return names.get(self) or self._get_top_name(self.tops[0] if self.tops else self, names, autonames)

    def _get_top_name(self, top: Top | Function, names: Names, autonames: Counter[str]) -> str:
        if top not in names:
            autonames[self.type_name] += 1
            names[top] = f"{self.type_name}{autonames[self.type_name]}"
        return names[top]

    def _to_proto(self, layers: dict[Function, Message], names: Names, autonames: Counter[str]) -> None:
        """Adds this layer after those that it reads. A deep net would overflow a recursion."""
        waiting = [self]
        while waiting:
            function = waiting[-1]
            if missing := [top.fn for top in function.inputs if top.fn not in layers]:
                waiting.append(missing[0])
            elif waiting.pop() not in layers:
                layers[function] = function._layer(layers, names, autonames)

    def _layer(self, layers: dict[Function, Message], names: Names, autonames: Counter[str]) -> Message:
        bottoms = [layers[top.fn].top[top.n] for top in self.inputs]
        tops = bottoms if self.in_place else [self._get_top_name(top, names, autonames) for top in self.tops]
        tops = [] if self.type_name == "Silence" else tops  # RefineDet's scripts leave out its ntop=0
        name = self._get_name(names, autonames)
        layer = caffe_pb2.LayerParameter(name=name, type=self.type_name, bottom=bottoms, top=tops)
        own = getattr(layer, f"{_param_names[self.type_name]}_param") if self.type_name in _param_names else layer
        for key, value in assign_blocks(layer, self.params, assign_proto).items():
            is_general = key in layer.DESCRIPTOR.fields_by_name and key not in own.DESCRIPTOR.fields_by_name
            try:
                assign_proto(layer if is_general or key.endswith("param") else own, key, value)
            except (AttributeError, TypeError, ValueError) as error:
                error.add_note(f'in the setting "{key}" of the {self.type_name} layer "{name}"')
                raise
        return layer


def _net(ends: Iterable[Top | Function], names: Names) -> Message:
    found: dict[Function, Message] = {}
    autonames: Counter[str] = Counter()
    for end in ends:
        end._to_proto(found, names, autonames)
    return caffe_pb2.NetParameter(layer=found.values())


def to_proto(*tops: Top | Function) -> Message:
    """The net that computes these tops, its layers and blobs named by type and number."""
    return _net(tops, {})


class NetSpec:
    """Names for tops, given as attributes or as items."""

    tops: OrderedDict[str, Any]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __setitem__(self, key: str, value: Any) -> None:
        self.tops[key] = value

    def __getitem__(self, item: str) -> Any:
        return self.tops[item]

    def __delitem__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("tops", ()):
            return self[name]
        if name in ("keys", "vals", "update"):  # SSD's. As methods, they would hide tops of those names.
            return getattr(self, f"_{name}")
        raise AttributeError(f'the NetSpec has no top "{name}"')

    def _keys(self) -> list[str]:
        return list(self.tops)

    def _vals(self) -> list[Any]:
        return list(self.tops.values())

    def _update(self, name: str, params: Mapping[str, Any]) -> None:
        """Adds to the settings of the layer that writes a top, or replaces some."""
        self[name]._update(params)

    def to_proto(self) -> Message:
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise TypeError(f'"{name}" must be one top, not a {type(top).__name__}; give each top its own name')
        return _net(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """`layers.Type(*bottoms, **settings)` gives the layer's top, a tuple of `ntop` tops, or with none the layer."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def add_layer(*bottoms: Top, **settings: Any) -> Any:
            function = Function(name, bottoms, settings)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return add_layer


class Parameters:
    """`params.Pooling.MAX` is the constant MAX of PoolingParameter."""

    def __getattr__(self, name: str) -> Any:
        return first_block(name) or getattr(caffe_pb2, f"{name}Parameter")


layers = Layers()
params = Parameters()
