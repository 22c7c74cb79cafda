"""The fused operators that ONNX Runtime's optimizers write: activations, products, convolutions and normalizations."""

from collections.abc import Mapping

from onnx import defs

from isobrew.errors import require
from isobrew.frontends.onnx.operator import OPERATORS, NodeCall, operator
from isobrew.frontends.onnx.schemas import signature
from isobrew.ir import primitives
from isobrew.ir.functions import gelu, gelu_by_tanh
from isobrew.ir.tensor import Tensor
from isobrew.nn.activations import swish
from isobrew.nn.convolution import convolution_flops
from isobrew.nn.matrices import product_flops

from .convolution import AUTO_PAD, GEOMETRY
from .matrices import times_second_operand
from .operands import biased, standard

WINDOWS = {"auto_pad": "NOTSET"} | {name: [list[int]] for name in ("kernel_shape", "strides", "pads")}
CONV_ACTIVATIONS = ("", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish")
GEMM_ACTIVATIONS = (
    "",
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "HardSigmoid",
    "Elu",
    "Selu",
    "Softplus",
    "Softsign",
    "ThresholdedRelu",
)


signature("com.microsoft.Gelu", "X:T -> Y:T")
signature("com.microsoft.BiasGelu", "A:T B:T -> C:T")
signature("com.microsoft.FastGelu", "X:T bias:T? -> Y:T")
signature("com.microsoft.QuickGelu", "X:T -> Y:T", alpha=1.702)


@operator("com.microsoft.Gelu", is_pointwise=True)
@operator("com.microsoft.BiasGelu", is_pointwise=True)
def bias_gelu(call: NodeCall) -> Tensor:
    return primitives.map(gelu, biased(call.tensors[0], call.optional(1)))


@operator("com.microsoft.FastGelu", is_pointwise=True)
def fast_gelu(call: NodeCall) -> Tensor:
    return primitives.map(gelu_by_tanh, biased(call.tensors[0], call.optional(1)))


@operator("com.microsoft.QuickGelu", "alpha", is_pointwise=True)
def quick_gelu(call: NodeCall) -> Tensor:
    return primitives.map(lambda x: swish(x, call["alpha"]), call.tensors[0])


signature("com.microsoft.FusedMatMul", "A:T B:T -> Y:T", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)


def _transposed(call: NodeCall, x: Tensor, side: str) -> Tensor:
    if call[f"transBatch{side}"]:  # the first axis holds the rows
        require(x.ndim > 2, f"transBatch{side} needs at least 3 axes, but the shape is {x.shape}")
        x = x.transpose(*range(1, x.ndim - 1), 0, x.ndim - 1)
    return x.transpose(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if call[f"trans{side}"] and x.ndim > 1 else x


@operator("com.microsoft.FusedMatMul", "alpha transA transB transBatchA transBatchB")
def fused_matmul(call: NodeCall) -> Tensor:
    y = times_second_operand(call, _transposed(call, call.tensors[0], "A"), lambda b: _transposed(call, b, "B"))
    return primitives.map(lambda y: y * call["alpha"], y)


def _activated(call: NodeCall, y: Tensor, given: Mapping[str, float | None]) -> Tensor:
    """A setting that is not given has the standard operator's default."""
    if not (name := call["activation"]):
        return y
    stated = defs.get_schema(name).attributes
    settings = {key: stated[key].default_value.f if value is None else value for key, value in given.items()}
    return standard(call, name, y, version=1, **settings)


signature(
    "com.microsoft.FusedConv",
    "X:T W:T B:T? Z:T? -> Y:T",
    **WINDOWS,
    dilations=[list[int]],
    group=1,
    activation="",
    activation_params=[list[float]],
)


@operator(
    "com.microsoft.FusedConv",
    f"{GEOMETRY} group activation_params",
    choices=AUTO_PAD | {"activation": CONV_ACTIVATIONS},
    flops=lambda shapes, y: convolution_flops(y, shapes[1]),
)
def fused_conv(call: NodeCall) -> Tensor:
    y, name, values = (
        standard(call, "Conv", *map(call.optional, range(3))),
        call["activation"],
        call["activation_params"] or [],
    )
    if residual := call.optional(3):
        y = primitives.add(y, residual.broadcast(y.shape))
    keys = list(OPERATORS[name].attributes) if name else []
    require(len(values) >= len(keys), f"{name} needs {len(keys)} activation_params")
    return _activated(call, y, dict(zip(keys, values, strict=False)))


signature(
    "com.microsoft.FusedGemm",
    "A:T B:T C:T? -> Y:T",
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    activation="",
    **{f"activation_{key}": [float] for key in ("alpha", "beta", "gamma")},
)


@operator(
    "com.microsoft.FusedGemm",
    "alpha beta transA transB activation_alpha activation_beta activation_gamma",
    choices={"activation": GEMM_ACTIVATIONS},
    flops=lambda shapes, y: product_flops(shapes[0], shapes[1], y),
)
def fused_gemm(call: NodeCall) -> Tensor:
    y, name = OPERATORS["Gemm"].rule(call), call["activation"]
    assert isinstance(y, Tensor)
    return _activated(call, y, {key: call[f"activation_{key}"] for key in (OPERATORS[name].attributes if name else ())})
