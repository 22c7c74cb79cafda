"""SSD's test: the rows of DetectionEvaluate, pooled over the batches, give a mean average precision."""

from collections.abc import Callable, Sequence

import numpy as np

from isobrew.errors import InputError, ModelError, require
from isobrew.frontends.caffe.formats.schema import Message
from isobrew.frontends.caffe.layers.forks.ssd.detection_evaluate import CLASS, IMAGE, ROW, SCORE
from isobrew.frontends.caffe.log import log
from isobrew.frontends.caffe.net.net import Net
from isobrew.ir.types import Array
from isobrew.nn.precision import AP_VERSIONS, average_precision, sum_in_order

from .scoring import Score, run_batches

EVAL_TYPES = ("classification", "detection")
TRUE, FALSE = 3, 4  # columns


def check_evaluation(param: Message) -> None:
    if param.test_iter:
        require(param.eval_type in EVAL_TYPES, f'unknown eval_type "{param.eval_type}": use {" or ".join(EVAL_TYPES)}')
        require(
            param.eval_type != "detection" or param.ap_version in AP_VERSIONS,
            f'unknown ap_version "{param.ap_version}": use one of {", ".join(AP_VERSIONS)}',
        )


class DetectionPool:
    """The rows that one output has had."""

    def __init__(self, name: str) -> None:
        self.name, self._rows = name, [np.empty((0, ROW), np.float32)]

    def add(self, values: Array) -> None:
        self._rows.append(values.astype(np.float32).reshape(-1, ROW))

    def precisions(self, version: str) -> dict[int, np.float32 | None]:
        """Each class's average precision, or None if it has no detections."""
        rows = np.vstack(self._rows)
        counts, marked = rows[rows[:, IMAGE] == -1], rows[(rows[:, IMAGE] != -1) & rows[:, TRUE:].any(axis=1)]
        if not np.isfinite(counts).all():
            raise InputError(f'the output "{self.name}" has a class or a number of objects that is not finite')
        found: dict[int, np.float32 | None] = {}
        for label in np.unique(counts[:, CLASS]):
            own, objects = marked[marked[:, CLASS] == label], counts[counts[:, CLASS] == label, SCORE].astype(int).sum()
            is_true = own[:, TRUE] != 0
            found[int(label)] = average_precision(own[:, SCORE], is_true, objects, version) if len(own) else None
        return found


def mean_of(precisions: dict[int, np.float32 | None]) -> float:
    """A class with no detections counts as 0."""
    total = sum_in_order(np.array([each or 0 for each in precisions.values()], np.float32))
    return float(total / np.float32(len(precisions) or 1))


def pool_detections(
    net: Net, batches: int, after_batch: Callable[[int, list[Array]], None], readable: bool
) -> tuple[list[DetectionPool], float]:
    """A pool for each output, and the mean of the loss."""

    def add(batch: int, outputs: list[Array]) -> None:
        for pool, values in zip(pools, outputs, strict=True):
            if (shape := net.blobs[pool.name].shape)[:2] + shape[3:] != (1, 1, ROW):
                raise ModelError(
                    f'{net.path}: with eval_type "detection", every output of a test net must be like'
                    f' DetectionEvaluate\'s, (1, 1, rows, {ROW}), but "{pool.name}" has shape {shape}'
                )
            pool.add(values)
        after_batch(batch, outputs)

    pools = [DetectionPool(name) for name in net.outputs]
    loss = run_batches(net, batches, add, readable)
    return pools if batches else [], loss


def report_detections(pools: Sequence[DetectionPool], param: Message) -> list[Score]:
    """Logs the fork's lines."""
    scores = []
    for number, pool in enumerate(pools):
        precisions = pool.precisions(param.ap_version)
        for label, precision in precisions.items():
            if precision is None:
                log(f"Missing true_pos for label: {label}", "solver.cpp:524")
            elif param.show_per_class_result:
                log(f"class{label}: {precision:g}", "solver.cpp:540")
        scores.append(Score(pool.name, mean_of(precisions), 0.0))
        log(f"    Test net output #{number}: {scores[-1]}", "solver.cpp:546")
    return scores
