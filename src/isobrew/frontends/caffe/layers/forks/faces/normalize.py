"""happynear's Normalize."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer, Layer, Parameter
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import LAYER_TYPES, namesake
from isobrew.ir import primitives
from isobrew.ir.primitives import full, reshape
from isobrew.ir.scalar import Scalar
from isobrew.ir.tensor import Shape, Tensor
from isobrew.nn.normalization import channel_norm_gradient, channel_norms

EPSILON = 1e-6
ORDERS = {"L1": 1, "L2": 2}


@namesake("Normalize", Fork.HAPPYNEAR)
class NormalizeChannels(DeviceLayer):
    """y = x / norm, the L2 or L1 norm being over the channels at each position. A second top is the norm.

    Unlike SSD's Normalize it learns no scale, and its tops always have four axes.
    """

    top_count, keeps_positions, sign = (1, 2), True, "kept"
    stored_blobs = 0

    @classmethod
    def claims(cls, spec: Message) -> bool:
        return bool(spec.HasField("normalize_param")) or len(spec.top) == 2

    @classmethod
    def may_be_meant(cls, spec: Message, net: Message) -> bool:
        others = (LAYER_TYPES.get(layer.type, Layer) for layer in net.layer if layer.type != spec.type)
        return not LAYER_TYPES[spec.type].claims(spec) and all(other.fork is not Fork.SSD for other in others)

    def setup(self, *bottoms: Shape) -> Sequence[Parameter]:
        settings = self.settings = self.spec.normalize_param
        require(not self.spec.HasField("norm_param"), "norm_param belongs to SSD's Normalize, and this is happynear's")
        require(settings.normalize_type in ORDERS, f'normalize_type is "{settings.normalize_type}", not "L2" or "L1"')
        self.order = ORDERS[settings.normalize_type]
        return ()

    def forward(self, call: Call) -> Sequence[Tensor]:
        (x,) = call.bottoms
        require(x.ndim <= 4, f"its input has shape {x.shape}, but may have at most 4 axes")
        x = reshape(x, (*x.shape, 1, 1, 1, 1)[:4])
        norms = call.saved["norms"] = channel_norms(x, self.order, EPSILON)
        return [primitives.map(Scalar.__truediv__, x, norms), norms]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        divisor = full((), 1.0) if self.settings.fix_gradient else call.saved["norms"]
        dnorm = top_diffs[1] if self.settings.bp_norm and top_diffs[1:] else full((), 0.0)
        dx = channel_norm_gradient(call.tops[0], self.order, top_diffs[0], divisor, dnorm)
        return [reshape(dx, call.bottoms[0].shape)]
