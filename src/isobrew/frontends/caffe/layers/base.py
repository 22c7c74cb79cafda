"""What a layer is: mathematics over the primitives, or now and then a step on the host."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from isobrew.errors import require
from isobrew.frontends.caffe.blob import Blob
from isobrew.frontends.caffe.formats.blobs import StoredBlob
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.traits import Traits
from isobrew.ir import primitives, random
from isobrew.ir.arithmetic import DEFAULT, Arithmetic
from isobrew.ir.scalar import Operand, Scalar, fma, maximum, to_float
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.bounds import bad_index

from .coordinates import IDENTITY, CoordinateMap, NoCoordinateMap
from .origins import Fork

MANY = 2**31
REDRAW_BIT = 40  # from here on, a draw counts repeated partial passes, which sets them apart from any batch
Rule = Callable[[Scalar, Scalar], Scalar]  # a statistic's new value, from its old one and a term


class Parameter(NamedTuple):
    shape: Shape
    filler: Message | float = 0.0  # a FillerParameter, or a constant
    learns: bool = True  # False for statistics, which no solver touches


class IndexCheck(NamedTuple):
    bottom: int
    limit: int | str  # the end of the range, or in words what else is wrong with the index
    what: str
    bad_index: Tensor  # the row-major position of an index out of range; negative if there is none


def pass_index(key: Tensor) -> Tensor:
    """The pass's index, as an int, from its random key. Repeats of a part of a pass count on from the next index."""

    def index(low: Scalar, high: Scalar) -> Scalar:
        return low + maximum((high >> (REDRAW_BIT - 32)) - 1, 0)

    return primitives.map(index, key.at(0, 2), key.at(0, 3), dtype=key.dtype)


@dataclass
class Call:
    """One traced use of a layer: what `forward` is given and leaves behind for `backward`."""

    layer: Layer
    bottoms: list[Tensor]
    params: list[Tensor]
    random_key: Callable[[], Tensor]
    carried: Callable[[str, Shape], Tensor]  # what the last pass gave to `carry` under this name; zeros at first
    tops: list[Tensor] = field(default_factory=list)
    saved: dict[str, Any] = field(default_factory=dict)
    new_params: dict[int, Tensor] = field(default_factory=dict)  # by index: those that this pass changes
    terms: dict[int, tuple[float | Rule, Tensor]] = field(default_factory=dict)  # what `accumulate` or `move` was given
    held: dict[int, Tensor] = field(default_factory=dict)  # by index: statistics as a solver's iteration found them
    is_inference: bool = False  # then every pass is the first
    carry: dict[str, Tensor] = field(default_factory=dict)
    checks: list[IndexCheck] = field(default_factory=list)

    def random(self, function: Callable[..., Operand], shape: Shape, *tensors: Tensor) -> Tensor:
        """Maps `function(words, *elements)`. Within a pass, forward and backward see the same random words."""
        return random.random(function, shape, self.random_key(), self.layer.stream("forward"), *tensors)

    def accumulate(self, index: int, decay: float, term: Tensor) -> None:
        """statistic = decay * statistic + term. Workers exchange the terms, so no other update is the same on all."""
        old = self.params[index]
        self.terms[index] = decay, (term := primitives.reshape(term, old.shape))
        self.new_params[index] = primitives.map(lambda old, new: fma(old, decay, new), old, term)

    def move(self, index: int, rule: Rule, term: Tensor) -> Tensor:
        """statistic = rule(statistic, term), for a statistic that the pass goes on to use. Returns the value to use.

        That leaves out the iteration's earlier micro-batches, which other workers may be running.
        """
        old = self.params[index]
        self.terms[index] = rule, (term := primitives.reshape(term, old.shape))
        self.new_params[index] = primitives.map(rule, old, term)
        return primitives.map(rule, self.held.get(index, old), term)

    def project(self, index: int, projected: Tensor) -> Tensor:
        """Stores a parameter as the pass has constrained it, and returns it.

        Projecting it again must change no bit. Then it does not matter how many passes run between two updates.
        """
        if not self.is_inference:
            self.new_params[index] = projected
        return projected

    def earlier_passes(self) -> Tensor:
        """How many forward passes came before this one, on all workers and before any snapshot. It has no axes."""
        if self.is_inference:
            return primitives.full((), 0.0)
        return primitives.map(to_float, pass_index(self.random_key()))

    def check_indices(self, bottom: int, limit: int, what: str, ignored: int | None = None, every: int = 1) -> None:
        """Makes the pass fail unless each element of a bottom, truncated, is in [0, limit) or is `ignored`.

        With `every`, the bottom is rows of that length, and only their first elements are indices.
        """
        self.checks.append(IndexCheck(bottom, limit, what, bad_index(self.bottoms[bottom], limit, ignored, every)))


class Drawing(NamedTuple):
    """How `caffe.draw` shows a layer."""

    color: str | None = None
    title: str | None = None  # in place of the type
    window: Message | None = None  # settings with a kernel size, a stride and a pad
    edge_label: str | None = None  # on the arrows to its tops
    shows_rates: bool = False  # the lr_mult of its weights and bias


class Layer(Traits):
    """Methods raise ModelError with the cause alone; the net adds the file, line and layer."""

    bottom_count: ClassVar[tuple[int, int]] = (1, 1)  # least and most
    top_count: ClassVar[tuple[int, int]] = (1, 1)
    is_loss: ClassVar[bool] = False  # then the first top may go unnamed, and its loss weight is 1 by default
    works_in_place: ClassVar[bool] = True
    has_settings: ClassVar[bool] = False  # whether it reads the field `setting`
    added_by: ClassVar[str | None] = None  # the module that added it with isobrew.extend
    own_blocks: ClassVar[Message | None] = None  # for such a type: a message whose fields are its blocks of settings
    ignores_weights: ClassVar[bool] = False  # whether what a weights file holds for it is passed over
    # As in Caffe, the tops of Split, Reshape and the like are the bottom's own storage under another name.
    shares: Literal["nothing", "data", "data and diff"] = "nothing"
    keeps_positions: ClassVar[bool] = False  # whether each pixel of a top lies where it does in every bottom
    fork: ClassVar[Fork | None] = None  # set by `register`
    stored_blobs: ClassVar[int | None] = None  # for a namesake: how many, if that tells it from the usual type
    net_fork: Fork | None = None  # the one that its net was written for, if known; set before `setup`

    def __init__(self, spec: Message, phase: int, seed: int = 0, name_occurrence: int = 0) -> None:
        """`name_occurrence` counts the earlier layers of the same name, which draw other random numbers."""
        require(self.has_settings or not spec.setting, "setting is only for types added with isobrew.extend")
        self.spec, self.seed, self._name_occurrence = spec, seed, name_occurrence
        self.name: str = spec.name
        self.type: str = spec.type
        self.phase: int = spec.phase if spec.HasField("phase") else phase
        self.blobs: list[Blob] = []

    @property
    def is_training(self) -> bool:
        return bool(self.phase == pb.TRAIN)

    def stream(self, *purpose: str | int) -> int:
        """This layer's own stream of random numbers for a purpose."""
        return random.stream_of(self.name, self._name_occurrence, *purpose)

    def adopt(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        """What a weights file holds for this layer, in the order of its own parameters."""
        return stored

    def max_norm_axes(self) -> Sequence[int] | None:
        """The axes of its first parameter that each norm of the max-norm constraint runs over, if that applies."""
        return None

    @classmethod
    def coordinate_map(cls, settings: Mapping[str, Any]) -> CoordinateMap:
        """Where a position in the first bottom lies in the top. `settings` holds the fields that are given."""
        if not cls.keeps_positions:
            raise NoCoordinateMap("has no map of positions")
        return IDENTITY

    @classmethod
    def claims(cls, spec: Message) -> bool:
        """Whether a layer's own fields show that it means this class of its name, whatever its net's fork."""
        return False

    @classmethod
    def may_be_meant(cls, spec: Message, net: Message) -> bool:
        """For a namesake: whether a layer that shows nothing is so likely to mean it that the user must be told."""
        return False

    @classmethod
    def drawing(cls, spec: Message) -> Drawing:
        return Drawing()


class DeviceLayer(Layer):
    arithmetic: Arithmetic = DEFAULT  # its net's
    labels: ClassVar[int | None] = None  # the bottom that a script may change between the passes, as Caffe allows
    padded_bottom: ClassVar[int | None] = None  # one of shape (1, 1, rows, n), in which more rows of -1 change nothing

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        """Reads and checks the settings, once, and says which parameters the layer has."""
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        """Traces the tops. It is called again for each new shape, so it checks the shapes and changes nothing."""
        raise NotImplementedError

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        """Traces the gradient of each bottom, then of each parameter; None, or a short list, where there is none.

        What the net has no use for is never computed.
        """
        return ()


class HostLayer(Layer):
    """A layer that works on arrays in Python. The net's program stops before it and resumes after it."""

    origins: Sequence[Layer] = ()  # the first layer to write each bottom; set before `setup`
    reads_by_batch: ClassVar[bool] = False  # whether it keeps a place in a list that must stay in step with the data
    is_pure = False  # whether its tops follow from its bottoms and parameters, and it does no more

    def setup(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        """Called once, before the first `reshape`."""

    def reshape(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        """Shapes the tops. Also called before each `forward`."""

    def forward(self, bottoms: list[Blob], tops: list[Blob]) -> None:
        """Writes the tops, and may reshape them."""

    def backward(self, tops: list[Blob], propagate_down: list[bool], bottoms: list[Blob]) -> None:
        """Overwrites the diffs of the bottoms asked for, and adds to those of its parameters."""

    def seek(self, batch: int) -> None:
        """Makes a data source's next `forward` give the batch of that index."""

    def describe_row(self, row: int) -> str | None:
        """Names the record behind a row of a data source's last batch."""
        return None


class Elementwise(DeviceLayer):
    """A layer that is one function of one number."""

    is_pointwise = keeps_positions = True

    def function(self, x: Scalar) -> Operand:
        raise NotImplementedError

    def gradient(self, x: Scalar, y: Scalar, dy: Scalar) -> Operand:
        """Uses y rather than x where it can: x is then not kept for the backward pass."""
        raise NotImplementedError

    def forward(self, call: Call) -> Sequence[Tensor]:
        return [primitives.map(self.function, call.bottoms[0])]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [primitives.map(self.gradient, call.bottoms[0], call.tops[0], top_diffs[0])]
