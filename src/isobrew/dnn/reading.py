"""`readNetFromCaffe` and `readNet`."""

import os
from typing import Any, TypeAlias

from isobrew.errors import ModelError
from isobrew.files import read_bytes
from isobrew.frontends.caffe.formats.text import decode_text
from isobrew.frontends.caffe.formats.weights import decode_caffemodel
from isobrew.identify import Kind
from isobrew.ir.float_mode import default_float_mode

from .errors import raises_cv2_errors
from .importer import import_net
from .net import Net
from .opencv import original

Source: TypeAlias = Any  # a path, or a file's bytes in any kind of buffer


def _is_path(source: Source) -> bool:
    return isinstance(source, str | os.PathLike)


def _content(source: Source, buffer_name: str) -> tuple[bytes, str]:
    """A file's bytes, and what errors call it."""
    if _is_path(source):
        return read_bytes(source), os.fspath(source)
    try:
        return bytes(memoryview(source)), buffer_name
    except TypeError:
        raise ModelError(f"{buffer_name} must be a path or a file's bytes, not {type(source).__name__}") from None


@raises_cv2_errors
@default_float_mode()  # settings are rounded as they are parsed
def readNetFromCaffe(
    prototxt: Source = None, caffeModel: Source = None, *, bufferProto: Source = None, bufferModel: Source = None
) -> Net:
    """Each is a path or a buffer. Weights that the caffemodel lacks must be set before the first `forward`."""
    content, name = _content(bufferProto if prototxt is None else prototxt, "the prototxt")
    text, weights = decode_text(content, name, Kind.NET), bufferModel if caffeModel is None else caffeModel
    if weights is None or (not isinstance(weights, os.PathLike) and hasattr(weights, "__len__") and not len(weights)):
        return Net(import_net(text, name, ()))
    return Net(import_net(text, name, decode_caffemodel(*_content(weights, "the caffemodel"))))


def readNet(*arguments: Any, **named: Any) -> Any:
    """Takes `model, config, framework` or `framework, bufferModel, bufferConfig`. Other formats go to OpenCV."""
    if files := caffe_files(*arguments, **named):
        return readNetFromCaffe(*files)
    return original("readNet", "reading a model that is not Caffe's")(*arguments, **named)


def caffe_files(*arguments: Any, **named: Any) -> tuple[Source, Source] | None:
    """The prototxt and the caffemodel, if these arguments of `readNet` mean Caffe's."""
    from_buffers = "bufferModel" in named or any(not _is_path(given) and given is not None for given in arguments[1:2])
    names = ("framework", "bufferModel", "bufferConfig") if from_buffers else ("model", "config", "framework")
    given = dict(zip(names, arguments, strict=False)) | named
    is_named = str(given.get("framework")).lower() == "caffe"
    if from_buffers:
        return (given.get("bufferConfig"), given["bufferModel"]) if is_named else None
    files: tuple[Source, Source] = given.get("model"), given.get("config")
    model, config = (os.path.splitext(file)[1].lower() if _is_path(file) else "" for file in files)
    if not is_named and not {model, config} & {".caffemodel", ".prototxt"}:
        return None
    weights, prototxt = reversed(files) if model == ".prototxt" or config == ".caffemodel" else files
    return (prototxt, weights) if prototxt else (weights, None)
