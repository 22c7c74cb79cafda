"""The lines that Caffe logs while it sets a net up. People read the shapes in them, and scripts the memory."""

import re
from collections.abc import Iterable, Sequence

from google.protobuf import text_format

from isobrew.frontends.caffe import log
from isobrew.frontends.caffe.formats.plugin_blocks import written_out
from isobrew.frontends.caffe.formats.schema import Message, pb

from .step import LayerStep, Learnable

BYTES = 4  # of a number in Caffe


def log_message(heading: str, message: Message, origin: str) -> None:
    """A heading, and below it a message as prototxt."""
    if log.is_on():
        text = re.sub(r"(?m)(?<=\d)\.0$", "", text_format.MessageToString(message, as_utf8=False))  # as C++ writes 1.0
        log.log(f"{heading} \n{written_out(text)}", origin)


class SetupLog:
    def __init__(self, is_wanted: bool) -> None:
        self._is_wanted = is_wanted
        self._memory = 0

    def _say(self, text: str, line: int, file: str = "net.cpp") -> None:
        if self._is_wanted and log.is_on():  # control characters in a name must not reach the terminal
            log.log("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), f"{file}:{line}")

    def begin(self, net: Message, state: Message, layers: Iterable[Message]) -> None:
        if self._is_wanted and log.is_on():
            shown = pb.NetParameter()
            shown.CopyFrom(net)
            shown.state.CopyFrom(state)
            shown.ClearField("layer")
            shown.layer.extend(layers)
            log_message("Initializing net from parameters:", shown, "net.cpp:51")

    def create(self, spec: Message, tops: Sequence[str]) -> None:
        self._say(f"Creating layer {spec.name}", 77, "layer_factory.hpp")
        self._say(f"Creating Layer {spec.name}", 84)
        for name in spec.bottom:
            self._say(f"{spec.name} <- {name}", 406)
        for position, name in enumerate(tops):
            if spec.bottom[position : position + 1] == [name]:
                self._say(f"{spec.name} -> {name} (in-place)", 367)
            else:
                self._say(f"{spec.name} -> {name}", 380)

    def set_up(self, step: LayerStep, earlier: Sequence[LayerStep]) -> None:
        """As in Caffe, a top counts for the memory even where it shares its bottom's."""
        if not self._is_wanted:
            return
        self._say(f"Setting up {step.name}", 122)
        for top, weight in zip(step.tops, step.loss_weights, strict=True):
            self._say(" ".join(["Top shape:", *map(str, top.shape), f"({top.count})"]), 129)
            if weight:
                self._say(f"    with loss weight {weight:g}", 132)
            self._memory += BYTES * top.count
        self._say(f"Memory required for data: {self._memory}", 137)
        for settings, blob, learnable in zip(step.layer.spec.param, step.layer.blobs, step.learnables, strict=False):
            if learnable.blob is not blob:
                owner = f"layer '{learnable.owner}', param index {_index_in_owner(learnable, [*earlier, step])}"
                self._say(f"Sharing parameters '{settings.name}' owned by {owner}", 465)

    def end(self, steps: Sequence[LayerStep], outputs: Iterable[str]) -> None:
        for step in reversed(steps):
            needs, line = ("needs", 198) if step.runs_backward else ("does not need", 200)
            self._say(f"{step.name} {needs} backward computation.", line)
        for name in outputs:
            self._say(f"This network produces output {name}", 242)
        self._say("Network initialization done.", 255)

    def ignore_source(self, name: str) -> None:
        self._say(f"Ignoring source layer {name}", 744)


def _index_in_owner(learnable: Learnable, steps: Iterable[LayerStep]) -> int:
    return next(step.learnables.index(learnable) for step in steps if learnable in step.learnables)
