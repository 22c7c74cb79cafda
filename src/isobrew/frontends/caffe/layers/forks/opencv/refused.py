"""The types that OpenCV registers for its other importers. Each is refused by name."""

from isobrew.frontends.caffe.layers.registry import REFUSED_TYPES

FOR_ONNX = """
    Arg Attention Compare CumSum Einsum Expand Gather GatherElements Gemm GroupNormalization GRU InstanceNormalization
    LayerNormalization MatMul NaryEltwise RandomNormalLike Reduce Scatter ScatterND TopK
"""
QUANTIZING = "Quantize Dequantize Requantize QuantizeDynamic DequantizeDynamic"
WITH_INT8_FORM = """
    AbsVal BatchNorm Blank BNLL Concat Const Convolution Crop DepthToSpace Dropout Eltwise ELU Flatten HardSwish
    Identity InnerProduct Mish Padding Permute Pooling ReLU ReLU6 Reorg Reshape Resize Scale Shift ShuffleChannel
    Sigmoid Silence Slice Softmax SoftMax SpaceToDepth Split Swish TanH
"""
FOR_INT8 = [*QUANTIZING.split(), *(f"{name}Int8" for name in WITH_INT8_FORM.split())]

REFUSED_TYPES.update(
    dict.fromkeys(FOR_ONNX.split(), "it is OpenCV's form of an ONNX operator; load the ONNX file instead"),
    **dict.fromkeys(FOR_INT8, "it belongs to OpenCV's 8-bit nets"),
    Const="use a Parameter layer, which states its shape",
    Padding="it is for OpenCV's other importers, and does not run from a prototxt there either",
)
