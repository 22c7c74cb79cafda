"""The face and text recognition forks' layers in ONNX Runtime against the reference device."""

import numpy as np
import pytest

import isobrew

pytest.importorskip("onnxruntime")
from isobrew.export.check import run_onnxruntime
from isobrew.export.model import export, save

IMAGES, SEQUENCE = (2, 3, 4, 5), (2, 4, 3)
# The type, its settings, its bottoms and the number of its tops. A first axis of 2 is also run at 6.
CASES = [
    ("Normalize", "normalize_param { }", [(2, 5)], 1),
    ("Normalize", 'normalize_param { normalize_type: "L1" }', [IMAGES], 2),
    ("InnerProduct", "inner_product_param { num_output: 4 normalize: true }", [IMAGES], 1),
    ("InnerProduct", "inner_product_param { num_output: 4 normalize: true transpose: true }", [IMAGES], 1),
    ("InnerProduct", "", [(2, 5), (3, 5, 1, 1)], 1),
    ("InnerProduct", "", [(2, 5), (3, 5), (3, 1)], 1),
    ("InnerDistance", "inner_distance_param { num_output: 4 normalize: true }", [IMAGES], 1),
    ("InnerDistance", 'inner_distance_param { distance_type: "L1" axis: -1 }', [IMAGES, (3, 5)], 1),
    ("Scale", "scale_param { min_value: 0.8 max_value: 1.2 bias_term: true }", [IMAGES], 1),
    ("Scale", "scale_param { min_value: 3 num_axes: 0 }", [IMAGES], 1),
    ("Flip", "flip_param { flip_height: true }", [IMAGES], 1),
    ("Flip", "", [(2, 5)], 1),
    ("ChannelScale", "", [IMAGES, (2, 20)], 1),
    ("ChannelScale", "channel_scale_param { do_forward: false }", [(2, 5), (2,)], 1),
    ("ChannelScale", "channel_scale_param { global_scale: true }", [(2, 5), (2,)], 2),
    ("LabelSpecificAdd", "label_specific_add_param { bias: -0.35 }", [(2, 5), (2,)], 2),
    ("Transpose", "transpose_param { dim: [3, 2, 0, 1] }", [IMAGES], 1),
    ("Reverse", "", [SEQUENCE], 1),
    ("Lstm", "lstm_param { num_output: 3 }", [IMAGES], 1),
    ("Lstm", "lstm_param { num_output: 3 }", [(7, 1, 3), (7,)], 1),
    ("CTCGreedyDecoder", "", [(2, 40, 3)], 1),
    ("CTCGreedyDecoder", "ctc_decoder_param { blank_index: -1 ctc_merge_repeated: false }", [(2, 40, 3, 1)], 1),
    ("ContinuationIndicator", "continuation_indicator_param { time_step: 3 batch_size: 4 }", [], 1),
    ("DenseBlock", "denseblock_param { numTransition: 2 growthRate: 2 }", [IMAGES], 1),
]


def loaded(folder, kind, settings, bottoms, tops):
    names = [f"x{k}" for k in range(len(bottoms))]
    text = "".join(f'input: "x{k}" input_shape {{ dim: {list(shape)} }}\n' for k, shape in enumerate(bottoms))
    text += f'layer {{ name: "it" type: "{kind}" bottom: {names} top: {[f"y{k}" for k in range(tops)]} {settings} }}'
    (folder / "net.prototxt").write_text(text)
    return isobrew.load(folder / "net.prototxt", device="reference")


@pytest.mark.filterwarnings("ignore:.*(batch size is fixed|state of zeros)")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {case[1]}")
def test_layer_agrees(tmp_path, case):
    model, rng = loaded(tmp_path, *case), np.random.default_rng(0)
    for each in model._net.learnables:
        each.blob.data[...] = rng.uniform(-1.5 if each.lr_mult else 0.5, 1.5, each.blob.shape)
    save(export(model._net, model.outputs), tmp_path / "net.onnx")
    for first in 2, 6:
        shapes = {name: (first, *shape[1:]) if shape[0] == 2 else shape for name, shape in model.inputs.items()}
        # Whole numbers, for ties among the scores and zeros among the indicators.
        inputs = {name: rng.integers(-1, 3, shape).astype(np.float32) for name, shape in shapes.items()}
        model._net.forget_state()
        for got, expected in zip(run_onnxruntime(tmp_path / "net.onnx", inputs), model(**inputs).values(), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_the_decoders_accuracy_is_refused(tmp_path):
    model = loaded(tmp_path, "CTCGreedyDecoder", "", [(3, 2, 4), (2, 2)], 1)
    with pytest.raises(isobrew.ModelError, match="deploy version"):
        export(model._net, model.outputs)
