"""Matching, ranking and suppression on the device, against the plain sequential algorithms."""

import numpy as np
import pytest
from support import open_or_skip, run

from isobrew.ir import primitives
from isobrew.nn import box_coding, matching, ranking
from isobrew.nn.suppression import suppress

DEVICES = pytest.mark.parametrize("name", ["reference", "cpu", "opencl", "cuda"])


def matched_one_by_one(overlaps, groups, count):
    found = np.full((count, overlaps.shape[1]), -1)
    for group in range(count):
        free = np.where((groups == group)[:, None], overlaps, 0).T
        while free.any():
            candidate, which = np.unravel_index(free.argmax(), free.shape)
            found[group, candidate], free[candidate], free[:, which] = which, 0, 0
    return found


@DEVICES
@pytest.mark.parametrize(("objects", "candidates", "count"), [(40, 150, 3), (30, 3, 2), (60, 70, 19), (1, 1, 1)])
@pytest.mark.parametrize("kind", ["sparse", "ties", "crowd"])
def test_matching(name, objects, candidates, count, kind):
    rng, shape = np.random.default_rng(objects), (objects, candidates)
    overlaps = {
        "sparse": rng.random(shape) * (rng.random(shape) < 0.1),
        "ties": rng.integers(3, size=shape) / 2,
        "crowd": rng.random(candidates) + 0.05 * rng.random(shape),  # all want the same few
    }[kind].astype(np.float32)
    groups = rng.integers(-(objects > 1), count, objects, np.int32)
    (found,) = run(open_or_skip(name), lambda *a: [matching.greedy_matches(*a, count)], overlaps, groups, typed=True)
    np.testing.assert_array_equal(found, matched_one_by_one(overlaps, groups, count))


@DEVICES
@pytest.mark.parametrize("length", [1, 64, 700])
def test_the_largest_are_taken_with_ties_to_the_first(name, length):
    rng = np.random.default_rng(length)
    x = rng.choice(np.float32([0, -0.0, 1e-45, np.inf, np.nan, *rng.random(40)]), (5, length))
    takes_part, counts = rng.random(x.shape) < 0.8, np.int32([[0], [1], [17], [length // 2], [2 * length]])

    def record(x, takes_part, counts):
        keys = ranking.rank_keys(x, takes_part)
        return [ranking.among_largest(keys, counts), ranking.sorted_indices(keys)]

    taken, order = run(open_or_skip(name), record, x, takes_part, counts, typed=True)
    for row, (count,) in enumerate(counts):
        wanted = np.lexsort((-np.nan_to_num(x[row]), ~np.isnan(x[row]), ~takes_part[row]))[: takes_part[row].sum()]
        assert order[row, : len(wanted)].tolist() == wanted.tolist()
        assert np.flatnonzero(taken[row]).tolist() == sorted(wanted[:count])


@DEVICES
def test_suppression(name):
    rng = np.random.default_rng(0)
    corners, scores = rng.random((3, 50, 2), np.float32), rng.random((3, 50), np.float32)
    boxes, most = np.concatenate([corners, corners + np.float32(0.4)], 2), np.int32([[50], [4], [0]])

    def record(scores, boxes, most):
        keys = ranking.rank_keys(scores, primitives.map(lambda s: s > 0.2, scores, dtype=np.dtype(bool)))
        return [box_coding.survivors(keys, [boxes.at(2, k) for k in range(4)], 0.3, most)]

    (found,) = run(open_or_skip(name), record, scores, boxes, most, typed=True)
    for row, (count,) in enumerate(most):
        order = np.argsort(-scores[row])[: (scores[row] > 0.2).sum()]
        assert np.flatnonzero(found[row]).tolist() == sorted(order[suppress(boxes[row, order], 0.3, most=count)])
    assert 4 < found[0].sum() < 30
