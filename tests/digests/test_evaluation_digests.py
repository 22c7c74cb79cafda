"""The bits of DetectionEvaluate, and of DetectionOutput with RefineDet's bottoms."""

import numpy as np
import pytest
from digest_inputs import positive, signed, whole
from digest_layer_cases import SSD, case, ssd_bottoms
from digest_pins import check_names, check_pin
from test_layer_digests import layer_digests


def rows(count, *more):
    """An image, a class, a number and a box, and then the other columns."""

    def draw(label):
        low, sides = positive(count, 2, low=-4, high=-2), positive(count, 2, low=-2, high=-1)
        parts = whole(2, count, 1), whole(2, count, 1, start=1), positive(count, 1), low, sides, *more
        columns = [part(f"{label} {k}") for k, part in enumerate(parts)]
        columns[4] = columns[3] + columns[4]
        return np.hstack(columns)[None, None]

    return draw


ROWS, FIRST_STAGE = (rows(30), rows(8, whole(2, 8, 1))), (positive(2, 40, high=0), signed(2, 80, high=1))
EVALUATE = "detection_evaluate: num_classes: 3"
PADDED = 'name_size_file: "sizes.txt" resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 7 width: 8 }'
REFINED = f"{SSD} code_type: CENTER_SIZE objectness_score: 0.2"
CASES = [
    case("DetectionEvaluate", EVALUATE, *ROWS, backward=False),
    case("DetectionEvaluate/padded", f"{EVALUATE} evaluate_difficult_gt: false {PADDED}", *ROWS, backward=False),
    case("DetectionOutput/refined", REFINED, *ssd_bottoms(), *FIRST_STAGE, backward=False),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_layer(case, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sizes.txt").write_text("a 11 17\nb 30 23\nc 9 9\n")
    check_pin("fork_evaluation", case.name, layer_digests(case, tmp_path))


def test_every_case_has_a_pin():
    check_names("fork_evaluation", [case.name for case in CASES])
