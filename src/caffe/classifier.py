"""A net that classifies whole pictures."""

from collections.abc import Iterable, Sequence

import numpy as np

from isobrew.files import StrPath
from isobrew.ir.types import Array

from . import io
from ._picture_net import PictureNet

_CROPS, _CENTRE = 10, 4  # of those that `io.oversample` gives


class Classifier(PictureNet):
    """Pictures are resized to `image_dims`, by default the net's own size, and then cropped to the net's size."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: io.Extents | None = None,
        mean: Array | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Iterable[Array], oversample: bool = True) -> Array:
        """A row of scores for each picture: the mean over ten crops or, without `oversample`, the centre's."""
        crops = (io.oversample([io.resize_image(picture, self.image_dims)], self.crop_dims) for picture in inputs)
        if not oversample:
            return self._isobrew_scores(ten[_CENTRE] for ten in crops)
        scores = self._isobrew_scores(crop for ten in crops for crop in ten)
        return np.asarray(scores.reshape(len(scores) // _CROPS, _CROPS, -1).mean(axis=1))
