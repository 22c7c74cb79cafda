"""The bits of the face recognition forks' layers."""

import pytest
from digest_inputs import positive, whole
from digest_layer_cases import DEEP, IMAGES, LABELS, SCORES, case
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests

FEATURES, DISTANCES = (70, 66), positive(70, 5, high=1)
MARGIN = "margin_inner_product: num_output: 5 base: 30 gamma: 0.12 power: 1.3 lambda_min: 5 type:"
ANNEALED = "label_specific_add: bias_base: -0.1 bias_gamma: -0.01 bias_power: 1.5 bias_min: -0.4"
CASES = [
    case("CenterLoss", "center_loss: num_output: 5", FEATURES, LABELS),
    case("ChannelScale", "", DEEP, (2, 1, 2, 3)),
    case("ChannelScale/global", "channel_scale: global_scale: true", SCORES, (70,), tops=2),
    case("Flip", "flip: flip_height: true"),
    case("GeneralContrastiveLoss", "general_contrastive_loss: positive_margin: 0.3", DISTANCES, LABELS, tops=2),
    case("GeneralTripletLoss", "general_triplet_loss: hardest_only: true", DISTANCES, LABELS, tops=2),
    case("InnerDistance", "inner_distance: num_output: 5 normalize: true", FEATURES),
    case("InnerDistance/l1", 'inner_distance: distance_type: "L1"', FEATURES, (5, 66)),
    case("InnerProduct/normalize", "inner_product: num_output: 5 normalize: true", FEATURES),
    case("LabelSpecificAdd", ANNEALED, SCORES, LABELS, tops=2),
    case("MarginInnerProduct/quadruple", f"{MARGIN} QUADRUPLE", (70, 3), LABELS, tops=2),
    case("MarginInnerProduct/triple", f"{MARGIN} TRIPLE", (8, 3), whole(5, 8), tops=2),
    case("Normalize/happynear", "normalize: bp_norm: true", DEEP, tops=2),
    case("Normalize/happynear_l1", 'normalize: normalize_type: "L1"', IMAGES),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layer(case, device, tmp_path):
    check_pin("fork_faces", case.name, layer_digests(case, tmp_path))


def test_every_pin_has_a_case():
    check_names("fork_faces", [case.name for case in CASES])
