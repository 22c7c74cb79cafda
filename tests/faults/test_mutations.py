"""The first few of the seeded trials. mutation_campaign.py runs as many as you like."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("needs Linux's cap on a process's address space", allow_module_level=True)

from mutation_campaign import campaign

COUNTS = {"layers": 120, "indices": 20, "data": 40, "solvers": 30, "prototxts": 30, "snapshots": 60, "fingerprints": 40}


@pytest.mark.parametrize(("kind", "count"), [*COUNTS.items(), ("onnx", 60)])
def test_spoiled_input_gives_a_result_or_a_refusal(kind, count, tmp_path):
    if kind in ("onnx", "prototxts"):
        pytest.importorskip("onnxruntime")
    outcomes = dict(campaign(kind, 0, count, tmp_path))
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome not in ("result", "refusal")} == {}
    assert len(outcomes) == count and set(outcomes.values()) == {"result", "refusal"}
