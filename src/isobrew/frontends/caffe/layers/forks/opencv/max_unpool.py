"""OpenCV's MaxUnpool."""

from collections.abc import Sequence

from isobrew.errors import require
from isobrew.frontends.caffe.layers.base import Call, DeviceLayer
from isobrew.frontends.caffe.layers.forks.segnet.upsample import unpooled, unpooled_gradient
from isobrew.frontends.caffe.layers.origins import Fork
from isobrew.frontends.caffe.layers.registry import register
from isobrew.ir import primitives
from isobrew.ir.tensor import Tensor
from isobrew.nn.shapes import require_images


@register("MaxUnpool", fork=Fork.OPENCV)
class MaxUnpool(DeviceLayer):
    """Each pixel among zeros, at the index that MAX pooling gave as its second top. A third bottom gives the size."""

    bottom_count = (2, 3)

    def forward(self, call: Call) -> Sequence[Tensor]:
        require_images(*call.bottoms)
        if len(call.bottoms) == 3:
            return [unpooled(call, call.bottoms[2].shape[2:])]
        settings = self.spec.max_unpool_param
        kernel, stride, pad = (
            [getattr(settings, f"pool_{name}_{side}") for side in "hw"] for name in ("k", "stride", "pad")
        )
        require(all(kernel + stride), "pool_k_h, pool_k_w, pool_stride_h and pool_stride_w must be given and positive")
        sides = zip(call.bottoms[0].shape[2:], kernel, stride, pad, strict=True)
        size = tuple((n - 1) * s + k - 2 * p for n, k, s, p in sides)
        require(
            all(n > 0 for n in size), f"pad {tuple(pad)} leaves nothing of an input of shape {call.bottoms[0].shape}"
        )
        return [unpooled(call, size)]

    def backward(self, call: Call, *top_diffs: Tensor) -> Sequence[Tensor | None]:
        return [unpooled_gradient(call, top_diffs[0]), None, *(primitives.full(x.shape, 0.0) for x in call.bottoms[2:])]
