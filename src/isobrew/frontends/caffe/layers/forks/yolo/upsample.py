"""Upsample as converters spell it. The YOLO ports' own, with a whole `scale` alone, is beside SegNet's."""

from collections.abc import Sequence
from typing import ClassVar

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.layers.base import Call, Parameter
from isobrew.frontends.caffe.layers.forks.opencv.resize import Resizing
from isobrew.frontends.caffe.layers.forks.segnet.upsample import both_sides, given_fields, scale_of, warn_of_scale
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import namesake
from isobrew.ir import primitives
from isobrew.ir.tensor import Shape, Tensor
from isobrew.limits import MAX_COUNT
from isobrew.nn.resize import Samples, aligned, preceding, repeated, repeated_gradient
from isobrew.nn.shapes import scaled


class ConvertedUpsample(Resizing):
    """y = gain * x, resized to a second bottom's size, or else to a given size, or else by factors."""

    fields: ClassVar[frozenset[str]]  # those of upsample_param that it has
    is_nearest = True
    given_size: Shape = ()
    factors: tuple[float, ...] = ()
    gain = 1.0

    def read(self, settings: Message, given: set[str]) -> None:
        raise NotImplementedError

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        given = given_fields(self.spec)
        foreign = ", ".join(sorted(given - self.fields))
        require(not foreign, f"it is taken for the Upsample of {self.fork}, which has no {foreign}")
        self.read(self.spec.upsample_param, given)
        require(
            all(0 < factor <= MAX_COUNT for factor in self.factors), f"a factor must be from above 0 to {MAX_COUNT}"
        )
        is_whole = all(factor % 1 == 0 for factor in self.factors)
        self.copies = tuple(map(int, self.factors)) if self.is_nearest and is_whole else ()  # of each pixel
        return ()

    def size(self, *bottoms: Shape) -> Shape:
        if len(bottoms) == 2:
            return bottoms[1][2:]
        return self.given_size or tuple(map(scaled, bottoms[0][2:], map(float, self.factors)))

    def samples(self, given: int, wanted: int) -> Samples:
        return (preceding if self.is_nearest else aligned)(given, wanted)

    def _resized(self, x: Tensor, size: Shape) -> Tensor:
        x = self._amplified(x)
        return repeated(x, self.copies) if self.copies else super()._resized(x, size)

    def _amplified(self, x: Tensor) -> Tensor:
        return x if self.gain == 1 else primitives.map(lambda x: x * self.gain, x)

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        if self.copies:
            return [self._amplified(repeated_gradient(top_diffs[0], self.copies))]
        return super().backward(call, *top_diffs)


@namesake("Upsample", Fork.ASCEND)
class AscendUpsample(ConvertedUpsample):
    """Each pixel, times `scale`, becomes a block of `stride` by `stride`, or else of `stride_h` by `stride_w`."""

    fields = frozenset({"scale", "stride", "stride_h", "stride_w"})

    @classmethod
    def claims(cls, spec: Message) -> bool:
        return bool(given_fields(spec) & cls.fields - {"scale"})

    def read(self, settings: Message, given: set[str]) -> None:
        self.factors = (settings.stride,) * 2 if "stride" in given else (settings.stride_h, settings.stride_w)
        self.gain = scale_of(settings) if "scale" in given else 1.0


@namesake("Upsample", Fork.CAFFE_PLUS)
class PlusUpsample(ConvertedUpsample):
    """Bilinear with aligned corners, unless `mode` is NEAREST."""

    fields, bottom_count = frozenset({"height", "width", "height_scale", "width_scale", "mode"}), (1, 2)

    @classmethod
    def claims(cls, spec: Message) -> bool:
        return bool(given_fields(spec) & cls.fields)

    def read(self, settings: Message, given: set[str]) -> None:
        self.is_nearest = settings.mode == pb.UpsampleParameter.NEAREST
        if len(self.spec.bottom) == 1:
            self.given_size = both_sides(settings, "height", "width")
            self.factors = () if self.given_size else both_sides(settings, "height_scale", "width_scale")
            require(
                self.given_size or self.factors,
                "give height and width, height_scale and width_scale, or a second bottom",
            )


@namesake("Upsample", Fork.PYTORCHTOCAFFE)
class PytorchUpsample(ConvertedUpsample):
    """PyTorch's `nearest`, under SegNet's field names: output i of m is input floor(i * n / m)."""

    fields = frozenset({"scale", "scale_h", "scale_w", "upsample_h", "upsample_w"})

    @classmethod
    def claims(cls, spec: Message) -> bool:
        has_more = given_fields(spec) & cls.fields - {"scale"} or scale_of(spec.upsample_param) % 1
        return len(spec.bottom) == 1 and bool(has_more)

    def read(self, settings: Message, given: set[str]) -> None:
        self.given_size = both_sides(settings, "upsample_h", "upsample_w")
        if not self.given_size:
            self.factors = both_sides(settings, "scale_h", "scale_w") or (scale_of(settings) if given else 2,) * 2
        if given == {"scale"} and scale_of(settings) > 0:
            warn_of_scale(self, scale_of(settings))
