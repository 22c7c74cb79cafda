"""Runs a plugin's class as a layer of the net, and checks all that it returns."""

import copy
import inspect
import numbers
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from isobrew.errors import Error, ModelError
from isobrew.frontends.caffe.formats.plugin_blocks import read_blocks
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers import base
from isobrew.frontends.caffe.layers.added import ExportsItself
from isobrew.ir import primitives
from isobrew.ir import tensor as ir
from isobrew.nn.shapes import checked_shape
from isobrew.nn.tape import Taped, gradients

from .layer import Layer, Parameter
from .operations import LAYER, TracedLayer
from .tensor import Tensor, whole_numbers

_PACKAGE = Path(__file__).parents[1]


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _stored(x: Tensor) -> ir.Tensor:
    """A value of its own, whatever view it was."""
    found = x._taped.tensor
    return found if found.is_whole and found.value.node else primitives.copy(found)


class Adapter(base.DeviceLayer):
    definition: ClassVar[type[Layer]]

    def _run(self, instance: Layer, method: str, *arguments: Any, takes: str, traced: TracedLayer | None = None) -> Any:
        """Calls the plugin's code. Its own exceptions keep their tracebacks; ours get its line."""
        function = getattr(instance, method)
        try:
            inspect.signature(function).bind(*arguments)
        except TypeError as error:
            raise self._mistake(method, f"is called with {takes}, which do not fit it: {error}") from None
        token = LAYER.set(traced or TracedLayer(self.arithmetic))
        try:
            return function(*arguments)
        except Error as error:
            frames = traceback.extract_tb(error.__traceback__)
            theirs = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)]
            if theirs and theirs[-1] is not frames[-1]:
                error.args = (f"{error} (at {theirs[-1].filename}:{theirs[-1].lineno})",)
            raise
        except Exception as error:
            error.add_note(f'in the layer "{self.name}", whose type {self.type} comes from the module {self.added_by}')
            raise
        finally:
            LAYER.reset(token)

    def _traced(self, call: base.Call, *data: ir.Tensor) -> TracedLayer:
        return TracedLayer(self.arithmetic, *(frozenset(x.value for x in each) for each in (data, call.params)))

    def _mistake(self, method: str, problem: str) -> ModelError:
        return ModelError(f"{self.added_by}.{self.definition.__name__}.{method} {problem}")

    def setup(self, *bottoms: ir.Shape) -> Sequence[base.Parameter]:
        self.instance = self.definition()
        self.instance.is_training = self.is_training
        blocks = self.own_blocks() if self.own_blocks else None
        read_blocks(self.spec, blocks)
        for name in blocks.DESCRIPTOR.fields_by_name if blocks is not None else ():
            setattr(self.instance, name, getattr(blocks, name))
        result = self._run(self.instance, "setup", *bottoms, takes=f"the shapes of {len(bottoms)} bottom(s)")
        blobs = [] if result is None else _listed(result)
        if not all(isinstance(blob, Parameter) for blob in blobs):
            raise self._mistake("setup", f"must return a list of isobrew.extend.Parameter, not {result!r}")
        self.learns = [blob.learns for blob in blobs]
        shapes = (checked_shape(whole_numbers("a Parameter's shape", _listed(blob.shape))) for blob in blobs)
        return [base.Parameter(s, self._filler(b.filler), b.learns) for s, b in zip(shapes, blobs, strict=True)]

    def _filler(self, given: Any) -> Message | float:
        if isinstance(given, numbers.Real):
            return float(given)
        if not isinstance(given, Mapping | pb.FillerParameter):
            raise self._mistake("setup", f"gave the filler {given!r}: use a number, a FillerParameter or a dict")
        return pb.FillerParameter(**given) if isinstance(given, Mapping) else given

    def forward(self, call: base.Call) -> Sequence[ir.Tensor]:
        # On a copy, so that what it stores reaches this trace's `backward` and nothing else.
        instance, inputs = copy.copy(self.instance), [Tensor(Taped(x)) for x in (*call.bottoms, *call.params)]
        instance._call, instance._inputs = call, inputs
        takes = f"{len(call.bottoms)} bottom(s) and then {len(call.params)} blob(s)"
        result = self._run(instance, "forward", *inputs, takes=takes, traced=self._traced(call, *call.bottoms))
        instance._call, tops, wanted = None, _listed(result), max(len(self.spec.top), self.is_loss)
        if len(tops) < wanted or len(tops) > self.top_count[1] or not all(isinstance(y, Tensor) for y in tops):
            raise self._mistake("forward", f"must return a Tensor for each of {wanted} top(s), not {result!r}")
        call.saved["trace"] = instance, inputs, tops[:wanted]
        return [_stored(y) for y in tops[:wanted]]

    def backward(self, call: base.Call, *top_diffs: ir.Tensor) -> Sequence[ir.Tensor | None]:
        instance, inputs, tops = call.saved["trace"]
        if not hasattr(self.definition, "backward"):
            found = gradients([y._taped for y in tops], top_diffs, [x._taped for x in inputs])
            return [_stored(Tensor(Taped(dx))) for dx in found]
        outputs, diffs = (tuple(Tensor(Taped(y)) for y in each) for each in (call.tops, top_diffs))
        takes, traced = "inputs, tops and diffs", self._traced(call, *call.bottoms, *call.tops, *top_diffs)
        result = self._run(instance, "backward", tuple(inputs), outputs, diffs, takes=takes, traced=traced)
        given = _listed(result)
        if len(given) != len(inputs) or not all(dx is None or isinstance(dx, Tensor) for dx in given) or result is None:
            each = f"{len(call.bottoms)} bottom(s) and {len(call.params)} blob(s)"
            raise self._mistake("backward", f"must return a Tensor or None for each of {each}, not {result!r}")
        for index, (x, dx) in enumerate(zip(inputs, given, strict=True)):
            if dx is not None and dx.shape != x.shape:
                raise self._mistake("backward", f"gave shape {dx.shape} for input {index}, which has shape {x.shape}")
        return [
            primitives.full(x.shape, 0.0) if dx is None else _stored(dx) for x, dx in zip(inputs, given, strict=True)
        ]


class OnnxValue:
    """An input or a node's output. A bottom has a `shape`, with None where the batch decides."""

    def __init__(self, edge: Any, shape: tuple[int | None, ...] | None = None) -> None:
        self._edge, self.shape = edge, shape


class ExportingAdapter(Adapter, ExportsItself):
    def export(self, add_node: Any, bottoms: list[Any], shapes: list[Any], params: list[Any]) -> list[Any]:
        def node(op: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
            operands = (x._edge if isinstance(x, OnnxValue) else x for x in inputs)
            found = [OnnxValue(edge) for edge in add_node(op, outputs or 1, *operands, **attributes)]
            return found if outputs else found[0]

        inputs = [*map(OnnxValue, bottoms, shapes), *(array.copy() for array in params)]
        takes = f"node, {len(bottoms)} bottom(s) and then {len(params)} blob(s)"
        result = self._run(copy.copy(self.instance), "export", node, *inputs, takes=takes)
        tops, wanted = _listed(result), max(len(self.spec.top), self.is_loss)
        if len(tops) < wanted or not all(isinstance(y, OnnxValue) for y in tops):
            raise self._mistake("export", f"must return a node's output for each of {wanted} top(s), not {result!r}")
        return [y._edge for y in tops[:wanted]]
