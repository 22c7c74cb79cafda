"""Layers that users write in Python."""

import contextlib
import enum
import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

from isobrew.errors import ModelError, require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import MANY, HostLayer
from isobrew.frontends.caffe.layers.registry import register

from .user_blob import BlobList, UserBlob


class Phase(enum.IntEnum):
    TRAIN = 0
    TEST = 1

    def __str__(self) -> str:
        return self.name


class UserLayer:
    """The base of a Python layer. These attributes are set before a subclass's `__init__` runs."""

    param_str: str
    param_str_: str  # its name in early versions of Caffe and in their forks
    phase: int
    type: str
    blobs: BlobList

    def __init__(self, spec: Message | None = None) -> None:
        """`spec` is the layer's LayerParameter."""

    def setup(self, bottom: list[UserBlob], top: list[UserBlob]) -> None:
        """Called once. Parameters are added here, with `self.blobs.add_blob(*dims)`."""

    def reshape(self, bottom: list[UserBlob], top: list[UserBlob]) -> None:
        """Shapes the tops, after `setup` and before each `forward`."""

    def forward(self, bottom: list[UserBlob], top: list[UserBlob]) -> None:
        """Writes the tops' data."""
        raise NotImplementedError(f"{self.__class__.__name__} has no forward method")

    def backward(self, top: list[UserBlob], propagate_down: list[bool], bottom: list[UserBlob]) -> None:
        """Writes the diffs of the bottoms asked for, and adds to those of the parameters."""
        if any(propagate_down):
            raise NotImplementedError(f"the net needs a gradient, but {self.__class__.__name__} has no backward method")


@register("Python")
class Python(HostLayer):
    bottom_count, top_count = (0, MANY), (0, MANY)
    instance: UserLayer

    @property
    def blobs(self) -> list[Blob]:
        """Those in the instance's list, which the user's code fills."""
        return [blob._isobrew_blob for blob in self._parameters]

    @blobs.setter
    def blobs(self, blobs: list[Blob]) -> None:
        self._parameters = BlobList(map(UserBlob, blobs))

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        user_class = self._find_class()
        self.instance = instance = user_class.__new__(user_class)
        instance.param_str = instance.param_str_ = self.spec.python_param.param_str
        instance.phase, instance.type = Phase(self.phase), self.type
        instance.blobs = self._parameters
        self._shown: dict[Blob, UserBlob] = {blob: UserBlob(blob) for blob in (*bottoms, *tops)}
        with self._noting("__init__"):
            takes_spec = len(inspect.signature(user_class.__init__).parameters) > 1
            user_class.__init__(instance, *[self.spec] if takes_spec else [])
        self._call("setup", self._show(bottoms), self._show(tops))

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        self._call("reshape", self._show(bottoms), self._show(tops))

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        self._call("forward", self._show(bottoms), self._show(tops))

    def backward(self, tops: list[Blob], propagate_down: list[bool], bottoms: list[Blob]) -> None:
        self._call("backward", self._show(tops), list(propagate_down), self._show(bottoms))

    def _show(self, blobs: list[Blob]) -> list[UserBlob]:
        return [self._shown.get(blob) or UserBlob(blob) for blob in blobs]

    def _call(self, method: str, *arguments: list[Any]) -> None:
        with self._noting(method):
            getattr(self.instance, method)(*arguments)

    def _find_class(self) -> type[UserLayer]:
        module, name = self.spec.python_param.module, self.spec.python_param.layer
        require(module and name, "python_param needs a module and a layer")
        require(not module.startswith("."), f'the module must be named as in an import statement, not "{module}"')
        # Python searches a command's own folder first, and ours holds classify.py and detect.py.
        sys.path.sort(key=lambda folder: os.path.isfile(os.path.join(folder, "isobrew")))
        try:
            with self._noting("the import"):
                found = getattr(importlib.import_module(module), name, None)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # the module is there, and imports one that is not
            raise ModelError(f'there is no Python module "{module}": add its folder to PYTHONPATH') from None
        require(found is not None, f'the module "{module}" has no class "{name}"')
        if not (isinstance(found, type) and issubclass(found, UserLayer)):
            raise ModelError(f"{module}.{name} must be a subclass of caffe.Layer")
        return found

    @contextlib.contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f'in {what} of the Python layer "{self.name}"')
            raise
