"""BatchNorm, and what it shares with the forks' BN."""

import warnings
from collections.abc import Sequence

import numpy as np

from isobrew.errors import ModelWarning, require
from isobrew.frontends.caffe.formats.blobs import StoredBlob
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter
from isobrew.frontends.caffe.layers.fused_relu import FusedReLU
from isobrew.frontends.caffe.layers.registry import register
from isobrew.frontends.traits import Statistics
from isobrew.ir import primitives
from isobrew.ir.extent import greatest
from isobrew.ir.primitives import ratio, reshape
from isobrew.ir.scalar import Scalar, fma, from_bits, select
from isobrew.ir.tensor import Shape, Tensor
from isobrew.ir.types import Array
from isobrew.limits import MAX_UNROLLED, within
from isobrew.nn.batch_norm import (
    batch_norm_gradient,
    channel_moments,
    channel_size,
    channel_sums,
    normalize_channels,
    scale_channels,
)

from .old_batch_norm import blobs_in_order, with_params_in_order

BATCH_STATISTICS_IN_TEST = (
    "a BatchNorm of NVCaffe's has use_global_stats: false, so it takes the batch's statistics in TEST too; NVCaffe on"
    " a GPU ignores that field, so remove it for the results that NVCaffe or DIGITS gave"
)
MISSING_SCALE = (
    "it has 3 parameters, but its weights hold 5, with a scale and a bias: in batch_norm_param, add scale_bias: true"
    " if they are NVCaffe's or DIGITS's, or use_weight_bias: true if they are Intel's"
)


def _with_channels(x: Tensor) -> Tensor:
    return x if x.ndim > 1 else reshape(x, (x.size, 1))


def _accumulate(call: Call, index: int, decay: float, term: Tensor) -> None:
    """A pass has one term for each statistic, so a later group's is joined to the earlier ones'."""
    if index in call.terms:
        earlier_decay, earlier = call.terms[index]
        assert not callable(earlier_decay)
        term = primitives.map(lambda old, new: fma(old, decay, new), earlier, reshape(term, earlier.shape))
        call.accumulate(index, earlier_decay * decay, term)
    else:
        call.accumulate(index, decay, term)


def moving_average(call: Call, index: int, new: Tensor, decay: float) -> None:
    _accumulate(call, index, decay, primitives.map(lambda x: x * (1 - decay), new))


def _filler(settings: Message, field: str, default: float) -> Message | float:
    return getattr(settings, field) if settings.HasField(field) else default


class Normalization(DeviceLayer):
    """y = (x - mean) / sqrt(variance + eps) for each channel, then perhaps a learned scale and bias."""

    channels: int
    eps: float
    uses_stored: bool
    affine = range(0)  # which parameters are the scale and the bias
    is_frozen = False  # then they get no gradient
    group_size = 0  # how many samples share their statistics, if not the whole batch
    relu = FusedReLU()
    keeps_positions = True

    def read_channels(self, shape: Shape) -> int:
        self.channels = shape[1] if len(shape) > 1 else 1
        require(self.channels, f"its input of shape {shape} has no channels")
        return self.channels

    def stored(self, call: Call) -> list[Tensor]:
        """The mean and the variance, or nothing if they have been folded into the scale and bias."""
        raise NotImplementedError

    def update_statistics(self, call: Call, mean: Tensor, variance: Tensor, population: int) -> None:
        """Takes a batch's statistics, or a group's, into the stored ones."""

    def _groups(self, x: Tensor) -> list[Tensor]:
        size, samples = self.group_size, x.shape[0]
        if self.uses_stored or not size or not samples or samples == size:
            return [x]
        require(samples % size == 0, f"its stats_batch_size {size} must divide the batch size {samples}")
        within(samples // size, MAX_UNROLLED, "the batch size over stats_batch_size")
        return [x.part(0, first, size) for first in range(0, samples, size)]

    def forward(self, call: Call) -> Sequence[Tensor]:
        x = _with_channels(call.bottoms[0])
        require(x.shape[1] == self.channels, f"its input has shape {x.shape}, but must have {self.channels} channels")
        groups = self._groups(x)
        for k, group in enumerate(groups):
            statistics = self.stored(call) if self.uses_stored else channel_moments(group)
            if not self.uses_stored and x.size:
                self.update_statistics(call, statistics[0], statistics[1], channel_size(group))
            if statistics:
                groups[k], factor = normalize_channels(group, statistics[0], statistics[1], self.eps)
                call.saved.setdefault("factors", []).append(factor)
        y = primitives.concatenate(groups, 0)
        if self.affine:
            call.saved["normalized"] = y
            y = scale_channels(y, *(call.params[k] for k in self.affine))
        extras = [reshape(found, (1, self.channels, 1, 1)) for found in statistics[: len(self.spec.top) - 1]]
        return [reshape(self.relu.forward(y), call.bottoms[0].shape), *extras]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        # From y, which a Scale that follows keeps anyway, so that x need not be kept.
        y = _with_channels(call.tops[0])
        dy = self.relu.backward(y, _with_channels(top_diffs[0]))
        for_params: list[Tensor | None] = [None] * len(call.params)
        if self.affine:
            y = call.saved["normalized"]
            for k, total in zip(self.affine, channel_sums(lambda y, dy: [dy * y, dy], y, dy), strict=False):
                for_params[k] = None if self.is_frozen else reshape(total, call.params[k].shape)
            dy = scale_channels(dy, call.params[self.affine[0]])
        if (factors := call.saved.get("factors")) and self.uses_stored:
            dy = scale_channels(dy, factors[0])
        elif factors:
            dy = primitives.concatenate([*map(batch_norm_gradient, self._groups(y), self._groups(dy), factors)], 0)
        return [reshape(dy, call.bottoms[0].shape), *for_params]

    @property
    def is_pointwise(self) -> bool:
        return self.uses_stored


@register("BatchNorm")
class BatchNorm(Normalization):
    """Its three parameters are decaying sums: of the means, of the unbiased variances, and of 1.

    Forks add a scale and a bias. With those, NVCaffe's statistics are moving averages and the third is not used.
    """

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.batch_norm_param
        self.uses_stored = settings.use_global_stats if settings.HasField("use_global_stats") else not self.is_training
        self.group_size = settings.stats_batch_size
        is_intel = settings.HasField("use_weight_bias") or settings.HasField("filler")
        has_filler = settings.HasField("scale_filler") or settings.HasField("bias_filler")
        self.is_nvidia = settings.scale_bias or (has_filler and not is_intel)
        self.eps = max(settings.eps, 1e-5) if self.is_nvidia else settings.eps
        self.relu, shape = FusedReLU(settings.relu), (self.read_channels(bottoms[0]),)
        parameters = [Parameter(shape, learns=False)] * 2 + [Parameter((1,), float(self.is_nvidia), learns=False)]
        if self.is_nvidia or settings.use_weight_bias:
            parameters.append(Parameter(shape, _filler(settings, "scale_filler" if self.is_nvidia else "filler", 1.0)))
            parameters += [Parameter(shape, settings.bias_filler)] * settings.bias_term
        self.affine = range(3, len(parameters))
        if self.is_nvidia:
            self.spec = with_params_in_order(self.spec)
            if not (self.uses_stored or self.is_training):
                warnings.warn(BATCH_STATISTICS_IN_TEST, ModelWarning, stacklevel=2)
        return parameters

    def adopt(self, stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
        has_more = len(stored) == 5 and len(self.blobs) == 3
        require(not has_more, MISSING_SCALE)
        return blobs_in_order(stored) if self.is_nvidia else stored

    def stored(self, call: Call) -> list[Tensor]:
        def averages(means: Scalar, variances: Scalar, weight: Scalar) -> list[Scalar]:
            share = select(weight.equals(0), 0.0, 1 / weight)
            return [means * share, variances * share]

        return call.params[:2] if self.is_nvidia else primitives.map_many(averages, *call.params[:3])

    def update_statistics(self, call: Call, mean: Tensor, variance: Tensor, population: int) -> None:
        decay = self.settings.moving_average_fraction
        if self.is_nvidia:
            moving_average(call, 0, mean, decay)
            moving_average(call, 1, variance, decay)
            return
        unbiased = primitives.map(
            lambda v, c: v * from_bits(c), variance, ratio(population, greatest(population - 1, 1))
        )
        for index, term in enumerate((mean, unbiased, primitives.full((1,), 1.0))):
            _accumulate(call, index, decay, term)

    def statistics(self, parameters: Sequence[Array]) -> Statistics | None:
        if not self.uses_stored:
            return None
        (weight,) = parameters[2].astype(np.float64)
        share = 1.0 if self.is_nvidia else 1 / weight if weight else 0.0
        mean, variance = (parameters[k].astype(np.float64) * share for k in range(2))
        return Statistics(mean, variance, self.eps)
