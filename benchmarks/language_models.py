"""Transformers as ONNX files, with their published shapes and seeded weights. Takes a path with one's name."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.integrations.executorch import sdpa_mask_without_vmap
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS

TOKEN_AXES = {0: "batch", 1: "length"}


class _Wrapper(torch.nn.Module):
    """Takes and gives flat tuples, as the exporter needs."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.forward = model, call


def _export(path: Path, module: _Wrapper, inputs: dict[str, tuple[Any, dict[int, str]]], outputs: list[str]) -> None:
    axes = {name: dynamic for name, (_, dynamic) in inputs.items()}
    samples = tuple(sample for sample, _ in inputs.values())
    unfinished = path.with_suffix(".part")
    torch.onnx.export(
        module.eval(),
        samples,
        unfinished,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    unfinished.rename(path)


def minilm(path: Path) -> None:
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model, ones = transformers.BertModel(config), torch.ones(2, 9, dtype=torch.int64)
    samples = {"input_ids": ones, "attention_mask": ones.tril(6), "token_type_ids": 0 * ones}
    module = _Wrapper(model, lambda *given: model(*given).last_hidden_state)
    _export(path, module, {name: (sample, TOKEN_AXES) for name, sample in samples.items()}, ["output"])


def distilbert(path: Path) -> None:
    model = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    ones = torch.ones(2, 9, dtype=torch.int64)
    inputs = {"input_ids": (ones, TOKEN_AXES), "attention_mask": (ones.tril(6), TOKEN_AXES)}
    _export(path, _Wrapper(model, lambda *given: model(*given).logits), inputs, ["output"])


def vit(path: Path) -> None:
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), {0: "batch"})}
    _export(path, _Wrapper(model, lambda pixels: model(pixels).logits), inputs, ["output"])


def whisper_encoder(path: Path) -> None:
    model = transformers.WhisperModel(transformers.WhisperConfig()).encoder  # Whisper tiny
    inputs = {"input_features": (torch.zeros(1, 80, 3000), {0: "batch"})}
    _export(path, _Wrapper(model, lambda features: model(features).last_hidden_state), inputs, ["output"])


def distilgpt2(path: Path) -> None:
    _decoder(path, transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)), heads=12)


def smollm2(path: Path) -> None:
    config = transformers.LlamaConfig(49152, 576, 1536, 30, 9, 3, tie_word_embeddings=True)  # of 135M
    _decoder(path, transformers.LlamaForCausalLM(config), heads=3)


def _decoder(path: Path, model: Any, heads: int) -> None:
    """One step, with a cache of so many heads."""

    def step(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        result = model(ids, past_key_values=cache, attention_mask=mask, position_ids=positions, use_cache=True)
        return result.logits, *(tensor for layer in result.past_key_values for tensor in layer)

    tokens, layers = torch.ones(2, 3, dtype=torch.int64), range(model.config.num_hidden_layers)
    names = [f"{k}.{part}" for k in layers for part in ("key", "value")]
    inputs = {
        "input_ids": (tokens, TOKEN_AXES),
        "attention_mask": (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "total"}),
        "position_ids": (tokens, TOKEN_AXES),
    }
    inputs |= {f"past.{name}": (torch.zeros(2, heads, 5, 64), {0: "batch", 2: "past"}) for name in names}
    _export(path, _Wrapper(model, step), inputs, ["logits", *(f"present.{name}" for name in names)])


if __name__ == "__main__":
    ALL_MASK_ATTENTION_FUNCTIONS.register("sdpa", sdpa_mask_without_vmap)  # the exporter cannot trace vmap
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        exporters = {each.__name__: each for each in (minilm, distilbert, vit, whisper_encoder, distilgpt2, smollm2)}
        exporters[Path(sys.argv[1]).stem](Path(sys.argv[1]))
