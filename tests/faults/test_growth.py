"""Work that must not grow faster than the job. tools/growth.py measures time and memory."""

import numpy as np
from frontends.caffe.layers.layer_support import input_layer, net_from

from isobrew.frontends.caffe.layers.forks.ssd import detection_evaluate


def test_a_recurrent_layers_weights_are_packed_once_for_all_time_steps():
    def planned_bytes(steps):
        layer = 'layer { type: "RNN" bottom: ["x", "cont"] top: "y" recurrent_param { num_output: 256 } }'
        net = net_from(input_layer("x", (steps, 4, 8)) + input_layer("cont", (steps, 4)) + layer)
        net.forward()
        return sum(v.executable.nbytes for function in net.functions.values() for v in function.latest_variants())

    weights = 4 * 256 * 256
    assert 0 < planned_bytes(12) - planned_bytes(2) < weights


def test_a_crowded_picture_is_judged_as_any_other(monkeypatch):
    rng = np.random.default_rng(0)
    objects = np.hstack(
        [rng.integers([0, 1, 0], [2, 5, 1], (40, 3)), rng.random((40, 4)) / 2, rng.random((40, 1)) < 0.2]
    )
    objects[:, 5:7] += 0.5
    found = objects[rng.integers(0, 40, 90), :7] + rng.random((90, 7)) * [0, 1.2, 1, 0.2, 0.2, 0.2, 0.2]
    settings = "detection_evaluate_param { num_classes: 6 evaluate_difficult_gt: false }"
    layer = f'layer {{ type: "DetectionEvaluate" bottom: ["found", "objects"] top: "y" {settings} }}'
    net, results = net_from(input_layer("found", (1, 1, 90, 7)) + input_layer("objects", (1, 1, 40, 8)) + layer), []
    net.blobs["found"].data[...], net.blobs["objects"].data[...] = found, objects
    for pairs in 10**6, 0:
        monkeypatch.setattr(detection_evaluate, "MAX_PAIRS", pairs)
        net.forward()
        results.append(net.blobs["y"].data[0, 0].tolist())
    assert results[0] == results[1] and {tuple(row[3:]) for row in results[0]} == {(-1, -1), (1, 0), (0, 1), (0, 0)}
