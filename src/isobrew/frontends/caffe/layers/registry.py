"""The layer types by name, and which class a name means in a fork's net."""

from collections.abc import Callable
from typing import TypeVar

from isobrew.errors import ModelError
from isobrew.frontends.caffe.formats import layer_types
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.formats.unknown_names import describe_type

from .base import Layer
from .origins import Fork

LAYER_TYPES: dict[str, type[Layer]] = layer_types.REGISTERED
REFUSED_TYPES = layer_types.REFUSED
NAMESAKES: dict[str, list[type[Layer]]] = {}  # other forks' layers under a name in LAYER_TYPES
LayerType = TypeVar("LayerType", bound=type[Layer])


def register(*names: str, fork: Fork | None = None, replace: bool = False) -> Callable[[LayerType], LayerType]:
    def add(layer_type: LayerType) -> LayerType:
        if not replace and (taken := LAYER_TYPES.keys() & names):
            raise ValueError(f'the layer type "{min(taken)}" is registered already')
        layer_type.fork = fork  # even None, so that it is never inherited
        LAYER_TYPES.update(dict.fromkeys(names, layer_type))
        return layer_type

    return add


def namesake(name: str, fork: Fork) -> Callable[[LayerType], LayerType]:
    """Registers a fork's own meaning of a name that otherwise means another layer."""

    def add(layer_type: LayerType) -> LayerType:
        layer_type.fork = fork
        NAMESAKES.setdefault(name, []).append(layer_type)
        return layer_type

    return add


def meant_class(spec: Message, fork: Fork | None) -> type[Layer]:
    """The class of a layer in a net that was written for that fork. A type that the user added comes first."""
    if LAYER_TYPES.get(spec.type, Layer).added_by:
        return LAYER_TYPES[spec.type]
    usual, others = layer_class(spec.type), NAMESAKES.get(spec.type, [])
    claiming = (each for each in (*others, usual) if each.claims(spec))
    return next(claiming, None) or next((other for other in others if other.fork is fork), usual)


def layer_class(name: str) -> type[Layer]:
    if name not in LAYER_TYPES:
        raise ModelError(describe_type(name))
    return LAYER_TYPES[name]
