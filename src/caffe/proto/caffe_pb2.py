"""Caffe's messages and enums, under the names that protoc gives them."""

from typing import TYPE_CHECKING, Any

from isobrew.frontends.caffe.formats.plugin_blocks import written_out as _written_out
from isobrew.frontends.caffe.formats.schema import pb as _pb

__all__ = list(vars(_pb))
globals().update(vars(_pb))


def _name_descriptors(scope: Any, messages: Any, prefix: str) -> None:
    """Such as `_V1LAYERPARAMETER_LAYERTYPE`, where converters look up the names of enum values."""
    globals().update(
        {f"{prefix}_{name.upper()}": each for name, each in (*scope.enum_types_by_name.items(), *messages.items())}
    )
    for name, message in messages.items():
        _name_descriptors(message, message.nested_types_by_name, f"{prefix}_{name.upper()}")


def _print_plugin_blocks(message_class: Any) -> None:
    """Scripts write a prototxt with `str`."""
    plain = message_class.__str__
    message_class.__str__ = lambda message: _written_out(plain(message))


_name_descriptors(_pb.DESCRIPTOR, _pb.DESCRIPTOR.message_types_by_name, "")
for _holder in _pb.LayerParameter, _pb.NetParameter, _pb.SolverParameter:
    _print_plugin_blocks(_holder)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
