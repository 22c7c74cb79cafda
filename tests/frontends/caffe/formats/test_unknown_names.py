"""One error for all that a file names and isobrew lacks."""

import pytest

import caffe
import isobrew
from isobrew import ModelError
from isobrew.frontends.caffe.formats.spelling import suggest
from isobrew.frontends.caffe.formats.text import read_solver

INPUT = 'input: "x" input_shape { dim: [1, 2, 3, 3] }\n'


def layer(name, kind, body=""):
    return f'layer {{ {body} name: "{name}" type: "{kind}" bottom: "x" top: "{name}" }}\n'


@pytest.fixture
def error_of(tmp_path, monkeypatch):
    def lines(text, read=isobrew.load):
        (tmp_path / "n").write_text(text)
        with pytest.raises(ModelError) as caught:
            read("n")
        return str(caught.value).splitlines()

    monkeypatch.chdir(tmp_path)
    return lines


def test_types_fields_and_values_are_listed_together(error_of):
    text = INPUT + layer("a", "Frob", "frob_param { inside: 1 }") + layer("b", "DenseCRF", "dense_crf_param { }")
    text += layer("c", "Pooling", "pooling_param { pool: MEDIAN strid: 2 }") + "mem_param { }\n"
    assert error_of(text + layer("d", "Frob") * 100) == [
        'n:2: layer "a": unknown field "frob_param" in LayerParameter',
        'n:2: layer "a": unknown layer type "Frob" (100 more uses, on lines 6, 7, 8, 9, 10, ...)',
        'n:3: layer "b": unknown field "dense_crf_param" in LayerParameter, which comes from DeepLab'
        " (TheLegendAli/DeepLab-Context2)",
        'n:3: layer "b": unknown layer type "DenseCRF", which comes from DeepLab (TheLegendAli/DeepLab-Context2)',
        'n:4: layer "c": pool: unknown value MEDIAN; choose from MAX, AVE, STOCHASTIC, SUM',
        'n:4: layer "c": unknown field "strid" in PoolingParameter; did you mean "stride"?',
        'n:5: unknown field "mem_param" in NetParameter, which comes from the fork for temporal segment networks'
        " (yjxiong/caffe)",
        "A plugin can add layer types and their settings: see docs/extending.md.",
    ]


def test_types_are_an_error_only_if_the_phase_needs_one(error_of):
    text = INPUT + layer("a", "Frob", "include { phase: TRAIN }") + layer("b", "ReLU")
    first, second, third, last = error_of(text + layer("c", "Gemm") + layer("d", "Pooling3D") * 2)
    assert first == 'n:2: layer "a": unknown layer type "Frob"' and "load the ONNX file" in second
    assert third.endswith("C3D (facebookarchive/C3D) (1 more use, on line 6)") and "extending.md" in last
    with open("n", "w") as file:
        file.write(text)
    assert isobrew.load("n").outputs == ("b",)


def test_a_solver_and_the_net_in_it(error_of):
    text = f"base_lr: 1\nrichness: 1\nsolver_mode: TPU\nnet_param {{\n{layer('a', 'Frob')}}}\nmax_itr: 1"
    assert [line.split(": ")[0] for line in error_of(text, read_solver)[:-1]] == ["n:2", "n:3", "n:5", "n:7"]


def test_types_of_the_old_format(error_of):
    assert error_of('layers { name: "a" type: DENSE_CRF }\nlayers { name: "b" type: POLING }') == [
        'n:1: layer "a": type: unknown value DENSE_CRF, which comes from DeepLab (TheLegendAli/DeepLab-Context2)',
        'n:2: layer "b": type: unknown value POLING; did you mean "POOLING"?',
    ]


def test_what_follows_a_missing_brace_is_not_called_unknown(error_of):
    text = INPUT + layer("a", "ReLU", "frob: 1") + 'layer { name: "b"\n' + layer("c", "ReLU") * 3
    assert len(error_of(text)) == 2


@pytest.mark.parametrize(
    ("word", "meant", "is_typo"),
    [
        ("center_loss_param", "hinge_loss_param", False),
        ("focal_loss_param", "hinge_loss_param", False),
        ("mil_param", "mvn_param", False),
        ("CReLU", "PReLU", False),
        ("Convolution1D", "Convolution", False),
        ("GroupNorm", "BatchNorm", False),
        ("convolution_parameter", "convolution_param", True),
        ("batchnorm_param", "batch_norm_param", True),
        ("Convulotion", "Convolution", True),
        ("otp", "top", True),
        ("RELU", "ReLU", True),
    ],
)
def test_only_a_typing_mistake_gets_a_suggestion(word, meant, is_typo):
    assert bool(suggest(word, [meant])) == is_typo


def test_the_list_of_types_holds_none_that_is_refused(error_of):
    for kind in caffe.layer_type_list():
        with open("n", "w") as file:
            file.write(INPUT + layer("a", kind))
        try:
            caffe.Net("n", caffe.TEST)
        except isobrew.Error as error:
            assert not any(words in str(error) for words in ("does not have", "has no layer", "unknown layer")), kind
