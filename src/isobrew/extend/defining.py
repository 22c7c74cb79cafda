"""The two decorators that add a layer type."""

import inspect
from collections.abc import Callable
from typing import TypeVar

from isobrew.frontends.caffe.formats.proto_source import compile_blocks
from isobrew.frontends.caffe.layers.added import add_type, check_name
from isobrew.frontends.caffe.layers.base import MANY
from isobrew.frontends.caffe.layers.formula import Formula
from isobrew.ir.scalar import Operand

from .adapter import Adapter, ExportingAdapter
from .layer import Layer

_Function = TypeVar("_Function", bound=Callable[..., Operand])
_Class = TypeVar("_Class", bound=type[Layer])


def _module_of(definition: object) -> str:
    return getattr(definition, "__module__", None) or "__main__"


def elementwise(type_name: str) -> Callable[[_Function], _Function]:
    """Makes a function of numbers the layer type of that name, for nets built from now on.

    It has a positional argument for each bottom, and a keyword-only one for each `setting` of the layer.
    """
    check_name(type_name, "elementwise")

    def add(function: _Function) -> _Function:
        arguments = inspect.signature(function).parameters.values()
        bottoms = [argument for argument in arguments if argument.kind is not argument.KEYWORD_ONLY]
        if not bottoms or any(a.kind > a.POSITIONAL_OR_KEYWORD or a.default is not a.empty for a in bottoms):
            raise TypeError(f"{type_name} needs a plain argument for each bottom, and any settings after a *")
        add_type(type_name, Formula, _module_of(function), formula=function, bottom_count=(len(bottoms),) * 2)
        return function

    return add


def register(type_name: str) -> Callable[[_Class], _Class]:
    """Makes a subclass of `Layer` the layer type of that name, for nets built from now on."""
    check_name(type_name, "register")

    def add(definition: _Class) -> _Class:
        if not (isinstance(definition, type) and issubclass(definition, Layer) and hasattr(definition, "forward")):
            raise TypeError(f"{type_name} must be a subclass of isobrew.extend.Layer that has a method forward")
        try:
            blocks = compile_blocks(definition.proto) if definition.proto else None
        except ValueError as error:
            raise ValueError(f"the proto of {type_name}: {error}") from None
        add_type(
            type_name,
            ExportingAdapter if hasattr(definition, "export") else Adapter,
            _module_of(definition),
            definition=definition,
            own_blocks=blocks,
            bottom_count=_count(f"{type_name}.bottoms", definition.bottoms, 0),
            top_count=_count(f"{type_name}.tops", definition.tops, 1),
            is_loss=bool(definition.is_loss),
            works_in_place=not definition.is_loss,
        )
        return definition

    return add


def _count(what: str, given: object, lowest: int) -> tuple[int, int]:
    match (given, given) if isinstance(given, int) else given:
        case (int(least), int() | None as most) if lowest <= least <= (MANY if most is None else most):
            return least, MANY if most is None else most
    raise TypeError(f"{what} must be a number from {lowest}, or a pair (least, most) where most may be None")
