"""The order of BatchNorm's parameters in NVCaffe 0.15, which DIGITS trained with.

It has scale, bias, mean, variance and an unused 0. Later releases have mean, variance, an unused 1, scale and bias.
"""

from collections.abc import Sequence

import numpy as np

from isobrew.frontends.caffe.formats.blobs import StoredBlob
from isobrew.frontends.caffe.formats.schema import Message, pb

OLD_PLACES = (2, 3, 4, 0, 1)
UNUSED = 2


def blobs_in_order(stored: Sequence[StoredBlob | None]) -> Sequence[StoredBlob | None]:
    blobs = [blob for blob in stored if blob]
    if len(stored) != 5 or len(blobs) != 5 or not _is_old(blobs):
        return stored
    ordered = [StoredBlob(blobs[k].data.ravel(), diff=blobs[k].diff) for k in OLD_PLACES]
    ordered[UNUSED] = StoredBlob(np.ones(1, np.float32))
    return ordered


def _is_old(blobs: Sequence[StoredBlob]) -> bool:
    """The unused blob has one element. With one channel they all have, and only its value shows which it is."""
    third, last = blobs[UNUSED].data, blobs[-1].data
    if last.size != 1 or third.size != 1:
        return bool(last.size == 1)
    return not blobs[0].is_isobrews and last.item() == 0 and third.item() != 1


def with_params_in_order(spec: Message) -> Message:
    """If the first `param` entry learns and the fourth does not, they are the scale's and the variance's."""
    if len(spec.param) not in (4, 5) or not spec.param[0].lr_mult or spec.param[3].lr_mult:
        return spec
    entries, ordered = [*spec.param, pb.ParamSpec(lr_mult=0)], pb.LayerParameter()
    ordered.CopyFrom(spec)
    ordered.ClearField("param")
    ordered.param.extend(entries[k] for k in OLD_PLACES)
    return ordered
