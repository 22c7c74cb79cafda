"""The arithmetic that a layer's definition asks for."""

import math

from isobrew.frontends.caffe.net.step import Step

CONVOLUTIONS = {"Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "NdConvolution", "onnx::Conv"}


def flops(step: Step) -> int:
    """Two for each product of a convolution or a matrix product. Beside those, the other layers cost little."""
    kind, operands = step.layer.type, [*step.bottoms, *step.layer.blobs]
    if kind in CONVOLUTIONS or kind in ("Deconvolution", "onnx::ConvTranspose"):
        filters = operands[1] if kind.startswith("onnx::") else step.layer.blobs[0]
        sweeps = step.tops if kind in CONVOLUTIONS else step.bottoms[: len(step.tops)]
        return 2 * sum(blob.count for blob in sweeps) * math.prod(filters.shape[1:])
    if kind in ("InnerProduct", "onnx::Gemm"):
        top = step.tops[0]  # (rows * depth) * (depth * columns) / (rows * columns) is the depth squared
        return 2 * top.count * math.isqrt(operands[0].count * operands[1].count // max(top.count, 1))
    if kind == "Correlation":
        taps = step.layer.spec.correlation_param.kernel_size**2
        return int(2 * step.tops[0].count * taps * step.bottoms[0].shape[1])
    if kind == "onnx::MatMul":
        return 2 * step.tops[0].count * operands[0].shape[-1]
    if kind in ("RNN", "LSTM"):
        return 2 * math.prod(step.bottoms[0].shape[:2]) * sum(b.count for b in step.layer.blobs if len(b.shape) == 2)
    return 0
