"""MiniLM and ViT-Base in PyTorch, with their published shapes and seeded weights, and as ONNX files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

VOCABULARY = 30522


class Layer(nn.Module):
    """BERT's layer normalizes after each residual sum, and ViT's before each branch."""

    def __init__(self, width: int, heads: int, normalizes_first: bool) -> None:
        super().__init__()
        self.heads, self.normalizes_first = heads, normalizes_first
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.output = nn.Linear(width, width)
        self.perceptron = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.head_width = width // heads

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        batch, length, width = x.shape
        shape = batch, length, self.heads, self.head_width
        query, key, value = (projection(x).view(shape).transpose(1, 2) for projection in self.projections)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, mask)
        result: Tensor = self.output(mixed.transpose(1, 2).reshape(batch, length, width))
        return result

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Any:
        if self.normalizes_first:
            x = x + self.attend(self.first_norm(x), mask)
            return x + self.perceptron(self.second_norm(x))
        x = self.first_norm(x + self.attend(x, mask))
        return self.second_norm(x + self.perceptron(x))


class MiniLM(nn.Module):
    axes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (0, 1))  # those that are dynamic

    def __init__(self, layers: int = 6) -> None:
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(count, 384) for count in (VOCABULARY, 512, 2))
        self.norm, self.layers = nn.LayerNorm(384), nn.ModuleList(Layer(384, 12, False) for _ in range(layers))

    def forward(self, ids: Tensor, mask: Tensor, kinds: Tensor) -> Any:
        x = self.norm(self.words(ids) + self.kinds(kinds) + self.places.weight[: ids.shape[1]])
        penalty = (1 - mask[:, None, None, :].to(x.dtype)) * torch.finfo(x.dtype).min
        for layer in self.layers:
            x = layer(x, penalty)
        return x


class ViT(nn.Module):
    axes = dict.fromkeys(["pixel_values"], (0,))

    def __init__(self, layers: int = 12) -> None:
        super().__init__()
        self.patches, self.norm, self.classifier = nn.Conv2d(3, 768, 16, 16), nn.LayerNorm(768), nn.Linear(768, 1000)
        self.token, self.places = nn.Parameter(torch.randn(1, 1, 768)), nn.Parameter(torch.randn(1, 197, 768))
        self.layers = nn.Sequential(*(Layer(768, 12, True) for _ in range(layers)))

    def forward(self, pixels: Tensor) -> Any:
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(pixels.shape[0], -1, -1), patches], 1) + self.places
        return self.classifier(self.norm(self.layers(x))[:, 0])


def build(name: str, is_tiny: bool) -> MiniLM | ViT:
    torch.manual_seed(0)
    model = MiniLM if name == "minilm" else ViT
    return (model(1) if is_tiny else model()).eval().requires_grad_(False)


def export(name: str, is_tiny: bool, path: Path, samples: list[np.ndarray]) -> None:
    model, unfinished = build(name, is_tiny), path.with_suffix(".part")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, samples)),
            unfinished,
            input_names=list(model.axes),
            dynamic_axes={key: {axis: ("batch", "length")[axis] for axis in axes} for key, axes in model.axes.items()},
            opset_version=17,
            dynamo=False,
        )
    unfinished.rename(path)
