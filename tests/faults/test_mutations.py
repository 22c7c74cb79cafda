"""The first few of the seeded trials. mutation_campaign.py runs as many as you like."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("needs Linux's cap on a process's address space", allow_module_level=True)

from mutation_campaign import KINDS, campaign

COUNTS = {
    "layers": 120,
    "indices": 20,
    "forks": 10,
    "data": 40,
    "solvers": 30,
    "prototxts": 30,
    "snapshots": 60,
    "fingerprints": 40,
    "annotations": 30,
    "label_maps": 30,
    "records": 20,
    "lists": 20,
    "pictures": 30,
    "operators": 60,
    "quantized": 10,
    "graphs": 20,
}


@pytest.mark.parametrize(("kind", "count"), [(kind, COUNTS[kind]) for kinds in KINDS.values() for kind in kinds])
def test_spoiled_input_gives_a_result_or_a_refusal(kind, count, tmp_path):
    if kind in ("operators", "quantized", "graphs", "prototxts"):
        pytest.importorskip("onnxruntime")
    outcomes = dict(campaign(kind, 0, count, tmp_path))
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome not in ("result", "refusal")} == {}
    assert len(outcomes) == count and set(outcomes.values()) == {"result", "refusal"}
