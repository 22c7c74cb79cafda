"""How NetSpec gives settings to a plugin's layer, whose blocks are not in caffe.proto."""

from collections.abc import Callable, Mapping
from typing import Any

from isobrew.frontends.caffe.formats.layer_types import own_blocks
from isobrew.frontends.caffe.formats.plugin_blocks import as_settings
from isobrew.frontends.caffe.formats.schema import Message


def assign_blocks(layer: Message, params: Mapping[str, Any], assign: Callable[..., None]) -> Mapping[str, Any]:
    """Returns the settings that are not the plugin's. A field without a block belongs to the first."""
    if not (message := own_blocks(layer.type)):
        return params
    blocks, others = message(), {}
    first = getattr(blocks, message.DESCRIPTOR.fields[0].name)
    for key, value in params.items():
        if key in blocks.DESCRIPTOR.fields_by_name:
            assign(blocks, key, value)
        elif key in first.DESCRIPTOR.fields_by_name or key not in layer.DESCRIPTOR.fields_by_name:
            assign(first, key, value)
        else:
            others[key] = value
    layer.setting.extend(as_settings(blocks))
    return others


def first_block(type_name: str) -> Message | None:
    """The class of a plugin's first block, which has its enums' values."""
    message = own_blocks(type_name)
    return type(getattr(message(), message.DESCRIPTOR.fields[0].name)) if message else None
