"""The bits of SSD's loss."""

import numpy as np
import pytest
from digest_inputs import positive, signed, whole
from digest_layer_cases import case, priors
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests


def objects(label):
    columns = whole(2, 6, 1)(label), whole(2, 6, 1)(f"{label} class") + 1, np.zeros((6, 1)), priors(label)[0, :6]
    return np.hstack([*columns, whole(2, 6, 1)(f"{label} difficult")]).reshape(1, 1, 6, 8)


def loss(name, settings, *first_stage, sets=1):
    bottoms = signed(2, 80 * sets, high=1), signed(2, 60), lambda label: priors(label).reshape(1, 2, 80), objects
    return case(f"MultiBoxLoss/{name}", f"multibox_loss: num_classes: 3 {settings}", *bottoms, *first_stage)


CASES = [
    loss("center_size", "code_type: CENTER_SIZE loc_weight: 0.7"),
    loss("hard_example", "mining_type: HARD_EXAMPLE sample_size: 7 loc_loss_type: L2 nms_param { top_k: 12 }"),
    loss("logistic", "conf_loss_type: LOGISTIC code_type: CORNER_SIZE encode_variance_in_target: true"),
    loss("refined", "code_type: CENTER_SIZE objectness_score: 0.1", positive(2, 40, high=0), signed(2, 80, high=1)),
    loss("unshared", "share_location: false mining_type: NONE use_prior_for_matching: false", sets=3),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layer(case, device, tmp_path):
    check_pin("fork_multibox", case.name, layer_digests(case, tmp_path))


def test_every_case_has_a_pin():
    check_names("fork_multibox", [case.name for case in CASES])
