"""BatchNorm, and the two layers that forks call BN."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Parameter, register
from isobrew.ir import primitives
from isobrew.ir.primitives import number, reshape
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Scalar, fma, from_bits, maximum, select, sqrt
from isobrew.ir.tensor import Shape, Tensor

from .activations import FusedReLU


def _with_channels(x: Tensor) -> Tensor:
    return x if x.ndim > 1 else reshape(x, (x.size, 1))


def _channel_sums(terms: primitives.ScalarFunctions, *tensors: Tensor) -> list[Tensor]:
    shape = tensors[0].shape
    return [reshape(found, shape[1:2]) for found in sums(terms, *tensors, axes=[0, *range(2, len(shape))])]


def _population(x: Tensor) -> int:
    """How many numbers each channel holds."""
    return x.size // x.shape[1]


def _moments(x: Tensor) -> list[Tensor]:
    """Each channel's mean and variance, in one pass over the batch.

    Sums are taken about the first sample's mean, which is near enough to the batch's that little cancels.
    """
    first = x.part(0, 0, min(x.shape[0], 1))
    (first_sum,) = _channel_sums(lambda x: [x], first)
    centre = primitives.map(lambda total, n: total / from_bits(n), first_sum, number(_population(first)))
    totals = _channel_sums(lambda x, c: [x - c, (x - c) * (x - c)], x, centre.broadcast(x.shape, 1))

    def finish(total: Scalar, squares: Scalar, centre: Scalar, n: Scalar) -> list[Scalar]:
        offset = total / from_bits(n)
        return [centre + offset, maximum(fma(-offset, offset, squares / from_bits(n)), 0.0)]

    return primitives.map_many(finish, *totals, centre, number(_population(x)))


def _average(call: Call, index: int, new: Tensor, decay: float) -> None:
    call.accumulate(index, decay, primitives.map(lambda x: x * (1 - decay), new))


def _filler(settings: Message, field: str, default: float) -> Message | float:
    return getattr(settings, field) if settings.HasField(field) else default


class Normalization(DeviceLayer):
    """y = (x - mean) / sqrt(variance + eps) for each channel, then perhaps a learned scale and bias."""

    channels: int
    eps: float
    uses_stored: bool
    affine = range(0)  # which parameters are the scale and the bias
    relu = FusedReLU()

    def read_channels(self, shape: Shape) -> int:
        self.channels = shape[1] if len(shape) > 1 else 1
        require(self.channels, f"its input of shape {shape} has no channels")
        return self.channels

    def stored(self, call: Call) -> list[Tensor]:
        """The mean and the variance, or nothing if they have been folded into the scale and bias."""
        raise NotImplementedError

    def record(self, call: Call, mean: Tensor, variance: Tensor, population: int) -> None:
        """Takes a batch's statistics into the stored ones."""

    def _spread(self, x: Tensor, *by_channel: Tensor) -> list[Tensor]:
        return [reshape(tensor, (self.channels,)).broadcast(x.shape, 1) for tensor in by_channel]

    def forward(self, call: Call) -> Sequence[Tensor]:
        y = x = _with_channels(call.bottoms[0])
        require(x.shape[1] == self.channels, f"its input has shape {x.shape}, but must have {self.channels} channels")
        statistics = self.stored(call) if self.uses_stored else _moments(x)
        if not self.uses_stored and x.size:
            self.record(call, statistics[0], statistics[1], _population(x))
        if statistics:
            factor = call.saved["factor"] = primitives.map(lambda v: 1 / sqrt(v + self.eps), statistics[1])
            y = primitives.map(lambda x, m, f: (x - m) * f, x, *self._spread(x, statistics[0], factor))
        if self.affine:
            call.saved["normalized"] = y
            factors = self._spread(x, *(call.params[k] for k in self.affine))
            y = primitives.map(fma if len(factors) == 2 else lambda y, scale: y * scale, y, *factors)
        extras = [reshape(found, (1, self.channels, 1, 1)) for found in statistics[: len(self.spec.top) - 1]]
        return [reshape(self.relu.forward(y), call.bottoms[0].shape), *extras]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        # From y, which a Scale that follows keeps anyway, so that x need not be kept.
        y = _with_channels(call.tops[0])
        dy = self.relu.backward(y, _with_channels(top_diffs[0]))
        for_params: list[Tensor | None] = [None] * len(call.params)
        if self.affine:
            y = call.saved["normalized"]
            for k, total in zip(self.affine, _channel_sums(lambda y, dy: [dy * y, dy], y, dy), strict=False):
                for_params[k] = reshape(total, call.params[k].shape)
            dy = primitives.map(lambda dy, scale: dy * scale, dy, *self._spread(y, call.params[self.affine[0]]))
        dx = self._normalized_back(y, dy, *self._spread(y, call.saved["factor"])) if "factor" in call.saved else dy
        return [reshape(dx, call.bottoms[0].shape), *for_params]

    def _normalized_back(self, y: Tensor, dy: Tensor, factor: Tensor) -> Tensor:
        if self.uses_stored:
            return primitives.map(lambda dy, f: dy * f, dy, factor)
        totals = _channel_sums(lambda y, dy: [dy, dy * y], y, dy)
        means = primitives.map_many(
            lambda a, b, n: [a / from_bits(n), b / from_bits(n)], *totals, number(_population(y))
        )
        level, trend = self._spread(y, *means)
        return primitives.map(lambda y, dy, a, b, f: fma(-y, b, dy - a) * f, y, dy, level, trend, factor)


@register("BatchNorm")
class BatchNorm(Normalization):
    """Its three parameters are decaying sums: of the means, of the unbiased variances, and of 1.

    Forks add a scale and a bias. With those, NVCaffe's statistics are moving averages and the third is not used.
    """

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.batch_norm_param
        self.uses_stored = settings.use_global_stats if settings.HasField("use_global_stats") else not self.is_training
        require(self.uses_stored or not settings.stats_batch_size, "isobrew does not have Intel's stats_batch_size")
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
        return parameters

    def stored(self, call: Call) -> list[Tensor]:
        def averages(means: Scalar, variances: Scalar, weight: Scalar) -> list[Scalar]:
            share = select(weight.equals(0), 0.0, 1 / weight)
            return [means * share, variances * share]

        return call.params[:2] if self.is_nvidia else primitives.map_many(averages, *call.params[:3])

    def record(self, call: Call, mean: Tensor, variance: Tensor, population: int) -> None:
        decay = self.settings.moving_average_fraction
        if self.is_nvidia:
            _average(call, 0, mean, decay)
            _average(call, 1, variance, decay)
            return
        unbiased = primitives.map(lambda v, c: v * from_bits(c), variance, number(population / max(population - 1, 1)))
        for index, term in enumerate((mean, unbiased, primitives.full((1,), 1.0))):
            call.accumulate(index, decay, term)


@register("BN")
class BN(Normalization):
    """SegNet's has a scale and a shift and stores no statistics. PSPNet's has slope, bias, mean and variance.

    In SegNet's LEARN mode, a second and a third top give the batch's mean and variance, and take no gradient.
    """

    top_count, affine = (1, 3), range(2)

    def _is_segnet(self) -> bool:
        given = {field.name for field, _ in self.settings.ListFields()}
        segnet = given & {"scale_filler", "shift_filler", "bn_mode"}
        require(not segnet or segnet == given, "bn_param mixes the fields of SegNet's BN with those of PSPNet's")
        require(
            given or len(self.spec.param) > 2,
            "two forks have a BN layer, and nothing says which this is: in bn_param, give bn_mode for SegNet's, "
            "whose weights are two blobs, or frozen for PSPNet's, whose weights are four",
        )
        return bool(segnet)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.bn_param
        shape, is_segnet = (1, self.read_channels(bottoms[0]), 1, 1), self._is_segnet()
        is_learning = is_segnet and settings.bn_mode == pb.BNParameter.LEARN
        require(is_learning or len(self.spec.top) == 1, "only SegNet's LEARN mode has more than one top")
        if is_segnet:
            self.eps, self.uses_stored = 1e-9, not is_learning
            return [Parameter(shape, settings.scale_filler), Parameter(shape, settings.shift_filler)]
        self.eps, self.uses_stored = settings.eps, settings.frozen or not self.is_training
        learned = [Parameter(shape, f, not settings.frozen) for f in (settings.slope_filler, settings.bias_filler)]
        return [*learned, Parameter(shape, learns=False), Parameter(shape, float(settings.frozen), learns=False)]

    def stored(self, call: Call) -> list[Tensor]:
        return call.params[2:]

    def record(self, call: Call, mean: Tensor, variance: Tensor, population: int) -> None:
        for index, new in zip(range(2, len(call.params)), (mean, variance), strict=False):
            _average(call, index, new, self.settings.momentum)
