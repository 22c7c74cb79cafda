"""A rate for each parameter, from the norms of its weights and gradient: NVCaffe's LARC and Intel's LARS."""

from typing import Literal

from isobrew.errors import require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.ir import primitives
from isobrew.ir.reduction import sums
from isobrew.ir.scalar import Scalar, minimum, select, sqrt
from isobrew.ir.tensor import Tensor

Rule = Literal["scale", "clip", "lars"]


def check_layer_rates(param: Message) -> None:
    require(not (param.larc and param.local_lr_auto), "give larc or local_lr_auto, not both")
    require(not rule_of(param) or param.type == "SGD", "only the SGD solver has larc and local_lr_auto")
    if param.larc:
        require(param.larc_policy in ("scale", "clip"), f'unknown larc_policy "{param.larc_policy}": use scale or clip')
        require(not param.larc_turbo, "isobrew does not have NVCaffe's larc_turbo")


def rule_of(param: Message) -> Rule | None:
    if param.larc:
        return "clip" if param.larc_policy == "clip" else "scale"
    return "lars" if param.local_lr_auto else None


def trust_of(param: Message, momentum: float) -> float:
    return float((1 - momentum) * param.larc_eta if param.larc else param.local_gw_ratio)


def layer_rate(rule: Rule, weight: Tensor, gradient: Tensor, *numbers: Tensor) -> Tensor:
    """rate * r, or with "clip" min(rate, r), where r = trust |w| / |g|, or 1 if a norm is 0.

    LARS adds decay |w| to |g|.
    `numbers` are the rate, the trust, the decay, the micro-batches that the gradient sums, and any factor on it.
    """

    def adapted(weights: Scalar, gradients: Scalar, *given: Scalar) -> Scalar:
        rate, trust, decay, batches, *factors = given
        w, g = sqrt(weights), sqrt(gradients) * (factors[0] if factors else 1) / batches
        ratio = select((w > 0) & (g > 0), trust * w / (g + decay * w if rule == "lars" else g), 1.0)
        return minimum(ratio, rate) if rule == "clip" else rate * ratio

    flat = (primitives.reshape(x, (x.size,)) for x in (weight, gradient))
    return primitives.map(adapted, *sums(lambda w, g: [w * w, g * g], *flat, axes=[0]), *numbers).at(0, 0)
