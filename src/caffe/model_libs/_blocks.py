"""The data layer, and a convolution with what follows it."""

from collections.abc import Mapping, Sequence
from typing import Any

from caffe.net_spec import NetSpec, layers, params
from caffe.proto import caffe_pb2
from isobrew.errors import require

L, P = layers, params
Settings = dict[str, Any]
Size = int | list[int]  # one number, or a height and a width


def UnpackVariable(var: Any, num: int) -> list[Any]:
    """A list of `num` values, from such a list or from one value."""
    values = listed(var)
    require(len(values) in (1, num), f"expected 1 or {num} values, but found {var}")
    return values if len(values) == num else values * num


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def top_of(net: NetSpec, name: str) -> Any:
    require(name in net, f'the NetSpec has no top "{name}"')
    return net[name]


def rates(*pairs: tuple[float, float]) -> list[Settings]:
    return [{"lr_mult": lr, "decay_mult": decay} for lr, decay in pairs]


def constant(value: float) -> Settings:
    return {"type": "constant", "value": value}


def learned(lr_mult: float = 1, use_bn: bool = False) -> Settings:
    """How a convolution's blobs start and learn."""
    if use_bn:
        return {"param": rates((lr_mult, 1)), "weight_filler": {"type": "gaussian", "std": 0.01}, "bias_term": False}
    return {
        "param": rates((lr_mult, 1), (2 * lr_mult, 0)),
        "weight_filler": {"type": "xavier"},
        "bias_filler": constant(0),
    }


def batch_norm_settings(given: Mapping[str, Any]) -> Settings:
    settings = {"param": rates((0, 0)) * 3, "eps": given.get("eps", 0.001)}
    if given.get("use_global_stats"):
        return settings | {"use_global_stats": True}
    return settings | {"moving_average_fraction": given.get("moving_average_fraction", 0.999)}


def CreateAnnotatedDataLayer(
    source: str, batch_size: int = 32, backend: int = P.Data.LMDB, output_label: bool = True, train: bool = True,
    label_map_file: str = "", anno_type: int | None = None, transform_param: Mapping[str, Any] = {},
    batch_sampler: Sequence[Mapping[str, Any]] = [{}],
) -> Any:  # fmt: skip
    """The tops of an AnnotatedData layer named "data"."""
    annotations = {"label_map_file": label_map_file, "batch_sampler": batch_sampler}
    return L.AnnotatedData(
        name="data",
        ntop=2 if output_label else 1,
        include={"phase": caffe_pb2.TRAIN if train else caffe_pb2.TEST},
        transform_param=transform_param,
        data_param={"source": source, "batch_size": batch_size, "backend": backend},
        annotated_data_param=annotations | ({} if anno_type is None else {"anno_type": anno_type}),
    )


def ConvBNLayer(
    net: NetSpec, from_layer: str, out_layer: str, use_bn: bool, use_relu: bool, num_output: int, kernel_size: Size,
    pad: Size, stride: Size, dilation: int = 1, use_scale: bool = True, lr_mult: float = 1, conv_prefix: str = "",
    conv_postfix: str = "", bn_prefix: str = "", bn_postfix: str = "_bn", scale_prefix: str = "",
    scale_postfix: str = "_scale", bias_prefix: str = "", bias_postfix: str = "_bias", **bn_params: Any,
) -> None:  # fmt: skip
    """A Convolution; then in place, if asked, a BatchNorm with a Scale or a Bias, and a ReLU.

    `bn_params` may hold `eps`, `moving_average_fraction` and `use_global_stats`, which freezes the Scale or Bias too.
    """
    pairs = {
        "kernel": UnpackVariable(kernel_size, 2),
        "pad": UnpackVariable(pad, 2),
        "stride": UnpackVariable(stride, 2),
    }
    if all(height == width for height, width in pairs.values()):
        window = {"kernel_size" if key == "kernel" else key: pair[0] for key, pair in pairs.items()}
    else:
        window = {f"{key}_{axis}": size for key, pair in pairs.items() for axis, size in zip("hw", pair, strict=True)}
    window |= {"dilation": dilation} if dilation > 1 else {}
    name = f"{conv_prefix}{out_layer}{conv_postfix}"
    net[name] = L.Convolution(top_of(net, from_layer), num_output=num_output, **window, **learned(lr_mult, use_bn))
    if use_bn:
        normal = L.BatchNorm(net[name], in_place=True, **batch_norm_settings(bn_params))
        net[f"{bn_prefix}{out_layer}{bn_postfix}"] = normal
        rate = rates((0 if bn_params.get("use_global_stats") else lr_mult, 0))
        if use_scale:
            net[f"{scale_prefix}{out_layer}{scale_postfix}"] = L.Scale(
                normal, in_place=True, bias_term=True, param=rate * 2, filler=constant(1), bias_filler=constant(0)
            )
        else:
            net[f"{bias_prefix}{out_layer}{bias_postfix}"] = L.Bias(
                normal, in_place=True, param=rate, filler=constant(0)
            )
    if use_relu:
        net[f"{name}_relu"] = L.ReLU(net[name], in_place=True)


def DeconvBNLayer(
    net: NetSpec, from_layer: str, out_layer: str, use_bn: bool, use_relu: bool, num_output: int, kernel_size: Size,
    pad: Size, stride: Size, use_scale: bool = True, lr_mult: float = 1, deconv_prefix: str = "",
    deconv_postfix: str = "", bn_prefix: str = "", bn_postfix: str = "_bn", scale_prefix: str = "",
    scale_postfix: str = "_scale", bias_prefix: str = "", bias_postfix: str = "_bias", **bn_params: Any,
) -> None:  # fmt: skip
    """RefineDet's counterpart of ConvBNLayer. Its BatchNorm has no settings, whatever `bn_params` holds."""
    name, window = (
        f"{deconv_prefix}{out_layer}{deconv_postfix}",
        {"kernel_size": kernel_size, "pad": pad, "stride": stride},
    )
    net[name] = L.Deconvolution(top_of(net, from_layer), num_output=num_output, **window, **learned(lr_mult, use_bn))
    if use_bn:
        normal = net[f"{bn_prefix}{out_layer}{bn_postfix}"] = L.BatchNorm(net[name], in_place=True)
        if use_scale:
            net[f"{scale_prefix}{out_layer}{scale_postfix}"] = L.Scale(normal, in_place=True, bias_term=True)
        else:
            net[f"{bias_prefix}{out_layer}{bias_postfix}"] = L.Bias(
                normal, in_place=True, param=rates((lr_mult, 0)), filler=constant(0)
            )
    if use_relu:
        net[f"{name}_relu"] = L.ReLU(net[name], in_place=True)


def EltwiseLayer(net: NetSpec, from_layer: Sequence[str], out_layer: str) -> None:
    """The sum of the first two layers named."""
    net[out_layer] = L.Eltwise(*(top_of(net, name) for name in from_layer[:2]))


def ResBody(
    net: NetSpec, from_layer: str, block_name: str, out2a: int, out2b: int, out2c: int, stride: int, use_branch1: bool,
    dilation: int = 1, **bn_param: Any,
) -> None:  # fmt: skip
    """ResNet's bottleneck block, whose top is "res" and the block's name. `use_branch1` projects the shortcut."""
    name = f"res{block_name}"
    naming: Settings = {
        "conv_prefix": f"{name}_",
        "bn_prefix": f"bn{block_name}_",
        "scale_prefix": f"scale{block_name}_",
    }
    naming |= {"bn_postfix": "", "scale_postfix": ""}

    def branch(source: str, part: str, use_relu: bool, channels: int, size: int, step: int = 1) -> str:
        spacing = dilation if size > 1 else 1
        window: Settings = {"kernel_size": size, "pad": size // 2 * spacing, "stride": step, "dilation": spacing}
        ConvBNLayer(net, source, f"branch{part}", True, use_relu, channels, **window, **naming, **bn_param)
        return f"{name}_branch{part}"

    shortcut = branch(from_layer, "1", False, out2c, 1, stride) if use_branch1 else from_layer
    narrow = branch(from_layer, "2a", True, out2a, 1, stride)
    narrow = branch(narrow, "2b", True, out2b, 3)
    EltwiseLayer(net, [shortcut, branch(narrow, "2c", False, out2c, 1)], name)
    net[f"{name}_relu"] = L.ReLU(net[name], in_place=True)
