"""The bits of every filler, as a convolution's first weights and bias."""

import digest_registries
import pytest
from digest_pins import Digests, check_complete, check_names, check_pin

import caffe

CASES = {
    "bilinear": "",
    "constant": "value: 0.7",
    "gaussian": "mean: 0.3 std: 0.7",
    "gaussian/sparse": "std: 0.7 sparse: 3",
    "gaussian_unitball": "",
    "positive_unitball": "",
    "uniform": "min: -0.3 max: 1.9",
    **{
        f"{name}/{fan.lower()}": f"variance_norm: {fan}"
        for name in ("msra", "xavier")
        for fan in ("FAN_IN", "FAN_OUT", "AVERAGE")
    },
}
NET = """
layer {{ name: "data" type: "Input" top: "data" input_param {{ shape {{ dim: [1, 3, 6, 6] }} }} }}
layer {{
  name: "subject" type: "Convolution" bottom: "data" top: "y"
  convolution_param {{
    num_output: 7 kernel_size: 6 weight_filler {{ type: "{type}" {settings} }} bias_filler {{ type: "uniform" }}
  }}
}}
"""


@pytest.mark.parametrize("name", CASES)
def test_filler(name, device, tmp_path):
    path, digests = tmp_path / "net.prototxt", Digests()
    path.write_text(NET.format(type=name.partition("/")[0], settings=CASES[name]), "utf-8")
    for seed in 0, 7, 2**32 - 1:
        caffe.set_random_seed(seed)
        weights, bias = caffe.Net(str(path), caffe.TRAIN).params["subject"]
        digests.add("weights", weights.data)
        digests.add("bias", bias.data)
    check_pin("fillers", name, digests)


def test_every_filler_has_a_pin():
    check_complete(digest_registries.filler_types(), CASES)
    check_names("fillers", CASES)
