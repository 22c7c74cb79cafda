"""What MultiBoxLoss learns from: the object that each prior is matched with, and the negatives that are mined."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from isobrew.frontends.caffe.formats.schema import Message, pb
from isobrew.ir import primitives
from isobrew.ir.primitives import coordinate, gather, integers, reshape
from isobrew.ir.reduction import sum_of
from isobrew.ir.scalar import Scalar, select, to_float, to_int
from isobrew.ir.tensor import Tensor
from isobrew.ir.types import BOOL, INT32
from isobrew.nn import box_coding
from isobrew.nn.box_coding import Coding
from isobrew.nn.matching import best_objects, greedy_matches
from isobrew.nn.ranking import among_largest, one_if, rank_keys

Settings = pb.MultiBoxLossParameter
LEAST_OVERLAP = 1e-6
UNMATCHED, CROSSES_BOUNDARY = -1, -2  # in place of an object's index


class Objects(NamedTuple):
    """Each has an entry for every row of the objects' blob."""

    images: Tensor  # -1 for a row that takes no part
    classes: Tensor
    boxes: Sequence[Tensor]


class Matches(NamedTuple):
    """Both are (images, priors, sets), with a set for each class where the classes are matched apart, or else one."""

    objects: Tensor  # an object's index, UNMATCHED or CROSSES_BOUNDARY
    best_overlap: Tensor


def coding_of(settings: Message) -> Coding:
    name: Any = pb.PriorBoxParameter.CodeType.Name(settings.code_type)
    return name  # type: ignore[no-any-return]


def decoded(settings: Message, *tensors: Tensor) -> list[Tensor]:
    """Boxes, from four tensors each of offsets, priors and variances."""

    def boxes(*given: Scalar) -> list[Scalar]:
        offsets: Sequence[Scalar] = given[:4]
        if not settings.encode_variance_in_target:
            offsets = [offset * variance for offset, variance in zip(offsets, given[8:], strict=True)]
        return box_coding.decode(coding_of(settings), offsets, given[4:8])

    return primitives.map_many(boxes, *tensors, inner=1)


def is_outside(corner: Scalar) -> Scalar:
    return (corner < 0) | (corner > 1)


def match(settings: Message, candidates: Sequence[Tensor], objects: Objects, images: int) -> Matches:
    """The candidates' corners are (1 or images, priors, sets)."""
    _, priors, sets = candidates[0].shape
    groups, rows = objects.images, objects.images.shape[0]
    if sets > 1:
        groups = primitives.map(lambda n, k: select(n < 0, n, n * sets + k), groups, objects.classes, dtype=INT32)

    def by_object(corner: Tensor) -> Tensor:
        by_group = reshape(corner.transpose(0, 2, 1), (corner.shape[0] * sets, priors))
        return by_group if by_group.shape[0] == 1 else gather(by_group, 0, reshape(groups, (rows, 1)))

    def crosses(box: Sequence[Scalar]) -> Scalar:
        return functools.reduce(Scalar.__or__, map(is_outside, box)) & bool(settings.ignore_cross_boundary_bbox)

    def overlap(group: Scalar, *corners: Scalar) -> Scalar:
        found = box_coding.overlap(corners[:4], corners[4:])
        return select((found > LEAST_OVERLAP) & (group >= 0) & ~crosses(corners[:4]), found, 0.0)

    group_column, *truth = (each.broadcast((rows, 1), 0) for each in (groups, *objects.boxes))
    overlaps = primitives.map(overlap, group_column, *map(by_object, candidates), *truth, inner=1)
    found = greedy_matches(overlaps, groups, images * sets), *best_objects(overlaps, groups, images * sets)
    paired, best, nearest = (each.split(0, images, sets).transpose(0, 2, 1) for each in found)

    def chosen(paired: Scalar, best: Scalar, nearest: Scalar, *box: Scalar) -> Scalar:
        if settings.match_type == Settings.PER_PREDICTION:
            paired = select((paired < 0) & (best >= settings.overlap_threshold), to_int(nearest), paired)
        return select(crosses(box), CROSSES_BOUNDARY, paired)

    return Matches(primitives.map(chosen, paired, best, nearest, *candidates, dtype=INT32), best)


def mine(
    settings: Message, matches: Matches, losses: Tensor, objects: Objects, boxes: Sequence[Tensor], *objectness: Tensor
) -> Tensor:
    """Which priors are taken for their high losses. All is (images, priors), and `boxes` serve for suppression."""
    matched, best_overlap = (each.at(2, 0) for each in matches)
    images, by_ratio = matched.shape[0], settings.mining_type == Settings.MAX_NEGATIVE
    (populations,) = primitives.fold(
        lambda count, own, image: [count + one_if(image.equals(own))],
        [0], coordinate((images, objects.images.size), 0), objects.images, axes=1, dtype=INT32,
    )  # fmt: skip

    def is_eligible(matched: Scalar, best: Scalar, population: Scalar, *objectness: Scalar) -> Scalar:
        found = matched.equals(UNMATCHED) & (best < settings.neg_overlap) if by_ratio else population > 0
        return found & (objectness[0] >= settings.objectness_score) if objectness else found

    population = reshape(populations, (images, 1))
    keys = rank_keys(losses, primitives.map(is_eligible, matched, best_overlap, population, *objectness, dtype=BOOL))

    def wanted(positives: Scalar) -> Scalar:
        count = to_float(positives) * settings.neg_pos_ratio
        return to_int(select(count < 2**30, count, 2**30))

    most = integers((images, 1), (0, 0), settings.sample_size)
    if by_ratio:
        most = primitives.map(wanted, sum_of(lambda index: one_if(index >= 0), matched, axes=[1]), dtype=INT32)
    nms = settings.nms_param
    if not (settings.HasField("nms_param") and nms.nms_threshold > 0):
        return among_largest(keys, most)
    if nms.top_k > 0:
        is_high = among_largest(keys, integers((images, 1), (0, 0), nms.top_k))
        keys = primitives.map(lambda key, is_high: select(is_high, key, -1), keys, is_high, dtype=keys.dtype)
    return box_coding.survivors(keys, boxes, nms.nms_threshold, most)
