"""Caffe's messages and enums, under the names that protoc gives them."""

from typing import TYPE_CHECKING, Any

from isobrew.frontends.caffe.formats.schema import pb as _pb

__all__ = list(vars(_pb))
globals().update(vars(_pb))

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
