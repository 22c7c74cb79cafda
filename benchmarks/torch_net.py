"""A benchmark net as a PyTorch module, built from the same prototxt and weights as every other runtime's."""

import functools
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from isobrew.frontends.caffe.definitions import read_net
from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.frontends.caffe.formats.weights import read_weights

Arrays = list[NDArray[Any]]


class Add(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b


class Concat(nn.Module):
    def forward(self, *parts: Tensor) -> Tensor:
        return torch.cat(parts, 1)


class Loss(nn.Module):
    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(scores.flatten(1), labels)


@functools.lru_cache(1)
def _stored(path: str) -> dict[str, Arrays]:
    return {name: [blob.data for blob in blobs if blob] for name, blobs in read_weights(path)}


class TorchNet(nn.Module):
    """A BatchNorm and its Scale are one module. With `fold`, they go into the convolution before them."""

    def __init__(self, model: str, weights: str, device: str, fold: bool) -> None:
        super().__init__()
        self._device, stored = device, _stored(weights)
        first, *specs = [spec for spec in read_net(model).net.layer if spec.name != "label"]
        self.layers = nn.ModuleList()
        names: list[tuple[list[str], str]] = []
        for position, spec in enumerate(specs):
            arrays = stored.get(spec.name, [])
            if spec.type == "Scale":
                continue
            if spec.type == "BatchNorm":
                arrays = [arrays[0] / arrays[2], arrays[1] / arrays[2], *stored[specs[position + 1].name]]
                readers = [other for other in specs if spec.bottom[0] in other.bottom]
                is_sole_reader = spec.top == spec.bottom or len(readers) == 1
                if fold and is_sole_reader and specs[position - 1].type == "Convolution":
                    self._fold(self.layers[-1], spec.batch_norm_param.eps, arrays)
                    names[-1] = names[-1][0], spec.top[0]
                    continue
            self.layers.append(self._layer(spec, arrays))
            names.append((list(spec.bottom), spec.top[0]))
        last_reads = {name: position for position, (bottoms, _) in enumerate(names) for name in bottoms}
        self.input, self.output = first.top[0], names[-1][1]
        self.wiring = tuple(
            (tuple(bottoms), top, tuple(name for name in bottoms if last_reads[name] == position and name != top))
            for position, (bottoms, top) in enumerate(names)
        )

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        blobs = {self.input: x, "label": labels}
        for layer, (bottoms, top, finished) in zip(self.layers, self.wiring, strict=True):
            blobs[top] = layer(*[blobs[name] for name in bottoms])
            for name in finished:
                del blobs[name]
        return blobs[self.output]  # type: ignore[return-value]

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self._device)

    def _with(self, module: nn.Module, arrays: Arrays) -> nn.Module:
        module.weight = nn.Parameter(self._tensor(arrays[0]))
        if len(arrays) > 1:
            module.bias = nn.Parameter(self._tensor(arrays[1]))
        return module

    def _fold(self, conv: Any, eps: float, arrays: Arrays) -> None:
        mean, variance, scale, shift = map(self._tensor, arrays)
        conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
            conv.weight, conv.bias, mean, variance, eps, scale, shift
        )

    def _layer(self, spec: Message, arrays: Arrays) -> nn.Module:
        match spec.type:
            case "Convolution":
                p, (filters, channels, kernel, _) = spec.convolution_param, arrays[0].shape
                settings = {"groups": p.group, "bias": p.bias_term, "device": "meta"}
                conv = nn.Conv2d(channels * p.group, filters, kernel, p.stride[0], p.pad[0], **settings)
                return self._with(conv, arrays)
            case "InnerProduct":
                outputs, inputs = arrays[0].shape
                return nn.Sequential(nn.Flatten(), self._with(nn.Linear(inputs, outputs, device="meta"), arrays))
            case "BatchNorm":
                norm = nn.BatchNorm2d(len(arrays[0]), spec.batch_norm_param.eps)
                norm.running_mean, norm.running_var = map(self._tensor, arrays[:2])
                norm.num_batches_tracked = None  # Caffe counts nothing, and it would cost a kernel a layer
                return self._with(norm, arrays[2:])
            case "Pooling":
                p = spec.pooling_param
                pool = nn.MaxPool2d if p.pool == pb.PoolingParameter.MAX else nn.AvgPool2d
                if p.global_pooling:
                    return nn.AdaptiveAvgPool2d(1)
                return pool(p.kernel_size, p.stride, p.pad, ceil_mode=p.ceil_mode)
            case "LRN":
                p = spec.lrn_param
                return nn.LocalResponseNorm(p.local_size, p.alpha, p.beta, p.k)
            case "ReLU":
                return nn.ReLU(inplace=True)
            case "Dropout":
                return nn.Dropout(spec.dropout_param.dropout_ratio)
            case "Softmax":
                return nn.Softmax(1)
        return {"Eltwise": Add, "Concat": Concat, "SoftmaxWithLoss": Loss}[spec.type]()
