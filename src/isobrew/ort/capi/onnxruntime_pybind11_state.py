"""ONNX Runtime's exceptions. Each is one of isobrew's too."""

from isobrew.errors import DeviceError, Error, InputError, ModelError


class Fail(Error):
    """The model cannot be built, or cannot take inputs that fit its declarations."""


class InvalidArgument(InputError):
    """An input or an output has a name, a type, a shape or an index that the model does not have."""


class NoSuchFile(ModelError):
    """The model's file is missing."""


class InvalidProtobuf(ModelError):
    """The content is not ONNX."""


class InvalidGraph(ModelError):
    """The content is ONNX, but malformed."""


class NotImplemented(ModelError):
    """isobrew lacks an operator, a type or an option."""


class EPFail(DeviceError):
    """The device is missing or has failed."""


class RuntimeException(Error):
    """Never raised, like those below, but libraries name them in `except`."""


class NoModel(Error): ...


class EngineError(Error): ...


class ModelLoaded(Error): ...


class NotFound(Error): ...
