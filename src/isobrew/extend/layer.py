"""The class that a plugin's layer derives from. `adapter.py` makes a built-in layer of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call
from isobrew.ir import random
from isobrew.nn.tape import Taped

from .tensor import Tensor, taped, whole_numbers


@dataclass(frozen=True)
class Parameter:
    """One of a layer's blobs. `filler` is a number, a FillerParameter, or a dict of that message's fields."""

    shape: Sequence[int]
    filler: Any = 0.0
    learns: bool = field(default=True, kw_only=True)  # False for statistics, which no solver touches


class Layer:
    """Only `forward` must be written. Each block that `proto` declares is an attribute from `setup` on."""

    proto: ClassVar[str] = ""
    bottoms: ClassVar[int | tuple[int, int | None]] = 1  # how many, or the least and the most
    tops: ClassVar[int | tuple[int, int | None]] = 1
    is_loss: ClassVar[bool] = False  # then the first top's loss weight is 1 by default
    is_training: bool

    _call: Call | None = None  # while `forward` runs
    _inputs: Sequence[Tensor] = ()
    _draws = 0

    if TYPE_CHECKING:
        forward: Callable[..., Tensor | Sequence[Tensor]]
        backward: Callable[..., Tensor | Sequence[Tensor | None]]
        export: Callable[..., Any]

        def __getattr__(self, block: str) -> Any: ...

    def setup(self, *shapes: Any) -> Sequence[Parameter] | None:
        """Called once, with the bottoms' first shapes. Checks the settings, and returns the blobs, if it has any."""
        return ()

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Random numbers in [0, 1). They follow from the seed, the layer's name, the pass and the position."""
        call, self._draws = self._forward_call("uniform"), self._draws + 1
        stream = call.layer.stream("forward", self._draws)
        return Tensor(Taped(random.random(random.uniform, whole_numbers("a shape", shape), call.random_key(), stream)))

    def accumulate(self, blob: Tensor, decay: float, term: Tensor) -> None:
        """After this pass, blob = decay * blob + term. The blob must be one that does not learn."""
        call = self._forward_call("accumulate")
        index = self._position(blob) - len(call.bottoms)
        layer: Any = call.layer
        require(index >= 0 and not layer.learns[index], "accumulate takes one of the blobs that do not learn")
        require(index not in call.terms, "accumulate is called twice for one blob")
        call.accumulate(index, float(decay), taped(term).tensor)

    def check_labels(self, labels: Tensor, count: int, ignored: int | None = None) -> None:
        """Makes a pass fail, naming the record, unless each of a bottom's labels is in [0, count) or is `ignored`."""
        call, index = self._forward_call("check_labels"), self._position(labels)
        require(0 <= index < len(call.bottoms), "check_labels takes one of the bottoms, as it was given")
        call.check_indices(index, count, "label", ignored)

    def _forward_call(self, method: str) -> Call:
        if self._call is None:
            raise TypeError(f"only forward can call {method}")
        return self._call

    def _position(self, x: Tensor) -> int:
        return next((k for k, given in enumerate(self._inputs) if given is x), -1)
